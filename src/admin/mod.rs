//! The admin port. It runs on the main thread, so it answers however busy the workers are.

mod access;
mod api;
mod cache;
mod callers;
mod connections;
mod dashboard;
mod dead_letters;
mod demo_faults;
mod gauges;
mod override_body;
mod preview;
mod problem;
mod recent;
mod releases;
mod scrape;
mod selection;
mod servers;
mod status;
mod usage;

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::routing::{delete, get, post, put};
use axum::{Json, Router, middleware};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

use crate::policy::SECOND;
use crate::runtime::server::WorkerPool;
use crate::runtime::server::accept::Acceptor;
use crate::runtime::{Gateway, Phase};
use crate::telemetry::events::{self, Event};
use connections::Connections;
pub use demo_faults::{DemoFault, DemoFaults};
use problem::Problem;
use selection::Selection;

const MAX_BODY_BYTES: usize = 64 << 10;

type JsonResult = Result<Json<Value>, Problem>;

#[derive(Clone)]
struct Admin {
    gateway: Arc<Gateway>,
    worker_pool: Arc<WorkerPool>,
    demo: Option<Arc<DemoFaults>>,
}

pub async fn serve(gateway: Arc<Gateway>, worker_pool: Arc<WorkerPool>, demo: Option<Arc<DemoFaults>>) {
    let mut listeners = gateway.listeners.subscribe();
    let mut connections = Connections::new(router(Admin { gateway, worker_pool, demo }));
    let mut current: Option<Acceptor> = None;
    loop {
        let Some(listener) = listeners.borrow_and_update().admin.clone() else { break };
        let kept = current.take().filter(|acceptor| acceptor.is_on(&listener.socket));
        let acceptor = match kept.map_or_else(|| Acceptor::new(&listener.socket), Ok) {
            Ok(acceptor) => current.insert(acceptor),
            Err(error) => return tracing::error!("cannot serve the admin port: {error}"),
        };
        tokio::select! {
            () = connections.accept_all(acceptor, listener.config.tls.as_deref()) => {}
            _ = listeners.changed() => {}
        }
    }
    drop(current);
    connections.finish().await;
}

/// Sends the client's next request to the process that has taken over.
async fn close_if_replaced(
    State(admin): State<Admin>,
    mut response: axum::response::Response,
) -> axum::response::Response {
    if *admin.gateway.phase.borrow() == Phase::Replaced {
        response.headers_mut().insert(http::header::CONNECTION, http::HeaderValue::from_static("close"));
    }
    response
}

fn router(admin: Admin) -> Router {
    let api = Router::new()
        .route("/status", get(status::get))
        .route("/events", get(events))
        .route("/traffic", get(recent::seconds))
        .route("/findings", get(recent::findings))
        .route("/forecast", get(forecast))
        .route("/usage", get(usage::get))
        .route("/openapi.json", get(description))
        .route("/reload", post(api::reload))
        .route("/{kind}/{name}", get(api::get).put(api::change).patch(api::change).delete(api::change))
        .route("/routes/{name}/canary", put(releases::put_canary))
        .route("/upstreams/{name}/servers/{*address}", put(servers::put).delete(servers::delete))
        .route("/circuit_breakers/{name}/reset", post(api::reset_breaker))
        .route("/rate_limits/{name}/counter", get(callers::counter).delete(callers::counter))
        .route("/cache", delete(cache::purge))
        .route("/queue/dead_letters", get(dead_letters::list))
        .route("/queue/dead_letters/retry", post(dead_letters::retry_all))
        .route("/queue/dead_letters/{id}", delete(dead_letters::discard))
        .route("/queue/dead_letters/{id}/retry", post(dead_letters::retry))
        .merge(admin.demo.as_ref().map(DemoFaults::router).unwrap_or_default())
        .fallback(not_found)
        .layer(middleware::from_fn_with_state(admin.clone(), access::authorize));
    Router::new()
        .route("/metrics", get(metrics).layer(middleware::from_fn_with_state(admin.clone(), access::refuse_detours)))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .nest("/api", api)
        .merge(dashboard::router())
        .fallback(not_found)
        .layer(middleware::from_fn(access::refuse_foreign_origins))
        .layer(middleware::map_response(dashboard::restrict_browsers))
        .layer(middleware::map_response_with_state(admin.clone(), close_if_replaced))
        .layer(axum::extract::DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(admin)
}

async fn not_found() -> Problem {
    no_such_path()
}

fn no_such_path() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "This is the admin port: /api/openapi.json describes what it answers.")
}

fn text_in(query: &Option<String>, name: &str) -> Option<String> {
    let given = form_urlencoded::parse(query.as_ref()?.as_bytes()).find(|(other, _)| other == name);
    given.map(|(_, text)| text.into_owned())
}

/// A query parameter that is 0 when absent.
fn number_in(query: &Option<String>, name: &str) -> Result<u64, Problem> {
    text_in(query, name)
        .map_or(Ok(0), |text| text.parse())
        .map_err(|_| Problem::bad_request(format!("`{name}` must be a whole number.")))
}

/// A query parameter that is `true` or `false`. Anything else is refused, so that a typo cannot make a trial real.
fn is_set(query: &Option<String>, name: &str) -> Result<bool, Problem> {
    text_in(query, name)
        .map_or(Ok(false), |text| text.parse())
        .map_err(|_| Problem::bad_request(format!("`{name}` must be true or false.")))
}

async fn events(RawQuery(query): RawQuery) -> Result<Json<Vec<Event>>, Problem> {
    Ok(Json(events::after(number_in(&query, "after")?)))
}

async fn forecast(State(admin): State<Admin>, RawQuery(query): RawQuery) -> JsonResult {
    let (outlooks, asked) = (admin.gateway.outlooks.lock(), text_in(&query, "route"));
    let mut routes: Vec<_> =
        outlooks.iter().filter(|(route, _)| asked.as_ref().is_none_or(|asked| asked == *route)).collect();
    routes.sort_by_cached_key(|(_, outlook)| {
        std::cmp::Reverse(outlook.recent.values.iter().filter(|rate| rate.is_finite()).sum::<f64>() as u64)
    });
    let routes = routes.into_iter().take(Selection::read(&query)?.most()).map(|(route, outlook)| {
        let recent = outlook.recent.values.iter().enumerate();
        let history =
            recent.map(|(index, value)| json!({"time": outlook.recent.time_of(index) / SECOND, "value": value}));
        let ahead = outlook.ahead.iter().map(
            |point| json!({"time": point.time / SECOND, "value": point.value, "low": point.low, "high": point.high}),
        );
        (
            route,
            json!({"history": history.collect::<Value>(), "forecast": ahead.collect::<Value>(), "peak": outlook.peak}),
        )
    });
    Ok(Json(routes.collect()))
}

async fn description() -> Json<Value> {
    let mut description: Value = crate::config::parse_yaml(include_str!("openapi.yaml"), 1).unwrap_or_default();
    description["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    Json(description)
}

async fn metrics(State(admin): State<Admin>) -> impl axum::response::IntoResponse {
    gauges::update(&admin);
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], scrape::body(&admin.gateway.snapshot.load()))
}

async fn ready(State(admin): State<Admin>) -> (StatusCode, &'static str) {
    match *admin.gateway.phase.borrow() {
        Phase::Serving if admin.gateway.snapshot.load().loaded.awaits_ingresses() => {
            (StatusCode::SERVICE_UNAVAILABLE, "waiting for the Kubernetes API server\n")
        }
        phase if phase.is_ready() => (StatusCode::OK, "ready\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
    }
}
