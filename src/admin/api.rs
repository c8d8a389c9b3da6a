//! The requests that change the rules.

use std::collections::BTreeMap;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use bytes::Bytes;
use http::StatusCode;
use serde_json::{Map, Value, json};

use super::access::Caller;
use super::{Admin, JsonResult, Problem, status};
use crate::config::{flags, hint, parse_duration};
use crate::policy::{Micros, SECOND};
use crate::runtime::Snapshot;
use crate::runtime::overrides::{Change, changed_rule};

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

pub async fn put(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    Path((kind, name)): Path<(String, String)>,
    body: Bytes,
) -> JsonResult {
    let snapshot = admin.gateway.snapshot.load_full();
    status::of(&kind, &name, &snapshot)?;
    let (change, ttl) = read_change(&kind, &name, &body, &snapshot).map_err(Problem::bad_request)?;
    set(&admin, caller, format!("{kind}/{name}"), Some(change), ttl, [&kind, &name]).await
}

pub async fn delete(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    Path((kind, name)): Path<(String, String)>,
) -> JsonResult {
    let snapshot = admin.gateway.snapshot.load_full();
    // An override can still exist after its flag, limit or breaker has left the config.
    if snapshot.overrides.get(&kind, &name).is_none() {
        status::of(&kind, &name, &snapshot)?;
    }
    set(&admin, caller, format!("{kind}/{name}"), None, None, [&kind, &name]).await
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

/// Any Content-Type is accepted, because `curl -d` does not send `application/json`.
fn read_change(kind: &str, name: &str, body: &[u8], snapshot: &Snapshot) -> Result<(Change, Option<Micros>), String> {
    let (example, names): (_, &[&str]) = match kind {
        "flags" => (r#"{"enabled": true}"#, &["enabled", "percent", "ttl"]),
        "rate_limits" => (r#"{"rate": "100/s"}"#, &["rate", "burst", "ttl"]),
        _ => (r#"{"state": "open"}"#, &["state", "ttl"]),
    };
    let mut fields: Map<String, Value> =
        serde_json::from_slice(body).map_err(|why| format!("Send JSON such as {example}: {why}"))?;
    fields.retain(|_, value| !value.is_null());
    if let Some(unknown) = fields.keys().find(|field| !names.contains(&field.as_str())) {
        return Err(format!("Unknown field `{unknown}`; {}", hint(unknown, names)));
    }
    if fields.keys().all(|field| field == "ttl") {
        return Err(format!("Nothing would change: send JSON such as {example}"));
    }
    let ttl = field(&fields, "ttl", |ttl| parse_duration(ttl.as_str().unwrap_or_default()))?;
    let change = match kind {
        "flags" => Change::Flag {
            enabled: field(&fields, "enabled", |enabled| enabled.as_bool().ok_or("expected true or false"))?,
            percent: field(&fields, "percent", |percent| flags::check_percent(percent.as_f64().unwrap_or(f64::NAN)))?,
        },
        "rate_limits" => {
            let rate = field(&fields, "rate", |rate| {
                rate.as_str().map(str::to_owned).ok_or("expected text such as \"100/s\"")
            })?;
            let burst = field(&fields, "burst", |burst| burst.as_u64().ok_or("expected a whole number"))?;
            let rule = changed_rule(snapshot.config.rate_limits[name].rule, rate.as_deref(), burst)?;
            Change::Limit { rate: rate.map(|_| rule.rate.to_string()), burst }
        }
        _ => {
            let is_open = |state: &Value| match state.as_str().map(str::to_ascii_lowercase).as_deref() {
                Some(state @ ("open" | "closed")) => Ok(state == "open"),
                _ => Err("expected \"open\" or \"closed\""),
            };
            Change::Breaker { is_open: field(&fields, "state", is_open)? == Some(true) }
        }
    };
    Ok((change, ttl))
}

fn field<T>(
    fields: &Map<String, Value>,
    name: &str,
    read: impl Fn(&Value) -> Result<T, &'static str>,
) -> Result<Option<T>, String> {
    fields.get(name).map(|value| read(value).map_err(|why| format!("`{name}` is {value}: {why}"))).transpose()
}

pub fn find<'a, T>(what: &str, name: &str, defined: &'a BTreeMap<String, T>) -> Result<&'a T, Problem> {
    defined.get(name).ok_or_else(|| {
        let names: Vec<&str> = defined.keys().map(String::as_str).collect();
        Problem::new(StatusCode::NOT_FOUND, format!("No {what} is named `{name}`; {}", hint(name, &names)))
    })
}
