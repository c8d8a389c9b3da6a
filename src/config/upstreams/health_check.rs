//! An upstream's `health_check`.

use http::uri::PathAndQuery;

use crate::config::syntax::{As, Deserialize, Field, JsonSchema, Syntax};
use crate::config::values::{Duration, Whole};
use crate::policy::Micros;

/// # Health check
///
/// The gateway requests `path` from each server. A 2xx or 3xx status passes.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct HealthCheck {
    /// The path to request, such as `/healthz`.
    #[serde(with = "As::<CheckPath>")]
    pub path: PathAndQuery,
    /// The time between checks.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "5s"))]
    pub interval: Micros,
    /// A check fails if it takes longer than this.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "2s"))]
    pub timeout: Micros,
    /// A server is taken out of use after this many failed checks in a row.
    #[serde(with = "As::<Whole<u32, 1, 100>>")]
    #[schemars(extend("default" = 2))]
    pub unhealthy_after: u32,
    /// It is used again after this many passed checks in a row.
    #[serde(with = "As::<Whole<u32, 1, 100>>")]
    #[schemars(extend("default" = 2))]
    pub healthy_after: u32,
}

pub(in crate::config) struct CheckPath;

impl Syntax for CheckPath {
    type Value = PathAndQuery;
    const NAME: &str = "path";

    fn read(field: &Field) -> Option<Self::Value> {
        field
            .parse(|text| text.parse().ok().filter(|_| text.starts_with('/')).ok_or("expected a path such as /healthz"))
    }
}
