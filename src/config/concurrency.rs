//! `concurrency`, on an upstream or a route, and a route's `priority`.

use super::keys::KeyPart;
use super::syntax::{As, Choice, Deserialize, Field, JsonSchema, Section, Syntax};
use super::values::{DurationOrZero, Whole};
use crate::policy::Micros;
use crate::policy::concurrency::{Limit, Priority, Settings};

const MAX_LIMIT: u64 = 1_000_000;
pub const PRIORITIES: [(&str, Priority); 3] =
    [("critical", Priority::Critical), ("normal", Priority::Normal), ("low", Priority::Low)];

#[derive(Clone, Debug, PartialEq)]
pub struct Concurrency {
    pub settings: Settings,
    /// Empty for the client's address.
    pub fair_by: Vec<KeyPart>,
}

impl Choice for Priority {
    fn choices() -> Vec<(&'static str, Self)> {
        PRIORITIES.to_vec()
    }
}

/// # Concurrency
///
/// Limits the requests in flight to an upstream or on a route. A request over the limit waits briefly, and then gets a
/// 503 or a fallback. At most 4,096 requests wait. You can write just the limit in place of the map.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ConcurrencyKeys {
    /// A number is a fixed limit, and a request counts until its response body ends. `adaptive` follows the upstream's
    /// measured throughput and latency.
    #[serde(with = "As::<Limit>")]
    #[schemars(extend("default" = "adaptive"))]
    limit: Limit,
    /// The lowest that an adaptive limit may go. The default is 3.
    #[serde(with = "As::<Option<Whole<u32, 1, MAX_LIMIT>>>")]
    min: Option<u32>,
    /// The highest that an adaptive limit may go. The default is 1,000,000.
    #[serde(with = "As::<Option<Whole<u32, 1, MAX_LIMIT>>>")]
    max: Option<u32>,
    /// How long a request may wait. The default is four times the mean latency, but at least 100 ms, and at most 250 ms
    /// with a fixed limit or 10 s with an adaptive one.
    #[serde(with = "As::<Option<DurationOrZero>>")]
    max_wait: Option<Micros>,
    /// Waiting callers of the same priority take turns, and this tells them apart. By default their addresses do.
    #[serde(with = "As::<Vec<KeyPart>>")]
    fair_by: Vec<KeyPart>,
}

impl Section for ConcurrencyKeys {
    type Value = Concurrency;
    const SHORT_FOR: Option<&str> = Some("limit");

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let Self { limit, min, max, max_wait, fair_by } = self;
        let limit = match limit {
            Limit::Adaptive { .. } if min.zip(max).is_some_and(|(min, max)| min > max) => {
                return field.error("`min` is above `max`");
            }
            Limit::Adaptive { min: default_min, max: default_max } => {
                let min = min.unwrap_or(default_min);
                Limit::Adaptive { min, max: max.unwrap_or(default_max.max(min)) }
            }
            Limit::Fixed(_) if min.or(max).is_some() => return field.error("`min` and `max` need `limit: adaptive`"),
            fixed => fixed,
        };
        Some(Concurrency { settings: Settings { limit, max_wait, ..Settings::default() }, fair_by })
    }
}

impl Syntax for Limit {
    type Value = Self;
    const NAME: &str = "1 to 1000000, or `adaptive`";

    fn read(field: &Field) -> Option<Self> {
        field.parse(|text| match text.parse() {
            Ok(limit @ 1..=MAX_LIMIT) => Ok(Self::Fixed(limit as u32)),
            _ if text.eq_ignore_ascii_case("adaptive") => Ok(Self::ADAPTIVE),
            _ => Err(format!("expected `adaptive`, or a whole number from 1 to {MAX_LIMIT}")),
        })
    }
}
