//! The keys that change a limit's rate while the gateway runs: `scale_with_load` and `auto_tune`.

use super::syntax::{As, Choice, Deserialize, Field, JsonSchema, OneOf, Section, Syntax};
use super::values::{Duration, Share};
use crate::policy::load_scale::Settings;
use crate::policy::rate::Rate;
use crate::policy::{Micros, auto_tune};

#[derive(Clone, Copy, PartialEq)]
pub struct Scaling {
    pub settings: Settings,
    pub source: LoadSource,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LoadSource {
    Container,
    Host,
    /// The load that the upstream reports in its responses.
    Upstream,
}

impl Choice for LoadSource {
    fn choices() -> Vec<(&'static str, Self)> {
        vec![("container", Self::Container), ("host", Self::Host), ("upstream", Self::Upstream)]
    }
}

/// # Scaling with load
///
/// The load is the higher of CPU use and memory use, smoothed over a few seconds. If the rate keeps going up and down,
/// it stays down for longer each time.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ScalingKeys {
    /// The load counts as high above this share.
    #[serde(with = "As::<Share>")]
    #[schemars(extend("default" = "80%"))]
    high: f64,
    /// The load counts as low under this share. It must be under `high`.
    #[serde(with = "As::<Share>")]
    #[schemars(extend("default" = "30%"))]
    low: f64,
    /// The rate is multiplied by this while the load is high.
    #[serde(with = "As::<Factor>")]
    #[schemars(extend("default" = 0.5))]
    when_high: f64,
    /// The rate is multiplied by this while the load is low.
    #[serde(with = "As::<Factor>")]
    #[schemars(extend("default" = 2))]
    when_low: f64,
    /// Whose load to follow. `container` compares the gateway's cgroup with its CPU quota or cpuset, and with the lower
    /// of `memory.max` and `memory.high`; where it has no such limit, the host's is used. `host` is the whole machine.
    /// `upstream` is the mean of the `endpoint-load-metrics` headers (ORCA, as `TEXT` or `JSON`) on this limit's
    /// responses; clients do not get those headers.
    #[serde(with = "As::<OneOf<LoadSource>>")]
    #[schemars(extend("default" = "container"))]
    source: LoadSource,
}

impl Section for ScalingKeys {
    type Value = Scaling;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let Self { high, low, when_high, when_low, source } = self;
        if low >= high {
            return field.error(format_args!("`low` ({low}) must be under `high` ({high})"));
        }
        Some(Scaling { settings: Settings { high, low, when_high, when_low }, source })
    }
}

pub(super) struct Factor;

impl Syntax for Factor {
    type Value = f64;
    const NAME: &str = "0.01 to 100";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|text| {
            let factor = text.trim_end_matches(['x', '×']).parse().ok();
            factor.filter(|factor| (0.01..=100.0).contains(factor)).ok_or("expected a factor from 0.01 to 100")
        })
    }
}

/// # Auto-tuning
///
/// The gateway learns which rate gives the most good responses within `latency_target`. A bound that is a bare number
/// uses the period of the limit's `rate`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct AutoTuneKeys {
    /// The lowest rate that it may choose.
    #[serde(with = "As::<Bound>")]
    min: Bound,
    /// The highest rate that it may choose.
    #[serde(with = "As::<Bound>")]
    max: Bound,
    /// A response counts as good only if it arrives within this time.
    #[serde(with = "As::<Duration>")]
    latency_target: Micros,
    /// Only reports the learned rate, and does not apply it.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    shadow: bool,
}

impl AutoTuneKeys {
    /// `rate` and `is_shadow` are the limit's own.
    pub(super) fn settings(self, field: &Field, rate: Rate, is_shadow: bool) -> Option<auto_tune::Settings> {
        let [min, max] = [self.min, self.max].map(|bound| match bound {
            Bound::Count(count) => Rate { count, ..rate }.per_second(),
            Bound::Rate(rate) => rate.per_second(),
        });
        if min > max {
            return field.error("`min` is above `max`");
        }
        Some(auto_tune::Settings { latency_target: self.latency_target, min, max, shadow: self.shadow || is_shadow })
    }
}

enum Bound {
    Count(u64),
    Rate(Rate),
}

impl Syntax for Bound {
    type Value = Self;
    const NAME: &str = "rate or number";

    fn read(field: &Field) -> Option<Self> {
        field.parse(|text| match text.parse() {
            Ok(count @ 1..) => Ok(Self::Count(count)),
            _ => text.parse().map(Self::Rate),
        })
    }
}
