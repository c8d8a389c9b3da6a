//! A rate limit's `tiers`.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Burst, Inherited};
use crate::config::keys::KeyPart;
use crate::config::syntax::{
    As, Deserialize, Field, JsonSchema, Located, Required, Schema, SchemaGenerator, Section, Syntax, schema,
};
use crate::config::tier_file::{self, TierFile};
use crate::policy::limiter::Rule;
use crate::policy::rate::Rate;

#[derive(Clone)]
pub struct Tiers {
    pub by: KeyPart,
    /// `None` is `unlimited`.
    pub rules: Vec<(String, Option<Rule>)>,
    pub file: Option<Arc<TierFile>>,
}

/// # Tiers
///
/// A request that is in no tier gets the limit's own rate. A key is counted separately in each tier.
#[derive(Deserialize, JsonSchema)]
pub(in crate::config) struct TiersKeys {
    /// The value that picks the tier. Without `file`, this value is the tier's name.
    #[serde(with = "As::<Required<KeyPart>>")]
    by: Option<KeyPart>,
    /// The rate of each tier.
    #[serde(with = "As::<TierRates>")]
    rates: Vec<(String, Tier)>,
    /// A CSV file of up to 1 GiB. Each row has a value, or its SHA-256, and a tier. The separator and any header row
    /// are detected. The file is reloaded when it changes, and only hashes of the values are kept in memory.
    #[serde(with = "As::<Option<Located<PathBuf>>>")]
    file: Option<(Field, PathBuf)>,
}

impl TiersKeys {
    pub(super) fn build(self, inherited: Inherited) -> Option<Tiers> {
        let mut rules = Vec::new();
        for (name, tier) in self.rates {
            let rule = tier.and_then(|(field, TierKeys { rate, burst })| inherited.rule(rate, burst, &field));
            rules.push((name, rule));
        }
        let names = rules.iter().map(|(name, _)| name.clone()).collect();
        let file = self.file.and_then(|(field, _)| tier_file::read(&field, names));
        Some(Tiers { by: self.by?, rules, file })
    }
}

/// # Tier
///
/// You can write just the rate in place of the map. A tier uses the `algorithm` and `max_wait` of its limit.
#[derive(Deserialize, JsonSchema)]
pub(super) struct TierKeys {
    /// The rate for this tier.
    #[serde(with = "As::<Rate>")]
    rate: Rate,
    /// The burst for this tier.
    #[serde(with = "As::<Option<Burst>>")]
    burst: Option<u64>,
}

impl Section for TierKeys {
    type Value = Self;
    const SHORT_FOR: Option<&str> = Some("rate");

    fn validate(self, _: &Field) -> Option<Self::Value> {
        Some(self)
    }
}

/// `None` is `unlimited`.
type Tier = Option<(Field, TierKeys)>;

struct TierRates;

impl Syntax for TierRates {
    type Value = Vec<(String, Tier)>;

    fn read(field: &Field) -> Option<Self::Value> {
        let read_tier = |tier: Field| {
            if !tier.is_map() && tier.text()?.trim().eq_ignore_ascii_case("unlimited") {
                return None;
            }
            tier.read::<Located<TierKeys>>()
        };
        Some(field.entries().into_iter().map(|(name, tier)| (name, read_tier(tier))).collect())
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        schema::map(schema::or_scalar(TierKeys::schema(generator), "`unlimited`"))
    }
}
