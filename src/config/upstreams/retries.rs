//! An upstream's `retries`.

use crate::config::syntax::{As, Deserialize, Field, JsonSchema, Section};
use crate::config::values::{Duration, Share, Statuses, Whole};
use crate::policy::Micros;

#[derive(Clone, Debug, PartialEq)]
pub struct Retries {
    pub count: u32,
    pub backoff: Micros,
    pub budget: f64,
    pub per_try_timeout: Option<Micros>,
    /// `None` for those that count as failures.
    pub statuses: Option<Statuses>,
}

/// # Retries
///
/// A request is retried after a connection error, a timeout or a failing status. A POST or PATCH that may have reached
/// the upstream is not retried, unless the upstream has `idempotency_keys`. You can write just the count in place of
/// the map.
#[derive(Deserialize, JsonSchema)]
pub(in crate::config) struct RetryKeys {
    /// The most retries for one request. It is required, unless `per_try_timeout` is set; then the default is 1.
    #[serde(with = "As::<Option<Whole<u32, 0, 10>>>")]
    count: Option<u32>,
    /// The base of the pause before a retry. The pause grows with each retry, has random jitter, and is never shorter
    /// than the upstream's `Retry-After`.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "25ms"))]
    backoff: Micros,
    /// Retries may add at most this share to the upstream's requests. At least 10 retries in 10 seconds are always
    /// allowed.
    #[serde(with = "As::<Share>")]
    #[schemars(extend("default" = 0.2))]
    budget: f64,
    /// How long one try may take before it is given up and retried. The upstream's `timeout` still limits all tries
    /// together.
    /// Without this key, a slow request that is safe to repeat is also sent to a second server (hedging).
    #[serde(with = "As::<Option<Duration>>")]
    per_try_timeout: Option<Micros>,
    /// The statuses that are retried, such as `[502, 503]`. With `[]`, only connection errors and timeouts are. By
    /// default, they are the statuses that count as failures for the circuit breaker.
    #[serde(with = "As::<Option<Statuses>>")]
    statuses: Option<Statuses>,
}

impl Section for RetryKeys {
    type Value = Retries;
    const SHORT_FOR: Option<&str> = Some("count");

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let Self { count, backoff, budget, per_try_timeout, statuses } = self;
        // A timeout for one try makes sense only if another try can follow.
        let count = count.or(per_try_timeout.map(|_| 1));
        if count.is_none() && field.is_map() && !field.has("count") {
            field.report_missing("count");
        }
        Some(Retries { count: count?, backoff, budget, per_try_timeout, statuses })
    }
}
