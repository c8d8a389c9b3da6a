//! `admin`.

use std::net::SocketAddr;

use super::syntax::{As, Deserialize, JsonSchema};
use super::values::Secret;

/// # Admin port
///
/// This port has no TLS, so keep it on a private network.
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
}
