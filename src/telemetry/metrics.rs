//! Every metric, in one list. Labels come only from the file's names, from fixed sets and from servers' addresses.
//! They are never resolved per request.

use std::collections::HashMap;
use std::sync::LazyLock;

use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, TextEncoder};

use super::exposition;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::new().expect("the metrics' names are valid"));

pub const DURATION_BUCKETS: [f64; 16] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

macro_rules! metrics {
    ($($field:ident: $kind:ident $name:literal [$($label:literal),*] $help:literal;)*) => {
        pub struct Metrics {
            registry: Registry,
            $(pub $field: $kind,)*
        }

        impl Metrics {
            fn new() -> prometheus::Result<Self> {
                let registry = Registry::new();
                $(
                    let $field = <$kind as Family>::named(Opts::new(concat!("tidegate_", $name), $help), &[$($label),*])?;
                    registry.register(Box::new($field.clone()))?;
                )*
                Ok(Self { registry, $($field),* })
            }

            /// Drops every series with a label for which `exists(label, value)` is false. A `name` is asked about
            /// under its `scope`.
            pub fn retain(&self, exists: impl Fn(&str, &str) -> bool) {
                $(retain(&self.$field, &exists);)*
            }
        }
    };
}

metrics! {
    auth_refusals: IntCounterVec "auth_refusals_total" ["route", "reason"] "Requests that auth, require, allow or deny refused.";
    fallbacks: IntCounterVec "fallbacks_total" ["route", "step"] "Answers served by a fallback step.";
    parts_dropped: IntCounterVec "parts_dropped_total" ["route", "part"] "Optional parts that were left out or replaced by their default.";
    split_requests: IntCounterVec "split_requests_total" ["route", "upstream", "status"] "Requests to each side of a split or a canary, before any fallback.";
    split_duration: HistogramVec "split_duration_seconds" ["route", "upstream"] "Time that each side of a split or a canary took to its response head.";
    canary_share: GaugeVec "canary_share_ratio" ["route"] "The share of a route's traffic that goes to its canary.";
    canary_state: GaugeVec "canary_state" ["route", "state"] "1 for the state that a canary is in: running, waiting, paused, promoted or rolled_back.";
    mirror_requests: IntCounterVec "mirror_requests_total" ["route", "upstream", "side", "status"] "Mirrored requests, as the real upstream and as the mirror answered them.";
    mirror_duration: HistogramVec "mirror_duration_seconds" ["route", "upstream", "side"] "Time that the real upstream and the mirror took for the same requests.";
    mirror_mismatches: IntCounterVec "mirror_mismatches_total" ["route", "upstream"] "Copies whose status was not that of the real request.";
    mirror_dropped: IntCounterVec "mirror_dropped_total" ["route", "upstream", "reason"] "Copies that were not sent.";
    stale_bytes: GaugeVec "stale_cache_bytes" [] "Memory held by the copies of `cache` and of `stale` steps.";
    cache_requests: IntCounterVec "cache_requests_total" ["route", "result"] "Requests that reached a route's cache.";
    compression: IntCounterVec "compression_total" ["route", "result"] "Responses compressed with each encoding, or skipped for lack of CPU or memory.";
    queue_requests: IntCounterVec "queue_requests_total" ["route", "result"] "Requests that the queue accepted, refused, delivered or dead-lettered.";
    queue_depth: GaugeVec "queue_depth" ["route", "state"] "Requests that are waiting, or on the dead-letter list.";
    limit_decisions: IntCounterVec "rate_limit_decisions_total" ["limit", "decision"] "Rate limit decisions.";
    limit_cost: IntCounterVec "rate_limit_cost_total" ["limit"] "What requests really cost, in the unit of the limit's `counts`.";
    limit_keys: GaugeVec "rate_limit_keys" ["limit"] "Keys held in memory.";
    limit_overflows: IntCounterVec "rate_limit_overflows_total" ["limit"] "Decisions made on an overflow counter because the table was full.";
    breaker_state: GaugeVec "circuit_breaker_state" ["breaker"] "0 closed, 1 half-open, 2 open; the worst of the breaker's circuits.";
    breaker_transitions: IntCounterVec "circuit_breaker_transitions_total" ["breaker", "to"] "Changes of a breaker's state.";
    upstream_retries: IntCounterVec "upstream_retries_total" ["upstream", "decision"] "Retries and hedges made, and those that the budget refused.";
    upstream_ejections: IntCounterVec "upstream_ejections_total" ["upstream"] "Times that a server was taken out of rotation for doing worse than its peers.";
    registries_down: GaugeVec "upstream_registries_down" ["upstream"] "Registries that cannot be read, whose last servers stay in use.";
    concurrency_limit: GaugeVec "concurrency_limit" ["scope", "name"] "Requests that an upstream or a route may have in flight.";
    in_flight: GaugeVec "concurrency_in_flight" ["scope", "name"] "Requests in flight under a concurrency limit.";
    waiting: GaugeVec "concurrency_waiting" ["scope", "name", "priority"] "Requests that wait for a place.";
    shed: IntCounterVec "shed_total" ["scope", "name", "priority"] "Requests shed for an upstream, a route or the gateway itself.";
    load: GaugeVec "load_ratio" ["resource"] "The share of the container's CPU or memory that is in use.";
    limit_factor: GaugeVec "rate_limit_factor" ["limit"] "What a limit's rate is multiplied by at the moment.";
    limit_tuned: GaugeVec "rate_limit_tuned_per_second" ["limit"] "The rate that auto_tune has learned, also in shadow.";
    forecast: GaugeVec "forecast_requests_per_second" ["route"] "The highest request rate that is expected within forecast.lead.";
    source_up: GaugeVec "rule_source_up" ["source"] "1 while a rule source answers with valid rules.";
    ingresses: GaugeVec "ingresses" ["state"] "Ingresses that are served as written (good) or not (troubled).";
    overrides: GaugeVec "overrides" [] "Overrides in force.";
    alerts_sent: IntCounterVec "alert_deliveries_total" ["result"] "Attempts to post alerts to a receiver.";
    certificate_expiry: GaugeVec "certificate_expiry_timestamp_seconds" ["host"] "When a host's certificate from ACME expires; 0 while it has none.";
    certificate_orders: IntCounterVec "certificate_orders_total" ["result"] "Orders that this gateway has placed with its ACME authority.";
    store_up: GaugeVec "store_up" ["store"] "1 while a shared store answers.";
    store_gateways: GaugeVec "store_gateways" ["store"] "Gateways last seen on a store and its prefix.";
    store_calls: HistogramVec "store_call_duration_seconds" ["store"] "Round trips that carried rate limit decisions.";
    store_failures: IntCounterVec "store_failures_total" ["store"] "Calls to a store that failed or timed out.";
    flag_enabled: GaugeVec "flag_enabled" ["flag"] "1 while a flag is on.";
    quota_saves: IntCounterVec "quota_saves_total" ["result"] "Attempts to save the counters of long limits in `state_dir`.";
    reloads: IntCounterVec "config_reloads_total" ["result"] "Attempts to reload the config.";
    config_valid: GaugeVec "config_last_reload_successful" [] "0 while the file holds a config that could not be loaded.";
    connections: GaugeVec "connections" [] "Open client connections.";
    connections_refused: IntCounterVec "connections_refused_total" [] "Connections turned away at max_connections.";
    unreadable_requests: IntCounterVec "unreadable_requests_total" ["cause"] "HTTP/1 requests refused because their head could not be read.";
    spans: IntCounterVec "trace_spans_total" ["result"] "Spans that the collector accepted (exported), and those that were dropped.";
    log_lines_dropped: IntCounterVec "log_lines_dropped_total" ["log"] "Lines lost because a log could not be written fast enough.";
}

