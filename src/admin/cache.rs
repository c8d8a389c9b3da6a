//! The cache's counts, and dropping its copies.

use axum::extract::{RawQuery, State};
use axum::{Extension, Json};
use http::Uri;
use serde_json::{Value, json};

use super::access::Caller;
use super::{Admin, JsonResult, Problem};
use crate::features::phases::CacheResult;
use crate::http::routing::request::host_name;
use crate::telemetry::events::{self, Kind};
use crate::telemetry::metrics::METRICS;

/// How many requests to a route with a cache have had each result.
pub fn counts(route: &str) -> Value {
    let count = |name| (name, METRICS.cache_requests.with_label_values(&[route, name]).get());
    CacheResult::ALL.into_iter().map(CacheResult::name).map(count).collect()
}

pub async fn purge(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    RawQuery(query): RawQuery,
) -> JsonResult {
    // A misspelt parameter must not empty the whole cache.
    let resource = query.is_some().then(|| host_and_path(&query)).transpose()?;
    if let Some(store) = &admin.gateway.snapshot.load().components.stale {
        match &resource {
            Some((host, path)) => store.forget(host, path),
            None => store.forget_all(),
        }
    }
    let dropped = resource.map_or_else(|| "everything".to_owned(), |(host, path)| format!("{host}{path}"));
    events::notice(Kind::Cache, "cache", format!("{dropped} dropped from the cache by {caller}"));
    Ok(Json(json!({"dropped": dropped})))
}

fn host_and_path(query: &Option<String>) -> Result<(String, String), Problem> {
    let url = super::text_in(query, "url").and_then(|url| url.parse::<Uri>().ok());
    url.and_then(|url| Some((host_name(url.host()?).into_owned(), url.path().to_owned())))
        .ok_or_else(|| Problem::bad_request("Give `url` as a whole URL, such as https://shop.example.com/products/7."))
}
