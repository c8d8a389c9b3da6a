//! Fetches a route's optional parts beside the main request, and adds those that come in time to its JSON object.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{Either, join_all, maybe_done, select};
use http::header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, SET_COOKIE, VARY};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use indexmap::IndexMap;
use prometheus::IntCounter;
use serde_json::value::RawValue;

use crate::base::clock;
use crate::base::system::budget::{self, Purpose};
use crate::config::degradation as config;
use crate::features::fallback::flag::Flag;
use crate::features::phases::{Components, Exchange, Role, Stage};
use crate::http::body::SMALL_BODY;
use crate::http::request_body::RequestBody;
use crate::http::{Answer, Cause, Response, headers};
use crate::policy::MILLISECOND;
use crate::telemetry::metrics::METRICS;
use crate::upstream::timeline::Reason;

static DROPPED_PARTS: HeaderName = HeaderName::from_static("tidegate-dropped-parts");

/// For the main answer, and for each part.
const MAX_BYTES: usize = 1 << 20;
/// These headers describe the main answer's bytes, so they are wrong once parts are added.
const OUTDATED: [&str; 8] = [
    "etag",
    "last-modified",
    "content-length",
    "content-md5",
    "content-digest",
    "repr-digest",
    "digest",
    "accept-ranges",
];

pub struct Parts<S, G> {
    parts: Vec<Part<G>>,
    next: S,
}

pub struct Part<G> {
    config: config::Part,
    flags: Vec<Arc<Flag>>,
    dropped: IntCounter,
    target: G,
}

struct Fetched {
    json: Bytes,
    headers: HeaderMap,
}

impl<G: Stage> Part<G> {
    pub fn new(route: &str, config: &config::Part, target: G, components: &Components) -> Self {
        let dropped = METRICS.parts_dropped.with_label_values(&[route, &config.name]);
        Self { config: config.clone(), flags: components.flags_named(&config.degrade_on), dropped, target }
    }

    async fn fetch<'a>(&'a self, mut exchange: Exchange<'a>) -> Option<Fetched> {
        if self.flags.iter().any(|flag| exchange.is_flagged(flag)) {
            return None;
        }
        let fetching = async {
            let (head, mut body) = self.target.call(&mut exchange).await.ok()?.into_parts();
            let json =
                body.gather_for(Purpose::LowRequest, MAX_BYTES).await.ok()?.filter(|_| head.status.is_success())?;
            serde_json::from_slice::<&RawValue>(&json).ok()?;
            Some(Fetched { json, headers: head.headers })
        };
        // A little after the upstream's own timeout, so that its breaker hears of that.
        clock::within(self.config.timeout + 2 * MILLISECOND, fetching).await?
    }
}

impl<S: Stage, G: Stage> Parts<S, G> {
    pub fn new(parts: Vec<Part<G>>, next: S) -> Self {
        Self { parts, next }
    }

    async fn compose<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        let beside = || Exchange {
            role: Role::Part,
            ..Exchange::new(exchange.request, exchange.route, RequestBody::default(), exchange.now())
        };
        let mut parts = maybe_done(join_all(self.parts.iter().map(|part| part.fetch(beside()))));
        exchange.role = Role::MainWithParts;
        let main = {
            let main = std::pin::pin!(self.fetch_main(exchange));
            match select(main, &mut parts).await {
                Either::Left((main, _)) => main,
                Either::Right(((), main)) => main.await,
            }
        };
        exchange.role = Role::Live;
        let (mut response, json) = main?;
        let Some(mut object) =
            json.as_ref().and_then(|json| serde_json::from_slice::<IndexMap<String, &RawValue>>(json).ok())
        else {
            return Ok(response);
        };
        exchange.recorder().wait_for(Reason::Parts, "", &mut parts).await;
        exchange.read_clock();

