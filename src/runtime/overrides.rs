//! Changes that operators have made through the admin API. They are applied on top of the config at every reload, saved
//! in `state_dir`, and shared with the fleet. When two change the same thing, the later one wins.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Gateway;
use crate::base::{clock, state};
use crate::config::{breakers, flags, limits};
use crate::features::rate_limit::tier_label;
use crate::policy::breaker::State;
use crate::policy::limiter::Rule;
use crate::policy::{DAY, Micros};
use crate::telemetry::events::{self, Kind};

const FILE: &str = "overrides.json";
const FORMAT: u32 = 1;
/// An override that has ended is remembered this long, so that a gateway that was away does not bring it back.
pub(super) const REMEMBERED_FOR: Micros = 30 * DAY;

/// By the path under `/api`, such as `flags/NAME`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Overrides(pub BTreeMap<String, Override>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Override {
    /// `None` sets it back to the config.
    pub change: Option<Change>,
    pub at: Micros,
    pub until: Option<Micros>,
    /// The caller's address, and the gateway that was asked.
    pub by: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Flag {
        enabled: Option<bool>,
        percent: Option<f64>,
    },
    Limit {
        rate: Option<String>,
        burst: Option<u64>,
        /// Rates, by the labels of their tiers.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        tiers: BTreeMap<String, String>,
    },
    Breaker {
        is_open: bool,
    },
    /// Each gateway that receives this before it expires resets the breaker once.
    ResetBreaker,
    /// A server gets no new requests.
    Drained,
}

impl Override {
    fn order(&self) -> (Micros, &str, bool) {
        (self.at, &self.by, self.change.is_none())
    }

    pub(super) fn is_later_than(&self, other: Option<&Self>) -> bool {
        other.is_none_or(|other| self.order() > other.order())
    }

    fn describe(&self, path: &str) -> String {
        let until = self.until.filter(|_| self.change != Some(Change::ResetBreaker));
        let until = until.map(|time| format!(", until {}", clock::timestamp(time))).unwrap_or_default();
        format!("{} by {}{until}", self.summary(path), self.by)
    }

    /// Such as `flag lite turned on`.
    pub(super) fn summary(&self, path: &str) -> String {
        let (kind, name) = path.split_once('/').unwrap_or_default();
        let server = name.split_once("/servers/").filter(|_| kind == "upstreams");
        let listed = |parts: [Option<String>; 2]| parts.into_iter().flatten().collect::<Vec<_>>().join(" and ");
        let what = match &self.change {
            None if server.is_some() => "put back into use".to_owned(),
            None => "set back to the file".to_owned(),
            Some(Change::Drained) => "drained".to_owned(),
            Some(Change::Flag { enabled, percent }) => listed([
                enabled.map(|on| format!("turned {}", if on { "on" } else { "off" })),
                percent.map(|percent| format!("set to {percent}%")),
            ]),
            Some(Change::Limit { rate, burst, tiers }) => {
                let burst = burst.map(|burst| format!("a burst of {burst}"));
                let tiers = tiers.iter().map(|(tier, rate)| format!("{rate} for tier {tier}"));
                format!("set to {}", rate.iter().cloned().chain(burst).chain(tiers).collect::<Vec<_>>().join(" and "))
            }
            Some(Change::Breaker { is_open }) => format!("forced {}", if *is_open { "open" } else { "closed" }),
            Some(Change::ResetBreaker) => return format!("circuit breaker {name} reset"),
        };
        if let Some((upstream, address)) = server {
            return format!("server {address} of upstream {upstream} {what}");
        }
        format!("{} {name} {what}", kind.trim_end_matches('s').replace('_', " "))
    }
}

impl Overrides {
    pub(super) fn load(state_dir: &Path) -> anyhow::Result<Self> {
        let (mut overrides, damage) = state::recover::<Self>(&state_dir.join(FILE), FORMAT)?;
        if let Some(damage) = damage {
            events::trouble(Kind::Override, "state_dir", damage);
        }
        overrides.end_expired(clock::now());
        Ok(overrides)
    }

    pub fn in_force(&self) -> impl Iterator<Item = (&String, &Override)> {
        self.0.iter().filter(|(_, each)| !matches!(each.change, None | Some(Change::ResetBreaker)))
    }

    pub fn get(&self, kind: &str, name: &str) -> Option<&Override> {
        self.0.get(&format!("{kind}/{name}")).filter(|each| each.change.is_some())
    }

    pub fn flag(&self, name: &str, file: &flags::Flag) -> flags::Flag {
        let mut flag = file.clone();
        if let Some(Change::Flag { enabled, percent }) = self.change("flags", name) {
            flag.when.take_if(|_| enabled.is_some());
            (flag.enabled, flag.percent) = (enabled.unwrap_or(flag.enabled), percent.unwrap_or(flag.percent));
        }
        flag
    }

    pub fn limit(&self, name: &str, file: &limits::Limit) -> limits::Limit {
        let mut limit = file.clone();
        if let Some(Change::Limit { rate, burst, tiers: rates }) = self.change("rate_limits", name) {
            let rule = changed_rule(file.rule, rate.as_deref(), burst.filter(|_| file.rule.algorithm.is_bucket()));
            limit.rule = rule.unwrap_or(file.rule);
            limit.auto_tune.take_if(|_| rate.is_some());
            if let Some(tiers) = &mut limit.tiers {
                for index in 0..tiers.rules.len() {
                    let rate = rates.get(&tier_label(tiers, index));
                    if let (Some(rate), Some(rule)) = (rate, &mut tiers.rules[index].1) {
                        *rule = changed_rule(*rule, Some(rate), None).unwrap_or(*rule);
                    }
                }
            }
        }
        limit
    }

