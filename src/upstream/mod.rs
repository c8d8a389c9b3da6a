//! The services behind the gateway: their servers, how one is chosen, and the connections to them.

mod address;
pub mod breaker;
pub mod bulkhead;
mod choice;
mod connect;
mod dns;
mod fetch;
mod health;
mod outliers;
pub mod pool;
mod send;
mod server;
mod work;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::task::JoinSet;

pub use address::Address;
pub use connect::{LocalExecutor, Transport};
pub use send::{Attempt, Outgoing};
pub use server::Server;

use crate::config::upstreams::{self as config, Origin};
use crate::policy::outlier::Ejection;
use crate::policy::retry::Budget;
use crate::policy::{Micros, balance};
use crate::telemetry::metrics::METRICS;
use connect::Connector;
use outliers::Outliers;

pub struct Upstream {
    pub name: String,
    pub config: config::Upstream,
    pub retry_budget: Mutex<Budget>,
    outliers: Option<Arc<Outliers>>,
    dns_servers: Vec<SocketAddr>,
    connector: Arc<Connector>,
    /// The servers in the config, or those that a provider has discovered.
    endpoints: Mutex<Vec<config::Server>>,
    members: ArcSwap<Members>,
    turn: AtomicUsize,
    /// Those answered, and those that failed.
    attempts: Option<[IntCounter; 2]>,
    /// Held while names are first looked up.
    resolving: Arc<tokio::sync::RwLock<()>>,
    /// Name look-ups and health checks, which end when this is dropped.
    tasks: Mutex<JoinSet<()>>,
}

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
    /// A name's IPv6 addresses stand by while it has IPv4 ones: they are most likely the same servers.
    is_standby: bool,
}

impl Upstream {
    /// Servers that `previous` had keep their connections and their health. Call this on a local runtime.
    pub fn start(
        name: &str,
        config: &config::Upstream,
        endpoints: &[config::Server],
        dns_servers: &[SocketAddr],
        previous: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        if let Some(same) =
            previous.filter(|previous| previous.config == *config && previous.dns_servers == dns_servers)
        {
            same.set_endpoints(endpoints);
            return same.clone();
        }
        let counters =
            ["answered", "failed"].map(|result| METRICS.upstream_requests.with_label_values(&[name, result]));
        Self::launch(name, config, endpoints, dns_servers, previous, Some(counters))
    }

    /// A server that the gateway calls on its own behalf, and that the upstreams' metrics leave out.
    pub fn own(name: &str, config: &config::Upstream, dns_servers: &[SocketAddr]) -> Arc<Self> {
        Self::launch(name, config, &config.servers, dns_servers, None, None)
    }

    fn launch(
        name: &str,
        config: &config::Upstream,
        endpoints: &[config::Server],
        dns_servers: &[SocketAddr],
        previous: Option<&Arc<Self>>,
        attempts: Option<[IntCounter; 2]>,
    ) -> Arc<Self> {
        let connector = previous.map(|previous| &previous.connector).filter(|connector| connector.serves(config));
        let outliers =
            || previous.and_then(|previous| previous.outliers.clone()).unwrap_or_else(|| Outliers::new(name));
        let upstream = Arc::new(Self {
            name: name.to_owned(),
            config: config.clone(),
            retry_budget: Mutex::new(Budget::new(config.retries.budget)),
            outliers: (config.outlier_detection && attempts.is_some()).then(outliers),
            dns_servers: dns_servers.to_vec(),
            connector: connector.cloned().unwrap_or_else(|| Arc::new(Connector::new(config))),
            endpoints: Mutex::new(endpoints.to_vec()),
            members: previous.map(|previous| previous.members.load_full()).unwrap_or_default().into(),
            turn: AtomicUsize::new(0),
            attempts,
            resolving: Arc::default(),
            tasks: Mutex::default(),
        });
        upstream.update_members(literal_address);

        let mut tasks = upstream.tasks.lock();
        if config.servers.iter().any(|server| dns::is_name(&server.origin)) {
            tasks
                .spawn_local(dns::follow(Arc::downgrade(&upstream), upstream.resolving.clone().try_write_owned().ok()));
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
    pub fn set_endpoints(&self, endpoints: &[config::Server]) {
        let before = std::mem::replace(&mut *self.endpoints.lock(), endpoints.to_vec());
        if before != endpoints {
            self.update_members(literal_address);
        }
    }

    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.members.load().list.iter().map(|member| member.server.clone()).collect()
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

    /// An origin for which `addresses_of` has no answer keeps the addresses that it had.
    fn update_members(&self, addresses_of: impl Fn(&Origin) -> Option<Vec<Address>>) {
        let old = self.servers();
        let mut list = Vec::new();
        for endpoint @ config::Server { origin, base_path, weight } in self.endpoints.lock().iter() {
            let known = || old.iter().filter(|server| server.origin == *origin);
            let mut addresses =
                addresses_of(origin).unwrap_or_else(|| known().map(|server| server.address.clone()).collect());
            addresses.sort();
            addresses.dedup();
            for address in &addresses {
                let kept = known().find(|server| {
                    server.address == *address
                        && server.base_path == *base_path
                        && Arc::ptr_eq(&server.connector, &self.connector)
                });
                let server = kept
                    .cloned()
                    .unwrap_or_else(|| Server::new(endpoint, address.clone(), &self.connector, !old.is_empty()));
                let is_standby =
                    matches!((addresses[0].ip(), address.ip()), (Some(IpAddr::V4(_)), Some(IpAddr::V6(_))));
                list.push(Member { server, weight: *weight, is_standby });
            }
        }
        let schedule = balance::schedule(&list.iter().map(|member| member.weight).collect::<Vec<_>>());
        let compared =
            || list.iter().filter(|member| !member.is_standby).map(|member| (member.server.id, member.weight));
        let detects_outliers = self.outliers.is_some() && compared().count() > 1;
        if let Some(outliers) = &self.outliers {
            outliers.set_servers(compared().filter(|_| detects_outliers));
        }
        for member in list.iter().filter(|_| !detects_outliers) {
            member.server.set_ejected(false);
        }
        self.members.store(Arc::new(Members { list, schedule, detects_outliers }));
    }
}

/// `None` if the origin's host is a name.
fn literal_address(origin: &Origin) -> Option<Vec<Address>> {
    Some(vec![Address::literal(origin)?])
}