/// Declares families that have series for every route, upstream or server. A series in the registry takes 400 bytes or
/// more, so these are written from plain counters at each scrape.
macro_rules! unregistered {
    ($($constant:ident: $kind:ident $name:literal [$($label:literal),*] $help:literal;)*) => {$(
        pub static $constant: exposition::Family = exposition::Family {
            name: concat!("tidegate_", $name),
            kind: stringify!($kind),
            labels: &[$($label),*],
            help: $help,
        };
    )*};
}

unregistered! {
    REQUESTS: counter "requests_total" ["outcome", "route", "status"] "Requests answered.";
    REQUEST_DURATION: histogram "request_duration_seconds" ["route"] "Time from a request's arrival to its response head.";
    UPSTREAM_REQUESTS: counter "upstream_requests_total" ["result", "upstream"] "Attempts to reach a server.";
    UPSTREAM_SERVERS: gauge "upstream_servers" ["state", "upstream"] "Server addresses that are up, down or drained.";
    SERVER_REQUESTS: counter "upstream_server_requests_total" ["result", "server", "upstream"] "Tries at one server that were answered, were answered with a 5xx, or failed.";
    SERVER_SECONDS: counter "upstream_server_response_seconds_total" ["server", "upstream"] "The time that those tries took until a response head or a failure.";
    SERVER_IN_FLIGHT: gauge "upstream_server_in_flight" ["server", "upstream"] "Requests that one server is working on.";
    SERVER_UP: gauge "upstream_server_up" ["server", "upstream"] "1 while a server is in rotation.";
}

/// For the metrics that have none.
pub const NO_LABELS: &[&str] = &[];

impl Metrics {
    /// In Prometheus's text format.
    pub fn encode(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

trait Family: Sized {
    fn named(options: Opts, labels: &[&str]) -> prometheus::Result<Self>;
}

impl Family for IntCounterVec {
    fn named(options: Opts, labels: &[&str]) -> prometheus::Result<Self> {
        Self::new(options, labels)
    }
}

impl Family for GaugeVec {
    fn named(options: Opts, labels: &[&str]) -> prometheus::Result<Self> {
        Self::new(options, labels)
    }
}

impl Family for HistogramVec {
    fn named(options: Opts, labels: &[&str]) -> prometheus::Result<Self> {
        Self::new(HistogramOpts::from(options).buckets(DURATION_BUCKETS.into()), labels)
    }
}

fn retain<T: MetricVecBuilder>(family: &MetricVec<T>, exists: &impl Fn(&str, &str) -> bool) {
    for series in family.collect().iter().flat_map(|family| family.get_metric()) {
        let labels: HashMap<_, _> = series.get_label().iter().map(|label| (label.name(), label.value())).collect();
        let scoped = labels.get("scope").zip(labels.get("name"));
        if !labels.iter().chain(scoped).all(|(label, value)| exists(label, value)) {
            _ = family.remove(&labels);
        }
    }
}
