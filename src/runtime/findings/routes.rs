//! Findings about what each route's clients get.

use super::words::{capitalized, duration, percent, rate, sentences, some_of};
use super::{Facts, Finding, Severity, guards};
use crate::base::words::counted;
use crate::config::degradation::Step;
use crate::config::routes::Target;
use crate::http::Cause;
use crate::policy::{Micros, SECOND};
use crate::proxy::Route;
use crate::telemetry::reasons::{Group, Reason};
use crate::telemetry::traffic::{Counter, Recent, WINDOW};

/// A spell of failures raises an alert once it has lasted this long, and has had this many.
pub(super) const ALERT_AFTER: Micros = 10 * SECOND;
pub(super) const ALERT_FAILURES: u64 = 5;
/// Some clients always make mistakes, so those are worth a finding only from this share on.
const NOTABLE_REJECTIONS: f64 = 0.25;

pub(super) fn outcomes(facts: &Facts) -> Vec<Finding> {
    let mut found: Vec<_> = unrouted(facts).collect();
    let explained = guards::explained_causes(facts);
    for (route, recent) in facts.active_routes() {
        found.extend(failures(route.name(), recent));
        found.extend(fallbacks(facts, route, recent));
        found.extend(missing_parts(facts, route, recent));
        if recent.idle_for.is_none() {
            found.extend(refusals(route, recent, &explained));
            found.extend(rejections(route, recent));
        }
    }
    found
}

fn failures(route: &str, recent: &Recent) -> Option<Finding> {
    let (count, reasons) = describe(recent, &recent.tally.reasons_in(Group::Failed))?;
    let subject = if route.is_empty() { "The gateway".to_owned() } else { format!("Route {route}") };
    let title = match recent.idle_for {
        None => format!("{subject} fails {}", amount(recent, count)),
        Some(idle) => format!("{subject} failed {} {} ago", counted(count, "request"), duration(idle)),
    };
    let detail = sentences([Some(reasons), recent.idle_for.map(|_| "It has had no request since.".to_owned())]);
    let is_lasting = recent
        .spell
        .is_some_and(|spell| recent.latest >= spell.began + ALERT_AFTER && spell.failures >= ALERT_FAILURES);
    let finding = Finding::new("route_failing", route, Severity::Failed, title, detail);
    Some(finding.alerting("TidegateRouteFailing", is_lasting).sized(count))
}

/// Leaves out the refusals for which a limit or load shedding has a finding of its own.
fn refusals(route: &Route, recent: &Recent, explained: &[Cause]) -> Option<Finding> {
    let is_explained = |cause: &Cause| *cause != Cause::RateLimited || route.config.in_flight_limits.is_empty();
    let mut reasons = recent.tally.reasons_in(Group::Refused);
    reasons
        .retain(|(reason, _)| !explained.iter().any(|cause| cause.facts().name == reason.name && is_explained(cause)));
    let (count, detail) = describe(recent, &reasons)?;
    let title = format!("Route {} refuses {}", route.name(), amount(recent, count));
    Some(Finding::new("route_refusing", route.name(), Severity::Refused, title, detail).sized(count))
}

fn fallbacks(facts: &Facts, route: &Route, recent: &Recent) -> Option<Finding> {
    let count = degraded_by(Reason::FALLBACK, recent)?;
    let title = format!("Route {} falls back for {}", route.name(), amount(recent, count));
    let detail = format!("Clients get {}.", fallbacks_in_use(facts, route, recent)?);
    Some(Finding::new("route_falling_back", route.name(), Severity::Degraded, title, detail).sized(count))
}

/// What the route's clients have lately got in place of its upstream's answer.
pub(super) fn fallbacks_in_use(facts: &Facts, route: &Route, recent: &Recent) -> Option<String> {
    let has_served = |step: &&Step| has_grown(facts, Counter::Fallbacks, route, step.kind(), recent);
    let answer = |step: &Step| match step {
        Step::Target(Target::Upstream { name, .. }) => format!("the answer of upstream {name}"),
        Step::Target(_) => "a fixed answer".to_owned(),
        Step::Stale(_) => "a stale copy".to_owned(),
        Step::Queue(_) => "a 202, and their request is queued".to_owned(),
    };
    let answers: Vec<_> = route.config.fallback.iter().filter(has_served).map(answer).collect();
    (!answers.is_empty()).then(|| answers.join(", or "))
}