    pub fn breaker(&self, name: &str, file: &breakers::Breaker) -> breakers::Breaker {
        let mut breaker = file.clone();
        if let Some(Change::Breaker { is_open }) = self.change("circuit_breakers", name) {
            breaker.settings.forced = Some(if *is_open { State::Open } else { State::Closed });
        }
        breaker
    }

    /// The addresses of an upstream's servers that are drained.
    pub(super) fn drained(&self, upstream: &str) -> BTreeSet<String> {
        let prefix = server_path(upstream, "");
        self.in_force().filter_map(|(path, _)| path.strip_prefix(&prefix)).map(str::to_owned).collect()
    }

    fn change(&self, kind: &str, name: &str) -> Option<&Change> {
        self.get(kind, name)?.change.as_ref()
    }

    /// Returns the paths of the overrides that this call has ended.
    fn end_expired(&mut self, now: Micros) -> Vec<String> {
        self.0.retain(|_, each| each.change.is_some() || now < each.until.unwrap_or(each.at) + REMEMBERED_FOR);
        let expired = self.0.iter_mut().filter(|(_, each)| each.until.is_some_and(|until| now >= until));
        expired
            .filter_map(|(path, each)| {
                each.change.take().filter(|change| *change != Change::ResetBreaker).map(|_| path.clone())
            })
            .collect()
    }
}

pub fn server_path(upstream: &str, address: &str) -> String {
    format!("upstreams/{upstream}/servers/{address}")
}

/// A burst that is not given keeps its proportion to the rate.
pub fn changed_rule(file: Rule, rate: Option<&str>, burst: Option<u64>) -> Result<Rule, String> {
    let rate = rate.map_or(Ok(file.rate), str::parse).map_err(|why| format!("`rate`: {why}"))?;
    let scaled = file.scaled(rate.per_second() / file.rate.per_second()).burst;
    let rule = Rule { rate, burst: burst.or(scaled), ..file };
    limits::check_burst(&rule).map(|()| rule).map_err(|why| format!("`burst`: {why}"))
}

impl Gateway {
    /// Returns false if the override was applied but could not be saved.
    pub async fn set_override(&self, path: String, change: Option<Change>, ttl: Option<Micros>, caller: &str) -> bool {
        let (snapshot, now) = (self.snapshot.load_full(), clock::now());
        // Later than what it replaces, even if that came from a gateway whose clock is ahead.
        let at = snapshot.overrides.0.get(&path).map_or(now, |earlier| now.max(earlier.at + 1));
        let by = self.operator(caller);
        self.merge_overrides(vec![(path, Override { change, at, until: ttl.map(|ttl| now + ttl), by })]).await
    }

    /// Who made a change: the caller and, in a fleet, the gateway that was asked.
    pub fn operator(&self, caller: &str) -> String {
        if self.snapshot.load().config.fleet.is_some() {
            format!("{caller} on {}", self.name())
        } else {
            caller.to_owned()
        }
    }

    /// Applies each of `news` that is later than the override that it replaces, and ends those that have expired.
    pub(super) async fn merge_overrides(&self, news: Vec<(String, Override)>) -> bool {
        let _changing = self.changing.lock().await;
        let (old, now) = (self.snapshot.load_full(), clock::now());
        let mut overrides = old.overrides.clone();
        for (path, new) in news.into_iter().filter(|(path, new)| new.is_later_than(old.overrides.0.get(path))) {
            let name = path.split_once('/').unwrap_or_default().1;
            if new.until.is_none_or(|until| now < until) {
                events::notice(Kind::Override, name, new.describe(&path));
                let reset = old.components.breakers.get(name).filter(|_| new.change == Some(Change::ResetBreaker));
                if let Some(breaker) = reset {
                    breaker.reset(now);
                }
            }
            overrides.0.insert(path, new);
        }
        for path in overrides.end_expired(now) {
            events::notice(
                Kind::Override,
                path.split_once('/').unwrap_or_default().1,
                format!("the override of {path} has expired"),
            );
        }
        let needs_saving = overrides.0.keys().any(|path| !path.starts_with("resets/"));
        self.swap_in(old.loaded.clone(), overrides.clone());
        let saved =
            if needs_saving { state::save(old.config.state_dir.join(FILE), FORMAT, &overrides).await } else { Ok(()) };
        if let Err(why) = &saved {
            let message =
                format!("overrides are in force but will not outlast a restart: cannot write to `state_dir`: {why}");
            events::trouble(Kind::Override, "state_dir", message);
        }
        saved.is_ok()
    }

    pub(super) async fn end_expired_overrides(&self, now: Micros) {
        let has_expired = |each: &Override| each.change.is_some() && each.until.is_some_and(|until| now >= until);
        if self.snapshot.load().overrides.0.values().any(has_expired) {
            self.merge_overrides(Vec::new()).await;
        }
    }
}
