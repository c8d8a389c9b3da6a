//! Findings about canaries, and about the upstreams that a release keeps away from clients.

use std::collections::BTreeSet;

use super::words::capitalized;
use super::{Facts, Finding, Severity};
use crate::features::release::CanaryStatus;
use crate::policy::Micros;
use crate::policy::release::State;
use crate::runtime::Snapshot;

/// The kinds of finding whose subject is an upstream, or the breaker that has its name.
const ABOUT_AN_UPSTREAM: [&str; 4] = ["upstream_failing", "servers_down", "registry", "breaker_open"];

/// These are notices, because the stable side serves the clients meanwhile.
pub(super) fn canaries(facts: &Facts) -> Vec<Finding> {
    let mut found = Vec::new();
    for (route, canary) in facts.snapshot.components.releases.canaries() {
        let CanaryStatus { upstream, progress, waiting, .. } = canary.status(facts.now);
        let finding = |kind, what, why: &str| {
            let title = format!("Canary {upstream} of route {route} {what}");
            Finding::new(kind, route, Severity::Notice, title, format!("{}.", capitalized(why)))
        };
        if let Some(fault) = progress.fault {
            let rollback = finding("canary_rolled_back", "rolled itself back", &format!("the evidence: {fault}"));
            found.push(rollback.alerting("TidegateCanaryRolledBack", true));
        } else if progress.state == State::Paused {
            found.push(finding("canary_waiting", "is paused", "it stays at its step until it is resumed"));
        } else if let Some(why) = waiting {
            found.push(finding("canary_waiting", "is waiting", &why));
        }
    }
    found
}

/// The upstreams on which no client's answer depends: mirrors, and canaries that were rolled back.
pub(super) fn unused_upstreams(snapshot: &Snapshot, now: Micros) -> BTreeSet<String> {
    let rolled_back = |route: &str| {
        let status = snapshot.components.releases.canary(route)?.status(now);
        (status.progress.state == State::RolledBack).then_some(status.upstream)
    };
    let mut unused = BTreeSet::new();
    for (name, route) in &snapshot.config.routes {
        unused.extend(route.mirror_upstreams().cloned().chain(rolled_back(name)));
    }
    if !unused.is_empty() {
        for (name, route) in &snapshot.config.routes {
            let canary = rolled_back(name);
            for upstream in route.upstreams().filter(|upstream| Some(*upstream) != canary.as_ref()) {
                unused.remove(upstream);
            }
        }
    }
    unused
}

/// Trouble with an unused upstream is still shown, but it is no fault and wakes nobody.
pub(super) fn soften(finding: &mut Finding, unused: &BTreeSet<String>) {
    if ABOUT_AN_UPSTREAM.contains(&finding.kind) && unused.contains(&finding.subject) {
        (finding.severity, finding.alert) = (Severity::Notice, None);
        finding.detail += " No client depends on it.";
    }
}
