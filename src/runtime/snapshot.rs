//! One version of the config, built and ready to serve.

use std::collections::BTreeMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::Phase;
use super::components::Builder;
use super::loading::Loaded;
use super::overrides::Overrides;
use crate::base::sorted::differences;
use crate::config::Config;
use crate::features::auth::providers::forward::BREAKER_PREFIX;
use crate::features::fallback::queue::Depth;
use crate::features::phases::Components;
use crate::proxy::Frontend;
use crate::proxy::decision::{Decider, Readiness};
use crate::telemetry::metrics::METRICS;

pub struct Snapshot {
    pub loaded: Loaded,
    /// A hash of the config's text and its rule sources, so it is equal on gateways with the same config.
    pub version: String,
    /// How many snapshots this process has built, including this one.
    pub generation: u64,
    /// The config as written. Overrides are applied only in `components`.
    pub config: Arc<Config>,
    pub overrides: Overrides,
    pub components: Components,
    pub frontend: Frontend,
    is_ready: Box<Readiness>,
    may_have_unused_metrics: bool,
}

impl Snapshot {
    pub(super) fn build(
        loaded: Loaded,
        overrides: Overrides,
        phase: watch::Receiver<Phase>,
        previous: Option<&Self>,
    ) -> Self {
        let config = loaded.config.clone();
        // When only a provider's objects have changed, all that they do not affect is kept as it is.
        let unchanged =
            previous.filter(|previous| loaded.has_base_of(&previous.loaded) && previous.overrides == overrides);
        let nothing = Components::default();
        let old = previous.map_or(&nothing, |previous| &previous.components);
        let components = Builder { config: &config, unchanged: unchanged.map(|previous| &*previous.config) }
            .components(&loaded, &overrides, old);
        let changes = unchanged.and_then(|_| components.changes_since(old));
        let old_frontend = previous.map(|previous| &previous.frontend);
        let frontend = Frontend::new(&config, &components, loaded.access_log.clone(), old_frontend, changes.as_ref());
        let may_have_unused_metrics = unchanged.is_none_or(|previous| has_lost_names(&previous.config, &config));
        let texts = loaded.source.texts().chain(loaded.layers.iter().map(|layer| &*layer.text));
        let digest = texts.fold(Sha256::new(), Sha256::chain_update);
        let is_ready = Box::new(move || phase.borrow().is_ready());
        Self {
            version: hex::encode(&digest.finalize()[..6]),
            generation: previous.map_or(1, |previous| previous.generation + 1),
            loaded,
            config,
            overrides,
            components,
            frontend,
            is_ready,
            may_have_unused_metrics,
        }
    }

    pub fn decider(&self) -> Decider<'_> {
        Decider {
            config: &self.config,
            components: &self.components,
            frontend: &self.frontend,
            is_ready: &*self.is_ready,
        }
    }

    /// For each route that has a queue, or had one and left requests on it.
    pub fn queue_depths(&self) -> BTreeMap<String, Depth> {
        let Some(mut depths) = self.components.queue.as_ref().and_then(|queue| queue.depths().ok()) else {
            return BTreeMap::new();
        };
        for (name, _) in self.config.routes.iter().filter(|(_, route)| route.queue().is_some()) {
            depths.entry(name.clone()).or_default();
        }
        depths
    }

    pub(crate) fn drop_unused_metrics(&self) {
        if !self.may_have_unused_metrics {
            return;
        }
        let config = &self.config;
        METRICS.retain(|label, name| match label {
            "route" => name.is_empty() || config.routes.contains_key(name),
            "limit" => config.rate_limits.contains_key(name),
            "breaker" => match name.strip_prefix(BREAKER_PREFIX) {
                Some(provider) => config.auth.contains_key(provider),
                None => config.circuit_breakers.contains_key(name),
            },
            "upstream" => config.upstreams.contains_key(name),
            "store" => config.stores.contains_key(name),
            "flag" => config.flags.contains_key(name),
            _ => true,
        });
    }
}

fn has_lost_names(old: &Config, new: &Config) -> bool {
    fn lost<T>(old: &BTreeMap<String, Arc<T>>, new: &BTreeMap<String, Arc<T>>) -> bool {
        differences(old, new).into_iter().any(|name| !new.contains_key(name))
    }
    lost(&old.routes, &new.routes)
        || lost(&old.upstreams, &new.upstreams)
        || lost(&old.rate_limits, &new.rate_limits)
        || lost(&old.circuit_breakers, &new.circuit_breakers)
        || lost(&old.auth, &new.auth)
}
