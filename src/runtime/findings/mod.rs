//! What is wrong at the moment, and why. It is worked out here alone, from all routes, so the admin API, the dashboard
//! and the alerts say the same.

mod auth;
mod gateway;
mod guards;
mod overrides;
mod releases;
mod routes;
mod upstreams;
mod verdict;
pub mod words;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

pub use upstreams::{Waiting, down_because, failing};
pub use verdict::Verdict;

use super::{Gateway, Snapshot};
use crate::base::clock;
use crate::policy::Micros;
use crate::proxy::Route;
use crate::telemetry::traffic::{Recent, Traffic};

/// Among findings of one severity, causes come before their effects.
const CHECKS: &[fn(&Facts) -> Vec<Finding>] = &[
    gateway::config,
    gateway::stores,
    gateway::certificates,
    gateway::ingresses,
    auth::providers,
    upstreams::health,
    upstreams::waits,
    guards::breakers,
    guards::shedding,
    guards::limits,
    routes::outcomes,
    guards::flags,
    routes::queues,
    releases::canaries,
    gateway::fleet,
    gateway::draining,
    overrides::in_force,
];

/// From worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Failed,
    Refused,
    Degraded,
    /// Worth knowing, but not a fault.
    Notice,
}

#[derive(Serialize)]
pub struct Finding {
    /// With `subject`, this tells it from the others.
    pub kind: &'static str,
    pub subject: String,
    pub severity: Severity,
    pub title: String,
    pub detail: String,
    /// The name of the alert that it raises.
    pub alert: Option<&'static str>,
    /// The body of a PATCH to its subject that would help.
    pub suggestion: Option<Value>,
    /// How many requests it touches.
    #[serde(skip)]
    size: u64,
}

impl Finding {
    fn new(kind: &'static str, subject: &str, severity: Severity, title: String, detail: String) -> Self {
        Self { kind, subject: subject.to_owned(), severity, title, detail, alert: None, suggestion: None, size: 0 }
    }

    fn alerting(self, alert: &'static str, is_due: bool) -> Self {
        Self { alert: is_due.then_some(alert), ..self }
    }

    fn sized(self, size: u64) -> Self {
        Self { size, ..self }
    }
}

/// What the checks look at.
struct Facts<'a> {
    gateway: &'a Gateway,
    snapshot: &'a Snapshot,
    traffic: &'a Traffic,
    recent: BTreeMap<&'a str, Recent>,
    /// By upstream.
    waiting: BTreeMap<&'a str, Waiting>,
    now: Micros,
}

impl Facts<'_> {
    /// The routes that have had a request in the last minute.
    fn active_routes(&self) -> impl Iterator<Item = (&Route, &Recent)> {
        self.recent.iter().filter_map(|(name, recent)| Some((self.snapshot.frontend.route(name)?, recent)))
    }
}

pub struct Report {
    pub verdict: Verdict,
    /// Worst first.
    pub findings: Vec<Finding>,
}

pub fn report(gateway: &Gateway) -> Report {
    let (snapshot, traffic, now) = (gateway.snapshot.load(), gateway.traffic.lock(), clock::now());
    let unused = releases::unused_upstreams(&snapshot, now);
    let upstreams = snapshot.components.upstreams.iter().filter(|(name, _)| !unused.contains(name.as_str()));
    let waiting = upstreams.filter_map(|(name, upstream)| Some((&**name, Waiting::on(upstream, &snapshot, now)?)));
    let (recent, waiting) = (traffic.recent_routes(), waiting.collect());
    let facts = Facts { gateway, snapshot: &snapshot, traffic: &traffic, recent, waiting, now };
    let mut findings = Vec::new();
    for check in CHECKS {
        let mut found = check(&facts);
        // Sizes are compared roughly, so that the list does not shuffle with every small change.
        found.sort_by_key(|finding| Reverse(finding.size.checked_ilog(4)));
        findings.extend(found);
    }
    for finding in &mut findings {
        releases::soften(finding, &unused);
    }
    findings.sort_by_key(|finding| finding.severity);
    Report { verdict: Verdict::of(&facts, &findings), findings }
}
