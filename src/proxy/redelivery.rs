//! One attempt to deliver a queued request, through its route's flags, limits and breaker, but not its fallbacks.

use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use http::header::{CONTENT_TYPE, LOCATION};
use serde_json::value::to_raw_value;

use super::completion::{Completion, Disposition};
use super::{Frontend, Route};
use crate::base::clock;
use crate::features::fallback::queue::{QueuedRequest, Receipt};
use crate::features::phases::{Exchange, Redelivery};
use crate::features::resilience;
use crate::http::request_body::RequestBody;
use crate::http::{Answer, Refusal, Response};
use crate::policy::{Micros, SECOND};
use crate::telemetry::route_metrics::Outcome;

const MAX_RESULT_BYTES: usize = 64 << 10;
const RESULT_TIMEOUT: Micros = 10 * SECOND;

pub enum Attempted {
    Answered { status: StatusCode, retry_after: Option<Micros>, result: Receipt },
    Unanswered { refusal: Refusal, may_have_arrived: bool },
}

impl Frontend {
    /// `None` if what was stored is not a valid request.
    pub async fn deliver(
        &self,
        route: &Route,
        queued: &QueuedRequest,
        is_suspect: bool,
        before_send: &dyn Fn() -> LocalBoxFuture<'static, bool>,
    ) -> Option<Attempted> {
        let mut request = queued.request(&self.trusted_proxies)?;
        route.request_filters.run_for_redelivery(&mut request, &queued.body);
        if let Some(tracer) = &self.tracer {
            tracer.begin_redelivery(&mut request);
        }
        let started = clock::now();
        let redelivery = Redelivery { waived: &queued.waived, is_suspect, before_send };
        let mut exchange = Exchange::new(&request, route, RequestBody::whole(queued.body.clone()), started);
        let answer = route.guards.redeliver(&redelivery, &mut exchange).await;
        self.trace_delivery(&exchange, &answer, started);
        Some(match answer {
            Ok(response) => {
                route.response_filters.run_for_redelivery(&request, response.status());
                let (status, retry_after) = (response.status(), resilience::retry_after(&response));
                Attempted::Answered { status, retry_after, result: result_of(response).await }
            }
            Err(refusal) => Attempted::Unanswered { refusal, may_have_arrived: exchange.attempt.may_have_arrived },
        })
    }

    /// A delivery is traced, but it is not logged or counted as a request.
    fn trace_delivery(&self, exchange: &Exchange, answer: &Answer, started: Micros) {
        let Some(tracer) = &self.tracer else { return };
        let disposition = match answer {
            Ok(response) => Disposition { status: response.status(), outcome: Outcome::Proxied, cause: None },
            Err(refusal) => refusal.cause.into(),
        };
        let completion = Completion {
            request: exchange.request,
            masked_path: None,
            route: &exchange.route.metrics,
            exchange: Some(exchange),
            disposition,
            arrived: started,
            latency: exchange.now() - started,
        };
        drop(completion.begin_trace(tracer));
    }
}

async fn result_of(mut response: Response) -> Receipt {
    let body =
        clock::within(RESULT_TIMEOUT, response.body_mut().gather(MAX_RESULT_BYTES)).await.and_then(|body| body.ok()?);
    let body = body
        .and_then(|body| serde_json::from_slice(&body).or_else(|_| to_raw_value(&String::from_utf8_lossy(&body))).ok());
    let text = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    Receipt { status: response.status().as_u16(), content_type: text(CONTENT_TYPE), location: text(LOCATION), body }
}
