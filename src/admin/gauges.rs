//! Gauges are computed from the live state at each scrape, so they add no work to requests.

use super::Admin;
use crate::base::clock;
use crate::config::concurrency::PRIORITIES;
use crate::features::phases::Components;
use crate::policy::SECOND;
use crate::providers::ingresses;
use crate::runtime::Snapshot;
use crate::telemetry::metrics::{METRICS, NO_LABELS};

pub fn update(Admin { gateway, worker_pool, .. }: &Admin) {
    let (snapshot, load) = (gateway.snapshot.load(), *gateway.load.lock());
    METRICS.load.with_label_values(&["cpu"]).set(load.cpu);
    METRICS.load.with_label_values(&["memory"]).set(load.memory);
    METRICS.connections.with_label_values(NO_LABELS).set(worker_pool.connections() as f64);
    METRICS.overrides.with_label_values(NO_LABELS).set(snapshot.overrides.in_force().count() as f64);
    METRICS.source_up.reset();
    let cluster = snapshot.config.kubernetes.as_ref().map(|_| ingresses::SOURCE);
    for source in snapshot.config.rules_from.iter().map(|source| &*source.name).chain(cluster) {
        METRICS.source_up.with_label_values(&[source]).set((!gateway.source_errors.lock().contains_key(source)).into());
    }
    METRICS.ingresses.reset();
    if let Some(ingresses) = &snapshot.loaded.ingresses {
        let good = ingresses.problems.values().filter(|problems| problems.is_empty()).count();
        METRICS.ingresses.with_label_values(&["good"]).set(good as f64);
        METRICS.ingresses.with_label_values(&["troubled"]).set((ingresses.problems.len() - good) as f64);
    }
    METRICS.certificate_expiry.reset();
    for (host, status) in gateway.certificates() {
        METRICS.certificate_expiry.with_label_values(&[host]).set((status.expires_at.unwrap_or(0) / SECOND) as f64);
    }
    METRICS.forecast.reset();
    for (route, outlook) in gateway
        .outlooks
        .lock()
        .iter()
        .filter(|(route, _)| snapshot.config.forecast.is_some() && snapshot.config.routes.contains_key(*route))
    {
        outlook.peak.into_iter().for_each(|peak| METRICS.forecast.with_label_values(&[route]).set(peak));
    }
    update_guards(&snapshot);
    update_fallbacks(&snapshot);
    super::releases::update_gauges(&snapshot.components.releases);
}

fn update_fallbacks(snapshot: &Snapshot) {
    if let Some(copies) = &snapshot.components.stale {
        METRICS.stale_bytes.with_label_values(NO_LABELS).set(copies.bytes() as f64);
    }
    METRICS.queue_depth.reset();
    for (route, depth) in snapshot.queue_depths() {
        METRICS.queue_depth.with_label_values(&[&route, "waiting"]).set(depth.waiting as f64);
        METRICS.queue_depth.with_label_values(&[&route, "dead"]).set(depth.dead as f64);
    }
}

fn update_guards(snapshot: &Snapshot) {
    let (Components { stores, limits, upstreams, breakers, flags, .. }, now) = (&snapshot.components, clock::now());
    for (name, store) in stores {
        METRICS.store_up.with_label_values(&[name]).set(store.is_up().into());
        METRICS.store_gateways.with_label_values(&[name]).set(store.gateways() as f64);
    }
    for (name, limit) in limits {
        METRICS.limit_keys.with_label_values(&[name]).set(limit.keys() as f64);
        METRICS.limit_factor.with_label_values(&[name]).set(limit.factor());
        limit.tuned_rate().into_iter().for_each(|rate| METRICS.limit_tuned.with_label_values(&[name]).set(rate));
    }
    for bulkhead in snapshot.components.bulkheads() {
        let (standing, scope, name) = (bulkhead.standing(), bulkhead.scope, &*bulkhead.name);
        METRICS.concurrency_limit.with_label_values(&[scope, name]).set(standing.limit.into());
        METRICS.in_flight.with_label_values(&[scope, name]).set(standing.in_flight.into());
        for ((priority, _), waiting) in PRIORITIES.iter().zip(standing.waiting) {
            METRICS.waiting.with_label_values(&[scope, name, priority]).set(waiting as f64);
        }
    }
    for (name, breaker) in breakers {
        METRICS.breaker_state.with_label_values(&[name]).set((breaker.state(now) as u8).into());
    }
    for (name, flag) in flags {
        METRICS.flag_enabled.with_label_values(&[name]).set(flag.is_on().into());
    }
    METRICS.registries_down.reset();
    for (name, upstream) in upstreams.iter().filter(|(_, upstream)| !upstream.config.registries.is_empty()) {
        let down = upstream.config.registries.iter().filter(|registry| upstream.listing(registry).error.is_some());
        METRICS.registries_down.with_label_values(&[name]).set(down.count() as f64);
    }
}
