//! One look-up of a name: in the hosts file, then under each search domain.
//!
//! hickory's own search is not used. It waits for both address families, and it reports only the last domain's
//! error, so an outage could pass for a name that does not exist.

use std::cell::RefCell;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::rc::Rc;
use std::time::Instant;

use futures_util::future::{Either, select};
use hickory_resolver::config::{NameServerConfig, ProtocolConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::system_conf::read_system_conf;
use hickory_resolver::{Hosts, TokioResolver};

use crate::base::clock;
use crate::policy::{MILLISECOND, Micros, SECOND};

/// How long the AAAA answer may lag behind the A answer. Some networks drop AAAA queries.
const IPV6_DELAY: Micros = 50 * MILLISECOND;
/// After this long, the hosts file and resolv.conf are read again.
const SETTINGS_KEPT_FOR: Micros = SECOND;
/// An SRV answer with this many records may have been cut short to fit in a datagram. Consul does so without a word.
const MAYBE_CUT_FROM: usize = 3;
const TCP_TIMEOUT: Micros = 2 * SECOND;

pub struct Resolver {
    config: ResolverConfig,
    client: TokioResolver,
    hosts: Hosts,
    search_domains: Vec<Name>,
    name_servers: Vec<SocketAddr>,
    built_at: Micros,
}

/// Each family's records, or `None` where its query got no answer.
pub struct Found {
    ipv4: Option<Records>,
    ipv6: Option<Records>,
}

#[derive(Default)]
struct Records {
    addresses: Vec<IpAddr>,
    valid_until: Option<Instant>,
}

pub enum Failure {
    /// The name servers say that the name does not exist, or has no address.
    NoSuchName,
    /// They are silent, or report an error.
    NoAnswer(String),
}

impl Resolver {
    /// With no `name_servers`, the system's are asked.
    pub fn current(name_servers: &[SocketAddr]) -> Result<Rc<Self>, Failure> {
        thread_local!(static LATEST: RefCell<Option<Rc<Resolver>>> = const { RefCell::new(None) });
        LATEST.with_borrow_mut(|latest| {
            latest.take_if(|old| old.name_servers != name_servers || clock::now() > old.built_at + SETTINGS_KEPT_FOR);
            if let Some(resolver) = latest {
                return Ok(resolver.clone());
            }
            // With no usable resolv.conf, the hosts file still answers.
            let system = name_servers.is_empty().then(read_system_conf).and_then(Result::ok);
            let (config, options) = system.unwrap_or_else(|| (config_for(name_servers), ResolverOpts::default()));
            let resolver = Self::new(config, options, Hosts::from_system().unwrap_or_default(), name_servers)?;
            Ok(latest.insert(Rc::new(resolver)).clone())
        })
    }

    fn new(
        config: ResolverConfig,
        mut options: ResolverOpts,
        hosts: Hosts,
        name_servers: &[SocketAddr],
    ) -> Result<Self, NetError> {
        let mut search_domains = config.search().to_vec();
        if let Some(own) = config.domain().filter(|own| !search_domains.contains(own)) {
            search_domains.insert(0, own.clone());
        }
        (options.cache_size, options.use_hosts_file) = (0, ResolveHosts::Never);
        let builder = TokioResolver::builder_with_config(config.clone(), TokioRuntimeProvider::default());
        let client = builder.with_options(options).build()?;
        Ok(Self { config, client, hosts, search_domains, name_servers: name_servers.to_vec(), built_at: clock::now() })
    }

    pub async fn look_up(&self, host: &str) -> Result<Found, Failure> {
        // The rules for international names would refuse `_`, which Compose and Swarm put in theirs.
        let name = Name::from_ascii(host).map_err(NetError::from)?;
        let listed = |kind| self.hosts.lookup_static_host(&Query::query(name.clone(), kind));
        let [ipv4, ipv6] = [RecordType::A, RecordType::AAAA].map(|kind| listed(kind).map(Records::from));
        if ipv4.is_some() || ipv6.is_some() {
            return Ok(Found { ipv4: Some(ipv4.unwrap_or_default()), ipv6: Some(ipv6.unwrap_or_default()) });
        }
        self.search(name, async |full_name| self.ask(full_name).await).await
    }

    pub async fn look_up_srv(&self, name: &str) -> Result<Lookup, Failure> {
        let ask = async |full_name| match self.client.lookup(full_name, RecordType::SRV).await {
            Err(error) if error.is_no_records_found() => Err(Failure::NoSuchName),
            result => Ok(result?),
        };
        let lookup = self.search(Name::from_ascii(name).map_err(NetError::from)?, ask).await?;
        if lookup.answers().len() < MAYBE_CUT_FROM {
            return Ok(lookup);
        }
        let whole = clock::within(TCP_TIMEOUT, self.ask_over_tcp(lookup.query())).await;
        Ok(whole.and_then(Result::ok).unwrap_or(lookup))
    }

    async fn ask_over_tcp(&self, query: &Query) -> Result<Lookup, NetError> {
        let mut config = self.config.clone();
        for server in &mut config.name_servers {
            server.connections.retain(|connection| matches!(connection.protocol, ProtocolConfig::Tcp));
        }
        let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        let client = builder.with_options(self.client.options().clone()).build()?;
        client.lookup(query.name().clone(), query.query_type()).await
    }

    async fn search<T>(&self, name: Name, ask: impl AsyncFn(Name) -> Result<T, Failure>) -> Result<T, Failure> {
        let mut failure = Failure::NoSuchName;
        for full_name in self.full_names(name) {
            match ask(full_name).await {
                Ok(found) => return Ok(found),
                Err(Failure::NoSuchName) => {}
                Err(no_answer) => failure = no_answer,
            }
        }
        Err(failure)
    }

    /// In the order of resolv.conf(5): a name with at least `ndots` dots is first tried as it is.
    fn full_names(&self, mut name: Name) -> Vec<Name> {
        if name.is_fqdn() {
            return vec![name];
        }
        let mut names: Vec<Name> =
            self.search_domains.iter().filter_map(|domain| name.clone().append_domain(domain).ok()).collect();
        let goes_first = usize::from(name.num_labels()) > self.client.options().ndots || name.is_localhost();
        name.set_fqdn(true);
        names.insert(if goes_first { 0 } else { names.len() }, name);
        names
    }

    async fn ask(&self, name: Name) -> Result<Found, Failure> {
        let asking_ipv4 = pin!(self.client.lookup(name.clone(), RecordType::A));
        let asking_ipv6 = pin!(self.client.lookup(name, RecordType::AAAA));
        let (ipv4, ipv6) = match select(asking_ipv4, asking_ipv6).await {
            Either::Right((ipv6, asking_ipv4)) => (asking_ipv4.await, Some(ipv6)),
            Either::Left((ipv4, asking_ipv6)) if ipv4.as_ref().err().is_none_or(NetError::is_nx_domain) => {
                (ipv4, clock::within(IPV6_DELAY, asking_ipv6).await)
            }
            Either::Left((ipv4, asking_ipv6)) => (ipv4, Some(asking_ipv6.await)),
        };
        // NXDOMAIN speaks for every record type.
        let does_not_exist = ipv4.as_ref().is_err_and(NetError::is_nx_domain);
        let (ipv4, ipv6) = (Records::of(ipv4), Records::of(ipv6.unwrap_or(Err(NetError::Timeout))));
        if [&ipv4, &ipv6].into_iter().flatten().any(|records| !records.addresses.is_empty()) {
            return Ok(Found { ipv4: ipv4.ok(), ipv6: ipv6.ok() });
        }
        match ipv4.and(ipv6) {
            Err(error) if !does_not_exist => Err(error.into()),
            _ => Err(Failure::NoSuchName),
        }
    }
}

fn config_for(name_servers: &[SocketAddr]) -> ResolverConfig {
    let name_server = |address: &SocketAddr| {
        let mut server = NameServerConfig::udp_and_tcp(address.ip());
        for connection in &mut server.connections {
            connection.port = address.port();
        }
        server
    };
    ResolverConfig::from_name_servers(name_servers.iter().map(name_server).collect())
}

impl Found {
    pub fn time_to_live(&self) -> Micros {
        let first_expiry = self.ipv4.iter().chain(&self.ipv6).filter_map(|records| records.valid_until).min();
        first_expiry.map_or(0, |time| clock::micros(time.saturating_duration_since(Instant::now())))
    }

    /// These addresses, and those of `known` whose family got no answer.
    pub fn replacing(self, known: impl Iterator<Item = IpAddr>) -> Vec<IpAddr> {
        let mut addresses: Vec<IpAddr> =
            known.filter(|ip| if ip.is_ipv4() { self.ipv4.is_none() } else { self.ipv6.is_none() }).collect();
        addresses.extend(self.ipv4.into_iter().chain(self.ipv6).flat_map(|records| records.addresses));
        addresses
    }
}

impl Records {
    /// "There are none" is an answer too.
    fn of(result: Result<Lookup, NetError>) -> Result<Self, NetError> {
        match result {
            Err(error) if error.is_no_records_found() => Ok(Self::default()),
            result => result.map(Self::from),
        }
    }
}

impl From<Lookup> for Records {
    fn from(lookup: Lookup) -> Self {
        let addresses = lookup.answers().iter().filter_map(|record| record.data.ip_addr()).collect();
        Self { addresses, valid_until: Some(lookup.valid_until()) }
    }
}

impl From<NetError> for Failure {
    fn from(error: NetError) -> Self {
        Self::NoAnswer(error.to_string())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSuchName => out.write_str("no such name"),
            Self::NoAnswer(why) => out.write_str(why),
        }
    }
}

