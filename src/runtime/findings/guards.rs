//! Findings about breakers, load shedding, rate limits and flags.

use serde_json::{Value, json};

use super::routes::fallbacks_in_use;
use super::words::{capitalized, rate, scaled_rate, sentences, some_of};
use super::{Facts, Finding, Severity};
use crate::config::concurrency::PRIORITIES;
use crate::features::rate_limit::{Decision, Limit, Tier};
use crate::http::Cause;
use crate::http::routing::masking;
use crate::net::pressure;
use crate::policy::breaker::State;
use crate::policy::rate::{MAX_COUNT, Rate};
use crate::telemetry::reasons::Group;
use crate::telemetry::shedding::Shedding;
use crate::telemetry::traffic::Counter;

pub(super) fn breakers(facts: &Facts) -> Vec<Finding> {
    let mut found = Vec::new();
    for (name, breaker) in &facts.snapshot.components.breakers {
        let state = breaker.state(facts.now);
        if state == State::Closed {
            continue;
        }
        let open = breaker.circuits().into_iter().filter(|circuit| circuit.state(facts.now) != State::Closed);
        let guarded: Vec<_> = open.map(|circuit| circuit.guarded.clone()).collect();
        let (kind, cause) = match breaker.config.settings.forced {
            Some(_) => ("breaker_held_open", "An override holds it open."),
            None => ("breaker_open", "It closes by itself once its probes succeed."),
        };
        let title = format!("Breaker {name} is {}", state.name().replace('_', "-"));
        let scope = guarded.iter().any(|each| each != name).then(|| format!("This is for {}.", some_of(&guarded)));
        let detail = sentences([what_clients_get(facts, &guarded), scope, Some(cause.to_owned())]);
        found.push(Finding::new(kind, name, Severity::Failed, title, detail).alerting("TidegateBreakerOpen", true));
    }
    found
}

/// For the routes behind some circuits. A circuit guards an upstream or a route, or one endpoint or server of that.
fn what_clients_get(facts: &Facts, circuits: &[String]) -> Option<String> {
    let owners = circuits.iter().filter_map(|circuit| Some(circuit.split(' ').next()?.trim_end_matches(':')));
    let guarded: Vec<_> = owners.collect();
    let mut answers = Vec::new();
    for (route, recent) in facts.active_routes() {
        if !guarded.iter().any(|name| *name == route.name() || route.config.upstreams().any(|own| own == name)) {
            continue;
        }
        let refusals = recent.tally.reasons_in(Group::Refused);
        let is_refused = refusals.iter().any(|(reason, _)| reason.name == Cause::BreakerOpen.facts().name);
        let got: Vec<_> =
            fallbacks_in_use(facts, route, recent).into_iter().chain(is_refused.then(|| "a 503".to_owned())).collect();
        if !got.is_empty() {
            answers.push(format!("clients of {} get {}", route.name(), got.join(", or ")));
        }
    }
    (!answers.is_empty()).then(|| format!("{}.", capitalized(&some_of(&answers))))
}

pub(super) fn shedding(facts: &Facts) -> Vec<Finding> {
    let bulkheads = facts.snapshot.components.bulkheads().filter_map(|bulkhead| {
        shed_by(facts, &bulkhead.shedding, || format!("It takes {} at once.", bulkhead.standing().limit))
    });
    let own = shed_by(facts, &pressure::SHEDDING, || "It is short of memory, files or CPU.".to_owned());
    own.into_iter().chain(bulkheads).collect()
}

