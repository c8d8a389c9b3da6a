//! The live objects that routes refer to by name. Routes share them, and they outlast a reload.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::features::auth::providers::Provider;
use crate::features::auth::providers::jwt::Verifier;
use crate::features::fallback::flag::Flag;
use crate::features::fallback::queue::Queue;
use crate::features::fallback::queue::relay::Relay;
use crate::features::fallback::stale::StaleCache;
use crate::features::rate_limit::{InFlightLimit, Limit};
use crate::features::release::state::Releases;
use crate::features::store::Store;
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
    pub auth: BTreeMap<String, Arc<Provider>>,
    pub releases: Releases,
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

    pub fn flags_named(&self, names: &[String]) -> Vec<Arc<Flag>> {
        names.iter().map(|name| self.flags[name].clone()).collect()
    }
}
