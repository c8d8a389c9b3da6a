//! What is happening at the moment: the findings, the recent rates in the status, and the charts' seconds.

use axum::Json;
use axum::extract::{RawQuery, State};
use serde_json::{Value, json};

use super::selection::Selection;
use super::{Admin, JsonResult, Problem, number_in, text_in};
use crate::config::concurrency::PRIORITIES;
use crate::features::rate_limit::{Decision, Limit};
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::runtime::Snapshot;
use crate::runtime::findings::{self, Report, Waiting};
use crate::telemetry::reasons::Group;
use crate::telemetry::traffic::{Counter, Meters, Recent, Second, WINDOW};
use crate::upstream::Upstream;
use crate::upstream::bulkhead::Bulkhead;

pub async fn findings(State(admin): State<Admin>, RawQuery(query): RawQuery) -> JsonResult {
    let most = Selection::read(&query)?.most();
    let Report { verdict, findings } = findings::report(&admin.gateway);
    Ok(Json(json!({
        "verdict": verdict,
        "recent": admin.gateway.traffic.lock().recent_of_all().as_ref().map(requests),
        "count": findings.len(),
        "findings": findings[..most.min(findings.len())],
    })))
}

pub async fn seconds(State(admin): State<Admin>, RawQuery(query): RawQuery) -> Result<Json<Vec<Second>>, Problem> {
    let (traffic, route) = (admin.gateway.traffic.lock(), text_in(&query, "route"));
    let seconds = traffic.after(number_in(&query, "after")?);
    Ok(Json(seconds.map(|second| route.as_ref().map_or_else(|| second.clone(), |name| second.only(name))).collect()))
}

pub fn requests(recent: &Recent) -> Value {
    let reasons = Group::ALL.into_iter().flat_map(|group| recent.tally.reasons_in(group)).map(|(reason, count)| {
        let (group, status, per_second) = (reason.group.name(), reason.status.map(u16::from), recent.per_second(count));
        json!({"group": group, "name": reason.name, "status": status, "text": reason.to_string(), "per_second": per_second})
    });
    let groups = Group::ALL.into_iter().map(|group| (group.name(), recent.per_second(recent.tally.in_group(group))));
    json!({
        "per_second": groups.collect::<Value>(),
        "reasons": reasons.collect::<Value>(),
        "latency_ms": recent.tally.latency_ms(),
        "idle_seconds": recent.idle_for.map(|idle| idle / SECOND),
    })
}

pub fn is_in_trouble(upstream: &Upstream, snapshot: &Snapshot, now: Micros) -> bool {
    let bulkhead = snapshot.components.upstream_bulkheads.get(&*upstream.name);
    bulkhead.is_some_and(|bulkhead| now < bulkhead.shedding.latest() + WINDOW)
        || upstream.servers().iter().any(|server| !server.is_up())
        || upstream.failures.record().is_some_and(|record| now < record.latest_at + WINDOW)
        || findings::failing(upstream, now).is_some()
        || Waiting::on(upstream, snapshot, now).is_some()
}

pub fn tries(upstream: &Upstream, snapshot: &Snapshot, meters: &Meters, now: Micros) -> Value {
    let waiting = Waiting::on(upstream, snapshot, now);
    json!({
        "failing": findings::failing(upstream, now).is_some(),
        "failures_per_second": meters.per_second(Counter::FailedTries, &upstream.name, ""),
        "waiting": waiting.as_ref().map_or(0, |waiting| waiting.requests),
        "longest_wait_ms": waiting.map(|waiting| waiting.longest / MILLISECOND),
    })
}

pub fn decisions(limit: &Limit, meters: &Meters) -> Value {
    let names = Decision::ALL.into_iter().map(Decision::name);
    names.map(|name| (name, meters.per_second(Counter::Decisions, &limit.name, name))).collect()
}

pub fn shed(bulkhead: &Bulkhead, meters: &Meters) -> Value {
    let subject = bulkhead.shedding.subject();
    PRIORITIES.iter().map(|(name, _)| (*name, meters.per_second(Counter::Shed, subject, name))).collect()
}
