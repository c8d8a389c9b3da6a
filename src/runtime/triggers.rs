//! Turns flags on by their `when`, and ends overrides at their `ttl`.

use std::sync::Arc;

use super::Gateway;
use crate::base::clock;
use crate::config::flags::Triggers;
use crate::features::phases::Components;
use crate::policy::breaker::State;
use crate::policy::load_scale::Load;
use crate::policy::{MILLISECOND, Micros};

const POLL_INTERVAL: Micros = 100 * MILLISECOND;

pub(super) async fn run(gateway: Arc<Gateway>) {
    let mut last_poll = clock::now();
    loop {
        clock::sleep(POLL_INTERVAL).await;
        let (snapshot, load, now) = (gateway.snapshot.load_full(), *gateway.load.lock(), clock::now());
        for flag in snapshot.components.flags.values() {
            let firing =
                flag.config.when.as_ref().and_then(|when| firing(when, &snapshot.components, load, [last_poll, now]));
            flag.follow(firing, now);
        }
        last_poll = now;
        gateway.end_expired_overrides(now).await;
    }
}

fn firing(when: &Triggers, components: &Components, load: Load, [since, now]: [Micros; 2]) -> Option<String> {
    let above =
        |what, share: f64, most: Option<f64>| (share > most?).then(|| format!("{what} is at {:.0}%", 100.0 * share));
    // Half-open does not count: the flag may be what keeps probes away.
    let open = || when.breaker_open.iter().find(|name| components.breakers[*name].state(now) == State::Open);
    let shedding = || {
        let mut named = components.bulkheads().filter(|bulkhead| when.shedding.contains(&bulkhead.name));
        named.find(|bulkhead| bulkhead.shedding.latest() >= since)
    };
    above("CPU", load.cpu, when.cpu_above)
        .or_else(|| above("memory", load.memory, when.memory_above))
        .or_else(|| open().map(|name| format!("circuit breaker {name} is open")))
        .or_else(|| shedding().map(|bulkhead| format!("{} {} sheds requests", bulkhead.scope, bulkhead.name)))
}
