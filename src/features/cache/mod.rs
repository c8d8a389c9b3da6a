//! The stage for a route's `cache`. It serves fresh copies, and lets requests that miss together share one upstream
//! call. The copies are in the store that `stale` steps use.

mod collapse;
mod copies;
mod fill;
mod freshness;
mod range;
mod validation;

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use http::header::{CACHE_CONTROL, CACHE_STATUS, DATE, IF_MATCH, IF_UNMODIFIED_SINCE, RANGE};
use http::{HeaderValue, Method, StatusCode};
use prometheus::IntCounter;

pub use copies::{PendingCopy, RouteCopies, is_plain_read};

use crate::base::clock;
use crate::config::cache as config;
use crate::features::fallback::stale::terms::Terms;
use crate::features::fallback::stale::{Copy, Keys, Sharing};
use crate::features::phases::{CacheResult, Exchange, Stage};
use crate::features::rate_limit::stages::RateLimits;
use crate::http::{Answer, Response, content, headers};
use crate::policy::Micros;
use crate::telemetry::metrics::METRICS;
use crate::upstream::breaker::{self, Breaker};
use crate::upstream::timeline::Reason;
use collapse::{Leader, Outcome, Turn};
use freshness::Freshness;

/// The first call may only show that the response varies, or is for one caller. The second is among equal requests.
const MAX_WAITS: usize = 2;

pub struct Cache<S> {
    pub route_cache: Option<Box<RouteCache>>,
    /// The upstream's rate limits, which a hit does not use up. Without a cache they are charged with the route's.
    pub next: RateLimits<S>,
}

impl<S: Stage> Stage for Cache<S> {
    async fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        let Some(cache) = &self.route_cache else { return self.next.next.call(exchange).await };
        if let Some(hit) = cache.hit(exchange) {
            return cache.label(Ok(hit), CacheResult::Hit, exchange);
        }
        Box::pin(async {
            // This is logged if the client leaves before there is a result.
            exchange.cache.result = Some(CacheResult::Miss);
            let (answer, result) = cache.miss(&self.next, exchange).await;
            cache.label(answer, result, exchange)
        })
        .await
    }
}

pub struct RouteCache {
    config: Arc<config::Cache>,
    copies: RouteCopies,
    max_wait: Micros,
    /// Says which statuses are failures.
    breaker: Option<Arc<Breaker>>,
    /// In the order of [`CacheResult::ALL`].
    results: [IntCounter; CacheResult::ALL.len()],
}

/// What the store holds for one request.
struct Lookup {
    pending: PendingCopy,
    keys: Keys,
    copy: Option<Arc<Copy>>,
    freshness: Freshness,
}

impl RouteCache {
    pub fn new(
        route: &str,
        config: &Arc<config::Cache>,
        copies: RouteCopies,
        timeout: Micros,
        breaker: Option<Arc<Breaker>>,
    ) -> Self {
        let results = CacheResult::ALL.map(|result| METRICS.cache_requests.with_label_values(&[route, result.name()]));
        Self { config: config.clone(), copies, max_wait: config.max_wait.unwrap_or(timeout), breaker, results }
    }

    fn hit(&self, exchange: &Exchange) -> Option<Response> {
        is_servable(exchange).then(|| self.look_up(exchange, exchange.now()).serve(Freshness::Fresh, exchange))?
    }

    fn label(&self, mut answer: Answer, result: CacheResult, exchange: &mut Exchange) -> Answer {
        exchange.cache.result = Some(result);
        self.results[result as usize].inc();
        if let Ok(response) = &mut answer {
            response.headers_mut().append(CACHE_STATUS, result.header());
        }
        answer
    }

    /// Freshness is judged as of `arrived`, so that a request can use the copy that it has waited for.
    fn look_up(&self, exchange: &Exchange, arrived: Micros) -> Lookup {
        let (pending, request) = (self.copies.begin(exchange), &exchange.request.headers);
        let keys = self.copies.keys(&pending, exchange);
        let copy = self.copies.store.latest(keys, request);
        let freshness =
            copy.as_ref().map_or(Freshness::Expired, |copy| freshness::of(copy, &self.config, request, arrived));
        Lookup { pending, keys, copy, freshness }
    }

