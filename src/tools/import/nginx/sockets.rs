//! Chooses the servers to import. Tidegate serves all routes on all listeners, so only the servers of one socket are
//! imported. Otherwise what nginx serves on an internal port would appear on a public one.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::notes::Notes;
use super::real_ip::RealIp;
use super::scope::Scope;
use super::syntax::Directive;
use crate::config::parse_socket_address;
use crate::tools::import::checked;

#[derive(Default)]
struct Socket<'a> {
    /// Indexes into the list of all servers.
    servers: Vec<usize>,
    default: Option<usize>,
    listens: Vec<&'a Directive>,
}

pub struct Chosen<'a> {
    /// In the file's order.
    pub servers: Vec<&'a Directive>,
    /// The index of the default server, which takes unknown hosts.
    pub default: usize,
    /// `listen` and `trusted_proxies`.
    pub settings: Value,
    pub real_ip: RealIp,
}

impl Socket<'_> {
    fn default_server(&self) -> Option<usize> {
        self.default.or(self.servers.first().copied())
    }
}

/// The socket on `port`, or else the one that proxies most.
pub fn choose<'a>(http: &Scope<'a>, port: Option<u16>, folder: &Path, notes: &Notes) -> Result<Chosen<'a>> {
    let all = http.own("server");
    let sockets = sockets_of(all, notes);
    let weights: Vec<usize> = all.iter().map(|server| proxy_passes(server)).collect();
    let weight = |socket: &Socket| socket.servers.iter().map(|index| weights[*index]).sum::<usize>();
    let candidates = sockets.iter().rev().filter(|(address, _)| port.is_none_or(|port| address.port() == port));
    let (_, chosen) = candidates.max_by_key(|(_, socket)| weight(socket)).with_context(|| match port {
        Some(port) => format!("no `server` listens on port {port}"),
        None => "it has no `server` that listens on a TCP port".to_owned(),
    })?;
    let servers: Vec<_> = chosen.servers.iter().map(|index| all[*index]).collect();
    for (_, server) in (0..).zip(all).filter(|(index, _)| chosen.servers.binary_search(index).is_err()) {
        server.handle_whole();
        notes.add(server, "left out: it listens elsewhere; import it into a config of its own with --port");
    }
    let scopes: Vec<_> = servers.iter().map(|server| http.enter(&server.block)).collect();
    let real_ip = RealIp::choose(&scopes, notes);
    let mut settings = real_ip.settings();
    let mut listeners = Vec::new();
    for (address, socket) in sockets.iter().filter(|(address, _)| port.is_none_or(|port| address.port() == port)) {
        if socket.servers == chosen.servers && socket.default_server() == chosen.default_server() {
            listeners.extend(listener(*address, socket, &scopes, &settings, folder, notes));
        }
    }
    if !listeners.is_empty() {
        listeners.dedup();
        settings["listen"] = listeners.into();
    }
    let default = chosen.servers.iter().position(|index| Some(*index) == chosen.default_server()).unwrap_or(0);
    Ok(Chosen { servers, default, settings, real_ip })
}

fn sockets_of<'a>(servers: &[&'a Directive], notes: &Notes) -> BTreeMap<SocketAddr, Socket<'a>> {
    let mut sockets = BTreeMap::<SocketAddr, Socket>::new();
    for (index, server) in servers.iter().enumerate() {
        let listens: Vec<_> = server.block.iter().filter(|listen| listen.name == "listen").collect();
        if listens.is_empty() {
            sockets.entry(([0; 4], 80).into()).or_default().servers.push(index);
        }
        for listen in listens {
            let written = listen.arg(0).trim_start_matches('*');
            let written = if written.parse::<u16>().is_ok() { format!(":{written}") } else { written.to_owned() };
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

fn proxy_passes(directive: &Directive) -> usize {
    usize::from(directive.name == "proxy_pass") + directive.block.iter().map(proxy_passes).sum::<usize>()
}

fn listener(
    address: SocketAddr,
    socket: &Socket,
    servers: &[Scope],
    settings: &Value,
    folder: &Path,
    notes: &Notes,
) -> Option<Value> {
    let has = |flag| socket.listens.iter().any(|listen| listen.has(flag));
    let mut listener = json!({"address": address});
    if has("ssl") || servers.iter().any(|server| server.one("ssl").is_some_and(|ssl| ssl.arg(0) == "on")) {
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
    if listener == json!({"address": address}) {
        listener = json!(address);
    }
    let trial = super::merged(settings, &json!({"listen": [listener], "routes": {"trial": {"respond": {}}}}));
    let problem = checked(&trial).err();
    for listen in &socket.listens {
        listen.is_handled.set(true);
        if let Some(why) = &problem {
            notes.add(listen, format_args!("not carried over: {why}"));
        }
    }
    problem.is_none().then_some(listener)
}
