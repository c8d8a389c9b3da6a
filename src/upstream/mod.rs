//! The services behind the gateway: their servers, how one is chosen, and the connections to them.

mod address;
pub mod breaker;
pub mod bulkhead;
mod choice;
mod connect;
pub mod consul;
mod discovery;
mod dns;
mod drain;
mod failures;
mod fetch;
mod hand_over;
mod health;
mod members;
mod outliers;
pub mod pool;
mod send;
mod server;
mod server_counts;
pub mod timeline;
mod waits;
mod work;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::task::JoinSet;

pub use address::Address;
pub use failures::FailureRecord;
pub use send::{AddHeaders, Attempt, Outgoing};
pub use server::Server;

use crate::config::upstreams as config;
use crate::policy::Micros;
use crate::policy::outlier::Ejection;
use crate::policy::retry::Budget;
use crate::telemetry::metrics::METRICS;
use connect::Connector;
use discovery::Listing;
use members::literal_address;
use outliers::Outliers;

pub struct Upstream {
    pub name: Arc<str>,
    pub config: Arc<config::Upstream>,
    pub retry_budget: Mutex<Budget>,
    pub failures: failures::Failures,
    outliers: Option<Arc<Outliers>>,
    dns_servers: Vec<SocketAddr>,
    connector: Arc<Connector>,
    /// The servers in the config, or those that a provider has discovered.
    endpoints: Mutex<Arc<[config::Server]>>,
    /// One for each of the config's registries.
    listings: Mutex<Vec<Listing>>,
    members: ArcSwap<Members>,
    /// The addresses that an operator has drained.
    drained: Mutex<BTreeSet<String>>,
    turn: AtomicUsize,
    /// Those answered, and those that failed.
    attempts: Option<Arc<[AtomicU64; 2]>>,
    /// Held while names are first looked up and registries first asked.
    resolving: Arc<tokio::sync::RwLock<()>>,
    /// Name look-ups, discovery and health checks, which end when this is dropped.
    tasks: Mutex<JoinSet<()>>,
}

/// A share in holding `resolving`.
type FirstRound = Option<Rc<tokio::sync::OwnedRwLockWriteGuard<()>>>;

#[derive(Default)]
struct Members {
    list: Vec<Member>,
    schedule: Vec<u32>,
    /// It has servers to compare with one another.
    detects_outliers: bool,
}

#[derive(Clone)]
struct Member {
    server: Arc<Server>,
    weight: u32,
    /// A name's IPv6 addresses stand by while it has IPv4 ones: they are most likely the same servers. So do
    /// the SRV records of a later priority.
    is_standby: bool,
}

impl Upstream {
    /// Servers that `previous` had keep their connections and their health. Call this on a local runtime.
    pub fn start(
        name: &str,
        config: &Arc<config::Upstream>,
        endpoints: Arc<[config::Server]>,
        dns_servers: &[SocketAddr],
        previous: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        let has_config = |previous: &Self| Arc::ptr_eq(&previous.config, config) || previous.config == *config;
        if let Some(same) = previous.filter(|previous| has_config(previous) && previous.dns_servers == dns_servers) {
            same.set_endpoints(endpoints);
            return same.clone();
        }
        let counters = previous.and_then(|previous| previous.attempts.clone()).unwrap_or_default();
        Self::launch(name, config, endpoints, dns_servers, previous, Some(counters))
    }

    /// A server that the gateway calls on its own behalf, and that the upstreams' metrics leave out.
    pub fn own(name: &str, config: &config::Upstream, dns_servers: &[SocketAddr]) -> Arc<Self> {
        Self::launch(name, &Arc::new(config.clone()), config.servers[..].into(), dns_servers, None, None)
    }

    fn launch(
        name: &str,
        config: &Arc<config::Upstream>,
        endpoints: Arc<[config::Server]>,
        dns_servers: &[SocketAddr],
        previous: Option<&Arc<Self>>,
        attempts: Option<Arc<[AtomicU64; 2]>>,
    ) -> Arc<Self> {
        let connector = previous.map(|previous| &previous.connector).filter(|connector| connector.serves(config));
        let outliers =
            || previous.and_then(|previous| previous.outliers.clone()).unwrap_or_else(|| Outliers::new(name));
        let listing = |registry| previous.and_then(|previous| previous.last_listing(registry)).unwrap_or_default();
        let upstream = Arc::new(Self {
            name: name.into(),
            config: config.clone(),
            retry_budget: Mutex::new(Budget::new(config.retries.budget)),
            failures: Default::default(),
            outliers: (config.outlier_detection && attempts.is_some()).then(outliers),
            dns_servers: dns_servers.to_vec(),
            connector: connector.cloned().unwrap_or_else(|| Arc::new(Connector::new(config))),
            endpoints: Mutex::new(endpoints),
            listings: Mutex::new(config.registries.iter().map(listing).collect()),
            members: previous.map(|previous| previous.members.load_full()).unwrap_or_default().into(),
            drained: previous.map(|previous| previous.drained.lock().clone()).unwrap_or_default().into(),
            turn: AtomicUsize::new(0),
            attempts,
            resolving: Arc::default(),
            tasks: Mutex::default(),
        });
        upstream.update_members(literal_address);

        let mut tasks = upstream.tasks.lock();
        let first_round = upstream.resolving.clone().try_write_owned().ok().map(Rc::new);
        if config.servers.iter().any(|server| dns::is_name(&server.origin)) {
            tasks.spawn_local(dns::follow(Arc::downgrade(&upstream), first_round.clone()));
        }
        for registry in &config.registries {
            tasks.spawn_local(discovery::follow(Arc::downgrade(&upstream), registry.clone(), first_round.clone()));
        }
        match &config.health_check {
            Some(check) => _ = tasks.spawn_local(health::watch(Arc::downgrade(&upstream), check.clone())),
            None => upstream.servers().iter().for_each(|server| server.set_healthy(true)),
        }
        drop(tasks);
        upstream
    }

    /// Replaces the servers that a provider has discovered, which must be IP addresses. Servers that stay keep their
    /// connections, their health and their outlier records.
    pub fn set_endpoints(&self, endpoints: Arc<[config::Server]>) {
        let before = std::mem::replace(&mut *self.endpoints.lock(), endpoints.clone());
        if !Arc::ptr_eq(&before, &endpoints) && before != endpoints {
            self.update_members(literal_address);
        }
    }

    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.members.load().list.iter().map(|member| member.server.clone()).collect()
    }

    pub fn attempts_by_result(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let counts = self.attempts.iter().flat_map(|counts| counts.iter()).map(|count| count.load(Relaxed));
        ["answered", "failed"].into_iter().zip(counts)
    }

    pub fn ejection(&self, server: &Server) -> Option<Ejection> {
        self.outliers.as_ref()?.ejection(server)
    }

    /// Whether the budget allows another try. `decision` names it in the metrics.
    pub fn grant_retry(&self, leaves_sick_server: bool, decision: &str, now: Micros) -> bool {
        // The healthy servers see such a request only once, so it adds nothing to their load.
        let is_granted = leaves_sick_server || self.retry_budget.lock().take_retry(now);
        METRICS
            .upstream_retries
            .with_label_values(&[&*self.name, if is_granted { decision } else { "over_budget" }])
            .inc();
        is_granted
    }
}
