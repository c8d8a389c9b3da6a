//! Where the logs cannot tell what the rules ask of them.

use super::input::{Fields, Reading};
use super::rules::Rules;
use crate::config::breakers::BreakerScope;
use crate::config::keys::KeyPart;
use crate::features::rate_limit::Limit;
use crate::policy::SECOND;
use crate::policy::limiter::{Algorithm, Rule};

/// A second's error matters to a limit whose memory is shorter than this.
const SHORT_MEMORY: u64 = 10 * SECOND;

/// `is_logged` says of each limit whether Tidegate's log ever recorded a charge to it.
pub fn of(rules: &Rules, reading: &Reading, is_logged: impl Fn(usize) -> bool) -> Vec<String> {
    let lacking =
        |has: &dyn Fn(&Fields) -> bool| reading.files.iter().find(|(_, fields)| !has(fields)).map(|file| &file.0);
    let counts = reading.files.iter().filter_map(|(file, fields)| Some((file, fields.counts.as_ref()?)));
    let mut notes: Vec<String> =
        counts.map(|(file, title)| format!("Each row of {file} is one request, whatever its `{title}`.")).collect();
    if let Some(file) = lacking(&|fields| fields.path)
        .filter(|_| rules.routes.iter().any(|route| !route.config.pattern.segments.is_empty()))
    {
        notes.push(format!("{file} has no path, so each of its requests is a GET of /."));
    }
    if let Some(file) =
        lacking(&|fields| fields.host).filter(|_| rules.routes.iter().any(|route| !route.config.hosts.is_empty()))
    {
        notes
            .push(format!("{file} has no host, so routes with a `host` get none of its requests; `--host` gives one."));
    }
    for route in rules.routes.iter().filter(|route| !route.config.conditions.headers.is_empty()) {
        notes.push(format!("Route `{}` goes by headers, so it may get fewer requests here than it did.", route.name));
    }
    if rules.routes.iter().any(|route| !route.config.conditions.listeners.is_empty()) {
        notes.push("Logs do not name the listener, so each request meets every route's `listeners`.".to_owned());
    }
    let is_used = |index: &usize| rules.routes.iter().any(|route| route.limits.contains(index));
    for index in (0..rules.limits.0.len()).filter(is_used) {
        let Limit { name, config, .. } = &rules.limits.0[index];
        let is_known = |fields: &Fields, part| fields.has(part) || (fields.charges && is_logged(index));
        for part in &config.key {
            notes.extend(lacking(&|fields| is_known(fields, part)).map(|file| missing_key(file, name, part, reading)));
        }
        if let Some(by) = config.tiers.as_ref().map(|tiers| &tiers.by)
            && let Some(file) = lacking(&|fields| is_known(fields, by))
        {
            notes.push(format!("{file} has no `{by}`, so `{name}` cannot tell its callers' tiers."));
        }
        if let Some(file) = lacking(&|fields| fields.status).filter(|_| config.count_statuses.is_some()) {
            notes.push(format!("{file} has no status, so `{name}` charges every request despite `count_statuses`."));
        }
        if config.counts.is_some()
            && let Some(file) = lacking(&|fields| rules.logged_cost(index, Some(&fields.spent), 1).is_some())
        {
            notes.push(format!(
                "{file} does not say what its requests cost, so `{name}` charges each an estimate despite `counts`. \
                 Add a column such as `cost`, `tokens` or `bytes`."
            ));
        }
        if config.auto_tune.is_some() || config.scale_with_load.is_some() {
            notes.push(format!(
                "`{name}` stays at its starting rate, since a log does not show the load that moves it."
            ));
        }
        if reading.has_whole_seconds && rules.limits.0[index].all_tiers().any(|tier| is_blurred(&tier.rule)) {
            notes.push(format!(
                "Times are in whole seconds, so the requests of each second arrive at once. That blurs the answer \
                 for `{name}`, most likely towards more refusals and delays."
            ));
        }
    }
    for (name, _) in rules.config.flags.iter().filter(|(_, flag)| flag.enabled) {
        notes.push(format!("Flag `{name}` is taken to be off, so the routes that it degrades meet their limits."));
    }
    for (name, breaker) in &rules.config.circuit_breakers {
        if let Some(file) = lacking(&|fields| fields.status) {
            notes.push(format!("{file} has no status, so breaker `{name}` sees no failure in it."));
        } else if let Some(file) =
            lacking(&|fields| fields.latency).filter(|_| breaker.response_time_threshold.is_some())
        {
            notes.push(format!("{file} has no response times, so breaker `{name}` sees no slow answer in it."));
        }
        if breaker.scope == BreakerScope::Server {
            notes.push(format!(
                "A replay does not tell servers apart, so breaker `{name}` keeps one state for each upstream."
            ));
        }
    }
    notes
}

fn missing_key(file: &str, limit: &str, part: &KeyPart, reading: &Reading) -> String {
    if *part != KeyPart::Ip && reading.files.iter().any(|(name, fields)| name == file && fields.client) {
        format!("{file} has no `{part}`, so `{limit}` counts by the client's address in its place.")
    } else {
        format!("{file} has no `{part}`, so `{limit}` counts all its callers as one.")
    }
}

fn is_blurred(rule: &Rule) -> bool {
    let period = rule.rate.period.length();
    match rule.algorithm {
        Algorithm::FixedWindow => !period.is_multiple_of(SECOND),
        Algorithm::SlidingWindow => period < SHORT_MEMORY,
        Algorithm::TokenBucket => rule.capacity() < rule.rate.count_in(SHORT_MEMORY),
        Algorithm::LeakyBucket => true,
    }
}
