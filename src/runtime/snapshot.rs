//! One version of the config, built and ready to serve. Limits, upstreams and other components take over their live
//! state from those of the same name in the previous snapshot.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicIsize;
use std::sync::{Arc, LazyLock};

use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::Phase;
use super::loading::Loaded;
use super::overrides::Overrides;
use crate::base::clock;
use crate::config::Config;
use crate::config::concurrency::Concurrency;
use crate::features::auth::providers::Provider;
use crate::features::auth::providers::forward::BREAKER_PREFIX;
use crate::features::auth::providers::jwt::Verifier;
use crate::features::fallback::flag::Flag;
use crate::features::fallback::queue::Depth;
use crate::features::fallback::stale::StaleCache;
use crate::features::phases::Components;
use crate::features::rate_limit::{InFlightLimit, Limit};
use crate::features::release::Releases;
use crate::features::store::Store;
use crate::proxy::Frontend;
use crate::proxy::decision::{Decider, Readiness};
use crate::telemetry::metrics::METRICS;
use crate::upstream::Upstream;
use crate::upstream::breaker::Breaker;
use crate::upstream::bulkhead::Bulkhead;

static KEY_BYTES_LEFT: LazyLock<Arc<AtomicIsize>> =
    LazyLock::new(|| Arc::new(AtomicIsize::new((*crate::base::system::MEMORY_LIMIT / 4) as isize)));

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
}

impl Snapshot {
    pub(super) fn build(
        loaded: Loaded,
        overrides: Overrides,
        phase: watch::Receiver<Phase>,
        previous: Option<&Self>,
    ) -> Self {
        let config = loaded.config.clone();
        let (nothing, now) = (Components::default(), clock::now());
        let old = previous.map_or(&nothing, |previous| &previous.components);
        let stores =
            each(&config.stores, |name, store| Store::start(name, store, &config.dns_servers, old.stores.get(name)));
        let components = Components {
            limits: each(&config.rate_limits, |name, limit| {
                let store = limit.sharing.as_ref().map(|sharing| &stores[&sharing.store]);
                Arc::new(Limit::new(
                    name,
                    &overrides.limit(name, limit),
                    old.limits.get(name).map(Arc::as_ref),
                    store,
                    &KEY_BYTES_LEFT,
                    now,
                ))
            }),
            stores,
            in_flight_limits: each(&config.in_flight_limits, |name, limit| {
                Arc::new(InFlightLimit::new(name, limit, old.in_flight_limits.get(name).map(Arc::as_ref)))
            }),
            upstreams: each(&config.upstreams, |name, upstream| {
                let discovered = loaded.endpoints.get(name);
                let servers = discovered.as_ref().unwrap_or(&upstream.servers);
                Upstream::start(name, upstream, servers, &config.dns_servers, old.upstreams.get(name))
            }),
            breakers: each(&config.circuit_breakers, |name, breaker| {
                Arc::new(Breaker::new(name, &overrides.breaker(name, breaker), old.breakers.get(name).map(Arc::as_ref)))
            }),
            flags: each(&config.flags, |name, flag| {
                Arc::new(Flag::new(name, overrides.flag(name, flag), old.flags.get(name).map(Arc::as_ref)))
            }),
            stale: config.routes.values().any(|route| route.stale().is_some() || route.cache.is_some()).then(|| {
                let kept = old.stale.clone().filter(|copies| copies.config == config.stale_cache);
                kept.unwrap_or_else(|| Arc::new(StaleCache::new(config.stale_cache)))
            }),
            queue: loaded.queue.clone(),
            relay: config.fleet.as_ref().map(|_| old.relay.clone().unwrap_or_default()),
            upstream_bulkheads: bulkheads(
                "upstream",
                &config.upstreams,
                |each| &each.concurrency,
                &old.upstream_bulkheads,
            ),
            route_bulkheads: bulkheads("route", &config.routes, |each| &each.concurrency, &old.route_bulkheads),
            auth: each(&config.auth, |name, provider| {
                Arc::new(Provider::start(name, provider, &config.dns_servers, old.auth.get(name).map(Arc::as_ref)))
            }),
            releases: Releases::new(&config, &old.releases, now),
            verifier: config.jwt.as_ref().map(|jwt| Verifier::start(jwt, &config.dns_servers, old.verifier.as_ref())),
        };
        for (name, upstream) in &components.upstreams {
            upstream.set_drained(overrides.drained(name));
        }
        let frontend =
            Frontend::new(&config, &components, loaded.access_log.clone(), previous.map(|previous| &previous.frontend));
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

fn each<C, T>(configs: &BTreeMap<String, C>, build: impl Fn(&str, &C) -> T) -> BTreeMap<String, T> {
    configs.iter().map(|(name, config)| (name.clone(), build(name, config))).collect()
}

fn bulkheads<C>(
    scope: &'static str,
    configs: &BTreeMap<String, C>,
    concurrency: impl Fn(&C) -> &Option<Concurrency>,
    old: &BTreeMap<String, Arc<Bulkhead>>,
) -> BTreeMap<String, Arc<Bulkhead>> {
    let settings = configs.iter().filter_map(|(name, config)| Some((name, concurrency(config).as_ref()?.settings)));
    settings.map(|(name, settings)| (name.clone(), Bulkhead::new(scope, name, settings, old.get(name)))).collect()
}
