//! The requests that change the rules.

use std::collections::BTreeMap;

use axum::extract::{Path, RawQuery, State};
use axum::{Extension, Json};
use bytes::Bytes;
use http::header::IF_MATCH;
use http::{HeaderMap, Method, StatusCode};
use serde_json::json;

use super::access::Caller;
use super::override_body::{self, Fields};
use super::{Admin, JsonResult, Problem, is_set, preview, status};
use crate::base::clock;
use crate::config::hint;
use crate::policy::{Micros, SECOND};
use crate::runtime::Snapshot;
use crate::runtime::overrides::{Change, Override, Overrides};

/// How long a breaker's reset is kept: long enough to reach the fleet, but not a gateway that starts later.
const RESET_LIFE: Micros = 5 * SECOND;

pub async fn reload(State(admin): State<Admin>, Extension(caller): Extension<Caller>) -> JsonResult {
    // On a task of its own, so that a caller who hangs up cannot stop it halfway.
    let gateway = admin.gateway.clone();
    let reloaded = tokio::spawn(async move { gateway.reload(&format!("asked by {caller}")).await }).await;
    reloaded.unwrap_or_else(|panic| Err(vec![panic.to_string()])).map_err(|errors| {
        let detail = format!("The config was not reloaded and the old rules stay in force: {}", errors.join("; "));
        Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail).with_errors(errors)
    })?;
    Ok(Json(json!({"version": admin.gateway.snapshot.load().version})))
}

pub async fn get(State(admin): State<Admin>, Path((kind, name)): Path<(String, String)>) -> JsonResult {
    Ok(Json(status::of(&kind, &name, &admin.gateway.snapshot.load())?))
}

/// PUT replaces an override, PATCH changes some of its fields, and DELETE removes it.
pub async fn change(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    Path((kind, name)): Path<(String, String)>,
    RawQuery(query): RawQuery,
    (method, headers): (Method, HeaderMap),
    body: Bytes,
) -> JsonResult {
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _changing = ONE_AT_A_TIME.lock().await;
    let (snapshot, path, now) = (admin.gateway.snapshot.load_full(), format!("{kind}/{name}"), clock::now());
    let earlier = snapshot.overrides.get(&kind, &name);
    // An override can still exist after its flag, limit or breaker has left the config.
    if method != Method::DELETE || earlier.is_none() {
        status::of(&kind, &name, &snapshot)?;
    }
    check_version(&headers, &version_of(earlier))?;
    let previous = earlier.map(|earlier| override_body::fields_of(earlier, now));
    let (change, ttl) =
        wanted(&method, [&kind, &name], previous.as_ref(), &body, &snapshot).map_err(Problem::bad_request)?;
    if is_set(&query, "dry_run")? {
        let next = Override { change, at: now, until: ttl.map(|ttl| now + ttl), by: String::new() };
        let effects = preview::effects(&kind, &name, &snapshot, &Overrides([(path, next)].into()));
        return Ok(Json(json!({"effects": effects, "version": version_of(earlier)})));
    }
    let mut answer = set(&admin, caller, path, change, ttl, [&kind, &name]).await?;
    answer["previous"] = previous.into();
    answer["version"] = version_of(admin.gateway.snapshot.load().overrides.get(&kind, &name)).into();
    Ok(answer)
}

/// The change that is to be in force, if any, and for how long.
fn wanted(
    method: &Method,
    [kind, name]: [&str; 2],
    previous: Option<&Fields>,
    body: &[u8],
    snapshot: &Snapshot,
) -> Result<(Option<Change>, Option<Micros>), String> {
    if method == Method::DELETE {
        return Ok((None, None));
    }
    let kept = previous.filter(|_| method == Method::PATCH).cloned();
    let fields = override_body::patched(kind, kept.unwrap_or_default(), body)?;
    if method == Method::PATCH && override_body::is_empty(&fields) {
        return Ok((None, None));
    }
    override_body::read(kind, name, &fields, snapshot).map(|(change, ttl)| (Some(change), ttl))
}

/// It is the same on every gateway of a fleet.
fn version_of(made: Option<&Override>) -> String {
    made.map_or("none".to_owned(), |made| made.at.to_string())
}

/// Refuses a request whose `If-Match` is not `current`.
pub fn check_version(headers: &HeaderMap, current: &str) -> Result<(), Problem> {
    let expected = headers.get(IF_MATCH).map(|value| value.to_str().unwrap_or_default().trim_matches('"'));
    if expected.is_none_or(|expected| expected == "*" || expected == current) {
        return Ok(());
    }
    let detail = "This was changed in the meantime, so your change was not made. Look at it again first.";
    Err(Problem::new(StatusCode::PRECONDITION_FAILED, detail))
}

pub async fn reset_breaker(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
) -> JsonResult {
    if find("circuit breaker", &name, &admin.gateway.snapshot.load().components.breakers)?
        .config
        .settings
        .forced
        .is_some()
    {
        set(&admin, caller, format!("circuit_breakers/{name}"), None, None, ["circuit_breakers", &name])
            .await
            .map(drop)?;
    }
    set(
        &admin,
        caller,
        format!("resets/{name}"),
        Some(Change::ResetBreaker),
        Some(RESET_LIFE),
        ["circuit_breakers", &name],
    )
    .await
}

async fn set(
    admin: &Admin,
    caller: Caller,
    path: String,
    change: Option<Change>,
    ttl: Option<Micros>,
    [kind, name]: [&str; 2],
) -> JsonResult {
    let gateway = admin.gateway.clone();
    let is_saved =
        tokio::spawn(async move { gateway.set_override(path, change, ttl, &caller.to_string()).await }).await;
    let mut status = status::of(kind, name, &admin.gateway.snapshot.load()).unwrap_or(json!({}));
    status["saved"] = is_saved.unwrap_or(false).into();
    Ok(Json(status))
}

pub fn find<'a, T>(what: &str, name: &str, defined: &'a BTreeMap<String, T>) -> Result<&'a T, Problem> {
    defined.get(name).ok_or_else(|| {
        let names: Vec<&str> = defined.keys().map(String::as_str).collect();
        Problem::new(StatusCode::NOT_FOUND, format!("No {what} is named `{name}`; {}", hint(name, &names)))
    })
}
