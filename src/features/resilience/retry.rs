//! Starts the upstream's timeout, and within it tries a failed request again: only if that is safe, the whole body
//! is still there, and the upstream's budget allows.

use std::sync::Arc;
use std::time::SystemTime;

use http::header::RETRY_AFTER;

use crate::base::clock;
use crate::config::upstreams::Retries;
use crate::features::phases::{Exchange, Stage};
use crate::http::{Answer, Response, grpc};
use crate::policy::{MILLISECOND, Micros, SECOND, retry};
use crate::upstream::Upstream;
use crate::upstream::breaker::{self, Breaker};
use crate::upstream::timeline::Reason;

pub struct Retry<S> {
    upstream: Arc<Upstream>,
    /// It says which statuses are failures.
    breaker: Option<Arc<Breaker>>,
    timeout: Micros,
    next: S,
}

impl<S> Retry<S> {
    pub fn new(upstream: &Arc<Upstream>, breaker: Option<Arc<Breaker>>, timeout: Micros, next: S) -> Self {
        Self { upstream: upstream.clone(), breaker, timeout, next }
    }

    fn is_retried(&self, response: &Response) -> bool {
        match &self.upstream.config.retries.statuses {
            Some(listed) => listed.contains(breaker::effective_status(response)),
            None => breaker::is_failure(self.breaker.as_deref(), response),
        }
    }

    /// How long to wait before trying again, if that is to be done.
    fn pause_before_retry(&self, answer: &Answer, retries_made: u32, exchange: &Exchange) -> Option<Micros> {
        let asked_for = match answer {
            Ok(response) if self.is_retried(response) => retry_after(response),
            Err(refusal) if refusal.cause.blames_upstream() => None,
            _ => return None,
        };
        let backoff = retry::backoff(self.upstream.config.retries.backoff, retries_made, fastrand::f64());
        let pause = backoff.max(asked_for.unwrap_or(0));
        let is_safe = !exchange.attempt.may_have_arrived || exchange.is_repeatable_on(&self.upstream);
        let is_in_time = exchange.now().saturating_add(pause) < exchange.attempt.deadline(&exchange.request_body);
        if !(is_safe && is_in_time && exchange.request_body.can_send()) {
            return None;
        }
        self.upstream.grant_retry(exchange.attempt.was_on_sick_server, "retried", exchange.now()).then_some(pause)
    }
}

impl<S: Stage> Stage for Retry<S> {
    async fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        exchange.attempt.start(self.timeout, &exchange.request_body);
        let Retries { count, per_try_timeout, .. } = self.upstream.config.retries;
        exchange.attempt.retries_left = count;
        if count > 0 {
            self.upstream.retry_budget.lock().note_request(exchange.now());
        }
        loop {
            if let Some(timeout) = per_try_timeout {
                exchange.attempt.limit_try(timeout, &exchange.request_body);
            }
            let pause = {
                let answer = self.next.call(exchange).await;
                let retries_left = exchange.attempt.retries_left;
                match (retries_left > 0)
                    .then(|| self.pause_before_retry(&answer, count - retries_left, exchange))
                    .flatten()
                {
                    Some(pause) => pause,
                    None => return answer,
                }
            };
            exchange.recorder().wait_for(Reason::RetryBackoff, "", clock::sleep(pause)).await;
            exchange.read_clock();
            exchange.attempt.retries_left -= 1;
        }
    }
}

/// The wait that the upstream asks for. One that cannot be read is taken as "do not retry".
pub fn retry_after(response: &Response) -> Option<Micros> {
    let (value, unit) = match response.headers().get(&grpc::RETRY_PUSHBACK) {
        Some(milliseconds) => (milliseconds, MILLISECOND),
        None => (response.headers().get(RETRY_AFTER)?, SECOND),
    };
    let text = value.to_str().unwrap_or_default();
    let until_date = || {
        httpdate::parse_http_date(text)
            .map(|date| clock::micros(date.duration_since(SystemTime::now()).unwrap_or_default()))
    };
    Some(text.parse().map(|count: u64| count.saturating_mul(unit)).or_else(|_| until_date()).unwrap_or(Micros::MAX))
}
