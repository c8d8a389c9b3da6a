//! `rate_limits`.

mod counts;
mod tiers;

use std::collections::HashSet;

use http::Method;
use regex_lite::{Regex, RegexBuilder};

pub use counts::{Counts, Report};
pub use tiers::Tiers;

use super::keys::KeyPart;
use super::root::Config;
use super::scaling::{AutoTuneKeys, Scaling, ScalingKeys};
use super::scope::StoreName;
use super::syntax::{
    As, Choice, Deserialize, Field, JsonSchema, Located, OneOf, Plain, Required, Section, Switch, Syntax,
};
use super::values::{Duration, DurationOrZero, HUGE, Networks, Statuses, Whole};
use crate::policy::limiter::{Algorithm, Rule};
use crate::policy::rate::{MAX_COUNT, Rate};
use crate::policy::{DAY, HOUR, Micros, auto_tune};
use counts::CountsSyntax;
use tiers::TiersKeys;

#[derive(Clone)]
pub struct Limit {
    pub rule: Rule,
    /// `None` if it counts requests.
    pub counts: Option<Counts>,
    pub key: Vec<KeyPart>,
    pub skip_missing_key: bool,
    pub applies_to: Option<Selector>,
    pub tiers: Option<Tiers>,
    pub exempt: Networks,
    pub count_statuses: Option<Statuses>,
    pub usage: bool,
    pub shadow: bool,
    pub warm_up: Option<Micros>,
    pub max_keys: Option<usize>,
    pub sharing: Option<Sharing>,
    pub scale_with_load: Option<Scaling>,
    pub auto_tune: Option<auto_tune::Settings>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Sharing {
    pub store: String,
    pub prefetch: bool,
    pub shards: u8,
    pub on_failure: OnStoreFailure,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnStoreFailure {
    Local,
    Allow,
    Deny,
}

impl Limit {
    /// Every part of a request that this limit reads.
    pub fn parts(&self) -> impl Iterator<Item = &KeyPart> {
        self.key.iter().chain(self.tiers.as_ref().map(|tiers| &tiers.by))
    }

    /// The highest cost that each of its rules can admit.
    pub fn capacity(&self) -> u64 {
        self.rules().map(|rule| rule.shard(self.shards() - 1, self.shards()).capacity()).min().unwrap_or(0)
    }

    pub fn shards(&self) -> u8 {
        self.sharing.as_ref().map_or(1, |sharing| sharing.shards)
    }

    fn rules(&self) -> impl Iterator<Item = Rule> {
        self.tiers.iter().flat_map(|tiers| &tiers.rules).filter_map(|(_, rule)| *rule).chain([self.rule])
    }
}

impl Config {
    /// The store through which gateways add up a limit's usage.
    pub fn usage_store(&self, limit: &str) -> Option<&String> {
        let own = self.rate_limits.get(limit).and_then(|limit| limit.sharing.as_ref()).map(|sharing| &sharing.store);
        own.or(self.fleet.as_ref().map(|fleet| &fleet.store))
    }
}

/// # Rate limit
///
/// A limit's counters are shared by all workers, and by all routes and upstreams that name it. A request is counted
/// against all of its limits or against none.
#[derive(Deserialize, JsonSchema)]
pub(super) struct LimitKeys {
    /// How many requests may pass in a period.
    #[serde(with = "As::<Required<Rate>>")]
    rate: Option<Rate>,
    /// How many requests that arrive together may pass. The default is the count in `rate` for a token bucket, and one
    /// second's worth for a leaky bucket. The window algorithms have no burst.
    #[serde(with = "As::<Option<Burst>>")]
    burst: Option<u64>,
    /// `token_bucket` allows a burst and holds the average. `leaky_bucket` makes requests wait so that they leave
    /// evenly spaced. `fixed_window` allows the count in each window; windows are aligned to the Unix epoch, and months
    /// to the UTC calendar. `sliding_window` never allows more than the count in any span of that length. The default
    /// is `fixed_window` for a period of a day or more, and otherwise `token_bucket`.
    #[serde(with = "As::<Option<OneOf<Algorithm>>>")]
    algorithm: Option<Algorithm>,
    /// What `rate` and `burst` count: requests, a model's tokens, bytes, or a cost that the upstream reports.
    #[serde(with = "As::<CountsSyntax>")]
    #[schemars(extend("default" = "requests"))]
    counts: Option<Counts>,
    /// What to count by. With no key, all requests share one counter.
    #[serde(with = "As::<Vec<KeyPart>>")]
    key: Vec<KeyPart>,
    /// Does not limit a request that has no value for any part of `key`. Otherwise the client's address is used. A
    /// request with an ambiguous value is always limited.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    skip_missing_key: bool,
    /// Limits only some of the requests on the routes that name this limit.
    #[serde(with = "As::<Option<Plain<Selector>>>")]
    applies_to: Option<Selector>,
    /// Lets a request wait up to this long for its turn, instead of being refused.
    #[serde(with = "As::<Option<MaxWait>>")]
    max_wait: Option<Micros>,
    /// Gives some callers a different rate.
    #[serde(with = "As::<Option<Plain<TiersKeys>>>")]
    tiers: Option<TiersKeys>,
    /// Clients in these networks are not limited. A peer that sends `X-Forwarded-For` and is not in `trusted_proxies`
    /// is never exempt.
    #[serde(with = "As::<Networks>")]
    exempt: Networks,
    /// Counts only requests that get one of these statuses, such as 401 for failed logins. Each request is counted when
    /// it arrives, and refunded if its status is another.
    #[serde(with = "As::<Option<Statuses>>")]
    count_statuses: Option<Statuses>,
    /// Records each caller's use by UTC day in `state_dir`, for `tidegate usage` and `GET /api/usage`.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    usage: bool,
    /// Counts and reports, but refuses nothing. This is like `limit_req_dry_run` in nginx.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    shadow: bool,
    /// After a start, or after being idle for this long, the limit begins at a third of its rate and reaches the full
    /// rate in this time.
    #[serde(with = "As::<Option<Duration>>")]
    warm_up: Option<Micros>,
    /// The most keys that are counted in memory. By default, all limits together may use a quarter of the memory. When
    /// the table is full, new keys share 32 overflow counters; a key that has not yet refilled is never dropped.
    #[serde(with = "As::<Option<Whole<usize, 1, HUGE>>>")]
    max_keys: Option<usize>,
    /// The store that holds the counters, so that all gateways share them. By default each gateway counts in its own
    /// memory.
    #[serde(with = "As::<Option<StoreName>>")]
    store: Option<String>,
    /// Takes tokens from the store in batches, so that most requests need no round trip. This never admits more than
    /// the limit allows, but may admit slightly fewer. It needs `store`.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    prefetch: bool,
    /// Splits each counter over this many Redis Cluster slots, to spread the load. The total stays exact. It needs
    /// `store`.
    #[serde(with = "As::<Whole<u8, 1, 128>>")]
    #[schemars(extend("default" = 1))]
    shards: u8,
    /// What to do while the store is down. With `local`, each gateway enforces its share of the limit and tells the
    /// store afterwards. `allow` passes every request and counts nothing. `deny` answers 503. It needs `store`.
    #[serde(with = "As::<OneOf<OnStoreFailure>>")]
    #[schemars(extend("default" = "local"))]
    on_store_failure: OnStoreFailure,
    /// Lowers the rate while the load is high, and raises it while the load is low. `true` uses the defaults.
    #[serde(with = "As::<Switch<ScalingKeys>>")]
    #[schemars(extend("default" = false))]
    scale_with_load: Option<Scaling>,
    /// Learns the best rate from the upstream's responses. It cannot be combined with `key` or `scale_with_load`.
    #[serde(with = "As::<Option<Located<Plain<AutoTuneKeys>>>>")]
    auto_tune: Option<(Field, AutoTuneKeys)>,
}

impl Section for LimitKeys {
    type Value = Limit;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        if !field.has("store") {
            field.forbid(&["prefetch", "shards", "on_store_failure"], "this needs `store`");
        }
        if !self.key.is_empty() || self.scale_with_load.is_some() {
            let message =
                "this learns what an upstream can take in all, so the limit can have no `key` or `scale_with_load`";
            field.forbid(&["auto_tune"], message);
        }
        if self.counts.is_some() {
            field.forbid(&["count_statuses", "auto_tune"], "this works only with `counts: requests`");
        }
        let inherited = Inherited { algorithm: self.algorithm, max_wait: self.max_wait };
        let tiers = self.tiers.and_then(|tiers| tiers.build(inherited));
        let rate = self.rate?;
        let auto_tune = self.auto_tune.and_then(|(written, keys)| keys.settings(&written, rate, self.shadow));
        let (prefetch, shards, on_failure) = (self.prefetch, self.shards, self.on_store_failure);
        let limit = Limit {
            rule: inherited.rule(rate, self.burst, field)?,
            counts: self.counts,
            key: self.key,
            skip_missing_key: self.skip_missing_key,
            applies_to: self.applies_to,
            tiers,
            exempt: self.exempt,
            count_statuses: self.count_statuses,
            usage: self.usage,
            shadow: self.shadow,
            warm_up: self.warm_up,
            max_keys: self.max_keys,
            sharing: self.store.map(|store| Sharing { store, prefetch, shards, on_failure }),
            scale_with_load: self.scale_with_load,
            auto_tune,
        };
        let least = limit.rules().map(|rule| rule.capacity().min(rule.rate.count)).min()?;
        if least < limit.shards().into() {
            return field
                .child("shards")?
                .error(format_args!("a count or burst of {least} cannot be split that many ways"));
        }
        Some(limit)
    }
}

/// # Request selector
///
/// Questions to the rate limit service have no path, so they are always limited.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Selector {
    /// Limits only requests whose decoded path matches this regular expression. Letter case is ignored.
    #[serde(with = "As::<Option<SelectorRegex>>")]
    pub regex: Option<Regex>,
    /// Limits only requests with one of these methods.
    #[serde(with = "As::<Vec<Method>>")]
    pub methods: Vec<Method>,
}

