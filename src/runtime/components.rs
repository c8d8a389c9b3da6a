//! Builds a snapshot's limits, upstreams and other components. Each takes over its live state from the one of the same
//! name in the previous snapshot.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicIsize;
use std::sync::{Arc, LazyLock};

use super::loading::Loaded;
use super::overrides::Overrides;
use crate::base::clock;
use crate::base::sorted::{Cursor, differences};
use crate::config::Config;
use crate::config::concurrency::Concurrency;
use crate::config::routes::Route;
use crate::features::auth::providers::Provider;
use crate::features::auth::providers::jwt::Verifier;
use crate::features::fallback::flag::Flag;
use crate::features::fallback::stale::StaleCache;
use crate::features::phases::Components;
use crate::features::rate_limit::{InFlightLimit, Limit};
use crate::features::release::Releases;
use crate::features::store::Store;
use crate::upstream::Upstream;
use crate::upstream::breaker::Breaker;
use crate::upstream::bulkhead::Bulkhead;

static KEY_BYTES_LEFT: LazyLock<Arc<AtomicIsize>> =
    LazyLock::new(|| Arc::new(AtomicIsize::new((*crate::base::system::MEMORY_LIMIT / 4) as isize)));

type Named<T> = BTreeMap<String, Arc<T>>;

pub(super) struct Builder<'a> {
    pub config: &'a Config,
    /// The previous config, if it came from the same file and had the same overrides.
    pub unchanged: Option<&'a Config>,
}

impl<'a> Builder<'a> {
    pub fn components(&self, loaded: &Loaded, overrides: &Overrides, old: &Components) -> Components {
        let (config, dns_servers, now) = (self.config, &self.config.dns_servers, clock::now());
        let routes = self.routes_with_state(old);
        let stores = self.each(
            |config| &config.stores,
            &old.stores,
            |name, store, old| Store::start(name, store, dns_servers, old),
        );
        Components {
            limits: self.each(
                |config| &config.rate_limits,
                &old.limits,
                |name, limit, old| {
                    let store = limit.sharing.as_ref().map(|sharing| &stores[&sharing.store]);
                    let limit = overrides.limit(name, limit);
                    Arc::new(Limit::new(name, &limit, old.map(Arc::as_ref), store, &KEY_BYTES_LEFT, now))
                },
            ),
            stores,
            in_flight_limits: self.each(
                |config| &config.in_flight_limits,
                &old.in_flight_limits,
                |name, limit, old| Arc::new(InFlightLimit::new(name, limit, old.map(Arc::as_ref))),
            ),
            upstreams: self.upstreams(loaded, overrides, &old.upstreams),
            breakers: self.each(
                |config| &config.circuit_breakers,
                &old.breakers,
                |name, breaker, old| {
                    Arc::new(Breaker::new(name, &overrides.breaker(name, breaker), old.map(Arc::as_ref)))
                },
            ),
            flags: self.each(
                |config| &config.flags,
                &old.flags,
                |name, flag, old| Arc::new(Flag::new(name, overrides.flag(name, flag), old.map(Arc::as_ref))),
            ),
            stale: routes.values().any(|route| route.stale().is_some() || route.cache.is_some()).then(|| {
                let kept = old.stale.clone().filter(|copies| copies.config == config.stale_cache);
                kept.unwrap_or_else(|| Arc::new(StaleCache::new(config.stale_cache)))
            }),
            queue: loaded.queue.clone(),
            relay: config.fleet.as_ref().map(|_| old.relay.clone().unwrap_or_default()),
            upstream_bulkheads: bulkheads(
                "upstream",
                &config.upstreams,
                |each| each.concurrency.as_ref(),
                &old.upstream_bulkheads,
            ),
            route_bulkheads: bulkheads("route", &routes, |each| each.concurrency.as_deref(), &old.route_bulkheads),
            auth: self.each(
                |config| &config.auth,
                &old.auth,
                |name, provider, old| Arc::new(Provider::start(name, provider, dns_servers, old.map(Arc::as_ref))),
            ),
            releases: Releases::new(&routes, config, &old.releases, now),
            verifier: match self.unchanged {
                Some(_) => old.verifier.clone(),
                None => config.jwt.as_ref().map(|jwt| Verifier::start(jwt, dns_servers, old.verifier.as_ref())),
            },
        }
    }

    /// At least the routes that have a bulkhead, a release or cached copies. Most have none, and there may be thousands.
    fn routes_with_state(&self, old: &Components) -> Cow<'a, Named<Route>> {
        let routes = &self.config.routes;
        // Nothing lists the routes that have cached copies.
        let Some(before) = self.unchanged.filter(|_| old.stale.is_none()) else { return Cow::Borrowed(routes) };
        let had_state = old.route_bulkheads.keys().chain(old.releases.route_names()).map(String::as_str);
        let names = had_state.chain(differences(&before.routes, routes));
        Cow::Owned(names.filter_map(|name| Some((name.to_owned(), routes.get(name)?.clone()))).collect())
    }

    /// Builds a component for each entry of a section, unless the entry is the very one that the old component has.
    fn each<C, T>(
        &self,
        section: fn(&Config) -> &Named<C>,
        old: &Named<T>,
        build: impl Fn(&str, &C, Option<&Arc<T>>) -> Arc<T>,
    ) -> Named<T> {
        let component = |(name, entry): (&String, &Arc<C>)| {
            let old_entry = self.unchanged.and_then(|config| section(config).get(name));
            let kept = old.get(name).filter(|_| old_entry.is_some_and(|old_entry| Arc::ptr_eq(old_entry, entry)));
            (name.clone(), kept.cloned().unwrap_or_else(|| build(name, entry, old.get(name))))
        };
        section(self.config).iter().map(component).collect()
    }

    fn upstreams(&self, loaded: &Loaded, overrides: &Overrides, old: &Named<Upstream>) -> Named<Upstream> {
        let mut old = Cursor::new(old);
        let start = |(name, config): (&String, &Arc<crate::config::upstreams::Upstream>)| {
            let (discovered, old) = (loaded.endpoints.get(name), old.find(name));
            let servers = discovered.unwrap_or_else(|| config.servers[..].into());
            let upstream = Upstream::start(name, config, servers, &self.config.dns_servers, old);
            if self.unchanged.is_none() || old.is_none() {
                upstream.set_drained(overrides.drained(name));
            }
            (name.clone(), upstream)
        };
        self.config.upstreams.iter().map(start).collect()
    }
}

fn bulkheads<C>(
    scope: &'static str,
    configs: &Named<C>,
    concurrency: impl Fn(&C) -> Option<&Concurrency>,
    old: &Named<Bulkhead>,
) -> Named<Bulkhead> {
    let settings = configs.iter().filter_map(|(name, config)| Some((name, concurrency(config)?.settings)));
    settings.map(|(name, settings)| (name.clone(), Bulkhead::new(scope, name, settings, old.get(name)))).collect()
}
