//! One attempt to deliver a queued request, through its route's flags, limits and breaker, but not its fallbacks.

use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use http::header::{CONTENT_TYPE, LOCATION};
use serde_json::value::to_raw_value;

use super::exchange::{Delivery, Exchange, Role};
use super::{Frontend, Route, Stage, stages};
use crate::base::clock;
use crate::features::fallback::queue::{QueuedRequest, Receipt};
use crate::http::request_body::RequestBody;
use crate::http::routing::keys;
use crate::http::{Refusal, Response};
use crate::policy::concurrency::Priority;
use crate::policy::{Micros, SECOND};

const MAX_RESULT_BYTES: usize = 64 << 10;
const RESULT_TIMEOUT: Micros = 10 * SECOND;

pub enum Attempted {
    Answered { status: StatusCode, retry_after: Option<Micros>, result: Receipt },
    Unanswered { refusal: Refusal, may_have_arrived: bool },
}

impl Frontend {
    /// `None` if the letter cannot be read as a request.
    pub async fn deliver(
        &self,
        route: &Route,
        letter: &QueuedRequest,
        is_suspect: bool,
        before_send: &dyn Fn() -> LocalBoxFuture<'static, bool>,
    ) -> Option<Attempted> {
        let mut request = letter.request(&self.trusted_proxies)?;
        request.body_fields = keys::body_fields(&request, &letter.body, &route.body_parts);
        let delivery = Delivery { waived: &letter.waived, is_suspect, before_send };
        let mut exchange = Exchange::new(&request, route, RequestBody::whole(letter.body.clone()), clock::now());
        // Live requests do not wait for the backlog.
        (exchange.role, exchange.attempt.priority) = (Role::Delivery(&delivery), Priority::Low);
        Some(match route.stages.next.call(&mut exchange).await {
            Ok(response) => {
                self.note_write(&request, response.status());
                let (status, retry_after) = (response.status(), stages::retry_after(&response));
                Attempted::Answered { status, retry_after, result: result_of(response).await }
            }
            Err(refusal) => Attempted::Unanswered { refusal, may_have_arrived: exchange.attempt.may_have_arrived },
        })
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
