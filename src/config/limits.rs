//! `rate_limits`.

use std::collections::HashSet;
use std::sync::Arc;

use http::Method;
use regex_lite::{Regex, RegexBuilder};

use super::keys::{self, KeyPart};
use super::reader::{Field, Section};
use super::routes::Route;
use super::scaling::{self, Scaling};
use super::tier_file::{self, TierFile};
use super::top::{Named, Scope};
use super::values::{self, Networks, Statuses, boolean, duration, duration_or_zero, whole};
use crate::policy::limiter::{Algorithm, Rule};
use crate::policy::rate::{MAX_COUNT, Rate};
use crate::policy::{DAY, HOUR, Micros, auto_tune};

#[derive(Clone)]
pub struct Limit {
    pub rule: Rule,
    pub key: Vec<KeyPart>,
    pub skip_missing_key: bool,
    pub applies_to: Option<Selector>,
    pub tiers: Option<Tiers>,
    pub exempt: Networks,
    pub count_statuses: Option<Statuses>,
    pub shadow: bool,
    pub warm_up: Option<Micros>,
    pub max_keys: Option<usize>,
    pub sharing: Option<Sharing>,
    pub scale_with_load: Option<Scaling>,
    pub auto_tune: Option<auto_tune::Settings>,
}

/// Some of the requests of a limit's routes.
#[derive(Clone)]
pub struct Selector {
    pub regex: Option<Regex>,
    /// Empty for any.
    pub methods: Vec<Method>,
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

#[derive(Clone)]
pub struct Tiers {
    pub by: KeyPart,
    /// `None` is `unlimited`.
    pub rules: Vec<(String, Option<Rule>)>,
    pub file: Option<Arc<TierFile>>,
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

/// What a limit's tiers inherit from it.
#[derive(Clone, Copy)]
struct Shape {
    algorithm: Option<Algorithm>,
    max_wait: Option<Micros>,
}

pub(super) fn read(field: &Field, scope: &Scope) -> Option<Limit> {
    field.section(|limit| {
        let algorithms = Algorithm::ALL.map(|algorithm| (algorithm.name(), algorithm));
        let max_wait = |field: &Field| match duration_or_zero(field)? {
            wait if wait > HOUR => field.error("must be at most 1h"),
            wait => Some(wait),
        };
        let shape = Shape {
            algorithm: limit.optional("algorithm", |field| field.choice(&algorithms)),
            max_wait: limit.optional("max_wait", max_wait),
        };
        let rule = read_rule(limit, shape);
        let key = limit.list("key", |part| keys::read_part(part, scope));
        let skip_missing_key = limit.optional("skip_missing_key", boolean).unwrap_or(false);
        let applies_to = limit.optional("applies_to", |selector| selector.section(read_selector));
        let tiers = limit.optional("tiers", |tiers| tiers.section(|tiers| read_tiers(tiers, shape, scope)));
        let exempt = limit.optional("exempt", values::networks).unwrap_or_default();
        let count_statuses = limit.optional("count_statuses", values::statuses);
        let shadow = limit.optional("shadow", boolean).unwrap_or(false);
        let warm_up = limit.optional("warm_up", duration);
        let max_keys = limit.optional("max_keys", whole(1..=usize::MAX >> 16));
        let sharing = read_sharing(limit, scope);
        let scale_with_load = limit.optional("scale_with_load", scaling::read);
        let auto_tune = limit.optional("auto_tune", |field| match key.is_empty() && scale_with_load.is_none() {
            true => field.section(|tune| scaling::read_auto_tune(tune, rule.map(|rule| rule.rate), shadow)),
            false => field.error(
                "this learns what an upstream can take in all, so the limit can have no `key` or `scale_with_load`",
            ),
        });
        let read = Limit {
            rule: rule?,
            key,
            skip_missing_key,
            applies_to,
            tiers,
            exempt,
            count_statuses,
            shadow,
            warm_up,
            max_keys,
            sharing,
            scale_with_load,
            auto_tune,
        };
        match read.rules().map(|rule| rule.capacity().min(rule.rate.count)).min() {
            Some(least) if least < read.shards().into() => {
                limit.field("shards")?.error(format_args!("a count or burst of {least} cannot be split that many ways"))
            }
            _ => Some(read),
        }
    })
}

fn read_selector(selector: &Section) -> Option<Selector> {
    let compile = |text: &str| RegexBuilder::new(text).case_insensitive(true).dot_matches_new_line(true).build();
    Some(Selector {
        regex: selector.optional("regex", |regex| regex.parse(compile)),
        methods: selector.list("methods", values::method),
    })
}

fn read_sharing(limit: &Section, scope: &Scope) -> Option<Sharing> {
    let Some(store) = limit.field("store") else {
        let written = ["prefetch", "shards", "on_store_failure"].map(|key| limit.field(key));
        return written.into_iter().flatten().next()?.error("this needs `store`");
    };
    let choices = [("local", OnStoreFailure::Local), ("allow", OnStoreFailure::Allow), ("deny", OnStoreFailure::Deny)];
    Some(Sharing {
        prefetch: limit.optional("prefetch", boolean).unwrap_or(false),
        shards: limit.optional("shards", whole(1..=128)).unwrap_or(1),
        on_failure: limit.optional("on_store_failure", |field| field.choice(&choices)).unwrap_or(OnStoreFailure::Local),
        store: store.reference("store", &scope.stores)?,
    })
}

fn read_rule(section: &Section, shape: Shape) -> Option<Rule> {
    let burst = section.optional("burst", whole(1..=MAX_COUNT));
    let rule = rule_of(section.required("rate", |rate| rate.parse(str::parse))?, burst, shape);
    check_burst(&rule).map_or_else(|why| section.field("burst")?.error(why), |()| Some(rule))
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

fn rule_of(rate: Rate, burst: Option<u64>, Shape { algorithm, max_wait }: Shape) -> Rule {
    let usual = if rate.is_quota() { Algorithm::FixedWindow } else { Algorithm::TokenBucket };
    Rule { algorithm: algorithm.unwrap_or(usual), rate, burst, max_wait }
}

fn read_tiers(tiers: &Section, shape: Shape, scope: &Scope) -> Option<Tiers> {
    let read_tier = |field: &Field| {
        if field.is_map() {
            return field.section(|tier| read_rule(tier, shape)).map(Some);
        }
        field.parse(|text| match text.eq_ignore_ascii_case("unlimited") {
            true => Ok(None),
            false => text.parse().map(|rate| Some(rule_of(rate, None, shape))),
        })
    };
    let by = tiers.required("by", |part| keys::read_part(part, scope));
    let rates = tiers.required("rates", |rates| Some(rates.entries())).unwrap_or_default();
    let rules: Vec<_> = rates.iter().map(|(name, field)| ((*name).to_owned(), read_tier(field).flatten())).collect();
    let file =
        tiers.optional("file", |file| tier_file::read(file, rules.iter().map(|(name, _)| name.clone()).collect()));
    Some(Tiers { by: by?, rules, file })
}

/// Reports limits that would not do what their author meant.
pub(super) fn check_use(file: &Section, scope: &Scope, routes: &Named<Route>) {
    let routes = || routes.values().flatten();
    let on_upstreams = scope.upstreams.values().flatten().flat_map(|upstream| &upstream.rate_limits);
    let used: HashSet<&String> = routes().flat_map(|route| &route.rate_limits).chain(on_upstreams).collect();
    let params: HashSet<&str> = routes().flat_map(|route| route.pattern.params()).map(|(_, name)| name).collect();
    for (name, field) in file.field("rate_limits").map(|limits| limits.entries()).unwrap_or_default() {
        let Some(Some(limit)) = scope.rate_limits.get(name) else { continue };
        if !used.contains(&name.to_owned()) {
            if file.field("rate_limit_service").is_none() {
                field.warn("no route or upstream names this limit, so it limits nothing");
            }
            continue;
        }
        for part in limit.parts() {
            if let KeyPart::Param(param) = part
                && !params.contains(&**param)
            {
                field.error::<()>(format_args!("`param:{param}`: no route's path has {{{param}}}"));
            }
        }
    }
}