    async fn miss<'a>(&'a self, next: &'a impl Stage, exchange: &mut Exchange<'a>) -> (Answer, CacheResult) {
        let request = exchange.request;
        if request.method != Method::GET
            || !is_servable(exchange)
            || request.headers.contains_key(RANGE)
            || headers::has_item(&request.headers, &CACHE_CONTROL, "no-store")
        {
            return (next.call(exchange).await, CacheResult::Bypass);
        }
        let arrived = exchange.now();
        let wants_refresh = self.config.allow_refresh && freshness::oldest_accepted(&request.headers) == Some(0);
        let mut waits_left = if wants_refresh { 0 } else { MAX_WAITS };
        let mut lookup = self.look_up(exchange, arrived);
        let mut leader = None;
        while waits_left > 0
            && lookup.freshness != Freshness::Fresh
            && let Some(key) = self.key_of_call(lookup.keys)
        {
            match collapse::join(key) {
                Turn::Lead(lead) => (leader, waits_left) = (Some(lead), 0),
                Turn::Wait(waiter) => {
                    if let Some(response) = lookup.serve(Freshness::JustExpired, exchange) {
                        return (Ok(response), CacheResult::Updating);
                    }
                    let time_left = (arrived + self.max_wait).saturating_sub(exchange.now());
                    let waiting = clock::within(time_left, waiter.outcome());
                    let outcome = exchange.recorder().wait_for(Reason::Cache, "", waiting).await;
                    exchange.read_clock();
                    match outcome {
                        Some(Outcome::Abandoned) => {}
                        Some(Outcome::Stored) => waits_left -= 1,
                        Some(Outcome::Failed { refusal, private_key }) if private_key == lookup.keys.private => {
                            return (Err(refusal), CacheResult::Collapsed);
                        }
                        Some(Outcome::NotStored | Outcome::Failed { .. }) | None => waits_left = 0,
                    }
                }
            }
            // A new leader looks again too, since the call before its own may have ended just now.
            lookup = self.look_up(exchange, arrived);
        }
        match lookup.serve(Freshness::Fresh, exchange) {
            Some(response) => (Ok(response), CacheResult::Collapsed),
            None => self.fetch(lookup, leader, next, exchange).await,
        }
    }

    /// Requests with the same key share a call. `None` if the last response could not be shared.
    fn key_of_call(&self, keys: Keys) -> Option<u128> {
        match self.copies.store.sharing(keys) {
            Sharing::Everyone => Some(keys.public),
            Sharing::SameCaller => Some(keys.private),
            Sharing::Nobody => None,
        }
    }

    async fn fetch<'a>(
        &'a self,
        lookup: Lookup,
        leader: Option<Leader>,
        next: &'a impl Stage,
        exchange: &mut Exchange<'a>,
    ) -> (Answer, CacheResult) {
        let expired = lookup.copy.clone().filter(|copy| copy.status.is_success());
        let expired = expired.map(|copy| copy.response(exchange.now()));
        let validators = expired.as_ref().map(|expired| validation::validators(expired.headers())).unwrap_or_default();
        let expired = expired.filter(|_| !validators.is_empty());
        // If the response is unlikely to be kept, the upstream may as well answer the client's own conditions.
        let replaces_conditions = expired.is_some() || self.key_of_call(lookup.keys).is_some();
        exchange.cache.validators = replaces_conditions.then(|| Rc::new(validators));
        let answer = next.call(exchange).await;
        exchange.cache.validators = None;

        let (mut response, result) = match (answer, expired) {
            (Ok(confirmation), Some(mut stored)) if confirmation.status() == StatusCode::NOT_MODIFIED => {
                validation::refresh(stored.headers_mut(), confirmation.headers());
                (stored, CacheResult::Revalidated)
            }
            (Ok(response), _) => (response, CacheResult::Miss),
            (Err(refusal), _) => {
                let failed = Outcome::Failed { refusal, private_key: lookup.keys.private };
                finish(leader, if refusal.cause.blames_upstream() { failed } else { Outcome::NotStored });
                return (Err(refusal), CacheResult::Miss);
            }
        };
        self.keep(&lookup, leader, &mut response, exchange);
        if replaces_conditions {
            validation::answer_conditions(&exchange.request.headers, &mut response);
        }
        (Ok(response), result)
    }

    fn keep(&self, lookup: &Lookup, leader: Option<Leader>, response: &mut Response, exchange: &Exchange) {
        if exchange.is_incomplete || breaker::is_failure(self.breaker.as_deref(), response) {
            return finish(leader, Outcome::NotStored);
        }
        if !response.headers().contains_key(DATE)
            && let Ok(now) = HeaderValue::try_from(httpdate::fmt_http_date(SystemTime::now()))
        {
            response.headers_mut().insert(DATE, now);
        }
        let (status, head) = (response.status(), response.headers());
        let is_fresh = Terms::of(head).is_some_and(|terms| freshness::starts_fresh(&terms, status, &self.config));
        let has_later_use = matches!(status.as_u16(), 200 | 203 | 204)
            && (exchange.route.config.stale().is_some() || !validation::validators(head).is_empty());
        let is_wanted = (is_fresh || has_later_use) && !content::is_event_stream(head);
        match self.copies.writer(&lookup.pending, exchange, response, is_wanted) {
            Some(writer) if is_fresh => return fill::start(response.body_mut(), writer, leader),
            Some(writer) => {
                writer.note_sharing(Sharing::Nobody);
                response.body_mut().watch(writer);
            }
            // An error may be the fault of this one request, so it says nothing about the next response.
            None if status.as_u16() >= 400 => {}
            None => self.copies.store.note_sharing(lookup.keys, Sharing::Nobody),
        }
        finish(leader, Outcome::NotStored);
    }
}

impl Lookup {
    fn serve(&self, wanted: Freshness, exchange: &Exchange) -> Option<Response> {
        let (copy, request) = (self.copy.as_ref().filter(|_| self.freshness == wanted)?, exchange.request);
        let mut response = copy.clone().response(exchange.now());
        validation::answer_conditions(&request.headers, &mut response);
        if request.method == Method::GET { range::cut(&request.headers, response, copy) } else { Some(response) }
    }
}

fn finish(leader: Option<Leader>, outcome: Outcome) {
    if let Some(leader) = leader {
        leader.finish(outcome);
    }
}

/// `If-Match` and `If-Unmodified-Since` are for the upstream alone to judge.
fn is_servable(exchange: &Exchange) -> bool {
    let is_for_upstream = |name| name == IF_MATCH || name == IF_UNMODIFIED_SINCE;
    is_plain_read(exchange) && !exchange.request.headers.keys().any(is_for_upstream)
}
