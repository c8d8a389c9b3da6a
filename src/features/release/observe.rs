//! The stage that sees how a side answered. It is inside the fallbacks, which would hide a canary's failures, and inside
//! the limits, so that a request which they refuse is not mirrored.

use std::sync::Arc;

use http_body::Body as _;

use super::{Canary, Figures, Mirror};
use crate::base::clock;
use crate::config::plan::RoutePlan;
use crate::features::phases::{Components, Exchange, Role, Stage};
use crate::http::{Answer, Cause, Response};
use crate::policy::Micros;
use crate::policy::endpoint::Endpoint;
use crate::policy::release::{Observation, Outcome};
use crate::upstream::breaker::{self, Breaker};

pub struct Observe<S, M> {
    observers: Option<Box<Observers<M>>>,
    next: S,
}

struct Observers<M> {
    figures: Option<Arc<Figures>>,
    judge: Option<Arc<Judge>>,
    mirrors: Vec<Arc<Mirror<M>>>,
}

/// Reports one side's results to the route's canary.
struct Judge {
    canary: Arc<Canary>,
    is_canary: bool,
    /// Says which statuses are failures. It is the stable side's, so that both sides are held to the same standard.
    breaker: Option<Arc<Breaker>>,
}

/// A request that is under way. If it is dropped before it is finished, its client has left.
struct Pending<'a, M> {
    observers: Option<&'a Observers<M>>,
    started: Micros,
    endpoint: u64,
}

impl<S, M> Observe<S, M> {
    pub fn new(plan: &RoutePlan, components: &Components, mirrors: Vec<Arc<Mirror<M>>>, next: S) -> Self {
        let observers = components.releases.of(plan.name).zip(plan.main.upstream()).map(|(release, upstream)| {
            let stable = plan.config.target.upstream();
            let breaker =
                plan.config.circuit_breaker.as_ref().or(stable).and_then(|name| components.breakers.get(name));
            let is_canary = stable.is_some_and(|stable| stable != upstream.name);
            let judge = |canary| Arc::new(Judge { canary, is_canary, breaker: breaker.cloned() });
            Box::new(Observers {
                figures: release.sides.get(upstream.name).cloned(),
                judge: release.canary.clone().map(judge),
                mirrors,
            })
        });
        Self { observers, next }
    }
}

impl<S: Stage, M: Stage + 'static> Stage for Observe<S, M> {
    async fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        let mut pending = Pending::begin(self.observers.as_deref(), exchange);
        let mut answer = self.next.call(exchange).await;
        if let Some(observers) = pending.observers.take() {
            pending.finish(observers, &mut answer, exchange);
        }
        answer
    }
}

impl<M> Observers<M> {
    fn active_judge(&self) -> Option<&Arc<Judge>> {
        self.judge.as_ref().filter(|judge| judge.canary.is_being_judged())
    }
}

impl<'a, M: Stage + 'static> Pending<'a, M> {
    fn begin(observers: Option<&'a Observers<M>>, exchange: &Exchange) -> Self {
        // A queued request may have failed before through its own fault, and it waits behind live ones.
        let observers = observers.filter(|_| !matches!(exchange.role, Role::Redelivery(_)));
        let mut pending = Self { observers, started: exchange.now(), endpoint: 0 };
        if observers.is_some_and(|observers| observers.active_judge().is_some()) {
            let (method, path) = exchange.method_and_path();
            pending.endpoint = Endpoint::new(exchange.route.hash, method, path).id();
        }
        pending
    }

    fn finish(&self, observers: &Observers<M>, answer: &mut Answer, exchange: &Exchange) {
        let latency = exchange.now().saturating_sub(self.started + exchange.request_body.time_on_client());
        let status = breaker::status_of(answer);
        if let Some(figures) = &observers.figures {
            figures.record(status, latency);
        }
        if let Some(judge) = observers.active_judge() {
            judge.judge(answer, self.endpoint, latency, exchange.now());
        }
        if answer.as_ref().map_or_else(|refusal| refusal.cause.blames_upstream(), |_| true) {
            for mirror in &observers.mirrors {
                mirror.copy(exchange, status, latency);
            }
        }
    }
}

impl<M> Drop for Pending<'_, M> {
    fn drop(&mut self) {
        let Some(observers) = self.observers else { return };
        let now = clock::now();
        let waited = now.saturating_sub(self.started);
        if let Some(figures) = &observers.figures {
            figures.record(Cause::ClientLeft.facts().status, waited);
        }
        if let Some(judge) = observers.active_judge() {
            judge.report(self.endpoint, Outcome::Abandoned(waited), now);
        }
    }
}

impl Judge {
    fn judge(self: &Arc<Self>, answer: &mut Answer, endpoint: u64, latency: Micros, now: Micros) {
        let outcome = match answer {
            Ok(response) if breaker::is_failure(self.breaker.as_deref(), response) => Outcome::Failed,
            Ok(response) if response.body().is_end_stream() || response.status().is_informational() => {
                Outcome::Served(latency)
            }
            Ok(response) => return self.judge_at_end(response, endpoint, latency),
            Err(refusal) => match refusal.cause {
                Cause::BreakerOpen | Cause::Overloaded => Outcome::Refused,
                Cause::DeadlinePassed => Outcome::Abandoned(latency),
                cause if cause.blames_upstream() || cause == Cause::RequestDropped => Outcome::Failed,
                _ => return,
            },
        };
        self.report(endpoint, outcome, now);
    }

    /// A body can still break off, and a gRPC call has its status at the end.
    fn judge_at_end(self: &Arc<Self>, response: &mut Response, endpoint: u64, latency: Micros) {
        let judge = self.clone();
        response.body_mut().watch(move |ending| {
            let has_failed = breaker::has_body_failed(judge.breaker.as_deref(), ending);
            judge.report(endpoint, if has_failed { Outcome::Failed } else { Outcome::Served(latency) }, clock::now());
        });
    }

    fn report(&self, endpoint: u64, outcome: Outcome, now: Micros) {
        self.canary.observe(Observation { is_canary: self.is_canary, endpoint, outcome }, now);
    }
}
