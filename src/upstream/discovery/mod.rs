//! Follows the servers that a registry lists. While the registry fails, the upstream keeps those that it has.

mod consul;
mod srv;

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Weak;

use futures_util::future::join_all;

use super::dns::{self, Resolver};
use super::{FirstRound, Upstream};
use crate::base::clock;
use crate::config::upstreams::{Origin, Registry, RegistryQuery};
use crate::policy::{Micros, SECOND};
use crate::telemetry::events::{self, Kind};
use consul::Catalog;

const MAX_INSTANCES: usize = 10_000;
/// One round of the balancer has as many turns as the weights add up to.
const MAX_WEIGHT: u64 = 100;
/// A Consul agent that shuts down may report its last services as gone before it stops answering.
const CONSUL_GRACE_PERIOD: Micros = 2 * SECOND;
const PAUSE_AFTER_FAILURE: Micros = SECOND;
/// How long a list waits for the addresses of its host names.
const NAME_TIMEOUT: Micros = 2 * SECOND;

/// What one registry said last.
#[derive(Clone, Default)]
pub struct Listing {
    pub instances: Vec<Instance>,
    /// Why the registry cannot be read at the moment.
    pub error: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instance {
    /// A name or an IP address.
    host: String,
    port: u16,
    pub(super) weight: u32,
    pub(super) is_standby: bool,
    pub(super) addresses: Vec<IpAddr>,
}

impl Instance {
    /// `None` if nothing could connect to it, as with a service that has no port.
    pub(super) fn origin(&self, https: bool) -> Option<Origin> {
        let (scheme, host, port) = (if https { "https" } else { "http" }, self.host.trim_end_matches('.'), self.port);
        let host = if host.parse::<Ipv6Addr>().is_ok() { format!("[{host}]") } else { host.to_owned() };
        Origin::of_server(&format!("{scheme}://{host}:{port}")).ok()
    }

