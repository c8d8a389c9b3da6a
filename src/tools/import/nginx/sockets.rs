//! `listen`: the listeners, and which servers each of them serves.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::notes::Notes;
use super::real_ip::RealIp;
use super::scope::Scope;
use super::syntax::Directive;
use crate::config::parse_socket_address;
use crate::tools::import::{checked, free_name};

/// A listener that cannot be carried over gets this address. Its routes then stay in the config, but out of reach.
pub const PLACEHOLDER_ADDRESS: &str = "127.0.0.1:0";

#[derive(Default)]
struct Socket<'a> {
    /// Indexes into the list of all servers.
    servers: Vec<usize>,
    default: Option<usize>,
    listens: Vec<&'a Directive>,
}

pub struct Listener {
    pub name: String,
    pub port: u16,
    pub is_tls: bool,
    /// Indexes into the list of all servers.
    pub servers: Vec<usize>,
    /// The server that takes unknown hosts.
    pub default: usize,
}

pub struct Chosen<'a> {
    /// All servers, in the file's order.
    pub servers: Vec<&'a Directive>,
    pub listeners: Vec<Listener>,
    /// `listen` and `trusted_proxies`.
    pub settings: Value,
    pub real_ip: RealIp,
}

/// The sockets on `port`, or else all of them.
pub fn choose<'a>(http: &Scope<'a>, port: Option<u16>, folder: &Path, notes: &Notes) -> Result<Chosen<'a>> {
    let servers = http.own("server").to_vec();
    let mut sockets = sockets_of(&servers, notes);
    sockets.retain(|address, _| port.is_none_or(|port| address.port() == port));
    drop_overlaps(&mut sockets, &servers, notes);
    match port {
        Some(port) if sockets.is_empty() => bail!("no `server` listens on port {port}"),
        None if sockets.is_empty() => bail!("it has no `server` that listens on a TCP port"),
        _ => {}
    }
    let (scopes, mut used): (Vec<_>, _) =
        (servers.iter().map(|server| http.enter(&server.block)).collect(), Vec::new());
    for (index, server) in servers.iter().enumerate() {
        if sockets.values().any(|socket| socket.servers.binary_search(&index).is_ok()) {
            used.push(scopes[index].clone());
        } else {
            server.handle_whole();
            notes.add(server, "left out: it listens elsewhere");
        }
    }
    let real_ip = RealIp::choose(&used, notes);
    let (mut settings, mut listeners, mut written) = (real_ip.settings(), Vec::<Listener>::new(), Vec::new());
    for (address, socket) in sockets {
        let scopes: Vec<_> = socket.servers.iter().map(|index| &scopes[*index]).collect();
        let mut keys = listener_keys(address, &socket, &scopes, folder);
        note_certbot(&scopes, notes);
        let is_tls = keys.get("tls").is_some();
        let trial = super::merged(&settings, &json!({"listen": [keys], "routes": {"trial": {"respond": {}}}}));
        let problem =
            checked(&trial).err().or_else(|| (keys["tls"] == json!([])).then(|| "it has no certificate".into()));
        for listen in &socket.listens {
            listen.is_handled.set(true);
            if let Some(why) = &problem {
                notes
                    .add(listen, format_args!("{why}; until you correct it, the listener is on {PLACEHOLDER_ADDRESS}"));
                keys = json!({"address": PLACEHOLDER_ADDRESS});
            }
        }
        let wanted = format!(
            "{} {}{}",
            if is_tls { "https" } else { "http" },
            address.port(),
            if address.is_ipv6() { " ipv6" } else { "" }
        );
        let name = free_name(&wanted, |name| listeners.iter().any(|other| other.name == name));
        written.push(super::merged(&json!({"name": name}), &keys));
        let default = socket.default.unwrap_or(socket.servers[0]);
        listeners.push(Listener { name, port: address.port(), is_tls, servers: socket.servers, default });
    }
    settings["listen"] = written.into();
    Ok(Chosen { servers, listeners, settings, real_ip })
}

