//! Refuses at once while a circuit is open, and tells it how each request ended, retries included.

use std::sync::Arc;

use http::StatusCode;

use crate::base::clock;
use crate::features::phases::{Exchange, Role, Stage};
use crate::http::{Answer, Cause, Refusal};
use crate::upstream::breaker::{Breaker, Circuit, Pass};

pub struct CircuitBreaker<S> {
    guard: Option<(Arc<Breaker>, Arc<Circuit>)>,
    next: S,
}

impl<S> CircuitBreaker<S> {
    pub fn new(guard: Option<(Arc<Breaker>, Arc<Circuit>)>, next: S) -> Self {
        Self { guard, next }
    }
}

/// A request that a circuit has let through. If it is dropped while it still has its pass, the client has left.
struct Admitted<'a, 'e> {
    exchange: &'e mut Exchange<'a>,
    pass: Option<(&'a Arc<Breaker>, Pass)>,
}

impl<S: Stage> Stage for CircuitBreaker<S> {
    async fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        let mut admitted = Admitted { exchange, pass: None };
        if let Some((breaker, circuit)) = &self.guard {
            let (method, path) = admitted.exchange.method_and_path();
            let pass = circuit.admit(admitted.exchange.now(), method, path);
            let pass = pass.map_err(|wait| {
                admitted.exchange.recorder().note("tidegate.circuit_breaker", &breaker.name);
                Refusal { cause: Cause::BreakerOpen, retry_after: Some(wait) }
            })?;
            admitted.pass = Some((breaker, pass));
        }
        let mut answer = self.next.call(admitted.exchange).await;
        admitted.judge(&mut answer);
        answer
    }
}

impl Admitted<'_, '_> {
    fn judge(&mut self, answer: &mut Answer) {
        let Self { exchange, pass } = self;
        let Some((breaker, pass)) = pass.take_if(|_| exchange.attempt.abandoned.is_none()) else { return };
        let is_own_fault = matches!(exchange.role, Role::Redelivery(delivery) if delivery.is_suspect)
            && answer.as_ref().is_ok_and(|response| response.status() == StatusCode::INTERNAL_SERVER_ERROR);
        let is_one_servers_fault = exchange.attempt.was_on_sick_server && !exchange.attempt.has_tried_rotation;
        if !is_own_fault && !is_one_servers_fault {
            breaker.judge(pass, Some(exchange.method_and_path()), answer, exchange.attempt.latency, exchange.now());
        }
    }
}

impl Drop for Admitted<'_, '_> {
    fn drop(&mut self) {
        if let Some((breaker, pass)) = self.pass.take().filter(|_| !self.exchange.attempt.work.is_on_sick_server()) {
            let request = self.exchange.method_and_path();
            if let Some(abandoned) = &mut self.exchange.attempt.abandoned
                && let Some((time, fail)) = breaker.judge_abandoned(pass, request, abandoned.sent_at, clock::now())
            {
                abandoned.if_unanswered_at(time, fail);
            }
        }
        self.exchange.attempt.let_go();
    }
}
