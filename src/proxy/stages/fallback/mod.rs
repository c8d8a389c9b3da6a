//! When the main target is in trouble, tries the route's steps in order. If none serves, the client gets the
//! original answer or error.

mod backlog;
mod keeping;

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use prometheus::IntCounter;

use super::{Enqueue, RateLimits};
use crate::config::degradation;
use crate::config::routes::{self as config, FallbackTrigger};
use crate::http::{Answer, Cause, Refusal, Response};
use crate::proxy::{Components, Exchange, Stage};
use crate::telemetry::metrics::METRICS;
use crate::upstream::breaker::{self, Breaker};
use backlog::Backlog;
pub use keeping::Keeper;

static TIDEGATE_FALLBACK: HeaderName = HeaderName::from_static("tidegate-fallback");

pub struct Fallback<S, G> {
    pub next: S,
    when: Vec<FallbackTrigger>,
    steps: Vec<Step<G>>,
    /// It says which of the main target's statuses are failures.
    breaker: Option<Arc<Breaker>>,
    backlog: Option<Backlog>,
}

pub struct Step<G> {
    kind: &'static str,
    served: IntCounter,
    means: FallbackAction<G>,
    /// Of its upstream, if it has one.
    backlog: Option<Backlog>,
}

pub enum FallbackAction<G> {
    Respond(G),
    /// Behind the route's own limits, which a degraded request has not met yet, and with the breaker that says which of
    /// its statuses are failures.
    Upstream(RateLimits<G>, Option<Arc<Breaker>>),
    Stale(Keeper),
    /// Behind the route's limits by key, so that one caller cannot fill the queue.
    Queue(RateLimits<Enqueue>),
}

impl<G: Stage> Step<G> {
    pub fn new(route: &str, kind: &'static str, means: FallbackAction<G>) -> Self {
        Self { kind, served: METRICS.fallbacks.with_label_values(&[route, kind]), means, backlog: None }
    }

    /// An error is one that the client should hear, if no later step serves.
    async fn serve<'a>(
        &'a self,
        is_rate_limited: bool,
        exchange: &mut Exchange<'a>,
    ) -> Result<Option<Response>, Refusal> {
        let response = match &self.means {
            FallbackAction::Respond(target) => target.call(exchange).await.ok(),
            FallbackAction::Upstream(..) if self.backlog.as_ref().is_some_and(|backlog| backlog.holds_up(exchange)) => {
                None
            }
            FallbackAction::Upstream(target, breaker) => {
                // An idempotency key protects only on the upstream that has seen it.
                let is_safe = !exchange.attempt.may_have_arrived || exchange.request.method.is_idempotent();
                let answer = match is_safe && exchange.upload.can_send() {
                    true if is_rate_limited => target.next.call(exchange).await.ok(),
                    true => target.call(exchange).await.ok(),
                    false => None,
                };
                note_answer(self.backlog.as_ref(), answer.as_ref(), exchange);
                answer.filter(|response| !breaker::is_failure(breaker.as_deref(), response))
            }
            FallbackAction::Stale(keeper) => keeper.find(exchange),
            FallbackAction::Queue(limited) if limited.next.takes(exchange) => {
                match if is_rate_limited { limited.next.call(exchange).await } else { limited.call(exchange).await } {
                    Err(refusal) if refusal.cause == Cause::BodyTooLarge => None,
                    answer => Some(answer?),
                }
            }
            FallbackAction::Queue(_) => None,
        };
        Ok(response.map(|mut response| {
            self.served.inc();
            exchange.is_fallback = true;
            response.headers_mut().insert(&TIDEGATE_FALLBACK, HeaderValue::from_static(self.kind));
            response
        }))
    }
}

fn note_answer(backlog: Option<&Backlog>, response: Option<&Response>, exchange: &Exchange) {
    if let Some(backlog) = backlog
        && response.is_some_and(|response| response.status().as_u16() < 400)
    {
        backlog.note_success(exchange);
    }
}

