//! Puts a write on the queue, and answers 202 once it is on disk.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderValue, Method, StatusCode};

use crate::config::degradation as config;
use crate::config::upstreams::Origin;
use crate::features::fallback::queue::{self, Destination, Offer, Queue, QueuedRequest};
use crate::features::phases::{Components, Exchange, Stage};
use crate::features::rate_limit::Charge;
use crate::http::routing::rewrite;
use crate::http::{Answer, Cause, Response, headers};
use crate::policy::SECOND;
use crate::telemetry::metrics::METRICS;
use crate::upstream::Upstream;

pub struct Enqueue {
    queue: Arc<Queue>,
    config: config::Queue,
    upstream: Arc<Upstream>,
    /// The names of the route's upstreams, and of the others that share a server with one of them.
    upstream_names: Vec<String>,
}

impl Enqueue {
    /// `sides` are all the upstreams that the route may deliver to. Without a split or a canary, that is `upstream` alone.
    pub fn new(
        queue: Arc<Queue>,
        config: &config::Queue,
        upstream: Arc<Upstream>,
        sides: &[&Arc<Upstream>],
        components: &Components,
    ) -> Self {
        let is_reached =
            |other: &Arc<Upstream>| sides.iter().any(|side| Arc::ptr_eq(side, other) || share_a_server(side, other));
        let same = components.upstreams.iter().filter(|(_, other)| is_reached(other));
        Self { queue, config: config.clone(), upstream_names: same.map(|(name, _)| name.clone()).collect(), upstream }
    }

    pub fn takes(&self, exchange: &Exchange) -> bool {
        // An idempotency key protects only on the upstream that has seen it.
        let went_here = exchange.upstream.is_some_and(|last| std::ptr::eq(last, &*self.upstream));
        let is_safe = !exchange.attempt.may_have_arrived
            || exchange.request.method.is_idempotent()
            || (went_here && exchange.is_repeatable_on(&self.upstream));
        let is_over_quota = exchange.charges.iter().any(|charge| is_callers_quota(charge) && charge.stops_request());
        is_safe
            && !is_over_quota
            && !exchange.request.method.is_safe()
            && !exchange.request.is_grpc
            && exchange.request.upgrade.is_none()
            // The sign-in belongs to the client's connection, so a later delivery would lack it.
            && exchange.request.sign_in().is_none()
            && exchange.request_body.can_send()
    }

    pub fn is_asked_for(&self, exchange: &Exchange) -> bool {
        static PREFER: http::HeaderName = http::HeaderName::from_static("prefer");
        self.config.prefer_async && headers::has_item(&exchange.request.headers, &PREFER, "respond-async")
    }
}

impl Stage for Enqueue {
    async fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        let body = exchange.request_body.take_over().await?.ok_or(Cause::BodyTooLarge)?;
        let waived = exchange
            .charges
            .iter()
            .filter(|charge| charge.is_paid() && is_callers_quota(charge))
            .map(|charge| charge.limit.name.clone());
        let (route, payload) = (
            exchange.route.name(),
            QueuedRequest::new(exchange.request, body, waived.collect(), exchange.attempt.may_have_arrived),
        );
        let request = exchange.request;
        let path = rewrite::changed_path(&exchange.route.config, request);
        let destination = Destination { upstreams: self.upstream_names.clone(), path };
        let offer = Offer { route, request, payload, destination, arrived: exchange.now() };
        let ticket = self.queue.accept(offer, &self.config).await;
        // The client's next write may go to another gateway. POSTs, which keep no order among themselves, are spared the wait.
        if ticket.is_some() && request.method != Method::POST {
            self.queue.peers.spread().await;
        }
        exchange.read_clock();
        METRICS.queue_requests.with_label_values(&[route, if ticket.is_some() { "accepted" } else { "refused" }]).inc();

        let location = format!("{}{}", queue::LOCATION, ticket.ok_or(Cause::QueueFull)?);
        exchange.is_queued = true;
        let usual = || Bytes::from(format!("{}\n", serde_json::json!({"state": "queued", "location": location})));
        let mut response = Response::new(self.config.json.clone().unwrap_or_else(usual).into());
        *response.status_mut() = StatusCode::ACCEPTED;
        let out = response.headers_mut();
        out.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        out.insert(LOCATION, headers::value(|text| text.extend_from_slice(location.as_bytes())));
        if self.is_asked_for(exchange) {
            out.insert("preference-applied", HeaderValue::from_static("respond-async"));
        }
        Ok(response)
    }
}

fn share_a_server(one: &Upstream, other: &Upstream) -> bool {
    let is_own = |origin: &Origin| one.config.servers.iter().any(|own| own.origin == *origin);
    other.config.servers.iter().any(|server| is_own(&server.origin))
        || other.config.registries.iter().any(|registry| one.config.registries.contains(registry))
}

/// A limit with a key and a rate under one a second. It is charged when the request is queued and not again on
/// delivery, or one caller's empty quota would block the whole queue.
fn is_callers_quota(charge: &Charge) -> bool {
    !charge.limit.config.key.is_empty() && charge.tier.rule.rate.count_in(SECOND) == 0
}