pub(super) struct SelectorRegex;

impl Syntax for SelectorRegex {
    type Value = Regex;
    const NAME: &str = "regex";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|text| RegexBuilder::new(text).case_insensitive(true).dot_matches_new_line(true).build())
    }
}

type Burst = Whole<u64, 1, MAX_COUNT>;

impl Syntax for Rate {
    type Value = Self;
    const NAME: &str = "rate";

    fn read(field: &Field) -> Option<Self> {
        field.parse(str::parse)
    }
}

pub(super) struct MaxWait;

impl Syntax for MaxWait {
    type Value = Micros;
    const NAME: &str = "duration, 0s to 1h";

    fn read(field: &Field) -> Option<Self::Value> {
        let wait = field.read::<DurationOrZero>()?;
        if wait > HOUR { field.error("must be at most 1h") } else { Some(wait) }
    }
}

impl Choice for Algorithm {
    fn choices() -> Vec<(&'static str, Self)> {
        Self::ALL.map(|algorithm| (algorithm.name(), algorithm)).to_vec()
    }
}

impl Choice for OnStoreFailure {
    fn choices() -> Vec<(&'static str, Self)> {
        vec![("local", Self::Local), ("allow", Self::Allow), ("deny", Self::Deny)]
    }
}

/// The settings that a limit shares with its tiers.
#[derive(Clone, Copy)]
struct Inherited {
    algorithm: Option<Algorithm>,
    max_wait: Option<Micros>,
}

