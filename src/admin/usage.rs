//! `GET /api/usage`.

use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Response};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use tokio::sync::mpsc;

use super::{Admin, Problem, text_in};
use crate::features::usage::{Day, Format, Query, Recorder, Report};
use crate::http::headers;

pub async fn get(
    State(admin): State<Admin>,
    RawQuery(text): RawQuery,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let (query, snapshot) = (read_query(&text, &headers)?, admin.gateway.snapshot.load_full());
    let config = snapshot.config.clone();
    // A client for each report would leave its connections open, and Consul takes only 200 from one address.
    let session_with = |store: &str| snapshot.components.stores[store].session();
    let mut report =
        Report::new(&query, &config, session_with).map_err(|mistake| Problem::bad_request(format!("{mistake}.")))?;
    let (sender, mut parts) = mpsc::channel(1);
    tokio::task::spawn_local(async move {
        let write = async {
            Recorder::of(&report.limit).save(&config.state_dir).await?;
            while let Some(part) = report.next().await? {
                sender.send(Ok(part)).await?;
            }
            anyhow::Ok(())
        };
        if let Err(why) = write.await {
            _ = sender.send(Err(why)).await;
        }
    });
    // A later failure cuts the answer off, so that a part of a report cannot pass for all of it.
    let first = parts.recv().await.transpose();
    let first = first
        .map_err(|why| Problem::new(StatusCode::SERVICE_UNAVAILABLE, format!("No report can be made: {why:#}.")))?;
    let mut first = first.map(Ok);
    let stream = futures_util::stream::poll_fn(
        move |cx| if first.is_some() { first.take().into() } else { parts.poll_recv(cx) },
    );
    let content_type = if query.format == Format::Csv { "text/csv; charset=utf-8" } else { "application/json" };
    Ok(([(CONTENT_TYPE, content_type)], Body::from_stream(stream)).into_response())
}

fn read_query(text: &Option<String>, headers: &HeaderMap) -> Result<Query, Problem> {
    let day = |name| {
        let day = text_in(text, name).map(|day| day.parse::<Day>()).transpose();
        day.map_err(|why| Problem::bad_request(format!("`{name}`: {why}.")))
    };
    let format = match text_in(text, "format").as_deref() {
        Some("csv") => Format::Csv,
        None if headers::has_item(headers, &ACCEPT, "text/csv") => Format::Csv,
        Some("json") | None => Format::Json,
        Some(_) => return Err(Problem::bad_request("`format` is `json` or `csv`.")),
    };
    let local = text_in(text, "local").is_some_and(|local| local == "true");
    Ok(Query { limit: text_in(text, "limit"), from: day("from")?, to: day("to")?, format, local })
}