        let (fetched, mut dropped) = (std::pin::Pin::new(&mut parts).take_output().unwrap_or_default(), Vec::new());
        for (part, fetched) in self.parts.iter().zip(&fetched) {
            match fetched {
                Some(fetched) => inherit_caching(&fetched.headers, response.headers_mut()),
                None => {
                    part.dropped.inc();
                    dropped.push(&*part.config.name);
                }
            }
            let json = fetched.as_ref().map(|fetched| &fetched.json).or(part.config.default.as_ref());
            object.extend(json.and_then(|json| Some((part.config.name.clone(), serde_json::from_slice(json).ok()?))));
        }
        let length = object.iter().map(|(name, value)| name.len() + value.get().len() + 4).sum::<usize>() + 2;
        if length > SMALL_BODY && !budget::try_charge(memory_purpose(exchange), length) {
            return Err(Cause::Overloaded.into());
        }
        let mut whole = Vec::with_capacity(length);
        _ = serde_json::to_writer(&mut whole, &object);
        *response.body_mut() = Bytes::from(whole).into();
        for name in OUTDATED {
            response.headers_mut().remove(name);
        }
        if !dropped.is_empty() {
            exchange.is_incomplete = true;
            exchange.recorder().note("tidegate.dropped_parts", &dropped.join(", "));
            response.headers_mut().insert(&DROPPED_PARTS, headers::list(dropped.into_iter()));
        }
        Ok(response)
    }

    /// With its body, if that is JSON that parts can be added to.
    async fn fetch_main<'a>(
        &'a self,
        exchange: &mut Exchange<'a>,
    ) -> Result<(Response, Option<Bytes>), crate::http::Refusal> {
        let mut response = self.next.call(exchange).await?;
        if !is_plain_json(&response) {
            return Ok((response, None));
        }
        let json = response.body_mut().gather_for(memory_purpose(exchange), MAX_BYTES).await?;
        Ok((response, json))
    }
}

impl<S: Stage, G: Stage> Stage for Parts<S, G> {
    async fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        if self.parts.is_empty() || !matches!(exchange.role, Role::Live) || exchange.request.is_grpc {
            return self.next.call(exchange).await;
        }
        let is_head = exchange.request.method == Method::HEAD;
        let mut response = Box::pin(self.compose(exchange)).await?;
        if is_head && is_plain_json(&response) {
            for name in OUTDATED {
                response.headers_mut().remove(name);
            }
        }
        Ok(response)
    }
}

/// The answer to a write is given up last, since the client would repeat what has been done.
fn memory_purpose(exchange: &Exchange) -> Purpose {
    if exchange.request.method.is_safe() { exchange.attempt.priority.into() } else { Purpose::CriticalRequest }
}

fn is_plain_json(response: &Response) -> bool {
    let text = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).map(str::to_ascii_lowercase);
    let is_json = |media: &str| media.ends_with("/json") || media.ends_with("+json");
    response.status().is_success()
        && text(CONTENT_TYPE)
            .is_some_and(|content_type| content_type.split(';').next().map(str::trim).is_some_and(is_json))
        && text(CONTENT_ENCODING).is_none_or(|coding| coding == "identity")
}

/// The combined answer gets the strictest caching rules of any of its parts.
fn inherit_caching(part: &HeaderMap, whole: &mut HeaderMap) {
    let says = |directive| headers::has_item(part, &CACHE_CONTROL, directive);
    let own =
        headers::items(whole, &CACHE_CONTROL).filter_map(|item| str::from_utf8(item).ok()).map(str::to_ascii_lowercase);
    let mut directives: Vec<String> =
        own.filter(|item| says("public") || (item != "public" && !item.starts_with("s-maxage"))).collect();
    for directive in &mut directives {
        if let Some((name @ ("max-age" | "s-maxage" | "stale-if-error"), own)) = directive.split_once('=') {
            let of_part = seconds_of(part, name).or(seconds_of(part, "max-age").filter(|_| name == "s-maxage"));
            *directive = format!("{name}={}", own.parse().unwrap_or(0).min(of_part.unwrap_or(u64::MAX)));
        }
    }
    let stricter =
        ["private", "no-store", "no-cache", "must-revalidate"].into_iter().filter(|directive| says(directive));
    for directive in stricter.chain(part.contains_key(SET_COOKIE).then_some("private")) {
        directives.retain(|other| other != directive);
        directives.push(directive.to_owned());
    }
    whole.remove(CACHE_CONTROL);
    whole.extend(
        HeaderValue::try_from(directives.join(", "))
            .ok()
            .filter(|value| !value.is_empty())
            .map(|value| (CACHE_CONTROL, value)),
    );
    for vary in part.get_all(VARY) {
        whole.append(VARY, vary.clone());
    }
}

fn seconds_of(response: &HeaderMap, directive: &str) -> Option<u64> {
    let mut pairs =
        headers::items(response, &CACHE_CONTROL).filter_map(|item| str::from_utf8(item).ok()?.split_once('='));
    pairs.find(|(name, _)| name.eq_ignore_ascii_case(directive)).map(|(_, seconds)| seconds.parse().unwrap_or(0))
}
