//! Reads the routes' and the guards' counters once a second, for the findings and the charts.

use super::{Gateway, Snapshot};
use crate::config::concurrency::PRIORITIES;
use crate::net::pressure;
use crate::policy::Micros;
use crate::telemetry::metrics::METRICS;
use crate::telemetry::traffic::Counter;

pub(super) fn sample(gateway: &Gateway, Snapshot { components, frontend, .. }: &Snapshot, now: Micros) {
    let mut traffic = gateway.traffic.lock();
    traffic.record(frontend.routes.iter().map(|route| &*route.metrics).chain([&*frontend.unrouted]), now);

    let mut read = |counter, owner: &str, label: &str, total| traffic.meters.read(counter, owner, label, total, now);
    for (name, limit) in &components.limits {
        for (decision, total) in limit.decisions() {
            read(Counter::Decisions, name, decision.name(), total);
        }
    }
    for shedding in components.bulkheads().map(|bulkhead| &bulkhead.shedding).chain([&*pressure::SHEDDING]) {
        for ((priority, _), total) in PRIORITIES.iter().zip(shedding.counts()) {
            read(Counter::Shed, shedding.subject(), priority, total);
        }
    }
    for (name, upstream) in &components.upstreams {
        read(Counter::FailedTries, name, "", upstream.failures.record().map_or(0, |record| record.total));
    }
    for route in &frontend.routes {
        let name = route.name();
        for kind in route.config.fallback.iter().map(|step| step.kind()) {
            read(Counter::Fallbacks, name, kind, METRICS.fallbacks.with_label_values(&[name, kind]).get());
        }
        for part in route.config.parts.iter().map(|part| &*part.name) {
            read(Counter::DroppedParts, name, part, METRICS.parts_dropped.with_label_values(&[name, part]).get());
        }
    }
    traffic.meters.drop_unread(now);
}
