//! What has to happen once a second, without a request to prompt it.

use std::sync::Arc;

use super::{Gateway, Snapshot, sampling};
use crate::base::clock;
use crate::base::system::Gauge;
use crate::base::system::budget::{self, Purpose};
use crate::config::plan;
use crate::config::routes::Route;
use crate::net::pressure;
use crate::policy::{Micros, SECOND};
use crate::telemetry::events::{self, Kind};
use crate::upstream::pool;

/// A round that is this late means that the process was paused, or starved of CPU.
const STALL: Micros = 2 * SECOND;

pub(super) async fn run(gateway: Arc<Gateway>) {
    let mut gauge = Gauge::default();
    gauge.read();
    let mut due = clock::now();
    loop {
        due = (due + SECOND).max(clock::now() + SECOND / 2);
        clock::sleep_until(due).await;
        clock::follow_wall_clock();
        let (snapshot, reading, now) = (gateway.snapshot.load_full(), gauge.read(), clock::now());
        if now >= due + STALL {
            let message = format!("the gateway was unable to run for about {} s", (now - due).div_ceil(SECOND));
            events::trouble(Kind::Gateway, "gateway", message);
            due = now;
        }
        sampling::sample(&gateway, &snapshot, due);
        let components = &snapshot.components;
        *gateway.load.lock() = reading.container;
        budget::tick(now);
        if budget::is_used_up(Purpose::Speed) {
            mimalloc::collect(true);
        }
        let bulkheads = components.bulkheads().map(|bulkhead| &bulkhead.shedding);
        bulkheads.chain([&*pressure::SHEDDING]).for_each(|shedding| shedding.report(now));
        components.limits.values().for_each(|limit| limit.follow_load(&reading, now));
        tune(&gateway, &snapshot, now);
        components.limits.values().for_each(|limit| limit.sweep(now));
        // Asking is what moves an open breaker on to half-open.
        components.breakers.values().for_each(|breaker| _ = breaker.state(now));
        pool::close_idle(now);
    }
}

fn tune(gateway: &Gateway, snapshot: &Snapshot, now: Micros) {
    let mut fleet = gateway.fleet.lock();
    fleet.busy_limits.clear();
    for (name, limit) in snapshot.components.limits.iter().filter(|(_, limit)| limit.config.auto_tune.is_some()) {
        // In a fleet, a gateway that does not hold the lock keeps its rate until the holder names one.
        let is_led = snapshot.config.fleet.is_some() && !fleet.led_limits.contains(name);
        let leader = is_led.then(|| fleet.tuned_by_leader(name).or(limit.tuned_rate())).flatten();
        if limit.tune(leader, expected_demand(gateway, snapshot, name), now) {
            fleet.busy_limits.insert(name.clone());
        }
    }
}

/// The forecast for the routes that a limit applies to.
fn expected_demand(gateway: &Gateway, snapshot: &Snapshot, limit: &str) -> Option<f64> {
    let applies_to = |route: &Arc<Route>| {
        let upstream = route.target.upstream().map(|upstream| &*snapshot.config.upstreams[upstream]);
        plan::rate_limits_of(route, upstream).contains(&limit)
    };
    let outlooks = gateway.outlooks.lock();
    let limited = outlooks.iter().filter(|(route, _)| snapshot.config.routes.get(*route).is_some_and(applies_to));
    limited.filter_map(|(_, outlook)| outlook.peak).reduce(|sum, peak| sum + peak)
}
