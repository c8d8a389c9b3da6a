//! Each guard in a line of words.

use crate::config::breakers::{Breaker, BreakerScope};
use crate::config::cache::Cache;
use crate::config::compress::{Compress, Encoding};
use crate::config::concurrency::{Concurrency, PRIORITIES};
use crate::config::flags;
use crate::config::keys::KeyPart;
use crate::features::fallback::flag::Flag;
use crate::features::fallback::stale::rules::is_harmless;
use crate::features::metering::{Estimate, calls_model, estimate_for};
use crate::features::rate_limit::Limit;
use crate::http::routing::Request;
use crate::http::routing::keys::{Key, Routed};
use crate::http::routing::selector::selects;
use crate::policy::concurrency::{self, Priority};
use crate::policy::metering::ModelRequest;
use crate::tools::analysis::report::{counted, length};
use crate::tools::analysis::secrets;

pub fn flag(name: &str, config: &flags::Flag, routed: Routed) -> String {
    let mut key = Key::new();
    routed.write_key(&config.key, &mut key);
    let state = match (config.enabled, &config.when) {
        (true, _) => "on",
        (false, Some(_)) => "off until its `when` holds",
        (false, None) => "off",
    };
    match (config.percent < 100.0).then(|| Flag::new(name, config.clone(), None).covers(&key)) {
        None => format!("{name}: {state}"),
        Some(true) => format!("{name}: {state}; this caller is among its {}%", config.percent),
        Some(false) => format!("{name}: {state}; this caller is not among its {}%", config.percent),
    }
}

pub fn limit(limit: &Limit, routed: Routed, cost: u64) -> String {
    let config = &limit.config;
    let Some(charge) = limit.charge_for(routed, cost) else {
        if config.applies_to.as_ref().is_some_and(|selector| !selects(selector, routed.request)) {
            return "its `applies_to` leaves this request out".to_owned();
        }
        if config.skip_missing_key && routed.lacks_all(&config.key) {
            return "the request has no key, so it is not limited".to_owned();
        }
        let tier = limit.tier(limit.tier_value(routed).as_deref());
        return if tier.is_none() { "the caller's tier is unlimited" } else { "the address is exempt" }.to_owned();
    };
    let rule = charge.tier.rule;
    let mut facts = vec![format!("{} {}", rule.algorithm.name(), rule.rate)];
    facts.extend(rule.algorithm.is_bucket().then(|| format!("burst {}", rule.capacity())));
    facts.extend(charge.tier.label.as_ref().map(|tier| format!("tier {tier}")));
    facts.extend((cost > 1).then(|| format!("cost {cost}")));
    facts.extend(rule.max_wait.map(|wait| format!("waits up to {}", length(wait))));
    facts.extend(config.sharing.as_ref().map(|sharing| format!("on store {}", sharing.store)));
    let options = [
        (config.count_statuses.is_some(), "charged only for `count_statuses`"),
        (config.warm_up.is_some(), "warms up"),
        (config.scale_with_load.is_some(), "scales with load"),
        (config.auto_tune.is_some(), "tunes itself"),
        (limit.is_saved(), "saved across restarts"),
        (config.shadow, "in shadow"),
    ];
    facts.extend(options.into_iter().filter(|(is_on, _)| *is_on).map(|(_, words)| words.to_owned()));
    let missing = config.key.iter().filter(|part| **part != KeyPart::Ip && routed.value(part).is_none());
    let missing: String = missing.map(|part| format!(" (it has no {part})")).collect();
    format!("{}; key: {}{missing}", facts.join(", "), secrets::caller(routed, &config.key, None))
}

/// `None` for a limit that counts requests.
pub fn counts(limit: &Limit, request: &Request, body: &str, route_cost: u64) -> Option<String> {
    let counted = limit.config.counts.as_ref()?;
    let call = calls_model(request).then(|| ModelRequest::read(body.as_bytes()));
    Some(match estimate_for(limit, route_cost, body.len() as u64, call.as_ref()) {
        None => format!("counts {counted}, but not for this request"),
        Some(Estimate { cost, is_bound: true }) => format!("counts {counted}; reserves {cost}, which must be left"),
        Some(Estimate { cost, .. }) => {
            format!("counts {counted}; reserves about {cost}, and passes if anything is left")
        }
    })
}

pub fn cache(cache: &Cache, request: &Request) -> String {
    if !matches!(request.method, http::Method::GET | http::Method::HEAD) {
        return format!("not used for a {}", request.method);
    }
    let otherwise = if cache.ttl > 0 { format!(", or else for {}", length(cache.ttl)) } else { String::new() };
    let compared = request.headers.keys().filter(|name| !is_harmless(name) && !cache.ignore_headers.contains(name));
    let compared: String = compared.map(|name| format!(", {name}")).collect();
    format!("fresh as long as the answer says{otherwise}; unless it is public, only for the same caller{compared}")
}

pub fn compress(compress: &Compress) -> String {
    let with_level = |encoding: &_| format!("{} at level {}", Encoding::name(*encoding), compress.levels.of(*encoding));
    let encodings: Vec<String> = compress.encodings.iter().map(with_level).collect();
    format!("{}; from {}", encodings.join(", "), counted(compress.min_size, "byte"))
}

pub fn breaker(breaker: &Breaker) -> String {
    let settings = breaker.settings;
    let in_a_row = settings.failure_threshold.map(|count| format!("{} in a row", counted(count.into(), "failure")));
    let window = length(settings.window);
    let by_count =
        settings.error_count_threshold.map(|count| format!("{} in {window}", counted(count.into(), "failure")));
    let by_rate = settings.error_rate_threshold.map(|share| {
        let share = if breaker.learns_error_rate {
            "a learned share".to_owned()
        } else {
            format!("{}%", (share * 1e4).round() / 100.0)
        };
        format!("{share} failing of {} or more in {window}", settings.min_requests)
    });
    let slow = breaker.response_time_threshold.map(|time| {
        let time = if breaker.learns_response_time { "a learned time".to_owned() } else { length(time) };
        format!("; an answer slower than {time} fails")
    });
    let scope = match breaker.scope {
        BreakerScope::Upstream => "",
        BreakerScope::Route => "; one state for each route",
        BreakerScope::Server => "; one state for each server",
    };
    let triggers = in_a_row.into_iter().chain(by_count).chain(by_rate).collect::<Vec<_>>().join(" or ");
    format!("opens for {} at {triggers}{}{scope}", length(settings.timeout), slow.unwrap_or_default())
}

pub fn concurrency(config: &Concurrency, priority: Priority) -> String {
    let limit = match config.settings.limit {
        concurrency::Limit::Fixed(limit) => format!("{limit} at once"),
        concurrency::Limit::Adaptive { min, max } => format!("adaptive, {min} to {max} at once"),
    };
    let priority = PRIORITIES.iter().find(|(_, listed)| *listed == priority).map_or("", |(name, _)| name);
    format!("{limit}; priority {priority}")
}
