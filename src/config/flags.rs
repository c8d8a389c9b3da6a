//! `flags`.

use std::collections::BTreeSet;

use super::keys::KeyPart;
use super::root::Config;
use super::scope::BreakerName;
use super::syntax::{As, Deserialize, Field, JsonSchema, Plain, Section, Syntax};
use super::values::{DurationOrZero, Share};
use crate::policy::Micros;

#[derive(Clone, Debug)]
pub struct Flag {
    pub enabled: bool,
    pub percent: f64,
    pub key: Vec<KeyPart>,
    pub when: Option<Triggers>,
}

/// Any one of them turns the flag on.
#[derive(Clone, Debug)]
pub struct Triggers {
    pub cpu_above: Option<f64>,
    pub memory_above: Option<f64>,
    pub breaker_open: Vec<String>,
    /// Upstreams and routes.
    pub shedding: Vec<String>,
    pub hold: Micros,
}

pub fn check_percent(percent: f64) -> Result<f64, &'static str> {
    (0.0..=100.0).contains(&percent).then_some(percent).ok_or("expected a number from 0 to 100")
}

/// # Flag
///
/// A flag acts on the routes and parts that name it in `degrade_on`. While it is on, such a route goes straight to its
/// fallbacks, and such a part is left out. Upstreams get the flags that are on in the `Tidegate-Flags` header.
#[derive(Deserialize, JsonSchema)]
pub(super) struct FlagKeys {
    /// Turns the flag on.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    enabled: bool,
    /// The percentage of callers that the flag is on for. Every gateway picks the same callers, and raising the number
    /// keeps those already picked.
    #[serde(with = "As::<Percent>")]
    #[schemars(extend("default" = 100))]
    percent: f64,
    /// What tells callers apart for `percent`. It cannot be `json:` or `form:`.
    #[serde(with = "As::<Vec<FlagKeyPart>>")]
    #[schemars(extend("default" = "ip"))]
    key: Vec<KeyPart>,
    /// Conditions that turn the flag on automatically.
    #[serde(with = "As::<Option<Plain<TriggerKeys>>>")]
    when: Option<TriggerKeys>,
    /// How long the flag stays on after its conditions were last met.
    #[serde(with = "As::<DurationOrZero>")]
    #[schemars(extend("default" = "10s"))]
    hold: Micros,
}

/// # Flag conditions
///
/// Any one of these turns the flag on.
#[derive(Deserialize, JsonSchema)]
pub(super) struct TriggerKeys {
    /// The gateway's CPU use is above this share.
    #[serde(with = "As::<Option<Share>>")]
    cpu_above: Option<f64>,
    /// The gateway's memory use is above this share.
    #[serde(with = "As::<Option<Share>>")]
    memory_above: Option<f64>,
    /// One of these circuit breakers is open.
    #[serde(with = "As::<Vec<BreakerName>>")]
    breaker_open: Vec<String>,
    /// One of these upstreams or routes is refusing requests because of its `concurrency`.
    #[serde(with = "As::<Vec<String>>")]
    shedding: Vec<String>,
    /// Overrides the flag's `hold`.
    #[serde(with = "As::<Option<DurationOrZero>>")]
    hold: Option<Micros>,
}

impl Section for FlagKeys {
    type Value = Flag;

    fn validate(self, _: &Field) -> Option<Self::Value> {
        let when = self.when.map(|TriggerKeys { cpu_above, memory_above, breaker_open, shedding, hold }| Triggers {
            cpu_above,
            memory_above,
            breaker_open,
            shedding,
            hold: hold.unwrap_or(self.hold),
        });
        let key = if self.key.is_empty() { vec![KeyPart::Ip] } else { self.key };
        Some(Flag { enabled: self.enabled, percent: self.percent, key, when })
    }
}

pub(super) struct Percent;

impl Syntax for Percent {
    type Value = f64;
    const NAME: &str = "0 to 100";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|text| check_percent(text.trim_end_matches('%').trim().parse().unwrap_or(f64::NAN)))
    }
}

pub(super) struct FlagKeyPart;

impl Syntax for FlagKeyPart {
    type Value = KeyPart;
    const NAME: &str = "[request key](#request-keys)";

    fn read(field: &Field) -> Option<Self::Value> {
        let part = field.read::<KeyPart>()?;
        if part.is_in_body() {
            return field.error("a flag is decided for every request, so it cannot read bodies");
        }
        Some(part)
    }
}

/// Each name under `shedding` must be an upstream or a route that has `concurrency`.
pub(super) fn check_shedding_triggers(config: &Config, file: &Field) {
    // An entry with a mistake is not in `config`. It may well have `concurrency`, so it counts.
    let mut names = BTreeSet::new();
    for (name, _) in file.entries_of("upstreams") {
        if config.upstreams.get(&name).is_none_or(|upstream| upstream.concurrency.is_some()) {
            names.insert(name);
        }
    }
    for (name, _) in file.entries_of("routes") {
        if config.routes.get(&name).is_none_or(|route| route.concurrency.is_some()) {
            names.insert(name);
        }
    }
    for (_, flag) in file.entries_of("flags") {
        let shedding = flag.child("when").and_then(|when| when.child("shedding"));
        for name in shedding.iter().flat_map(Field::items) {
            name.reference("upstream or route with `concurrency`", &names);
        }
    }
}
