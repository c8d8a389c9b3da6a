//! A route that is ready to serve: its filters and its guard stack, built from its plan.

use std::ops::Deref;
use std::sync::Arc;

use super::filters::{RequestFilters, ResponseFilters};
use super::guards::GuardStack;
use crate::config::Config;
use crate::config::keys::KeyPart;
use crate::config::plan::RoutePlan;
use crate::features::auth::Refusals;
use crate::features::fallback::flag::Flag;
use crate::features::phases::{Components, RouteInfo};
use crate::features::store::memory::KeyHash;
use crate::http::request_body::Rules;
use crate::policy::Micros;
use crate::telemetry::route_metrics::RouteMetrics;

/// How much of a request's body is kept when a retry or a fallback may need it.
const KEPT_FOR_RESENDING: usize = 1 << 20;
/// How much is kept otherwise, in case a pooled connection turns out to be closed.
const KEPT_OTHERWISE: usize = 64 << 10;

pub struct Route {
    info: RouteInfo,
    pub(super) request_filters: RequestFilters,
    pub(super) guards: GuardStack,
    /// `None` if the route refuses nobody.
    pub(super) auth_refusals: Option<Box<Refusals>>,
    pub(super) response_filters: ResponseFilters,
    pub(super) body_rules: Rules,
    pub(super) stream_timeout: Option<Micros>,
}

impl Route {
    pub(super) fn new(
        plan: &RoutePlan,
        config: &Config,
        components: &Components,
        live_flags: &Arc<[Arc<Flag>]>,
        previous: Option<&Self>,
    ) -> Self {
        // An operator can change a flag's share, so the plan cannot know which flags need their key.
        let rollouts = live_flags.iter().filter(|flag| flag.config.percent < 100.0).flat_map(|flag| &flag.config.key);
        let key_parts: Vec<&KeyPart> = plan.key_parts.iter().copied().chain(rollouts).collect();
        let request_filters = RequestFilters::new(plan, &key_parts, components);
        let keep =
            request_filters.body_bytes_needed.max(if plan.may_resend { KEPT_FOR_RESENDING } else { KEPT_OTHERWISE });
        let metrics = previous.map_or_else(|| Arc::new(RouteMetrics::new(plan.name)), |route| route.metrics.clone());
        Self {
            info: RouteInfo {
                config: plan.config.clone(),
                metrics,
                hash: KeyHash::of(plan.name.as_bytes()).0,
                live_flags: live_flags.clone(),
            },
            request_filters,
            guards: GuardStack::new(plan, components),
            auth_refusals: Refusals::new(plan, components).map(Box::new),
            response_filters: ResponseFilters::new(plan, config, components),
            body_rules: Rules { max_size: plan.config.max_body_size, keep, timeout: config.clients.body_timeout },
            stream_timeout: plan.stream_timeout,
        }
    }
}

impl Deref for Route {
    type Target = RouteInfo;

    fn deref(&self) -> &RouteInfo {
        &self.info
    }
}
