//! When the main target fails or is refused, tries the route's steps in order. If none serves, the client gets the
//! original answer or error.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use prometheus::IntCounter;

use super::{Backlog, Enqueue, StaleStep};
use crate::config::routes::FallbackTrigger;
use crate::features::metering;
use crate::features::phases::{Exchange, Stage};
use crate::features::rate_limit::stages::RateLimits;
use crate::http::{Answer, Cause, Refusal, Response};
use crate::telemetry::metrics::METRICS;
use crate::upstream::breaker::{self, Breaker};

static TIDEGATE_FALLBACK: HeaderName = HeaderName::from_static("tidegate-fallback");

pub struct Fallback<S, G> {
    pub when: Vec<FallbackTrigger>,
    pub steps: Vec<Step<G>>,
    /// Says which of the main target's statuses are failures.
    pub breaker: Option<Arc<Breaker>>,
    pub backlog: Option<Backlog>,
    pub next: S,
}

pub struct Step<G> {
    /// Its name in the metrics and in the `Tidegate-Fallback` header.
    kind: &'static str,
    action: FallbackAction<G>,
    served: IntCounter,
}

pub enum FallbackAction<G> {
    Respond(G),
    Upstream {
        /// The outer limits are the route's own.
        target: RateLimits<G>,
        /// Says which of this upstream's statuses are failures.
        breaker: Option<Arc<Breaker>>,
        backlog: Option<Backlog>,
    },
    Stale(StaleStep),
    Queue(RateLimits<Enqueue>),
}

impl<G: Stage> Step<G> {
    pub fn new(route: &str, kind: &'static str, action: FallbackAction<G>) -> Self {
        Self { kind, action, served: METRICS.fallbacks.with_label_values(&[route, kind]) }
    }

    /// `None` if this step cannot serve the request. The client gets an error from here if no later step serves.
    /// A request that the route's limits have refused is not charged to them again.
    async fn serve<'a>(
        &'a self,
        is_rate_limited: bool,
        exchange: &mut Exchange<'a>,
    ) -> Result<Option<Response>, Refusal> {
        let response = match &self.action {
            FallbackAction::Respond(target) => target.call(exchange).await.ok(),
            FallbackAction::Upstream { backlog: Some(backlog), .. } if backlog.holds_up(exchange) => None,
            FallbackAction::Upstream { target, breaker, backlog } => {
                // An idempotency key protects only on the upstream that has seen it.
                let is_safe = !exchange.attempt.may_have_arrived || exchange.request.method.is_idempotent();
                if !is_safe || !exchange.request_body.can_send() {
                    return Ok(None);
                }
                let answer =
                    if is_rate_limited { target.next.call(exchange).await } else { target.call(exchange).await };
                note_answer(backlog.as_ref(), answer.as_ref().ok(), exchange);
                if note_if_declined(&answer, exchange) {
                    return Ok(None);
                }
                answer.ok().filter(|response| !breaker::is_failure(breaker.as_deref(), response))
            }
            FallbackAction::Stale(stale) => stale.find(exchange),
            FallbackAction::Queue(limited) if limited.next.takes(exchange) => {
                let answer =
                    if is_rate_limited { limited.next.call(exchange).await } else { limited.call(exchange).await };
                match answer {
                    Err(refusal) if refusal.cause == Cause::BodyTooLarge => None,
                    answer => Some(answer?),
                }
            }
            FallbackAction::Queue(_) => None,
        };
        let Some(mut response) = response else { return Ok(None) };
        self.served.inc();
        exchange.is_fallback = true;
        exchange.recorder().note("tidegate.fallback", self.kind);
        response.headers_mut().insert(&TIDEGATE_FALLBACK, HeaderValue::from_static(self.kind));
        Ok(Some(response))
    }
}

/// A model's provider that is too busy has done no work, so even a POST may go on to the next step.
fn note_if_declined(answer: &Answer, exchange: &mut Exchange) -> bool {
    let is_declined = metering::is_declined(exchange.request, answer);
    exchange.attempt.may_have_arrived &= !is_declined;
    is_declined
}

fn note_answer(backlog: Option<&Backlog>, response: Option<&Response>, exchange: &Exchange) {
    if let Some(backlog) = backlog
        && response.is_some_and(|response| response.status().as_u16() < 400)
    {
        backlog.note_success(exchange);
    }
}

impl<S: Stage, G: Stage> Fallback<S, G> {
    /// Handles a write that must not overtake queued writes. `None` means that those are delivered, so it may go on.
    async fn wait_or_enqueue<'a>(&'a self, backlog: &Backlog, exchange: &mut Exchange<'a>) -> Option<Answer> {
        let queue = self
            .steps
            .iter()
            .find(|step| matches!(&step.action, FallbackAction::Queue(queue) if queue.next.takes(exchange)));
        let asks_to_be_queued = queue.is_some_and(
            |step| matches!(&step.action, FallbackAction::Queue(queue) if queue.next.is_asked_for(exchange)),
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

    fn trigger(&self, answer: &Answer, exchange: &mut Exchange) -> Option<FallbackTrigger> {
        match answer {
            // An answer from the file is never a failure, whatever its status.
            Ok(_) if exchange.upstream.is_none() => None,
            Ok(_) if note_if_declined(answer, exchange) => Some(FallbackTrigger::Error),
            Ok(response) => breaker::is_failure(self.breaker.as_deref(), response).then_some(FallbackTrigger::Error),
            Err(refusal) => refusal.cause.facts().trigger,
        }
    }

    async fn replace<'a>(
        &'a self,
        mut original: Answer,
        trigger: FallbackTrigger,
        exchange: &mut Exchange<'a>,
    ) -> Answer {
        if let Err(refusal) = &original {
            exchange.recorder().note("tidegate.fallback_for", refusal.cause.facts().name);
        }
        for step in &self.steps {
            match step.serve(trigger == FallbackTrigger::RateLimited, exchange).await {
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
            && let Some(answer) = Box::pin(self.wait_or_enqueue(backlog, exchange)).await
        {
            return answer;
        }
        let mut pending_copy = None;
        for step in &self.steps {
            match &step.action {
                FallbackAction::Stale(stale) => pending_copy = Some(stale).zip(stale.begin(exchange)),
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
            let trigger = if self.steps.is_empty() { None } else { self.trigger(&answer, exchange) };
            if let (Some((stale, pending_copy)), Ok(response), None) = (pending_copy, &mut answer, trigger) {
                stale.keep(*pending_copy, exchange, response);
            }
            match trigger.filter(|trigger| self.when.contains(trigger)) {
                Some(trigger) => Box::pin(self.replace(answer, trigger, exchange)),
                None => return answer,
            }
        };
        replacing.await
    }
}
