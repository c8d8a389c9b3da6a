//! `admin`.

use std::net::SocketAddr;
use std::sync::Arc;

use rustls::ServerConfig;

use super::syntax::{As, Deserialize, Group, JsonSchema};
use super::tls::ServerTlsKeys;
use super::values::Secret;

/// # Admin port
///
/// Keep this port on a private network. If its token crosses a network, give it `tls`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Admin {
    /// The address to listen on.
    #[serde(with = "As::<SocketAddr>")]
    #[schemars(extend("default" = "127.0.0.1:9901"))]
    pub listen: SocketAddr,
    /// With a token, requests to `/api` need `Authorization: Bearer TOKEN`. Without one, `/api` answers only clients
    /// that connect directly from this machine.
    #[serde(with = "As::<Option<Secret>>")]
    pub token: Option<Secret>,
    #[serde(with = "Group::<ServerTlsKeys>")]
    #[schemars(flatten)]
    pub server_tls: Option<Arc<ServerConfig>>,
}
