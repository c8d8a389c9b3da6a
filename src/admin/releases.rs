//! Splits, canaries and mirrors in the admin API.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::Caller;
use super::api::{check_version, find};
use super::{Admin, JsonResult, Problem};
use crate::base::clock;
use crate::config::routes::Route;
use crate::features::release::{Canary, CanaryStatus, Figures, Releases, percent, weights};
use crate::policy::release::{self, Totals};
use crate::telemetry::histogram;
use crate::telemetry::metrics::METRICS;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Command {
    state: release::State,
}

pub async fn put_canary(
    State(Admin { gateway, .. }): State<Admin>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> JsonResult {
    let snapshot = gateway.snapshot.load_full();
    let route = find("route", &name, &snapshot.config.routes)?;
    let Some(live) = snapshot.components.releases.canary(&name) else {
        return Err(Problem::new(StatusCode::NOT_FOUND, format!("The route `{name}` has no `canary`.")));
    };
    let Command { state } = serde_json::from_slice(&body)
        .map_err(|why| Problem::bad_request(format!(r#"Send JSON such as {{"state": "paused"}}: {why}"#)))?;
    check_version(&headers, live.status(clock::now()).progress.state.name())?;
    if !live.command(state, &gateway.operator(&caller.to_string()), clock::now()) {
        let detail = "This canary has finished, so it cannot be paused. The state `running` starts it afresh.";
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    let is_saved = gateway.save_canaries().await;
    let mut status = canary(route, live);
    status["saved"] = is_saved.into();
    Ok(Json(status))
}

/// Adds `split`, `canary` and `mirror` to a route's status.
pub fn add_to(mut status: Value, name: &str, route: &Route, releases: &Releases) -> Value {
    status["split"] = split(name, route, releases).into();
    status["canary"] = releases.canary(name).map(|live| canary(route, live)).into();
    status["mirror"] = mirror(name, route, releases).into();
    status
}

fn split(name: &str, route: &Route, releases: &Releases) -> Option<Value> {
    let release = releases.of(name).filter(|release| !release.sides.is_empty())?;
    let weights = weights(route, release.canary.as_deref());
    let total: u32 = weights.iter().sum();
    let side = |(upstream, weight): (&String, u32)| {
        let mut side = figures(&release.sides[upstream]);
        side["upstream"] = upstream.as_str().into();
        side["percent"] = percent(f64::from(weight) / f64::from(total)).into();
        side
    };
    Some(route.main_upstreams().zip(weights).map(side).collect())
}

fn canary(route: &Route, canary: &Canary) -> Value {
    let CanaryStatus { upstream, schedule, progress, evidence, waiting } = canary.status(clock::now());
    let totals =
        |side: Totals| json!({"requests": side.requests, "failures": side.failures, "mean_ms": side.mean_ms()});
    let operator = progress.set_by.as_ref().map(|operator| format!("asked by {operator}"));
    json!({
        "upstream": upstream,
        "stable": route.target.upstream(),
        "state": progress.state,
        "percent": percent(progress.share(&schedule)),
        "steps": schedule.steps.iter().copied().map(percent).collect::<Value>(),
        "step": progress.step_in(&schedule),
        "since": clock::timestamp(progress.since),
        "next_step_at": progress.due(&schedule).map(clock::timestamp),
        "waiting": waiting,
        "reason": progress.fault.or(operator),
        "evidence": {"canary": totals(evidence.canary), "stable": totals(evidence.stable)},
    })
}

fn mirror(name: &str, route: &Route, releases: &Releases) -> Option<Value> {
    let live = releases.of(name)?.mirrors.first()?;
    Some(json!({
        "upstream": live.upstream,
        "percent": route.release.mirrors.first()?.percent,
        "in_flight": live.in_flight(),
        "mismatches": live.mismatches.get(),
        "dropped": live.dropped().collect::<Value>(),
        "real": figures(&live.real),
        "mirror": figures(&live.mirror),
    }))
}

fn figures(figures: &Figures) -> Value {
    let (durations, requests) = (histogram::cumulative_counts(&figures.duration), figures.duration.get_sample_count());
    json!({
        "requests": requests,
        "statuses": figures.statuses().into_iter().map(|(status, count)| (status.as_u16().to_string(), count)).collect::<Value>(),
        "mean_ms": (requests > 0).then(|| 1e3 * figures.duration.get_sample_sum() / requests as f64),
        "p50_ms": histogram::quantile_ms(&durations, 0.5),
        "p99_ms": histogram::quantile_ms(&durations, 0.99),
    })
}

pub fn update_gauges(releases: &Releases) {
    METRICS.canary_share.reset();
    METRICS.canary_state.reset();
    for (route, canary) in releases.canaries() {
        let CanaryStatus { progress, waiting, .. } = canary.status(clock::now());
        METRICS.canary_share.with_label_values(&[route]).set(canary.share());
        let current = if waiting.is_some() { "waiting" } else { progress.state.name() };
        for state in release::State::ALL.map(release::State::name).into_iter().chain(["waiting"]) {
            METRICS.canary_state.with_label_values(&[route, state]).set((state == current).into());
        }
    }
}