impl Inherited {
    /// `section` is the limit or the tier that has this `rate` and `burst`.
    fn rule(self, rate: Rate, burst: Option<u64>, section: &Field) -> Option<Rule> {
        let default = if rate.is_quota() { Algorithm::FixedWindow } else { Algorithm::TokenBucket };
        let rule = Rule { algorithm: self.algorithm.unwrap_or(default), rate, burst, max_wait: self.max_wait };
        match check_burst(&rule) {
            Ok(()) => Some(rule),
            Err(why) => section.child("burst")?.error(why),
        }
    }
}

pub fn check_burst(rule: &Rule) -> Result<(), String> {
    match rule.burst {
        Some(_) if !rule.algorithm.is_bucket() => {
            Err(format!("a {} has no burst; remove it, or write `algorithm: token_bucket`", rule.algorithm.name()))
        }
        Some(burst) if !(1..=MAX_COUNT).contains(&burst) => {
            Err(format!("expected a whole number from 1 to {MAX_COUNT}"))
        }
        Some(burst) if burst > rule.rate.count_in(10 * 366 * DAY) => {
            Err("at this rate the bucket would take more than ten years to fill".to_owned())
        }
        _ => Ok(()),
    }
}

/// Reports limits that nothing uses, and `param:` keys that no route has.
pub(super) fn check_use(config: &Config, file: &Field) {
    let routes = || config.routes.values();
    let on_upstreams = config.upstreams.values().flat_map(|upstream| &upstream.rate_limits);
    let used: HashSet<&String> = routes().flat_map(|route| &route.rate_limits).chain(on_upstreams).collect();
    let params: HashSet<&str> = routes().flat_map(|route| route.pattern.params()).map(|(_, name)| name).collect();
    for (name, field) in file.entries_of("rate_limits") {
        let Some(limit) = config.rate_limits.get(&name) else { continue };
        if !used.contains(&name) {
            if !file.has("rate_limit_service") {
                field.warn("no route or upstream names this limit, so it limits nothing");
            }
            continue;
        }
        for part in limit.parts() {
            if let KeyPart::Param(param) = part
                && !params.contains(&**param)
            {
                field.report(format_args!("`param:{param}`: no route's path has {{{param}}}"));
            }
        }
    }
}