fn shed_by(facts: &Facts, shedding: &Shedding, why: impl FnOnce() -> String) -> Option<Finding> {
    let subject = shedding.subject();
    if shedding.latest() == 0 {
        return None;
    }
    let rates =
        PRIORITIES.map(|(priority, _)| (priority, facts.traffic.meters.per_second(Counter::Shed, subject, priority)));
    let total: f64 = rates.iter().map(|(_, per_second)| per_second).sum();
    if total == 0.0 && !shedding.is_lasting() {
        return None;
    }
    let culprits = shedding.culprits();
    let (what, why) = if culprits.is_empty() {
        ("is overloaded", why())
    } else {
        (
            "holds back some requests",
            sentences(culprits.iter().map(|each| Some(format!("The {each} {}.", each.reason())))),
        )
    };
    let shed = rates.iter().filter(|(_, per_second)| *per_second > 0.0);
    let shed: Vec<_> = shed.map(|(priority, per_second)| format!("{priority} {}", rate(*per_second))).collect();
    let title = format!("{} {what}: {} shed", capitalized(subject), rate(total));
    let detail = sentences([Some(why), (total > 0.0).then(|| format!("Shed by priority: {}.", shed.join(", ")))]);
    let finding = Finding::new("shedding", subject, Severity::Refused, title, detail);
    Some(finding.alerting("TidegateShedding", shedding.is_lasting()).sized(total as u64))
}

/// The causes of refusal for which this file has a finding at the moment.
pub(super) fn explained_causes(facts: &Facts) -> Vec<Cause> {
    let is_limiting = facts.snapshot.components.limits.values().any(|limit| refusals_per_second(facts, limit) > 0.0);
    let limited = is_limiting.then_some(Cause::RateLimited);
    limited.into_iter().chain((!shedding(facts).is_empty()).then_some(Cause::Overloaded)).collect()
}

fn refusals_per_second(facts: &Facts, limit: &Limit) -> f64 {
    facts.traffic.meters.per_second(Counter::Decisions, &limit.name, Decision::Refused.name())
}

pub(super) fn limits(facts: &Facts) -> Vec<Finding> {
    let mut found = Vec::new();
    for (name, limit) in &facts.snapshot.components.limits {
        let refused = refusals_per_second(facts, limit);
        if refused == 0.0 {
            continue;
        }
        let caller = limit.most_refused().into_iter().find(|caller| caller.lately() > 0);
        let label = caller.as_ref().and_then(|caller| caller.tier.as_ref());
        let tier = limit.all_tiers().find(|tier| tier.label.as_ref() == label);
        let allowance = tier.map(|tier| {
            let subject = label.map_or("It".to_owned(), |label| format!("Its tier {label}"));
            format!("{subject} allows {}.", scaled_rate(tier.rule.rate, limit.factor()))
        });
        let most = caller.as_ref().map(|caller| masking::caller(&limit.config.key, &caller.key));
        let most = most.filter(|_| !limit.config.key.is_empty()).map(|caller| format!("Most refused: {caller}."));
        let title = format!("Limit {name} refuses {}", rate(refused));
        let finding = Finding::new("rate_limit", name, Severity::Refused, title, sentences([allowance, most]));
        found.push(Finding { suggestion: tier.map(|tier| doubled(limit, tier)), ..finding.sized(refused as u64) });
    }
    found
}

/// The change that doubles what a tier allows at the moment.
fn doubled(limit: &Limit, tier: &Tier) -> Value {
    let times = |factor: f64| {
        let count = ((tier.rule.rate.count as f64 * factor).ceil() as u64).min(MAX_COUNT);
        Rate { count, ..tier.rule.rate }.to_string()
    };
    match &tier.label {
        Some(label) => json!({"tiers": {label: times(2.0)}}),
        // An override of the base rate turns `auto_tune` off, so it has to start from the tuned rate.
        None => json!({"rate": times(2.0 * limit.tuned_share())}),
    }
}

pub(super) fn flags(Facts { snapshot, .. }: &Facts) -> Vec<Finding> {
    let mut found = Vec::new();
    for (name, flag) in snapshot.components.flags.iter().filter(|(_, flag)| flag.is_on()) {
        let cause = if flag.is_triggered() {
            "Its trigger turned it on."
        } else if snapshot.config.flags[name].enabled {
            "The config turns it on."
        } else {
            // The override has a finding of its own.
            continue;
        };
        let title = format!("Flag {name} is on for {}% of callers", flag.config.percent);
        let finding = Finding::new("flag", name, Severity::Degraded, title, cause.to_owned());
        found.push(Finding { suggestion: Some(json!({"enabled": false})), ..finding });
    }
    found
}
