//! The live objects that routes refer to by name. Routes share them, and they outlast a reload.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use crate::base::sorted::differences;
use crate::config::routes::Route;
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

    /// Compares two sets of components that were built from the same file. `None` if every route is affected.
    pub fn changes_since<'a>(&'a self, old: &'a Self) -> Option<Changes<'a>> {
        // Every route knows the flags, the headers that auth services reserve, and whether there are cached copies.
        let affects_all = !differences(&old.flags, &self.flags).is_empty()
            || !differences(&old.auth, &self.auth).is_empty()
            || old.stale.is_some() != self.stale.is_some();
        if affects_all {
            return None;
        }
        let mut names = HashSet::from_iter(differences(&old.limits, &self.limits));
        names.extend(differences(&old.in_flight_limits, &self.in_flight_limits));
        if !names.is_empty() {
            for (name, upstream) in &self.upstreams {
                if upstream.config.rate_limits.iter().any(|limit| names.contains(limit.as_str())) {
                    names.insert(name);
                }
            }
        }
        names.extend(differences(&old.breakers, &self.breakers));
        // A route that stays as it is names no upstream that comes or goes. Only its queue could notice one.
        let is_in_both = |name: &&str| old.upstreams.contains_key(*name) && self.upstreams.contains_key(*name);
        let upstreams = differences(&old.upstreams, &self.upstreams).into_iter();
        names.extend(upstreams.filter(|name| self.queue.is_some() || is_in_both(name)));
        Some(Changes(names))
    }
}

/// The names of the components that were added, replaced or removed. Kinds are not told apart, which at worst has a route
/// built again for nothing.
pub struct Changes<'a>(HashSet<&'a str>);

impl Changes<'_> {
    pub fn affect(&self, route: &Route) -> bool {
        if self.0.is_empty() {
            return false;
        }
        // An upstream's name is also that of its breaker.
        let upstreams = route.upstreams().chain(route.mirror_upstreams());
        let mut names =
            upstreams.chain(&route.rate_limits).chain(&route.in_flight_limits).chain(&route.circuit_breaker);
        // A queue looks at every upstream, to find those with the same servers as its own.
        route.queue().is_some() || names.any(|name| self.0.contains(name.as_str()))
    }
}
