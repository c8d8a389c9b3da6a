//! `listen`, `rate_limit_service`, and the limits on `clients`.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use rustls::ServerConfig;

use super::reader::{Field, Section};
use super::tls::{self, IngressCertificates};
use super::values::{Networks, boolean, duration, size, socket_address, whole};
use crate::policy::{MINUTE, Micros, SECOND};

#[derive(Clone)]
pub struct Listener {
    pub address: SocketAddr,
    pub tls: Option<Arc<ServerConfig>>,
    pub proxy_protocol: bool,
    /// It answers questions about rate limits, and proxies nothing.
    pub decides: bool,
}

impl Listener {
    pub fn plain(address: SocketAddr) -> Self {
        Self { address, tls: None, proxy_protocol: false, decides: false }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Clients {
    /// `None`: as many as the limit on open files allows.
    pub max_connections: Option<usize>,
    pub max_header_size: usize,
    pub max_streams: u32,
    pub header_timeout: Micros,
    pub body_timeout: Micros,
    pub send_timeout: Micros,
    pub idle_timeout: Micros,
    pub preserve_header_case: bool,
}

impl Default for Clients {
    fn default() -> Self {
        Self {
            max_connections: None,
            max_header_size: 64 << 10,
            max_streams: 256,
            header_timeout: 30 * SECOND,
            body_timeout: MINUTE,
            send_timeout: 5 * MINUTE,
            // Longer than cloud load balancers keep theirs (up to 10 minutes), so that they close first.
            idle_timeout: 11 * MINUTE,
            preserve_header_case: false,
        }
    }
}

pub(super) fn read(
    file: &Section,
    trusted_proxies: &Networks,
    admin: SocketAddr,
    of_ingresses: Option<&Arc<IngressCertificates>>,
) -> Vec<Listener> {
    let mut taken = vec![admin];
    let service = file.field("rate_limit_service");
    let only_decides = service.is_some()
        && ["routes", "rules_from", "kubernetes"].iter().all(|key| file.field.child_named(key).is_none());
    let mut listeners = match file.field("listen") {
        Some(field) => read_all(&field, trusted_proxies, of_ingresses, &mut taken),
        None if only_decides => Vec::new(),
        None => vec![Listener::plain((Ipv4Addr::LOCALHOST, 8080).into())],
    };
    let read_service = |service: &Section| {
        service.required("listen", |field| Some(read_all(field, trusted_proxies, of_ingresses, &mut taken)))
    };
    let deciders = service.and_then(|service| service.section(read_service)).unwrap_or_default();
    listeners.extend(deciders.into_iter().map(|listener| Listener { decides: true, ..listener }));
    listeners
}

fn read_all(
    field: &Field,
    trusted_proxies: &Networks,
    of_ingresses: Option<&Arc<IngressCertificates>>,
    taken: &mut Vec<SocketAddr>,
) -> Vec<Listener> {
    if field.items().is_empty() {
        field.error::<()>("no address is given, so nothing would be served");
    }
    field.list(|item| {
        let listener = match item.is_map() {
            true => item.section(|listener| read_listener(listener, trusted_proxies, of_ingresses))?,
            false => Listener::plain(socket_address(item)?),
        };
        if listener.address.port() != 0 && taken.contains(&listener.address) {
            return item.error("this address is already used by another listener or the admin port");
        }
        taken.push(listener.address);
        Some(listener)
    })
}

fn read_listener(
    listener: &Section,
    trusted_proxies: &Networks,
    of_ingresses: Option<&Arc<IngressCertificates>>,
) -> Option<Listener> {
    let proxy_protocol = listener.optional("proxy_protocol", |field| match boolean(field)? {
        true if trusted_proxies.is_empty() => field.error("list the load balancers that send it in `trusted_proxies`"),
        wanted => Some(wanted),
    });
    let tls = tls::read_server(listener, of_ingresses);
    Some(Listener {
        address: listener.required("address", socket_address)?,
        tls,
        proxy_protocol: proxy_protocol.unwrap_or(false),
        decides: false,
    })
}

pub(super) fn read_clients(clients: &Section) -> Option<Clients> {
    let default = Clients::default();
    let header_size = |field: &Field| match size(field)? {
        bytes @ 1_000..=262_144 => Some(bytes as usize),
        _ => field.error("must be from 1kB to 256KiB"),
    };
    Some(Clients {
        max_connections: clients.optional("max_connections", whole(1..=100_000_000)),
        max_header_size: clients.optional("max_header_size", header_size).unwrap_or(default.max_header_size),
        max_streams: clients.optional("max_streams", whole(1..=100_000)).unwrap_or(default.max_streams),
        header_timeout: clients.optional("header_timeout", duration).unwrap_or(default.header_timeout),
        body_timeout: clients.optional("body_timeout", duration).unwrap_or(default.body_timeout),
        send_timeout: clients.optional("send_timeout", duration).unwrap_or(default.send_timeout),
        idle_timeout: clients.optional("idle_timeout", duration).unwrap_or(default.idle_timeout),
        preserve_header_case: clients.optional("preserve_header_case", boolean).unwrap_or(false),
    })
}
