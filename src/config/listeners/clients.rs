//! `clients`.

use crate::config::syntax::{As, Deserialize, Field, JsonSchema, Syntax};
use crate::config::values::{Duration, Size, Whole};
use crate::policy::Micros;

/// # Clients
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
pub struct Clients {
    /// The most client connections at once. Further ones get a 503 and are closed. The default is three quarters of the
    /// process's limit on open files.
    #[serde(with = "As::<Option<Whole<usize, 1, 100_000_000>>>")]
    pub max_connections: Option<usize>,
    /// The largest request line and headers, taken together. A larger request gets a 431.
    #[serde(with = "As::<HeaderSize>")]
    #[schemars(extend("default" = "64KiB"))]
    pub max_header_size: usize,
    /// The most requests at once on one HTTP/2 connection.
    #[serde(with = "As::<Whole<u32, 1, 100_000>>")]
    #[schemars(extend("default" = 256))]
    pub max_streams: u32,
    /// How long a client has to finish its handshake and send a request's headers.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "30s"))]
    pub header_timeout: Micros,
    /// How long a client may pause while it sends a request body. Sending under 500 bytes a second counts as a pause.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "1m"))]
    pub body_timeout: Micros,
    /// How long a client may go without reading any of its response.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "5m"))]
    pub send_timeout: Micros,
    /// How long a connection stays open between requests. The default is longer than that of cloud load balancers, so
    /// that they close first.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "11m"))]
    pub idle_timeout: Micros,
    /// Keeps the letter case of HTTP/1 header names in both directions, and writes the gateway's own in `Title-Case`.
    /// Otherwise all names are sent in lower case.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    pub preserve_header_case: bool,
}

pub(in crate::config) struct HeaderSize;

impl Syntax for HeaderSize {
    type Value = usize;
    const NAME: &str = "size, 1kB to 256KiB";

    fn read(field: &Field) -> Option<Self::Value> {
        match field.read::<Size>()? {
            bytes @ 1_000..=262_144 => Some(bytes as usize),
            _ => field.error("must be from 1kB to 256KiB"),
        }
    }
}
