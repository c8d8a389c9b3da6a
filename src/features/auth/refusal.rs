//! What happens to a request whose caller is refused.

use std::sync::Arc;

use super::providers::Reason;
use crate::base::clock;
use crate::config::plan::RoutePlan;
use crate::features::phases::{Components, Exchange, Filtering, Flow, RequestFilter};
use crate::features::rate_limit::Limit;
use crate::features::rate_limit::stages::RateLimits;
use crate::http::Answer;
use crate::http::request_body::RequestBody;
use crate::http::routing::Request;
use crate::http::routing::keys::Routed;
use crate::telemetry::logging::Throttle;
use crate::telemetry::metrics::METRICS;

/// Ends the request with the gateway's own answer for `reason`.
pub(super) fn refuse(request: &mut Request, reason: Reason) -> Flow {
    refuse_with(request, reason, Err(reason.cause().into()))
}

pub(super) fn refuse_with(request: &mut Request, reason: Reason, answer: Answer) -> Flow {
    request.caller.get_or_insert_default().refusal = Some(reason.name());
    Flow::Break(answer)
}

fn limits_by_address(plan: &RoutePlan, components: &Components) -> Vec<Arc<Limit>> {
    plan.limits_on_refusal.iter().map(|name| components.limits[*name].clone()).collect()
}

/// Reports a route's refusals, and charges them to its limits by address.
pub struct Refusals {
    limits: RateLimits<()>,
    log: Throttle,
}

impl Refusals {
    pub fn new(plan: &RoutePlan, components: &Components) -> Option<Self> {
        let limits = RateLimits::new(limits_by_address(plan, components), ());
        (!plan.config.access.is_open()).then(|| Self { limits, log: Throttle::new() })
    }

    /// Returns `answer`, or a 429 if the client's address has used up a limit.
    pub async fn conclude<'a>(&'a self, answer: Answer, exchange: &mut Exchange<'a>) -> Answer {
        let (request, route) = (exchange.request, exchange.route.name());
        let Some(reason) = request.auth_refusal() else { return answer };
        METRICS.auth_refusals.with_label_values(&[route, reason]).inc();
        if self.log.is_due() {
            tracing::info!("route {route} refused a request from {} ({reason})", request.client.address);
        }
        self.limits.call_around(exchange, async |_| answer).await
    }
}

/// Refuses an address that has used up its limit, before its credential is looked at. Otherwise it could go on
/// guessing, and tell a right guess by the time or the headers of the 429.
pub struct GuessingLimit {
    limits: Vec<Arc<Limit>>,
    route_name: String,
    pattern: crate::config::pattern::Pattern,
    cost: u64,
}

impl GuessingLimit {
    pub fn new(plan: &RoutePlan, components: &Components) -> Option<Self> {
        let route = plan.config;
        (!route.access.providers.is_empty() && !plan.limits_on_refusal.is_empty()).then(|| Self {
            limits: limits_by_address(plan, components),
            route_name: plan.name.to_owned(),
            pattern: route.pattern.clone(),
            cost: route.cost,
        })
    }
}

impl RequestFilter for GuessingLimit {
    fn on_request<'a>(&'a self, request: &'a mut Request, _: &'a RequestBody) -> Filtering<'a> {
        let (routed, now) = (Routed { request, route_name: &self.route_name, pattern: &self.pattern }, clock::now());
        let mut charges = self.limits.iter().filter_map(|limit| limit.charge_for(routed, self.cost));
        if charges.any(|charge| charge.is_known_to_be_refused(now)) {
            return Filtering::Done(refuse(request, Reason::TooManyAttempts));
        }
        Filtering::Done(Flow::Continue(()))
    }
}
