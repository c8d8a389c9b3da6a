//! The queue's dead-letter list.

use std::sync::Arc;

use axum::extract::{Path, RawQuery, State};
use axum::{Extension, Json};
use http::StatusCode;
use serde_json::{Value, json};

use super::access::Caller;
use super::{Admin, JsonResult, Problem};
use crate::base::clock;
use crate::features::fallback::queue::{self, Queue, Record};
use crate::telemetry::events::{self, Kind};

const PAGE: usize = 1_000;

pub async fn list(State(admin): State<Admin>, RawQuery(query): RawQuery) -> JsonResult {
    let after = super::number_in(&query, "after")?;
    let letters =
        queue_of(&admin).map_or(Ok(Vec::new()), |queue| queue.dead_letters(after, PAGE)).map_err(|_| disk_failed())?;
    let describe = |(id, Record { route, method, path, accepted, reason, is_overtaken, .. }): (u64, Record)| json!({"id": id, "route": route, "method": method, "path": path, "accepted": clock::timestamp(accepted), "reason": reason, "overtaken": is_overtaken});
    Ok(Json(letters.into_iter().map(describe).collect::<Value>()))
}

pub async fn retry(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
) -> JsonResult {
    let record = queue_of(&admin).zip(id.parse().ok()).and_then(|(queue, number)| queue.record(number).ok()?);
    let is_overtaken = record.is_some_and(|record| record.state == queue::State::Dead && record.is_overtaken);
    if is_overtaken && super::text_in(&query, "overwrite").as_deref() != Some("true") {
        let detail = "A later write to this resource has gone through, and a retry may undo it. \
                      Drop the request, or retry it with `?overwrite=true`.";
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    take_off(&admin, caller, &id, "put back on the queue", |record| {
        (record.state, record.reason, record.result, record.retried) =
            (queue::State::Waiting, None, None, Some(clock::now()));
        record.is_overtaken = false;
    })
    .await
}

pub async fn discard(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> JsonResult {
    take_off(&admin, caller, &id, "dropped", |record| record.state = queue::State::Dropped).await
}

async fn take_off(admin: &Admin, caller: Caller, id: &str, what: &str, edit: fn(&mut Record)) -> JsonResult {
    let unknown =
        || Problem::new(StatusCode::NOT_FOUND, format!("No request on the dead-letter list has the ID `{id}`."));
    let (queue, number) = queue_of(admin).zip(id.parse().ok()).ok_or_else(unknown)?;
    if !queue.update(number, &[queue::State::Dead], edit).await.ok_or_else(disk_failed)? {
        return Err(unknown());
    }
    queue.arrivals.notify_one();
    events::notice(Kind::Queue, id, format!("dead letter {number} {what} by {caller}"));
    Ok(Json(json!({"id": number, "result": what})))
}

fn queue_of(admin: &Admin) -> Option<Arc<Queue>> {
    admin.gateway.snapshot.load().components.queue.clone()
}

fn disk_failed() -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, "The queue's disk is failing; the log says how.")
}
