//! A route that is ready to serve, and the named things that routes are made of.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Builder, Stages};
use crate::config::keys::KeyPart;
use crate::config::plan::RoutePlan;
use crate::config::routes as config;
use crate::features::auth::jwt::Verifier;
use crate::features::fallback::flag::Flag;
use crate::features::fallback::queue::Queue;
use crate::features::fallback::queue::relay::Relay;
use crate::features::fallback::stale::StaleCache;
use crate::features::rate_limit::{InFlightLimit, Limit};
use crate::features::store::Store;
use crate::features::store::memory::KeyHash;
use crate::policy::Micros;
use crate::telemetry::route_metrics::RouteMetrics;
use crate::upstream::Upstream;
use crate::upstream::breaker::Breaker;
use crate::upstream::bulkhead::Bulkhead;

#[derive(Default)]
pub struct Components {
    pub stores: BTreeMap<String, Arc<Store>>,
    pub limits: BTreeMap<String, Arc<Limit>>,
    pub in_flight_limits: BTreeMap<String, Arc<InFlightLimit>>,
    pub upstreams: BTreeMap<String, Arc<Upstream>>,
    pub breakers: BTreeMap<String, Arc<Breaker>>,
    pub flags: BTreeMap<String, Arc<Flag>>,
    pub upstream_bulkheads: BTreeMap<String, Arc<Bulkhead>>,
    pub route_bulkheads: BTreeMap<String, Arc<Bulkhead>>,
    pub verifier: Option<Arc<Verifier>>,
    /// Each of these is there only if the config needs it.
    pub stale: Option<Arc<StaleCache>>,
    pub queue: Option<Arc<Queue>>,
    pub relay: Option<Arc<Relay>>,
}

impl Components {
    pub fn bulkheads(&self) -> impl Iterator<Item = &Arc<Bulkhead>> {
        self.upstream_bulkheads.values().chain(self.route_bulkheads.values())
    }

    pub(super) fn flags_named(&self, names: &[String]) -> Vec<Arc<Flag>> {
        names.iter().map(|name| self.flags[name].clone()).collect()
    }
}

pub struct Route {
    pub metrics: Arc<RouteMetrics>,
    pub config: config::Route,
    /// Of its name, with a key that clients cannot know.
    pub(super) hash: u64,
    pub(super) stages: Stages,
    /// All flags that may be on.
    pub(super) live_flags: Arc<[Arc<Flag>]>,
    pub(super) reads_token: bool,
    pub(super) body_parts: Vec<KeyPart>,
    /// It may need a request's body more than once.
    pub(super) resends: bool,
    pub(super) stream_timeout: Option<Micros>,
}

impl Route {
    pub(super) fn new(
        plan: &RoutePlan,
        components: &Components,
        live_flags: &Arc<[Arc<Flag>]>,
        previous: Option<&Self>,
    ) -> Self {
        // An operator can change a flag's share, so the plan cannot know which flags need their key.
        let rollouts = live_flags.iter().filter(|flag| flag.config.percent < 100.0).flat_map(|flag| &flag.config.key);
        let parts: Vec<&KeyPart> = plan.key_parts.iter().copied().chain(rollouts).collect();
        Self {
            metrics: previous
                .map_or_else(|| Arc::new(RouteMetrics::new(plan.name)), |previous| previous.metrics.clone()),
            config: plan.config.clone(),
            hash: KeyHash::of(plan.name.as_bytes()).0,
            stages: Builder { plan, components }.stages(),
            live_flags: live_flags.clone(),
            reads_token: parts.iter().any(|part| part.is_in_token()),
            body_parts: parts.into_iter().filter(|part| part.is_in_body()).cloned().collect(),
            resends: plan.may_resend,
            stream_timeout: plan.stream_timeout,
        }
    }

    pub fn name(&self) -> &str {
        self.metrics.route()
    }
}
