//! Refuses a caller who has too many requests under way. Each counts until its response body ends.

use std::any::Any;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::Either;

use crate::features::phases::{Exchange, Stage};
use crate::features::rate_limit::InFlightLimit;
use crate::http::{Answer, Cause, Refusal};
use crate::policy::SECOND;

pub struct InFlight<S> {
    pub limits: Vec<Arc<InFlightLimit>>,
    pub next: S,
}

impl<S: Stage> InFlight<S> {
    fn enter(&self, exchange: &Exchange) -> Result<Rc<dyn Any>, Refusal> {
        let applies = |limit: &&Arc<InFlightLimit>| {
            !(limit.config.skip_missing_key && exchange.routed().lacks_all(&limit.config.key))
        };
        let mut slots = Vec::new();
        for limit in self.limits.iter().filter(applies) {
            let Some(slot) = limit.enter(&exchange.key(&limit.config.key)) else {
                exchange.recorder().note("tidegate.in_flight_limit", &limit.name);
                return Err(Refusal { cause: Cause::RateLimited, retry_after: Some(SECOND) });
            };
            slots.push(slot);
        }
        Ok(Rc::new(slots))
    }

    async fn call_counted<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        let slots = exchange.in_flight_slots.take().map_or_else(|| self.enter(exchange), Ok)?;
        exchange.in_flight_slots = Some(slots.clone());
        let mut response = self.next.call(exchange).await?;
        response.body_mut().watch(move |_| drop(slots));
        Ok(response)
    }
}

impl<S: Stage> Stage for InFlight<S> {
    fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> impl Future<Output = Answer> {
        if self.limits.is_empty() {
            Either::Left(self.next.call(exchange))
        } else {
            Either::Right(Box::pin(self.call_counted(exchange)))
        }
    }
}
