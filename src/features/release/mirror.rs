//! Sends a copy of a request to the mirror. The copy is made once the real request has its answer, and it runs on a task
//! of its own, so the real request never waits for it.

use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use http::StatusCode;
use http_body_util::BodyExt;

use super::state::{Dropped, MirrorFigures, Place};
use crate::base::clock;
use crate::base::system::budget::{self, Purpose};
use crate::config::header_edits::HeaderEdits;
use crate::config::plan::RoutePlan;
use crate::config::routes::release as config;
use crate::features::headers::forwarded;
use crate::features::phases::{Components, Exchange, Role, RouteInfo, Stage};
use crate::http::request_body::RequestBody;
use crate::http::routing::Request;
use crate::http::{Answer, Body, Cause};
use crate::net::pressure;
use crate::policy::Micros;
use crate::policy::concurrency::Priority;
use crate::upstream::breaker::status_of;

/// A copy's own state, and the buffers of its connection.
const COPY_BYTES: usize = 64 << 10;
/// An answer is read up to this size, so that its connection can be used again.
const MAX_ANSWER_BYTES: usize = 1 << 20;

pub struct Mirror<S> {
    config: config::Mirror,
    figures: Arc<MirrorFigures>,
    /// The `request_headers` of the upstream that has the real request.
    real_edits: HeaderEdits,
    timeout: Micros,
    /// A copy can outlive its route's snapshot, so it needs the route's settings for itself.
    route: OnceLock<RouteInfo>,
    target: S,
}

impl<S: Stage + 'static> Mirror<S> {
    /// For the plan's mirror at `index`. `target` is its upstream behind its guards.
    pub fn new(plan: &RoutePlan, index: usize, components: &Components, target: S) -> Option<Self> {
        Some(Self {
            config: plan.config.release.mirrors[index].clone(),
            figures: components.releases.of(plan.name)?.mirrors.get(index)?.clone(),
            real_edits: plan.main.upstream()?.config.request_headers.clone(),
            timeout: plan.mirrors[index].upstream()?.timeout,
            route: OnceLock::new(),
            target,
        })
    }

    /// Starts a copy of a request, if it is one to mirror. `status` and `latency` are the real request's.
    pub(super) fn copy(self: &Arc<Self>, exchange: &Exchange, status: StatusCode, latency: Micros) {
        let request = exchange.request;
        // An upgrade or a sign-in belongs to the client's connection, which a copy does not have.
        let can_copy = self.config.takes(&request.method) && request.upgrade.is_none() && request.sign_in().is_none();
        if !can_copy || fastrand::f64() * 100.0 >= self.config.percent {
            return;
        }
        let (place, body) = match self.admit(&exchange.request_body) {
            Ok(admitted) => admitted,
            Err(reason) => return self.figures.note_dropped(reason),
        };
        self.route.get_or_init(|| exchange.route.clone());
        let (mirror, mut request) = (self.clone(), request.copy());
        // The mirror must be asked the same question, or it would answer 200 where the real upstream said 304.
        if let Some(validators) = &exchange.cache.validators {
            validators.apply(&mut request.headers);
        }
        forwarded::adapt_to_role(exchange.role, &request.method, &mut request.headers);
        tokio::task::spawn_local(async move {
            mirror.send(&request, body, status, latency).await;
            drop(place);
        });
    }

    fn admit(&self, body: &RequestBody) -> Result<(Place, RequestBody), Dropped> {
        let mut place = self.figures.take_place(self.config.max_in_flight).ok_or(Dropped::MaxInFlight)?;
        if !pressure::has_spare_capacity() {
            return Err(Dropped::Overloaded);
        }
        // The rest of the body is the real request's to read.
        if body.is_arriving() {
            return Err(Dropped::Body);
        }
        let copying = body.inspect(|bytes| {
            place.memory = budget::reserve(Purpose::SpareCopy, COPY_BYTES + bytes.len());
            place.memory.is_some().then(|| RequestBody::whole(bytes.to_vec()))
        });
        let Some(Ok(Some(copy))) = copying.now_or_never() else { return Err(Dropped::Body) };
        Ok((place, copy.ok_or(Dropped::Overloaded)?))
    }

    async fn send(&self, request: &Request, body: RequestBody, real_status: StatusCode, real_latency: Micros) {
        let (Some(route), started) = (self.route.get(), clock::now()) else { return };
        let mut exchange = Exchange::new(request, route, body, started);
        exchange.role = Role::Mirror(&self.real_edits);
        exchange.attempt.priority = Priority::Low;
        let answer = self.target.call(&mut exchange).await;
        if is_refused(&answer) {
            return self.figures.note_dropped(Dropped::Refused);
        }
        let status = status_of(&answer);
        self.figures.real.record(real_status, real_latency);
        self.figures.mirror.record(status, exchange.now().saturating_sub(started));
        if status != real_status {
            self.figures.mismatches.inc();
        }
        if let Ok(response) = answer {
            clock::within(self.timeout, discard(response.into_body())).await;
        }
    }
}

/// Whether the gateway itself kept the copy from the mirror.
fn is_refused(answer: &Answer) -> bool {
    answer.as_ref().is_err_and(|refusal| !refusal.cause.blames_upstream() && refusal.cause != Cause::RequestDropped)
}

async fn discard(mut body: Body) {
    let mut length = 0;
    while length <= MAX_ANSWER_BYTES
        && let Some(Ok(frame)) = body.frame().await
    {
        length += frame.data_ref().map_or(0, bytes::Bytes::len);
    }
}
