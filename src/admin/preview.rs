//! What an override would change, in the terms that an operator sees: the rates and states in force, before and after.

use serde::Serialize;

use crate::config::{breakers, flags, limits};
use crate::features::rate_limit::{Limit, tier_label};
use crate::runtime::Snapshot;
use crate::runtime::findings::words::scaled_rate;
use crate::runtime::overrides::Overrides;

/// By name, each value as text.
type Settings = Vec<(String, String)>;

#[derive(Serialize)]
pub struct Effect {
    what: String,
    before: String,
    after: String,
}

/// The settings of one flag, limit or breaker that would differ under `next`.
pub fn effects(kind: &str, name: &str, snapshot: &Snapshot, next: &Overrides) -> Vec<Effect> {
    let [before, after] =
        [&snapshot.overrides, next].map(|all| settings(kind, name, snapshot, all).unwrap_or_default());
    let pairs = before.into_iter().zip(after).filter(|(before, after)| before != after);
    pairs.map(|((what, before), (_, after))| Effect { what, before, after }).collect()
}

fn settings(kind: &str, name: &str, snapshot: &Snapshot, overrides: &Overrides) -> Option<Settings> {
    let Snapshot { config, components, .. } = snapshot;
    match kind {
        "flags" => {
            let is_triggered = components.flags.get(name)?.is_triggered();
            Some(of_flag(&overrides.flag(name, config.flags.get(name)?), is_triggered))
        }
        "rate_limits" => {
            Some(of_limit(&overrides.limit(name, config.rate_limits.get(name)?), components.limits.get(name)?))
        }
        "circuit_breakers" => Some(of_breaker(&overrides.breaker(name, config.circuit_breakers.get(name)?))),
        _ => None,
    }
}

fn of_flag(flag: &flags::Flag, is_triggered: bool) -> Settings {
    let share = format!("{}% of callers", flag.percent);
    let is_on = flag.enabled || (is_triggered && flag.when.is_some());
    vec![
        ("State".to_owned(), if is_on { format!("on for {share}") } else { "off".to_owned() }),
        ("Share".to_owned(), share),
        ("Its trigger".to_owned(), if flag.when.is_some() { "in use" } else { "ignored" }.to_owned()),
    ]
}

fn of_limit(limit: &limits::Limit, live: &Limit) -> Settings {
    let factor = if limit.auto_tune.is_some() { live.factor() } else { live.factor() / live.tuned_share() };
    let mut settings = vec![("Rate".to_owned(), scaled_rate(limit.rule.rate, factor))];
    if limit.rule.algorithm.is_bucket() {
        settings.push(("Burst".to_owned(), limit.rule.scaled(factor).capacity().to_string()));
    }
    if let Some(tiers) = &limit.tiers {
        for (index, (_, rule)) in tiers.rules.iter().enumerate() {
            let what = format!("Rate of tier {}", tier_label(tiers, index));
            settings.extend(rule.map(|rule| (what, scaled_rate(rule.rate, factor))));
        }
    }
    settings.push(("auto_tune".to_owned(), if limit.auto_tune.is_some() { "on" } else { "off" }.to_owned()));
    settings
}

fn of_breaker(breaker: &breakers::Breaker) -> Settings {
    let mode = breaker.settings.forced.map_or("automatic".to_owned(), |state| format!("held {}", state.name()));
    vec![("Mode".to_owned(), mode)]
}
