//! `listen` and `rate_limit_service`.

mod clients;
mod gateway_port;
mod redirect;

use std::net::SocketAddr;
use std::sync::Arc;

use rustls::ServerConfig;
use serde_json::json;

pub use clients::Clients;
pub use gateway_port::{GatewayListener, GatewayListeners, GatewayPort};
use redirect::HttpsPort;
pub use redirect::USUAL_HTTPS_PORT;

use super::admin::Admin;
use super::syntax::{As, Deserialize, Field, Group, JsonSchema, Located, NeedsOne, NonEmpty, Plain, Section, built_in};
use super::tls::ServerTlsKeys;

#[derive(Clone)]
pub struct Listener {
    /// Empty if it has none.
    pub name: Arc<str>,
    pub address: SocketAddr,
    pub tls: Option<Arc<ServerConfig>>,
    pub proxy_protocol: bool,
    /// Set if it redirects to HTTPS.
    pub redirect_port: Option<u16>,
    /// It belongs to `rate_limit_service`, so it proxies nothing.
    pub decides: bool,
    /// Set if it serves a Kubernetes Gateway, and none of the file's routes.
    pub gateway: Option<Arc<GatewayPort>>,
}

impl Listener {
    pub fn plain(address: SocketAddr) -> Self {
        Self {
            name: Arc::default(),
            address,
            tls: None,
            proxy_protocol: false,
            redirect_port: None,
            decides: false,
            gateway: None,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ListenKeys {
    /// Where the gateway accepts requests. The default is not used if there is a `rate_limit_service` or a
    /// `gateway_class`, and no `routes`, `rules_from` or `ingress_class`.
    #[serde(with = "As::<NonEmpty<Located<ListenerKeys>>>")]
    #[schemars(extend("default" = "127.0.0.1:8080"))]
    listen: Vec<(Field, Listener)>,
    /// A port on which Envoy, nginx or your own code can ask whether a request is within its rate limits.
    #[serde(with = "As::<Option<Plain<ServiceKeys>>>")]
    rate_limit_service: Option<ServiceKeys>,
}

/// # Rate limit service
///
/// Anyone who can reach this port can use up any caller's limit. Keep it on a private network, or require client
/// certificates.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ServiceKeys {
    /// Where the service accepts requests.
    #[serde(with = "As::<NonEmpty<Located<ListenerKeys>>>")]
    listen: Vec<(Field, Listener)>,
}

impl Section for ListenKeys {
    type Value = Vec<Listener>;

    fn validate(mut self, field: &Field) -> Option<Self::Value> {
        let mut service = self.rate_limit_service.map(|service| service.listen).unwrap_or_default();
        for (_, listener) in &mut service {
            listener.decides = true;
        }
        redirect::complete(&mut self.listen, &service);
        redirect::warn_of_unreachable_routes(&self.listen, field);
        let written = if field.has("listen") { &self.listen[..] } else { &[] };
        check_addresses_differ(written.iter().chain(&service), field);

        let has_class = |key| field.child("kubernetes").is_some_and(|kubernetes| kubernetes.has(key));
        let has_routes = field.has("routes") || field.has("rules_from") || has_class("ingress_class");
        if (field.has("rate_limit_service") || has_class("gateway_class")) && !has_routes && !field.has("listen") {
            self.listen.clear();
        }
        Some(self.listen.into_iter().chain(service).map(|(_, listener)| listener).collect())
    }
}

fn check_addresses_differ<'a>(listeners: impl Iterator<Item = &'a (Field, Listener)>, file: &Field) {
    let admin = file.child("admin").and_then(|admin| admin.read::<Plain<Admin>>());
    let mut taken = vec![admin.unwrap_or_else(|| built_in::<Plain<Admin>>(json!({}))).listen];
    for (field, listener) in listeners {
        if listener.address.port() != 0 && taken.contains(&listener.address) {
            field.report("this address is already used by another listener or the admin port");
        }
        taken.push(listener.address);
    }
}

/// # Listener
///
/// Every listener speaks HTTP/1.1 and HTTP/2, including gRPC and WebSocket. You can write just the address in place of
/// the map.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListenerKeys {
    /// A name for routes to use in `listeners`. Several listeners may share one, such as those for IPv4 and IPv6.
    #[serde(with = "As::<Option<String>>")]
    name: Option<String>,
    /// The address to listen on.
    #[serde(with = "As::<SocketAddr>")]
    address: SocketAddr,
    #[serde(with = "Group::<ServerTlsKeys>")]
    #[schemars(flatten)]
    server_tls: Option<Arc<ServerConfig>>,
    /// Answers every request with a 308 to the same URL on HTTPS. With `true`, the port is that of the listener with
    /// `tls`, or else 443. Write a port if clients reach HTTPS on another, as behind a container's port mapping.
    #[serde(with = "As::<HttpsPort>")]
    #[schemars(extend("default" = false))]
    redirect_to_https: Option<u16>,
    /// Expects the PROXY protocol, version 1 or 2. Peers in `trusted_proxies` must send it, and no other peer may.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    proxy_protocol: bool,
}

impl Section for ListenerKeys {
    type Value = Listener;
    const SHORT_FOR: Option<&str> = Some("address");

    fn validate(self, field: &Field) -> Option<Self::Value> {
        if self.proxy_protocol && !field.scope().has_trusted_proxies {
            field.child("proxy_protocol")?.report("list the load balancers that send it in `trusted_proxies`");
        }
        let name = self.name.unwrap_or_default().trim().into();
        Some(Listener {
            name,
            tls: self.server_tls,
            proxy_protocol: self.proxy_protocol,
            redirect_port: self.redirect_to_https,
            ..Listener::plain(self.address)
        })
    }
}

impl NeedsOne for ListenerKeys {
    const IF_EMPTY: &str = "no address is given, so nothing would be served";
}
