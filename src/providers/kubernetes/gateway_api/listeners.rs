//! Validates the listeners of a Gateway and of its ListenerSets, and settles the conflicts among them.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustls::sign::CertifiedKey;

use super::references::{self, Certificates};
use super::resources::{self, AllowedNamespaces, GROUP, Gateway, ListenerSet};
use super::status::{Failure, Outcome, fail};
use super::watch::{Key, key_of};
use crate::config::kubernetes::Kubernetes;
use crate::config::tls::{ClientTls, ClientValidation};
use crate::providers::kubernetes::watch::{Cluster, Id, id_of};

const ROUTE_KINDS: [&str; 2] = ["HTTPRoute", "GRPCRoute"];
const INSECURE_MODE: &str = "AllowInsecureFallback";

pub struct ResolvedGateway {
    pub object: Arc<Gateway>,
    /// `Err` if nothing of it can be served.
    pub valid: Outcome,
    /// Its own, and then those of its ListenerSets, the oldest first.
    pub listeners: Vec<Listener>,
    /// Each with whether the Gateway allows it.
    pub sets: Vec<(Arc<ListenerSet>, Outcome)>,
    pub backend_tls: Result<ClientTls, Failure>,
}

pub struct Listener {
    /// The Gateway or the ListenerSet that has it.
    pub owner: Key,
    pub section: Section,
    pub certificates: Vec<Arc<CertifiedKey>>,
    pub clients: Option<ClientValidation>,
    /// It has its hostname on its port. If it is invalid otherwise, no other listener gets its requests.
    pub has_place: bool,
    pub conflict: Option<Failure>,
    pub accepted: Outcome,
    pub resolved: Outcome,
    /// `Err` until it can serve.
    pub programmed: Outcome,
}

/// What routes need to know of a listener.
#[derive(Clone, PartialEq)]
pub struct Section {
    pub name: String,
    /// Unique in the cluster. The router keeps the listener's routes under it.
    pub full_name: String,
    pub port: u16,
    pub is_https: bool,
    /// Empty for any host; a leading dot stands for `*.`.
    pub hostname: String,
    pub kinds: Vec<&'static str>,
    pub namespaces: AllowedNamespaces,
}

/// A Gateway or a ListenerSet, as the routes that name it see it.
#[derive(PartialEq)]
pub struct Parent {
    pub gateway: Id,
    pub sections: Vec<Section>,
    /// It holds the certificate that the Gateway presents to backends. `None` if that one is invalid.
    pub backend_tls: Option<ClientTls>,
}

pub type Parents = BTreeMap<Key, Parent>;

/// A hostname of the API, as routes and listeners hold it.
pub fn host_of(hostname: &str) -> String {
    hostname.trim_start_matches('*').to_owned()
}

pub struct Resolver<'a> {
    pub cluster: &'a Cluster,
    pub config: &'a Kubernetes,
    pub certificates: &'a mut Certificates,
}

