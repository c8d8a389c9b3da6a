//! Which filters a route has, and their order.
//!
//! A filter that a route option turns on goes in a list, so a route without that option pays nothing for it. The few
//! that every route has are called directly.

use std::future::poll_fn;
use std::ops::ControlFlow;

use http::StatusCode;

use crate::config::Config;
use crate::config::keys::KeyPart;
use crate::config::plan::RoutePlan;
use crate::features::auth::{
    AddressRules, AuthHeaders, Authenticate, BodyFields, GuessingLimit, ReservedHeaders, TokenClaims,
};
use crate::features::compress::Compress;
use crate::features::cors::CorsHeaders;
use crate::features::fallback::filters::{ForbidCaching, TrackWrites};
use crate::features::headers::{EditCookies, EditResponseHeaders, EditSuccessHeaders, request_id};
use crate::features::https::{Hsts, RedirectToHttps};
use crate::features::metering::{AdviseAgainstLongWait, HideUsageChunk, ReadModelRequest};
use crate::features::phases::{Components, Exchange, Filtering, RequestFilter, ResponseFilter};
use crate::features::rate_limit::headers::LimitHeaders;
use crate::http::request_body::RequestBody;
use crate::http::routing::Request;
use crate::http::{Answer, Response};

#[derive(Default)]
pub struct RequestFilters {
    filters: Vec<Box<dyn RequestFilter>>,
    /// The most of a body that any of them reads.
    pub body_bytes_needed: usize,
}

/// Proof that a request has passed its route's request filters. The guard stack asks for it.
pub struct Passed {
    pub has_waited: bool,
    _proof: (),
}

impl RequestFilters {
    /// `key_parts` is everything that the route's keys read from a request.
    pub fn new(plan: &RoutePlan, key_parts: &[&KeyPart], components: &Components) -> Self {
        Self::default()
            .then(plan.config.https.redirects.then_some(RedirectToHttps))
            .then(ReservedHeaders::new(components))
            .then(AddressRules::new(&plan.config.access))
            .then(GuessingLimit::new(plan, components))
            .then(Authenticate::new(&plan.config.access, key_parts, components))
            .then(TokenClaims::new(key_parts, components))
            .then(BodyFields::new(key_parts))
            .then(ReadModelRequest::new(plan))
    }

    fn then(mut self, filter: Option<impl RequestFilter + 'static>) -> Self {
        if let Some(filter) = filter {
            self.body_bytes_needed = self.body_bytes_needed.max(filter.body_bytes_needed());
            self.filters.push(Box::new(filter));
        }
        self
    }

    /// Lets a route with no filters skip [`Self::run`].
    pub fn pass_if_empty(&self) -> Option<Passed> {
        self.filters.is_empty().then_some(Passed { has_waited: false, _proof: () })
    }

    pub async fn run(&self, request: &mut Request, body: &RequestBody) -> ControlFlow<Answer, Passed> {
        let mut has_waited = false;
        for filter in &self.filters {
            let mut decision = match filter.on_request(request, body) {
                Filtering::Done(flow) => {
                    flow?;
                    continue;
                }
                Filtering::Waiting(decision) => decision,
            };
            poll_fn(|cx| {
                let polled = decision.as_mut().poll(cx);
                has_waited |= polled.is_pending();
                polled
            })
            .await?;
        }
        ControlFlow::Continue(Passed { has_waited, _proof: () })
    }

    pub fn run_for_redelivery(&self, request: &mut Request, body: &[u8]) {
        for filter in &self.filters {
            filter.on_redelivery(request, body);
        }
    }
}

pub struct ResponseFilters {
    writes: TrackWrites,
    limit_headers: LimitHeaders,
    optional: Vec<Box<dyn ResponseFilter>>,
}

impl ResponseFilters {
    pub fn new(plan: &RoutePlan, config: &Config, components: &Components) -> Self {
        let writes = TrackWrites { stale: components.stale.clone() };
        Self { writes, limit_headers: LimitHeaders(config.rate_limit_headers), optional: Vec::new() }
            .then(HideUsageChunk::new(plan))
            .then(AdviseAgainstLongWait::new(plan))
            .then(AuthHeaders::new(&plan.config.access, components))
            .then(plan.config.https.sends_hsts.then_some(Hsts))
            .then(plan.config.cors.as_deref().cloned().map(CorsHeaders))
            .then(plan.config.response_cookies.as_deref().cloned().map(EditCookies))
            .then(EditResponseHeaders::new(&plan.config.response_headers))
            .then(plan.config.compress.as_ref().map(|compress| Compress::new(plan.name, compress)))
            .then(EditResponseHeaders::new(&plan.config.success_headers).map(EditSuccessHeaders))
    }

    fn then(mut self, filter: Option<impl ResponseFilter + 'static>) -> Self {
        if let Some(filter) = filter {
            self.optional.push(Box::new(filter));
        }
        self
    }

    pub fn run(&self, exchange: &Exchange, response: &mut Response) {
        self.writes.on_response(exchange, response);
        self.limit_headers.on_response(exchange, response);
        request_id::echo(exchange.request, response);
        for filter in &self.optional {
            filter.on_response(exchange, response);
        }
        // This is last, so that a route's own Cache-Control cannot make a CDN keep a fallback's answer.
        ForbidCaching.on_response(exchange, response);
    }

    /// No client gets the answer to a redelivery, so only its effect on the stale cache matters.
    pub fn run_for_redelivery(&self, request: &Request, status: StatusCode) {
        self.writes.invalidate_copies(request, status);
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::features::phases::Flow;
    use crate::http::Cause;
    use crate::http::routing::Peer;

    /// Adds its name to the request's `seen` header.
    struct Marker {
        name: &'static str,
        waits: bool,
        refuses: bool,
    }

    impl RequestFilter for Marker {
        fn on_request<'a>(&'a self, request: &'a mut Request, _: &'a RequestBody) -> Filtering<'a> {
            let mut decide = move || {
                request.headers.append("seen", http::HeaderValue::from_static(self.name));
                if self.refuses { Flow::Break(Err(Cause::Unsupported.into())) } else { Flow::Continue(()) }
            };
            if !self.waits {
                return Filtering::Done(decide());
            }
            Filtering::wait(async move {
                tokio::task::yield_now().await;
                decide()
            })
        }
    }

    #[tokio::test]
    async fn request_filters_run_in_order_until_one_answers() {
        for (waits, refuses) in [(false, false), (false, true), (true, false), (true, true)] {
            let filters = RequestFilters::default()
                .then(Some(Marker { name: "a", waits: true, refuses: false }))
                .then(Some(Marker { name: "b", waits, refuses }))
                .then(Some(Marker { name: "c", waits: false, refuses: false }));
            let peer = Rc::new(Peer::new([127, 0, 0, 1].into(), false, None));
            let mut request = Request::new(http::Request::new(()).into_parts().0, peer, &Default::default());

            assert!(filters.pass_if_empty().is_none());
            assert_eq!(filters.run(&mut request, &RequestBody::default()).await.is_break(), refuses);
            let seen: String = request.headers.get_all("seen").iter().map(|name| name.to_str().unwrap()).collect();
            assert_eq!(seen, if refuses { "ab" } else { "abc" });
        }
    }
}
