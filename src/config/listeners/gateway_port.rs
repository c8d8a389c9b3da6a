//! One port of a Kubernetes Gateway. Its listeners change in place, so open connections see the change too.

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::config::pattern::covering;
use crate::config::tls::covers;

#[derive(Debug, Default)]
pub struct GatewayPort(ArcSwap<GatewayListeners>);

/// By hostname. A leading dot stands for `*.`, and the empty name for any host.
#[derive(Debug, Default)]
pub struct GatewayListeners(pub HashMap<String, GatewayListener>);

#[derive(Debug)]
pub struct GatewayListener {
    /// What routes call it.
    pub name: String,
    pub certificates: Vec<Arc<CertifiedKey>>,
}

impl GatewayPort {
    pub fn listeners(&self) -> Guard<Arc<GatewayListeners>> {
        self.0.load()
    }

    pub fn replace(&self, listeners: GatewayListeners) {
        self.0.store(Arc::new(listeners));
    }
}

impl GatewayListeners {
    /// The most specific listener for `host`.
    pub fn find(&self, host: &str) -> Option<&GatewayListener> {
        covering(host).chain([""]).find_map(|name| self.0.get(name))
    }
}

impl ResolvesServerCert for GatewayPort {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (listeners, host) = (self.listeners(), hello.server_name().unwrap_or_default());
        let certificates = &listeners.find(host)?.certificates;
        let usable = || certificates.iter().filter(|key| key.key.choose_scheme(hello.signature_schemes()).is_some());
        usable().find(|key| certificates.len() == 1 || covers(key, host)).or_else(|| usable().next()).cloned()
    }
}