impl<S: Stage, G: Stage> Fallback<S, G> {
    pub fn new(
        route: &config::Route,
        components: &Components,
        mut steps: Vec<Step<G>>,
        breaker: Option<Arc<Breaker>>,
        next: S,
    ) -> Self {
        let upstreams = route.fallback.iter().filter_map(|step| match step {
            degradation::Step::Target(target) => target.upstream(),
            _ => None,
        });
        for (step, upstream) in
            steps.iter_mut().filter(|step| matches!(step.means, FallbackAction::Upstream(..))).zip(upstreams)
        {
            step.backlog = Backlog::new(Some(upstream), components);
        }
        let backlog = Backlog::new(route.target.upstream(), components);
        Self { when: route.fallback_when.clone(), steps, breaker, backlog, next }
    }

    /// The answer to a write that may not go ahead of queued ones; `None` if those were delivered meanwhile.
    async fn fall_in_behind<'a>(&'a self, backlog: &Backlog, exchange: &mut Exchange<'a>) -> Option<Answer> {
        let queue = self
            .steps
            .iter()
            .find(|step| matches!(&step.means, FallbackAction::Queue(queue) if queue.next.takes(exchange)));
        let asks_to_be_queued = queue.is_some_and(
            |step| matches!(&step.means, FallbackAction::Queue(queue) if queue.next.is_asked_for(exchange)),
        );
        if !asks_to_be_queued && backlog.clears(exchange, queue.is_some()).await {
            return None;
        }
        if let Some(queue) = queue
            && let Some(answer) = queue.serve(false, exchange).await.transpose()
        {
            return Some(answer);
        }
        Some(Err(Cause::QueueFull.into()))
    }

    fn trouble(&self, answer: &Answer, exchange: &Exchange) -> Option<FallbackTrigger> {
        match answer {
            // An answer from the file is never a failure, whatever its status.
            Ok(_) if exchange.upstream.is_none() => None,
            Ok(response) => breaker::is_failure(self.breaker.as_deref(), response).then_some(FallbackTrigger::Error),
            Err(refusal) => refusal.cause.facts().trouble,
        }
    }

    async fn replace<'a>(
        &'a self,
        mut original: Answer,
        trouble: FallbackTrigger,
        exchange: &mut Exchange<'a>,
    ) -> Answer {
        for step in &self.steps {
            match step.serve(trouble == FallbackTrigger::RateLimited, exchange).await {
                Ok(Some(response)) => return Ok(response),
                Ok(None) => {}
                Err(refusal) if refusal.cause == Cause::QueueFull => original = Err(refusal),
                Err(refusal) => return Err(refusal),
            }
        }
        original
    }
}

impl<S: Stage, G: Stage> Stage for Fallback<S, G> {
    async fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        if let Some(backlog) = self.backlog.as_ref().filter(|backlog| backlog.holds_up(exchange))
            && let Some(answer) = Box::pin(self.fall_in_behind(backlog, exchange)).await
        {
            return answer;
        }
        let mut keeping = None;
        for step in &self.steps {
            match &step.means {
                FallbackAction::Stale(keeper) => keeping = Some(keeper).zip(keeper.begin(exchange)),
                FallbackAction::Queue(limited) if limited.next.is_asked_for(exchange) => {
                    if let Some(answer) = Box::pin(step.serve(false, exchange)).await.transpose() {
                        return answer;
                    }
                }
                _ => {}
            }
        }
        let replacing = {
            let mut answer = self.next.call(exchange).await;
            note_answer(self.backlog.as_ref(), answer.as_ref().ok(), exchange);
            let trouble = if self.steps.is_empty() { None } else { self.trouble(&answer, exchange) };
            if let (Some((keeper, keeping)), Ok(response), None) = (keeping, &mut answer, trouble) {
                keeper.keep(*keeping, exchange, response);
            }
            match trouble.filter(|trouble| self.when.contains(trouble)) {
                Some(trouble) => Box::pin(self.replace(answer, trouble, exchange)),
                None => return answer,
            }
        };
        replacing.await
    }
}
