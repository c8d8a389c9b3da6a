//! Findings about upstreams: servers that are down, answers that fail, and requests that wait.

use std::collections::HashSet;

use super::routes::{ALERT_AFTER, ALERT_FAILURES};
use super::words::{duration, rate, sentences, some_of};
use super::{Facts, Finding, Severity};
use crate::base::words::counted;
use crate::config::upstreams::Registry;
use crate::policy::{MINUTE, Micros, SECOND};
use crate::runtime::Snapshot;
use crate::telemetry::traffic::{Counter, WINDOW};
use crate::upstream::{FailureRecord, Server, Upstream};

/// An upstream is failing after this many failures in a row, until it succeeds or has had no request for a while.
const FAILING_AFTER: u64 = 3;
const FAILING_FOR: Micros = MINUTE;
/// A shorter wait is not worth a finding.
const NOTABLE_WAIT: Micros = 2 * SECOND;
/// A wait is a fault once it has used this share of its timeout. Long polls have long timeouts, and so stay a notice.
const WORRYING_SHARE: f64 = 0.1;

/// The requests that have waited for a second or more for one upstream to answer.
pub struct Waiting {
    pub requests: u64,
    pub longest: Micros,
    is_worrying: bool,
    /// The hashes of their routes' names.
    routes: HashSet<u64>,
    servers: Vec<String>,
    /// Further requests, which wait for a place under the upstream's `concurrency`.
    queued: usize,
}

impl Waiting {
    pub fn on(upstream: &Upstream, snapshot: &Snapshot, now: Micros) -> Option<Self> {
        let (mut waits, mut servers) = (Vec::new(), Vec::new());
        for server in upstream.servers() {
            let before = waits.len();
            // Health checks have no route.
            waits.extend(server.waits.long(now).into_iter().filter(|wait| wait.route != 0));
            if waits.len() > before {
                servers.push(server.address.to_string());
            }
        }
        let longest = waits.iter().map(|wait| now - wait.since).max()?;
        let bulkhead = snapshot.components.upstream_bulkheads.get(&*upstream.name);
        Some(Self {
            requests: waits.len() as u64,
            longest,
            is_worrying: waits.iter().any(|wait| (now - wait.since) as f64 >= WORRYING_SHARE * wait.timeout as f64),
            routes: waits.iter().map(|wait| wait.route).collect(),
            servers,
            queued: bulkhead.map_or(0, |bulkhead| bulkhead.standing().waiting.iter().sum()),
        })
    }
}

/// Why a server is out of rotation; `None` if it is not.
pub fn down_because(server: &Server, upstream: &Upstream) -> Option<&'static str> {
    if !server.is_reachable() {
        Some("unreachable")
    } else if !server.is_healthy() {
        Some("health_check")
    } else {
        upstream.ejection(server).map(|ejection| ejection.symptom.name())
    }
}

/// `None` unless all of the upstream's latest tries have failed.
pub fn failing(upstream: &Upstream, now: Micros) -> Option<FailureRecord> {
    upstream.failures.record().filter(|record| record.in_a_row >= FAILING_AFTER && now < record.latest_at + FAILING_FOR)
}

pub(super) fn health(facts: &Facts) -> Vec<Finding> {
    let mut found = Vec::new();
    for upstream in facts.snapshot.components.upstreams.values() {
        found.extend(failed_tries(facts, upstream));
        found.extend(lost_servers(upstream));
        found.extend(lost_registries(upstream));
    }
    found
}

fn failed_tries(facts: &Facts, upstream: &Upstream) -> Option<Finding> {
    let (name, record) = (&upstream.name, upstream.failures.record()?);
    let latest = match record.latest {
        Ok(status) => format!("it answered {}", status.as_u16()),
        Err(cause) => cause.to_string(),
    };
    if failing(upstream, facts.now).is_some() {
        let age = Some(facts.now.saturating_sub(record.latest_at)).filter(|age| *age >= WINDOW);
        let age = age.map(|age| format!(", {} ago", duration(age))).unwrap_or_default();
        let detail = format!("Its last {} tries all failed. The latest{age}: {latest}.", record.in_a_row);
        let finding =
            Finding::new("upstream_failing", name, Severity::Failed, format!("Upstream {name} is failing"), detail);
        let is_lasting = record.in_a_row >= ALERT_FAILURES && record.latest_at >= record.first_at + ALERT_AFTER;
        return Some(finding.alerting("TidegateUpstreamFailing", is_lasting).sized(record.in_a_row));
    }
    let per_second = facts.traffic.meters.per_second(Counter::FailedTries, name, "");
    let title = format!("Upstream {name} fails some tries: {}", rate(per_second));
    let detail = format!("The latest: {latest}.");
    (per_second > 0.0).then(|| Finding::new("upstream_failing", name, Severity::Degraded, title, detail))
}

fn lost_servers(upstream: &Upstream) -> Option<Finding> {
    let (name, servers) = (&upstream.name, upstream.servers());
    let describe =
        |server: &Server| Some(format!("{} ({})", server.address, down_because(server, upstream)?.replace('_', " ")));
    let down: Vec<_> = servers.iter().filter_map(|server| describe(server)).collect();
    let detail = match (servers.len(), down.len()) {
        (0, _) => "No address is known for it.".to_owned(),
        (_, 0) => return None,
        _ => format!("Down: {}.", some_of(&down)),
    };
    let up = servers.len() - down.len();
    let title = format!("Upstream {name} has {up} of {} up", counted(servers.len() as u64, "server"));
    Some(Finding::new("servers_down", name, if up == 0 { Severity::Failed } else { Severity::Degraded }, title, detail))
}

fn lost_registries(upstream: &Upstream) -> Option<Finding> {
    let describe = |registry: &Registry| Some(format!("{}: {}", registry.query, upstream.listing(registry).error?));
    let errors: Vec<_> = upstream.config.registries.iter().filter_map(describe).collect();
    let title = format!("The servers of upstream {} cannot be looked up", upstream.name);
    let detail = format!("Its last servers stay in use. {}.", some_of(&errors));
    (!errors.is_empty()).then(|| Finding::new("registry", &upstream.name, Severity::Degraded, title, detail))
}

pub(super) fn waits(facts: &Facts) -> Vec<Finding> {
    let mut found = Vec::new();
    for (name, waiting) in facts.waiting.iter().filter(|(_, waiting)| waiting.longest >= NOTABLE_WAIT) {
        let routes = facts.snapshot.frontend.routes.iter().filter(|route| waiting.routes.contains(&route.hash));
        let routes: Vec<_> = routes.map(|route| route.name()).collect();
        let title = format!("{} waiting for upstream {name}", counted(waiting.requests, "request"));
        let detail = sentences([
            Some(format!("The oldest has waited {}.", duration(waiting.longest))),
            Some(format!("Routes: {}. Servers: {}.", some_of(&routes), some_of(&waiting.servers))),
            (waiting.queued > 0).then(|| format!("Another {} wait for a place.", waiting.queued)),
        ]);
        let severity = if waiting.is_worrying { Severity::Degraded } else { Severity::Notice };
        found.push(Finding::new("waiting", name, severity, title, detail).sized(waiting.requests));
    }
    found
}