#[cfg(test)]
mod tests {
    use hickory_resolver::proto::op::{Message, ResponseCode};
    use hickory_resolver::proto::rr::{RData, Record};
    use tokio::net::UdpSocket;

    use super::*;

    /// Knows `api.second.example`, fails for `db.first.example`, and has no other name.
    async fn answer_queries(socket: UdpSocket) {
        let mut packet = [0; 1500];
        while let Ok((length, asker)) = socket.recv_from(&mut packet).await {
            let mut answer = Message::from_vec(&packet[..length]).unwrap().into_response();
            let query = answer.queries[0].clone();
            match (&*query.name().to_ascii(), query.query_type()) {
                ("api.second.example.", RecordType::A) => {
                    answer.add_answer(Record::from_rdata(
                        query.name().clone(),
                        1,
                        RData::A("127.0.0.2".parse().unwrap()),
                    ));
                }
                ("api.second.example.", _) => {}
                ("db.first.example.", _) => answer.metadata.response_code = ResponseCode::ServFail,
                _ => answer.metadata.response_code = ResponseCode::NXDomain,
            }
            socket.send_to(&answer.to_vec().unwrap(), asker).await.unwrap();
        }
    }

    #[tokio::test]
    async fn the_hosts_file_and_each_search_domain_are_tried_and_a_failure_in_one_is_no_missing_name() {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let mut config = config_for(&[socket.local_addr().unwrap()]);
        tokio::spawn(answer_queries(socket));
        config.add_search("first.example".parse().unwrap());
        config.add_search("second.example".parse().unwrap());
        let mut hosts = Hosts::default();
        hosts.read_hosts_conf(&b"127.0.0.3 shop_cart"[..]).unwrap();
        let resolver = Resolver::new(config, ResolverOpts::default(), hosts, &[]).unwrap();

        for (host, address) in [("api", "127.0.0.2"), ("api.second.example.", "127.0.0.2"), ("Shop_Cart", "127.0.0.3")]
        {
            let addresses = resolver.look_up(host).await.ok().map(|found| found.replacing([].into_iter()));
            assert_eq!(addresses, Some(vec![address.parse().unwrap()]), "{host}");
        }
        assert!(matches!(resolver.look_up("db").await, Err(Failure::NoAnswer(_))));
        assert!(matches!(resolver.look_up("other").await, Err(Failure::NoSuchName)));
    }
}
