//! The sockets that the gateway listens on. One that stays in the file stays open through a reload.
//!
//! Each address is bound once and shared by the workers. `SO_REUSEPORT` is set only while a reload moves a listener
//! within its port, so a second gateway on that port fails at its start and does not take half the traffic unnoticed.

use std::io;
use std::net::{Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use crate::config::Config;
use crate::config::listeners as config;

#[derive(Clone)]
pub struct Listener {
    pub socket: Arc<TcpListener>,
    /// Differs from the configured address when that has port 0.
    pub address: SocketAddr,
    pub config: config::Listener,
}

impl Listener {
    pub fn scheme(&self) -> &'static str {
        if self.config.tls.is_some() { "https" } else { "http" }
    }
}

#[derive(Clone, Default)]
pub struct Listeners {
    pub clients: Vec<Listener>,
    pub admin: Option<Listener>,
    /// After a take-over, the sockets that may belong to Kubernetes Gateways, until the cluster has been read.
    pub(super) inherited: Vec<Listener>,
}

impl Listeners {
    pub(super) fn changed_to(&self, config: &Config) -> anyhow::Result<Self> {
        let admin =
            config::Listener { tls: config.admin.server_tls.clone(), ..config::Listener::plain(config.admin.listen) };
        let has_gateways =
            config.kubernetes.as_ref().is_some_and(|kubernetes| kubernetes.watched.gateway_api.is_some());
        // The sockets of Kubernetes Gateways are not the file's to change.
        let (of_gateways, mut closing): (Vec<_>, Vec<_>) =
            self.clients.iter().partition(|open| has_gateways && open.config.gateway.is_some());
        let mut closing_admin = self.admin.iter().collect();
        let kept: Vec<_> = config.listeners.iter().map(|wanted| keep(wanted, &mut closing, config)).collect();
        let kept_admin = keep(&admin, &mut closing_admin, config);
        closing.append(&mut closing_admin);

        let open = |wanted: &config::Listener| {
            let (socket, address) = bind(wanted.address, is_only_ipv6(wanted.address, config), &closing)
                .with_context(|| format!("cannot listen on {}", wanted.address))?;
            anyhow::Ok(Listener { socket, address, config: wanted.clone() })
        };
        let clients = config.listeners.iter().zip(kept).map(|(wanted, kept)| kept.map_or_else(|| open(wanted), Ok));
        let is_unclaimed =
            |old: &&Listener| has_gateways && config.listeners.iter().all(|own| own.address != old.config.address);
        Ok(Self {
            clients: clients
                .chain(of_gateways.into_iter().cloned().map(Ok))
                .collect::<Result<_, _>>()
                .context("listen")?,
            inherited: self.inherited.iter().filter(is_unclaimed).cloned().collect(),
            admin: Some(kept_admin.map_or_else(|| open(&admin), Ok).context("admin.listen")?),
        })
    }

    pub fn without_gateways(&self) -> Self {
        let clients = self.clients.iter().filter(|open| open.config.gateway.is_none()).cloned().collect();
        Self { clients, admin: self.admin.clone(), inherited: Vec::new() }
    }

    /// Adds a listener of a Kubernetes Gateway. It takes over the socket that a Gateway has at that address in `old`.
    pub fn open(&mut self, config: config::Listener, old: &Self) -> anyhow::Result<()> {
        let mut reusable = old.clients.iter().filter(|open| open.config.gateway.is_some()).chain(&old.inherited);
        let (socket, address) = match reusable.find(|open| open.config.address == config.address) {
            Some(open) => (open.socket.clone(), open.address),
            None => bind(config.address, false, &[]).with_context(|| format!("cannot listen on {}", config.address))?,
        };
        self.clients.push(Listener { socket, address, config });
        Ok(())
    }

    /// Returns whether the workers must be told. A Gateway's listener has a new name whenever its settings change.
    pub fn replace_gateways(&mut self, new: Self) -> bool {
        let identity = |open: &Listener| (open.address, open.config.name.clone());
        let has_changed = !self.clients.iter().map(identity).eq(new.clients.iter().map(identity));
        *self = new;
        has_changed
    }
}

/// If a socket in `old` can be reused for `wanted`, removes it from `old` and returns it.
fn keep(wanted: &config::Listener, old: &mut Vec<&Listener>, config: &Config) -> Option<Listener> {
    let takes_same_families = |old: &Listener| {
        old.address.ip() != Ipv6Addr::UNSPECIFIED
            || SockRef::from(&*old.socket).only_v6().is_ok_and(|only| only == is_only_ipv6(wanted.address, config))
    };
    let index = old.iter().position(|old| old.config.address == wanted.address && takes_same_families(old))?;
    Some(Listener { config: wanted.clone(), ..old.remove(index).clone() })
}

/// "[::]" accepts IPv4 too, unless the config has a separate IPv4 listener on that port.
fn is_only_ipv6(address: SocketAddr, config: &Config) -> bool {
    config.listeners.iter().any(|other| other.address.is_ipv4() && other.address.port() == address.port())
}

/// Sockets in `closing` stay open until the reload has succeeded, and may overlap the new one until then.
fn bind(address: SocketAddr, only_v6: bool, closing: &[&Listener]) -> io::Result<(Arc<TcpListener>, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(only_v6)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // Accepted connections inherit these two, which saves system calls on each.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(120)))?;

    let share_port = |is_shared: bool| {
        for old in closing.iter().filter(|old| old.address.port() == address.port()) {
            SockRef::from(&*old.socket).set_reuse_port(is_shared)?;
            socket.set_reuse_port(is_shared)?;
        }
        io::Result::Ok(())
    };
    share_port(true)?;
    let listening = socket.bind(&address.into()).and_then(|()| socket.listen(i32::from(u16::MAX)));
    share_port(false)?;
    listening?;
    let bound = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((Arc::new(socket.into()), bound))
}
