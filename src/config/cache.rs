//! A route's `cache`.

use std::sync::Arc;

use http::{HeaderName, StatusCode};

use super::syntax::{As, Deserialize, Field, JsonSchema, Section, Syntax};
use super::values::{Duration, DurationOrZero, Status};
use crate::policy::Micros;

/// The statuses that describe a resource. Any other is about one request, or says that the upstream is failing.
pub const CACHEABLE_STATUSES: [u16; 12] = [200, 203, 204, 300, 301, 302, 307, 308, 404, 405, 410, 414];

/// # Cache
///
/// You can write just the duration in place of the map, as in `cache: 5s`. Copies are kept in the memory that
/// `stale_cache` sets aside.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Cache {
    /// How long a response stays fresh if it has no `max-age`, `s-maxage` or `Expires` of its own. This is like
    /// `proxy_cache_valid` in nginx. With `0s`, only responses that have one of those are served from the cache.
    #[serde(with = "As::<DurationOrZero>")]
    pub ttl: Micros,
    /// The statuses that `ttl` applies to. You can also list 300, 302, 307, 404, 405, 410 and 414.
    #[serde(with = "As::<Vec<CacheableStatus>>")]
    #[schemars(extend("default" = [200, 203, 204, 301, 308]))]
    pub statuses: Vec<StatusCode>,
    /// Unless a response is marked `public`, its copy is served only to requests with the same headers, because any
    /// header may hold a credential. The headers listed here are left out of that comparison.
    #[serde(with = "As::<Vec<HeaderName>>")]
    pub ignore_headers: Vec<HeaderName>,
    /// How long a request waits for a response that another request is fetching, before it calls the upstream itself.
    /// By default it is the route's timeout. This is like `proxy_cache_lock_timeout` in nginx.
    #[serde(with = "As::<Option<Duration>>")]
    pub max_wait: Option<Micros>,
    /// For this long after a copy expires, other requests still get it while one request fetches a new one. A
    /// response's own `stale-while-revalidate` overrides this.
    #[serde(with = "As::<DurationOrZero>")]
    #[schemars(extend("default" = "0s"))]
    pub stale_while_revalidate: Micros,
    /// Lets a client ask for a newer copy with `Cache-Control: no-cache` or `max-age`, as a browser does on reload.
    /// Any client can then make the gateway call the upstream.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    pub allow_refresh: bool,
}

impl Section for Cache {
    type Value = Arc<Self>;
    const SHORT_FOR: Option<&str> = Some("ttl");

    fn validate(self, _: &Field) -> Option<Self::Value> {
        Some(Arc::new(self))
    }
}

struct CacheableStatus;

impl Syntax for CacheableStatus {
    type Value = StatusCode;
    const NAME: &str = "status";

    fn read(field: &Field) -> Option<StatusCode> {
        let status = field.read::<Status<100>>()?;
        if !CACHEABLE_STATUSES.contains(&status.as_u16()) {
            return field.error(format_args!("this status is never cached; choose from {CACHEABLE_STATUSES:?}"));
        }
        Some(status)
    }
}