impl Resolver<'_> {
    /// `sets` are all the ListenerSets in the cluster, the oldest first.
    pub fn gateway(&mut self, object: Arc<Gateway>, sets: &[Arc<ListenerSet>]) -> ResolvedGateway {
        let (key, id) = (key_of(&object), id_of(&*object));
        let mut gateway = ResolvedGateway {
            valid: validate(&object),
            listeners: Vec::new(),
            sets: Vec::new(),
            backend_tls: self.backend_tls(&object),
            object: object.clone(),
        };
        self.add_listeners(&mut gateway, &key, &object.spec.listeners);
        for set in sets {
            let (key @ (_, (namespace, _)), parent) = (&key_of(set), &set.spec.parent_ref);
            if parent.group != GROUP || parent.kind != "Gateway" || parent.id_from(namespace) != id {
                continue;
            }
            let allowed =
                if !references::includes(self.cluster, &object.spec.allowed_listeners.namespaces, &id.0, namespace) {
                    fail("NotAllowed", "the Gateway's `allowedListeners` does not include this namespace")
                } else if gateway.valid.is_err() {
                    fail("ParentNotAccepted", "the Gateway is not accepted")
                } else {
                    self.add_listeners(&mut gateway, key, &set.spec.listeners);
                    Ok(())
                };
            gateway.sets.push((set.clone(), allowed));
        }
        gateway
    }

    fn backend_tls(&mut self, gateway: &Gateway) -> Result<ClientTls, Failure> {
        let mut tls = ClientTls::default();
        if let Some(to) = &gateway.spec.tls.backend.client_certificate_ref {
            tls.present(self.certificates.key_pair(
                self.cluster,
                &key_of(gateway),
                to,
                "InvalidClientCertificateRef",
            )?);
        }
        Ok(tls)
    }

    fn add_listeners(&mut self, gateway: &mut ResolvedGateway, owner: &Key, list: &[resources::Listener]) {
        for written in list {
            let mut listener = self.listener(&gateway.object, owner, written);
            listener.conflict = conflict(written, list, &gateway.listeners).err();
            let place =
                listener.conflict.clone().map_or(Ok(()), Err).and(self.may_serve(&gateway.object, &listener, written));
            listener.has_place = place.is_ok() && gateway.valid.is_ok();
            listener.accepted = place.and(listener.accepted);
            listener.programmed = match (
                &listener.conflict,
                listener.accepted.clone().and(listener.programmed).and(gateway.valid.clone()),
            ) {
                (None, Err(failure)) => fail("Invalid", failure.message),
                (_, outcome) => outcome,
            };
            gateway.listeners.push(listener);
        }
    }

    fn may_serve(&self, gateway: &Gateway, listener: &Listener, written: &resources::Listener) -> Outcome {
        let (_, (namespace, _)) = &listener.owner;
        let hostname = &listener.section.hostname;
        // A wildcard would take the hosts under it away from a wider listener.
        let is_free =
            self.config.lets_use(namespace, hostname) && self.config.closed_under(namespace, hostname).next().is_none();
        if !is_supported(written) {
            fail("UnsupportedProtocol", "the protocol must be HTTP or HTTPS")
        } else if *namespace != id_of(gateway).0 && !is_free {
            fail("Invalid", "`kubernetes.hosts` gives this host, or one under it, to other namespaces")
        } else {
            Ok(())
        }
    }

    fn listener(&mut self, gateway: &Gateway, owner: &Key, written: &resources::Listener) -> Listener {
        let (kind, (namespace, name)) = owner;
        let (kinds, resolved) = route_kinds(written);
        let mut listener = Listener {
            owner: owner.clone(),
            section: Section {
                name: written.name.clone(),
                full_name: format!("{kind}/{namespace}/{name}/{}", written.name),
                port: written.port,
                is_https: written.protocol == "HTTPS",
                hostname: host_of(&written.hostname),
                kinds,
                namespaces: written.allowed_routes.namespaces.clone(),
            },
            certificates: Vec::new(),
            clients: None,
            has_place: false,
            conflict: None,
            accepted: Ok(()),
            resolved,
            programmed: Ok(()),
        };
        if listener.section.is_https {
            self.add_certificates(&mut listener, written);
            self.add_client_validation(&mut listener, gateway);
        }
        listener
    }

    fn add_certificates(&mut self, listener: &mut Listener, written: &resources::Listener) {
        const INVALID: &str = "InvalidCertificateRef";
        let list = &written.tls.certificate_refs;
        let mut resolved = if list.is_empty() { fail(INVALID, "HTTPS needs `tls.certificateRefs`") } else { Ok(()) };
        for to in list {
            match self.certificates.key_pair(self.cluster, &listener.owner, to, INVALID) {
                Ok(key) => listener.certificates.push(key),
                Err(failure) => resolved = resolved.and(Err(failure)),
            }
        }
        if listener.certificates.is_empty() {
            listener.programmed = resolved.clone();
        }
        listener.resolved = resolved.and(listener.resolved.clone());
    }

    fn add_client_validation(&mut self, listener: &mut Listener, gateway: &Gateway) {
        let frontend = &gateway.spec.tls.frontend;
        let of_port = frontend.per_port.iter().find(|each| each.port == listener.section.port);
        let Some(validation) = &of_port.map_or(&frontend.default, |each| &each.tls).validation else { return };
        let list = &validation.ca_certificate_refs;
        let authorities =
            self.certificates.authorities(self.cluster, &key_of(gateway), list, "InvalidCACertificateKind");
        listener.accepted = authorities.usable();
        listener.resolved = listener.resolved.clone().and(authorities.resolved);
        listener.clients =
            Some(ClientValidation { roots: authorities.roots, is_enforced: validation.mode != INSECURE_MODE });
    }
}