fn missing_parts(facts: &Facts, route: &Route, recent: &Recent) -> Option<Finding> {
    let count = degraded_by(Reason::PART_MISSING, recent)?;
    let parts = route.config.parts.iter().map(|part| &part.name);
    let missing: Vec<_> = parts.filter(|part| has_grown(facts, Counter::DroppedParts, route, part, recent)).collect();
    let title = format!("Route {} lacks a part in {}", route.name(), amount(recent, count));
    let detail = format!("Left out, or replaced by the default: {}.", some_of(&missing));
    Some(Finding::new("part_missing", route.name(), Severity::Degraded, title, detail).sized(count))
}

fn rejections(route: &Route, recent: &Recent) -> Option<Finding> {
    let (count, detail) = describe(recent, &recent.tally.reasons_in(Group::Rejected))?;
    let title = format!("Route {} rejects {}", route.name(), amount(recent, count));
    let finding = Finding::new("route_rejecting", route.name(), Severity::Notice, title, detail).sized(count);
    (recent.tally.share(Group::Rejected) >= NOTABLE_REJECTIONS).then_some(finding)
}

/// Requests that the gateway answered before they reached a route.
fn unrouted(facts: &Facts) -> impl Iterator<Item = Finding> {
    let recent = facts.recent.get("").filter(|recent| recent.idle_for.is_none());
    let rejected = recent.zip(facts.traffic.recent_of_all()).and_then(|(recent, all)| {
        let (count, detail) = describe(recent, &recent.tally.reasons_in(Group::Rejected))?;
        let title = format!("No route takes {}", amount(&all, count));
        let is_notable = count as f64 >= NOTABLE_REJECTIONS * all.tally.total() as f64;
        is_notable.then(|| Finding::new("unrouted", "", Severity::Notice, title, detail).sized(count))
    });
    recent.and_then(|recent| failures("", recent)).into_iter().chain(rejected)
}

pub(super) fn queues(facts: &Facts) -> Vec<Finding> {
    let mut found = Vec::new();
    for (route, depth) in facts.snapshot.queue_depths() {
        if depth.dead > 0 {
            let title = format!("Route {route} has {}", counted(depth.dead, "dead letter"));
            let detail = "Their clients got a 202, but they were not delivered. Retry or drop them.".to_owned();
            let finding = Finding::new("dead_letters", &route, Severity::Failed, title, detail);
            found.push(finding.alerting("TidegateDeadLetters", true).sized(depth.dead));
        }
        if depth.waiting > 0 {
            let title = format!("The queue of {route} holds {}", counted(depth.waiting, "request"));
            let detail = "They are delivered as soon as the upstream takes them.".to_owned();
            found.push(Finding::new("queue", &route, Severity::Degraded, title, detail).sized(depth.waiting));
        }
    }
    found
}

fn degraded_by(name: &str, recent: &Recent) -> Option<u64> {
    let reasons = recent.tally.reasons_in(Group::Degraded).into_iter();
    reasons.filter(|(reason, _)| reason.name == name).map(|(_, count)| count).reduce(|sum, count| sum + count)
}

fn has_grown(facts: &Facts, counter: Counter, route: &Route, label: &str, recent: &Recent) -> bool {
    // A step is counted just before its request is, and so may fall in the second before.
    facts.traffic.meters.has_grown_since(counter, route.name(), label, recent.latest - WINDOW - SECOND)
}

/// The rate and the share of the requests, such as `30/s (75%)`.
fn amount(recent: &Recent, count: u64) -> String {
    let share = percent((count as f64 / recent.tally.total().max(1) as f64).min(1.0));
    format!("{} ({share})", rate(recent.per_second(count)))
}

/// Their sum, and a sentence that lists them. `None` if there are none.
fn describe(recent: &Recent, reasons: &[(Reason, u64)]) -> Option<(u64, String)> {
    let listed: Vec<_> = match reasons {
        [] => return None,
        [(only, _)] => vec![only.to_string()],
        _ => reasons.iter().map(|(reason, count)| format!("{reason} {}", rate(recent.per_second(*count)))).collect(),
    };
    Some((reasons.iter().map(|(_, count)| count).sum(), format!("{}.", capitalized(&some_of(&listed)))))
}
