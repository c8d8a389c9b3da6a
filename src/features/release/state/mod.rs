//! The live state of every route's split, canary and mirror. It is handed from one snapshot to the next.

mod canary;
mod figures;
mod mirror_figures;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

pub use canary::{Canary, CanaryStatus, Record, percent};
pub use figures::Figures;
pub use mirror_figures::{Dropped, MirrorFigures, Place};

use crate::config::Config;
use crate::config::routes::{Route, Target};
use crate::config::upstreams::Upstream;
use crate::policy::{DAY, Micros};
use canary::Version;

/// A canary that has left the config is remembered this long. If it comes back, its new run must win over the old one,
/// which the fleet may still know.
const REMEMBERED_FOR: Micros = DAY;

#[derive(Default)]
pub struct Releases {
    /// Only the routes that have sides or a mirror.
    routes: BTreeMap<String, RouteRelease>,
    /// By route.
    removed: Mutex<BTreeMap<String, Record>>,
}

#[derive(Default)]
pub struct RouteRelease {
    /// By upstream.
    pub sides: BTreeMap<String, Arc<Figures>>,
    pub canary: Option<Arc<Canary>>,
    pub mirrors: Vec<Arc<MirrorFigures>>,
}

impl Releases {
    /// `routes` may leave out those that have neither sides nor a mirror.
    pub fn new(routes: &BTreeMap<String, Arc<Route>>, config: &Config, previous: &Self, now: Micros) -> Self {
        let (mut releases, nothing) = (Self::default(), RouteRelease::default());
        let mut earlier = previous.records();
        for (name, route) in routes {
            if route.sides().is_empty() && route.release.mirrors.is_empty() {
                continue;
            }
            let old = previous.of(name).unwrap_or(&nothing);
            let release = RouteRelease::new(name, route, config, old, now);
            if release.canary.as_ref().zip(old.canary.as_ref()).is_some_and(|(new, old)| Arc::ptr_eq(new, old)) {
                earlier.remove(name);
            }
            releases.routes.insert(name.clone(), release);
        }
        releases.inherit(earlier, now);
        releases
    }

    pub fn route_names(&self) -> impl Iterator<Item = &String> {
        self.routes.keys()
    }

    pub fn of(&self, route: &str) -> Option<&RouteRelease> {
        self.routes.get(route)
    }

    pub fn canary(&self, route: &str) -> Option<&Arc<Canary>> {
        self.of(route)?.canary.as_ref()
    }

    /// Each with its route's name.
    pub fn canaries(&self) -> impl Iterator<Item = (&String, &Arc<Canary>)> {
        self.routes.iter().filter_map(|(route, release)| Some((route, release.canary.as_ref()?)))
    }

    /// All that must outlast a restart, by route.
    pub fn records(&self) -> BTreeMap<String, Record> {
        let mut records = self.removed.lock().clone();
        records.extend(self.canaries().map(|(route, canary)| (route.clone(), canary.record())));
        records
    }

    /// Tells new canaries what their routes had before, under the previous config or before a restart.
    pub fn inherit(&self, records: BTreeMap<String, Record>, now: Micros) {
        for (route, mut record) in records {
            if let Some(canary) = self.canary(&route) {
                canary.succeed(record, now);
            } else if now < *record.removed_at.get_or_insert(now) + REMEMBERED_FOR {
                self.removed.lock().insert(route, record);
            }
        }
    }
}

impl RouteRelease {
    fn new(name: &str, route: &Route, config: &Config, old: &Self, now: Micros) -> Self {
        let side = |upstream: &String| {
            let kept = old.sides.get(upstream).cloned();
            (upstream.clone(), kept.unwrap_or_else(|| Arc::new(Figures::of_side(name, upstream))))
        };
        let canary = route.release.canary.as_ref().and_then(|canary| {
            let version = version_of(canary.target.upstream()?, config);
            let kept = old.canary.clone().filter(|old| old.reconfigure(&version, &canary.schedule));
            Some(kept.unwrap_or_else(|| Arc::new(Canary::start(name, version, &canary.schedule, now))))
        });
        let mirrors = route.mirror_upstreams().map(|upstream| {
            let kept = old.mirrors.iter().find(|old| old.upstream == *upstream).cloned();
            kept.unwrap_or_else(|| Arc::new(MirrorFigures::new(name, upstream)))
        });
        Self {
            sides: route.sides().into_iter().filter_map(Target::upstream).map(side).collect(),
            canary,
            mirrors: mirrors.collect(),
        }
    }
}

fn version_of(upstream: &str, config: &Config) -> Version {
    let Upstream { servers, registries, .. } = &*config.upstreams[upstream];
    // This leaves out a secret path, which must not be saved, and whose rotation is no new version.
    let servers = servers.iter().map(ToString::to_string);
    let registries = registries.iter().map(|registry| registry.query.to_string());
    Version { upstream: upstream.to_owned(), servers: servers.chain(registries).collect() }
}
