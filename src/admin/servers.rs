//! Draining a server of an upstream.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::access::Caller;
use super::api::find;
use super::{Admin, JsonResult, Problem, status};
use crate::config::{hint, parse_duration};
use crate::policy::Micros;
use crate::runtime::Snapshot;
use crate::runtime::overrides::{Change, server_path};
use crate::upstream::{Server, Upstream};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Command {
    drained: bool,
    ttl: Option<String>,
}

pub async fn put(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    Path((upstream, address)): Path<(String, String)>,
    body: Bytes,
) -> JsonResult {
    let Command { drained, ttl } = serde_json::from_slice(&body)
        .map_err(|why| Problem::bad_request(format!(r#"Send JSON such as {{"drained": true}}: {why}"#)))?;
    let ttl = ttl.as_deref().map(parse_duration).transpose();
    let ttl = ttl.map_err(|why| Problem::bad_request(format!("`ttl`: {why}")))?;
    set(admin, caller, &upstream, &address, drained.then_some(Change::Drained), ttl.filter(|_| drained)).await
}

pub async fn delete(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    Path((upstream, address)): Path<(String, String)>,
) -> JsonResult {
    set(admin, caller, &upstream, &address, None, None).await
}

async fn set(
    admin: Admin,
    caller: Caller,
    upstream: &str,
    address: &str,
    change: Option<Change>,
    ttl: Option<Micros>,
) -> JsonResult {
    let (snapshot, path) = (admin.gateway.snapshot.load_full(), server_path(upstream, address));
    // An override can still exist after its server has gone.
    if !snapshot.overrides.in_force().any(|(other, _)| *other == path) {
        find_server(upstream, address, &snapshot)?;
    }
    // On a task of its own, so that a caller who hangs up cannot stop it halfway.
    let gateway = admin.gateway.clone();
    let saving = tokio::spawn(async move { gateway.set_override(path, change, ttl, &caller.to_string()).await });
    let is_saved = saving.await.unwrap_or(false);
    let snapshot = admin.gateway.snapshot.load();
    let found = find_server(upstream, address, &snapshot);
    let mut status = found.map_or(json!({}), |(server, upstream)| status::server(&server, upstream));
    status["saved"] = is_saved.into();
    Ok(Json(status))
}

fn find_server<'a>(name: &str, address: &str, snapshot: &'a Snapshot) -> Result<(Arc<Server>, &'a Upstream), Problem> {
    let upstream = find("upstream", name, &snapshot.components.upstreams)?;
    let servers = upstream.servers();
    let addresses: Vec<String> = servers.iter().map(|server| server.address.to_string()).collect();
    match addresses.iter().position(|known| known == address) {
        Some(index) => Ok((servers[index].clone(), upstream)),
        None => {
            let known: Vec<&str> = addresses.iter().map(String::as_str).collect();
            let detail = format!("The upstream `{name}` has no server at `{address}`; {}", hint(address, &known));
            Err(Problem::new(StatusCode::NOT_FOUND, detail))
        }
    }
}
