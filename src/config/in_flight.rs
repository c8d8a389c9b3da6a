//! `in_flight_limits`.

use super::keys::KeyPart;
use super::syntax::{As, Deserialize, JsonSchema};
use super::values::Whole;

/// # In-flight limit
///
/// This is like `limit_conn` in nginx. A request counts until its response ends. Each gateway counts by itself, and
/// `tidegate replay` ignores these limits.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct InFlightLimit {
    /// The most requests in progress for each value of `key`.
    #[serde(with = "As::<Whole<u32, 1, 1_000_000>>")]
    pub limit: u32,
    /// What to count by. With no key, all requests share one count.
    #[serde(with = "As::<Vec<KeyPart>>")]
    pub key: Vec<KeyPart>,
    /// Does not limit a request that has no value for any part of `key`. Otherwise the client's address is used.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    pub skip_missing_key: bool,
}
