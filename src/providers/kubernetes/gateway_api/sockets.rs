//! Opens a socket for each port of each Gateway, and keeps its listeners and certificates up to date.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use kube::ResourceExt;

use super::listeners::{Listener, ResolvedGateway};
use super::placement::Placements;
use super::status::fail;
use crate::config::listeners::{self as config, GatewayListener, GatewayListeners, GatewayPort};
use crate::config::tls;
use crate::providers::kubernetes::watch::id_of;
use crate::runtime::{Gateway, Listeners, Phase};

/// Sockets that are bound, and that the workers do not know of yet.
pub struct Sockets {
    listeners: Listeners,
    ports: Vec<(Arc<GatewayPort>, GatewayListeners)>,
}

impl Sockets {
    /// A port that cannot be opened is noted on its listeners.
    pub fn open(
        gateways: &mut [ResolvedGateway],
        placements: &Placements,
        proxy_protocol: bool,
        old: &Listeners,
    ) -> Self {
        let by_name: HashMap<&str, _> = old.clients.iter().map(|open| (&*open.config.name, &open.config)).collect();
        let mut sockets = Self { listeners: old.without_gateways(), ports: Vec::new() };
        for gateway in gateways {
            let placement = &placements[&gateway.object.uid()];
            for port in gateway.ports() {
                let on_port = || gateway.listeners.iter().filter(|each| each.has_place && each.section.port == port);
                let Some(first) = on_port().find(|listener| listener.programmed.is_ok()) else { continue };
                let name = socket_name(gateway, first, proxy_protocol);
                let kept = by_name.get(&*name).filter(|kept| kept.gateway.is_some()).map(|kept| (*kept).clone());
                let by_hostname = GatewayListeners(on_port().map(entry).collect());
                let opened = kept.map_or_else(|| settings(name, first), Ok).and_then(|settings| {
                    sockets.ports.extend(settings.gateway.clone().map(|shared| (shared, by_hostname)));
                    let open = |address| {
                        sockets.listeners.open(config::Listener { address, proxy_protocol, ..settings.clone() }, old)
                    };
                    placement.sockets(port).into_iter().try_for_each(open)
                });
                if let Err(error) = opened {
                    gateway.close_port(port, &format!("{error:#}"));
                }
            }
            for listener in gateway.listeners.iter_mut().filter(|each| placement.sockets(each.section.port).is_empty())
            {
                listener.programmed = listener.programmed.clone().and(fail("Pending", "the Gateway has no address"));
            }
        }
        sockets
    }

    /// Call this once the listeners' routes are in the snapshot.
    pub fn publish(self, gateway: &Gateway) {
        for (port, listeners) in self.ports {
            port.replace(listeners);
        }
        if *gateway.phase.borrow() < Phase::Draining {
            gateway.listeners.send_if_modified(|open| open.replace_gateways(self.listeners));
        }
    }
}

/// Connections end when their socket's name changes. So the name covers all that they were admitted under.
fn socket_name(gateway: &ResolvedGateway, listener: &Listener, proxy_protocol: bool) -> String {
    let (namespace, name) = id_of(&*gateway.object);
    let terms = BuildHasherDefault::<DefaultHasher>::new().hash_one((
        listener.section.is_https,
        &listener.clients,
        proxy_protocol,
    ));
    format!("{namespace}/{name}:{}#{terms:x}", listener.section.port)
}

/// All but the address. The listeners of one port have the same protocol and client validation.
fn settings(name: String, listener: &Listener) -> anyhow::Result<config::Listener> {
    let port = Arc::new(GatewayPort::default());
    let tls = listener.section.is_https.then(|| tls::provided_server(port.clone(), listener.clients.as_ref()));
    let plain = config::Listener::plain(([0, 0, 0, 0], 0).into());
    Ok(config::Listener { name: name.into(), tls: tls.transpose()?, gateway: Some(port), ..plain })
}

fn entry(listener: &Listener) -> (String, GatewayListener) {
    let (name, certificates) = (listener.section.full_name.clone(), listener.certificates.clone());
    (listener.section.hostname.clone(), GatewayListener { name, certificates })
}
