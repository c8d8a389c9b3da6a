//! The queue's dead-letter list.

use std::sync::Arc;

use axum::extract::{Path, RawQuery, State};
use axum::{Extension, Json};
use futures_util::future::join_all;
use http::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::access::Caller;
use super::selection::Selection;
use super::{Admin, JsonResult, Problem, is_set, number_in};
use crate::base::clock;
use crate::base::words::counted;
use crate::features::fallback::queue::{self, Queue, Record};
use crate::telemetry::events::{self, Kind};

const PAGE: usize = 1_000;
const READ_AT_ONCE: usize = 100;
/// Of the upstream's answer, a list shows this many characters.
const ANSWER_SHOWN: usize = 1_000;

pub async fn list(State(admin): State<Admin>, RawQuery(query): RawQuery) -> JsonResult {
    let (selection, after) = (Selection::read(&query)?, number_in(&query, "after")?);
    let most = selection.most().min(PAGE);
    Ok(Json(search(&admin, selection, after, most, describe).await?.into()))
}

fn describe(id: u64, record: Record) -> Value {
    let answer = record.result.and_then(|result| serde_json::from_str::<Answer>(result.get()).ok()).map(|answer| {
        let text = |json: Box<RawValue>| serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned());
        let body = answer.body.map(|json| text(json).chars().take(ANSWER_SHOWN).collect::<String>());
        json!({"status": answer.status, "body": body})
    });
    json!({
        "id": id,
        "route": record.route,
        "method": record.method,
        "path": record.path,
        "accepted": clock::timestamp(record.accepted),
        "reason": record.reason,
        "overtaken": record.is_overtaken,
        "answer": answer,
    })
}

/// The upstream's answer, as a record holds it.
#[derive(Deserialize)]
struct Answer {
    status: u16,
    body: Option<Box<RawValue>>,
}

/// The first `most` letters that match. It may read the whole list, so it runs off the main thread.
async fn search<T: Send + 'static>(
    admin: &Admin,
    selection: Selection,
    mut after: u64,
    most: usize,
    keep: fn(u64, Record) -> T,
) -> Result<Vec<T>, Problem> {
    let Some(queue) = queue_of(admin) else { return Ok(Vec::new()) };
    let is_found = move |(id, Record { route, method, path, reason, .. }): &(u64, Record)| {
        selection.finds(&format!("#{id} {route} {method} {path} {}", reason.as_deref().unwrap_or_default()))
    };
    let searching = tokio::task::spawn_blocking(move || {
        let mut found = Vec::new();
        while found.len() < most {
            let page = queue.dead_letters(after, READ_AT_ONCE).ok()?;
            let Some((last, _)) = page.last() else { break };
            after = *last;
            found.extend(page.into_iter().filter(&is_found).map(|(id, record)| keep(id, record)));
        }
        found.truncate(most);
        Some(found)
    });
    searching.await.ok().flatten().ok_or_else(disk_failed)
}

/// Retries every letter that matches, except those that a later write has overtaken.
pub async fn retry_all(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    RawQuery(query): RawQuery,
) -> JsonResult {
    let (through, is_dry_run) = (number_in(&query, "through")?, is_set(&query, "dry_run")?);
    let mut letters =
        search(&admin, Selection::read(&query)?, 0, usize::MAX, |id, record| (id, record.is_overtaken)).await?;
    letters.retain(|(id, _)| through == 0 || *id <= through);
    let ids: Vec<u64> = letters.iter().filter(|(_, is_overtaken)| !is_overtaken).map(|(id, _)| *id).collect();
    let (overtaken, through) = (letters.len() - ids.len(), ids.last().copied());
    let retried = match queue_of(&admin).filter(|_| !is_dry_run) {
        // On a task of its own, so that a caller who hangs up cannot stop it halfway.
        Some(queue) => tokio::spawn(put_all_back(queue, ids, caller)).await.ok().flatten().ok_or_else(disk_failed)?,
        None => ids.len(),
    };
    Ok(Json(json!({"retried": retried, "overtaken": overtaken, "through": through})))
}

/// Returns how many were still dead letters, or `None` if the disk failed.
async fn put_all_back(queue: Arc<Queue>, ids: Vec<u64>, caller: Caller) -> Option<usize> {
    let mut retried = 0;
    for batch in ids.chunks(PAGE) {
        // A letter that has been overtaken meanwhile keeps that mark, and so is not delivered.
        for was_dead in join_all(batch.iter().map(|id| queue.update(*id, &[queue::State::Dead], put_back))).await {
            retried += usize::from(was_dead?);
        }
        queue.arrivals.notify_one();
    }
    let message = format!("{} put back on the queue by {caller}", counted(retried as u64, "dead letter"));
    events::notice(Kind::Queue, "dead_letters", message);
    Some(retried)
}

fn put_back(record: &mut Record) {
    (record.state, record.reason, record.result, record.retried) =
        (queue::State::Waiting, None, None, Some(clock::now()));
}

pub async fn retry(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
) -> JsonResult {
    let record = queue_of(&admin).zip(id.parse().ok()).and_then(|(queue, number)| queue.record(number).ok()?);
    let is_overtaken = record.is_some_and(|record| record.state == queue::State::Dead && record.is_overtaken);
    if is_overtaken && !is_set(&query, "overwrite")? {
        let detail = "A later write to this resource has gone through, and a retry may undo it. \
                      Drop the request, or retry it with `?overwrite=true`.";
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    take_off(&admin, caller, &id, "put back on the queue", |record| {
        put_back(record);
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