    fn has_name(&self) -> bool {
        self.host.parse::<IpAddr>().is_err()
    }
}

enum Source {
    Consul(Catalog),
    Srv(srv::Records),
}

pub(super) async fn follow(upstream: Weak<Upstream>, registry: Registry, mut first_round: FirstRound) {
    let Some(mut follower) = upstream.upgrade().map(|upstream| Follower::new(&upstream, &registry)) else { return };
    loop {
        let changed = follower.poll().await;
        let Some(upstream) = upstream.upgrade() else { return };
        upstream.set_listing(&registry, follower.listing.clone(), changed);
        drop((upstream, first_round.take()));
        if follower.listing.error.is_some() {
            clock::sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}

struct Follower {
    source: Source,
    subject: String,
    name_servers: Vec<SocketAddr>,
    listing: Listing,
    /// Since when the registry has listed nothing.
    empty_since: Option<Micros>,
}

impl Follower {
    fn new(upstream: &Upstream, registry: &Registry) -> Self {
        let name_servers = upstream.dns_servers.clone();
        let source = match &registry.query {
            RegistryQuery::Consul(service) => Source::Consul(Catalog::new(&upstream.name, service, &name_servers)),
            RegistryQuery::Srv(name) => Source::Srv(srv::Records::new(name, &name_servers)),
        };
        let subject = format!("{} from {}", upstream.name, registry.query);
        Self { source, subject, name_servers, listing: upstream.listing(registry), empty_since: None }
    }

    /// Waits for the registry's next answer. Returns whether the instances have changed.
    async fn poll(&mut self) -> bool {
        let known = &self.listing.instances;
        let (answer, grace_period) = match &mut self.source {
            Source::Srv(records) => (records.next().await, dns::GRACE_PERIOD),
            Source::Consul(catalog) => {
                let is_unsettled = self.listing.error.is_some() || (self.empty_since.is_some() && !known.is_empty());
                // A name's addresses can change while the catalog does not.
                let usual = if known.iter().any(Instance::has_name) { dns::LATEST / SECOND } else { 20 };
                (catalog.next(if is_unsettled { 1 } else { usual }).await, CONSUL_GRACE_PERIOD)
            }
        };
        let Some(mut instances) = self.note_health(answer.and_then(usable)) else {
            self.empty_since = None;
            return false;
        };
        if instances.is_empty() {
            return self.note_empty(grace_period);
        }
        if self.empty_since.take().is_some() {
            events::notice(Kind::Server, &self.subject, format!("upstream {}: servers are listed", self.subject));
        }
        self.find_addresses(&mut instances).await;
        let has_changed = instances != self.listing.instances;
        self.listing.instances = instances;
        has_changed
    }

    fn note_health(&mut self, answer: Result<Vec<Instance>, String>) -> Option<Vec<Instance>> {
        let subject = &self.subject;
        let was_failing = std::mem::replace(&mut self.listing.error, answer.as_ref().err().cloned()).is_some();
        match &answer {
            Ok(_) if was_failing => {
                events::notice(Kind::Server, subject, format!("upstream {subject}: the registry answers again"));
            }
            Err(why) if !was_failing => {
                let message =
                    format!("upstream {subject}: the registry cannot be read, so its last servers stay: {why}");
                events::trouble(Kind::Server, subject, message);
            }
            _ => {}
        }
        answer.ok()
    }

    /// Returns whether the last instances are dropped now.
    fn note_empty(&mut self, grace_period: Micros) -> bool {
        let now = clock::now();
        if self.empty_since.is_none() {
            let message = format!("upstream {}: no healthy server is listed", self.subject);
            events::trouble(Kind::Server, &self.subject, message);
        }
        let is_gone = now >= *self.empty_since.get_or_insert(now) + grace_period;
        is_gone && !std::mem::take(&mut self.listing.instances).is_empty()
    }

    /// A name that does not resolve keeps the addresses that it had, since the registry still lists it.
    async fn find_addresses(&self, instances: &mut [Instance]) {
        let known: foldhash::HashMap<&str, &[IpAddr]> =
            self.listing.instances.iter().map(|instance| (&*instance.host, &*instance.addresses)).collect();
        let unknown = instances.iter().filter(|instance| instance.addresses.is_empty());
        let hosts: BTreeSet<String> = unknown.map(|instance| instance.host.clone()).collect();
        let with_addresses = async |host: String| {
            let addresses = self.addresses_of(&host, known.get(&*host).copied()).await;
            (host, addresses)
        };
        let found: foldhash::HashMap<_, _> =
            join_all(hosts.into_iter().map(with_addresses)).await.into_iter().collect();
        for instance in instances {
            if instance.addresses.is_empty() {
                instance.addresses = found[&instance.host].clone();
            }
            instance.addresses.sort();
        }
    }

    /// `known` is `None` for a host that is new in the list.
    async fn addresses_of(&self, host: &str, known: Option<&[IpAddr]>) -> Vec<IpAddr> {
        if let Ok(ip) = host.parse() {
            return vec![ip];
        }
        let look_up = async || Resolver::current(&self.name_servers)?.look_up(host).await;
        if let Some(Ok(found)) = clock::within(NAME_TIMEOUT, dns::slots::run(look_up, &mut false)).await {
            return found.replacing(known.unwrap_or_default().iter().copied());
        }
        if known.is_none() {
            let message = format!("upstream {}: the listed name {host} does not resolve", self.subject);
            events::trouble(Kind::Server, &self.subject, message);
        }
        known.unwrap_or_default().to_vec()
    }
}

/// Sorted, with each server once and with the weights made small.
fn usable(mut instances: Vec<Instance>) -> Result<Vec<Instance>, String> {
    if instances.len() > MAX_INSTANCES {
        return Err(format!("it lists more than {MAX_INSTANCES} instances"));
    }
    let listed = instances.len();
    instances.retain(|instance| instance.origin(false).is_some());
    if listed > 0 && instances.is_empty() {
        return Err("none of its instances has both an address and a port".to_owned());
    }
    instances.sort();
    instances.dedup_by(|a, b| a.host == b.host && a.port == b.port);
    let weights = || instances.iter().map(|instance| u64::from(instance.weight));
    let (least, most) = (weights().min().unwrap_or(0), weights().max().unwrap_or(0).max(1));
    let new_most = if least == most { 1 } else { most.min(MAX_WEIGHT) };
    for instance in &mut instances {
        instance.weight = (u64::from(instance.weight) * new_most / most).max(1) as u32;
    }
    Ok(instances)
}