/// nginx can listen on one address and on all addresses of the same port, but Tidegate cannot. The side that proxies
/// more is kept.
fn drop_overlaps(sockets: &mut BTreeMap<SocketAddr, Socket>, servers: &[&Directive], notes: &Notes) {
    let weight = |socket: &Socket| socket.servers.iter().map(|index| proxy_passes(servers[*index])).sum::<usize>();
    let wildcards: Vec<SocketAddr> = sockets.keys().filter(|address| address.ip().is_unspecified()).copied().collect();
    for wildcard in wildcards {
        let is_covered = |address: &&SocketAddr| {
            **address != wildcard && address.port() == wildcard.port() && address.is_ipv4() == wildcard.is_ipv4()
        };
        let covered: Vec<SocketAddr> = sockets.keys().filter(is_covered).copied().collect();
        let is_outweighed = covered.iter().any(|address| weight(&sockets[address]) > weight(&sockets[&wildcard]));
        for address in if is_outweighed { vec![wildcard] } else { covered } {
            for listen in sockets.remove(&address).unwrap_or_default().listens {
                notes.add(listen, "left out: Tidegate cannot listen on one address and on all addresses of a port");
            }
        }
    }
}

fn sockets_of<'a>(servers: &[&'a Directive], notes: &Notes) -> BTreeMap<SocketAddr, Socket<'a>> {
    let mut sockets = BTreeMap::<SocketAddr, Socket>::new();
    for (index, server) in servers.iter().enumerate() {
        let listens: Vec<_> = server.block.iter().filter(|listen| listen.name == "listen").collect();
        if listens.is_empty() {
            sockets.entry(([0; 4], 80).into()).or_default().servers.push(index);
        }
        for listen in listens {
            let written = listen.arg(0).trim_start_matches('*').replace("localhost", "127.0.0.1");
            let written = if written.parse::<u16>().is_ok() { format!(":{written}") } else { written };
            let address = parse_socket_address(&written).or_else(|_| parse_socket_address(&format!("{written}:80")));
            let Some(address) = address.ok().filter(|_| !listen.has("quic")) else {
                notes.add(listen, "only TCP on an IP address is carried over");
                continue;
            };
            let socket = sockets.entry(address).or_default();
            socket.servers.extend((socket.servers.last() != Some(&index)).then_some(index));
            socket.default =
                socket.default.or((listen.has("default_server") || listen.has("default")).then_some(index));
            socket.listens.push(listen);
        }
    }
    sockets
}

fn note_certbot(servers: &[&Scope], notes: &Notes) {
    let certificates = servers.iter().flat_map(|server| server.peek("ssl_certificate"));
    for certificate in certificates.filter(|certificate| certificate.arg(0).contains("/letsencrypt/")) {
        notes.add(
            certificate,
            "certbot cannot renew this through Tidegate; use `tls: acme`, and give the routes a `host`",
        );
    }
}

fn proxy_passes(directive: &Directive) -> usize {
    usize::from(directive.name == "proxy_pass") + directive.block.iter().map(proxy_passes).sum::<usize>()
}

fn listener_keys(address: SocketAddr, socket: &Socket, servers: &[&Scope], folder: &Path) -> Value {
    let has = |flag| socket.listens.iter().any(|listen| listen.has(flag));
    let mut listener = json!({"address": address});
    if has("ssl") || servers.iter().any(|server| server.is("ssl", "on")) {
        let path = |file: &Directive| super::absolute_path(folder, file);
        let pairs = servers
            .iter()
            .flat_map(|server| server.all("ssl_certificate").iter().zip(server.all("ssl_certificate_key")));
        let mut pairs: Vec<_> = pairs.map(|(cert, key)| json!({"cert": path(cert), "key": path(key)})).collect();
        pairs.dedup();
        listener["tls"] = pairs.into();
    }
    if has("proxy_protocol") {
        listener["proxy_protocol"] = true.into();
    }
    listener
}