fn validate(gateway: &Gateway) -> Outcome {
    if gateway.spec.infrastructure.parameters_ref.is_some() {
        return fail("InvalidParameters", "Tidegate takes no `parametersRef`");
    }
    match gateway.spec.addresses.iter().find(|address| address.r#type != "IPAddress") {
        Some(address) => fail("UnsupportedAddress", format!("an address must be an IPAddress, not {}", address.r#type)),
        None => Ok(()),
    }
}

fn is_supported(listener: &resources::Listener) -> bool {
    matches!(&*listener.protocol, "HTTP" | "HTTPS")
}

/// An earlier resource's listener wins. In one resource none does, as the API demands.
fn conflict(listener: &resources::Listener, siblings: &[resources::Listener], earlier: &[Listener]) -> Outcome {
    let (port, hostname) = (listener.port, host_of(&listener.hostname));
    let protocol_conflict =
        || fail("ProtocolConflict", format!("another listener uses port {port} for another protocol"));
    for other in earlier.iter().filter(|other| other.has_place && other.section.port == port) {
        // UDP has ports of its own.
        if listener.protocol != if other.section.is_https { "HTTPS" } else { "HTTP" } && listener.protocol != "UDP" {
            return protocol_conflict();
        }
        if is_supported(listener) && other.section.hostname == hostname {
            return fail("HostnameConflict", format!("an earlier listener on port {port} has this hostname"));
        }
    }
    let differs =
        |other: &resources::Listener| other.port == port && is_supported(other) && other.protocol != listener.protocol;
    if is_supported(listener) && siblings.iter().any(differs) { protocol_conflict() } else { Ok(()) }
}

fn route_kinds(listener: &resources::Listener) -> (Vec<&'static str>, Outcome) {
    let served: &[&str] = if is_supported(listener) { &ROUTE_KINDS } else { &[] };
    let asked = &listener.allowed_routes.kinds;
    let names = |asked: &resources::Reference, kind: &str| asked.group == GROUP && asked.kind == kind;
    let kinds = served.iter().copied().filter(|kind| asked.is_empty() || asked.iter().any(|asked| names(asked, kind)));
    let resolved = match asked.iter().find(|asked| !served.iter().any(|kind| names(asked, kind))) {
        Some(unknown) => fail("InvalidRouteKinds", format!("this listener cannot serve a {}", unknown.kind)),
        None => Ok(()),
    };
    (kinds.collect(), resolved)
}

impl ResolvedGateway {
    pub fn listeners_of<'a>(&'a self, owner: &'a Key) -> impl Iterator<Item = &'a Listener> {
        self.listeners.iter().filter(move |listener| listener.owner == *owner)
    }

    /// The Gateway itself, and each of its ListenerSets.
    pub fn parents(&self) -> impl Iterator<Item = (Key, Parent)> {
        let owners = std::iter::once(key_of(&self.object)).chain(self.sets.iter().map(|(set, _)| key_of(set)));
        owners.map(|owner| {
            let sections = self.listeners_of(&owner).map(|listener| listener.section.clone()).collect();
            (owner, Parent { gateway: id_of(&*self.object), sections, backend_tls: self.backend_tls.clone().ok() })
        })
    }

    /// The ports of the listeners that have a place. A port is kept while its certificates are invalid.
    pub fn ports(&self) -> Vec<u16> {
        let mut ports: Vec<u16> =
            self.listeners.iter().filter(|each| each.has_place).map(|each| each.section.port).collect();
        ports.sort_unstable();
        ports.dedup();
        ports
    }

    pub fn close_port(&mut self, port: u16, why: &str) {
        for listener in self.listeners.iter_mut().filter(|each| each.has_place && each.section.port == port) {
            listener.accepted = listener.accepted.clone().and(fail("PortUnavailable", why));
            listener.programmed = listener.programmed.clone().and(fail("Invalid", why));
        }
    }

    pub fn has_insecure_validation(&self) -> bool {
        let frontend = &self.object.spec.tls.frontend;
        let all = frontend.per_port.iter().map(|each| &each.tls).chain([&frontend.default]);
        all.flat_map(|tls| &tls.validation).any(|validation| validation.mode == INSECURE_MODE)
    }
}
