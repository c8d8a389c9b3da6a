//! The metrics of single servers. They are rebuilt at each scrape, so a server that has left leaves no series behind.

use std::cmp::Reverse;

use crate::features::phases::Components;
use crate::policy::SECOND;
use crate::telemetry::metrics::METRICS;

/// Addresses come from DNS and from Kubernetes, so the config does not bound their number.
const MAX_SERVERS: usize = 1000;

pub fn update(components: &Components) {
    let mut servers = Vec::new();
    for (name, upstream) in &components.upstreams {
        servers.extend(upstream.servers().into_iter().map(|server| (name, server)));
    }
    // Servers in trouble are the last to be left out.
    servers.sort_by_cached_key(|(_, server)| (server.is_up(), Reverse(server.counts.errors())));
    servers.truncate(MAX_SERVERS);

    METRICS.server_requests.reset();
    METRICS.server_seconds.reset();
    METRICS.server_in_flight.reset();
    METRICS.server_up.reset();
    for (upstream, server) in servers {
        let labels = [upstream.as_str(), &server.name];
        for (result, count) in server.counts.by_result() {
            METRICS.server_requests.with_label_values(&[upstream.as_str(), &server.name, result]).inc_by(count);
        }
        METRICS.server_seconds.with_label_values(&labels).inc_by(server.counts.time() as f64 / SECOND as f64);
        METRICS.server_in_flight.with_label_values(&labels).add(server.in_flight().into());
        METRICS.server_up.with_label_values(&labels).set(server.is_up().into());
    }
}
