//! A connection to a shared store of any kind. Every round trip is limited by the store's timeout.

use std::net::SocketAddr;
use std::pin::pin;

use super::request::{Group, SharedEntry, SharedMap, StoreReply};
use super::{consul, redis};
use crate::base::clock;
use crate::config::stores::{self as config, Server};
use crate::policy::{MILLISECOND, Micros};
use crate::upstream::consul::Client;

/// Why a store gave no answer. It holds no secret.
pub type Failure = String;

/// Connecting may take this many timeouts: TCP, TLS, the login and finding the right server are round trips too.
pub(super) const ROUND_TRIPS_TO_CONNECT: u64 = 6;

#[derive(Clone)]
pub struct Session {
    backend: Backend,
}

#[derive(Clone)]
enum Backend {
    Redis(redis::Session),
    Consul(consul::Session),
}

impl Session {
    /// Connects at its first use; so does each of its clones. Call this on a local runtime.
    pub fn new(name: &str, config: &config::Store, dns_servers: &[SocketAddr]) -> Self {
        let backend = match &config.server {
            Server::Redis(server) => Backend::Redis(redis::Session::new(server, &config.prefix, config.timeout)),
            Server::Consul(agent) => {
                let agent = consul::Agent(Client::new(name, agent, dns_servers));
                Backend::Consul(consul::Session::new(agent, &config.prefix, config.timeout))
            }
        };
        Self { backend }
    }

    /// Returns a reply to each request, in order. Tests pass `now` to replace the store's clock.
    pub async fn decide(&mut self, groups: &[Group], now: Option<Micros>) -> Result<Vec<StoreReply>, Failure> {
        match &mut self.backend {
            Backend::Redis(session) => session.decide(groups, now).await,
            Backend::Consul(session) => session.decide(groups, now).await,
        }
    }

    /// Writes `entries` to a shared map, and returns the whole map.
    pub async fn shared_map(&mut self, name: &str, entries: &[SharedEntry<'_>]) -> Result<SharedMap, Failure> {
        match &mut self.backend {
            Backend::Redis(session) => session.shared_map(name, entries).await,
            Backend::Consul(session) => session.shared_map(name, entries).await,
        }
    }

    /// Sets rows of a table, which is a map that may be too large to read at each write. It is kept for at least `ttl`.
    pub async fn write_table(&mut self, name: &str, rows: &[(String, Vec<u8>)], ttl: Micros) -> Result<(), Failure> {
        match &mut self.backend {
            Backend::Redis(session) => session.write_table(name, rows, ttl).await,
            Backend::Consul(session) => session.write_table(name, rows).await,
        }
    }

    pub async fn read_table(&mut self, name: &str) -> Result<SharedMap, Failure> {
        match &mut self.backend {
            Backend::Redis(session) => session.read_table(name).await,
            Backend::Consul(session) => session.read_table(name).await,
        }
    }

    /// For a store in which nothing expires by itself.
    pub async fn delete_expired_tables(&mut self, names: &[String]) -> Result<(), Failure> {
        match &mut self.backend {
            Backend::Redis(_) => Ok(()),
            Backend::Consul(session) => session.delete_tables(names).await,
        }
    }

    /// Maintains the gateways' shared clock, for a store that has no clock. Call this twice a second.
    pub(super) async fn keep_time(&mut self) -> Result<(), Failure> {
        match &mut self.backend {
            Backend::Redis(_) => Ok(()),
            Backend::Consul(session) => session.keep_time().await,
        }
    }

    /// The policy by which the store drops keys when it is full, if it does and says so.
    pub(super) async fn eviction_policy(&mut self) -> Result<Option<String>, Failure> {
        match &mut self.backend {
            Backend::Redis(session) => session.eviction_policy().await,
            Backend::Consul(_) => Ok(None),
        }
    }

    /// The store's periodic cleanup. Call this about once a second.
    pub(super) async fn upkeep(&mut self) {
        match &mut self.backend {
            Backend::Redis(session) => session.follow_master().await,
            Backend::Consul(session) => _ = session.sweep().await,
        }
    }
}

/// Waits in short slices, so that a pause of this process is not mistaken for a slow store.
pub(super) async fn in_time<T>(timeout: Micros, work: impl Future<Output = T>) -> Result<T, Failure> {
    const SLICES: u64 = 4;
    let mut work = pin!(work);
    for _ in 0..SLICES {
        if let Some(result) = clock::within(timeout / SLICES, &mut work).await {
            return Ok(result);
        }
    }
    Err(format!("no answer within {} ms", timeout / MILLISECOND))
}
