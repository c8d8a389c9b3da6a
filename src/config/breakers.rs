//! `circuit_breakers`.

use std::collections::HashSet;

use super::problem::nearest;
use super::reader::{Field, Section};
use super::routes::Route;
use super::top::{Named, Scope};
use super::values::{self, Statuses, boolean, duration, whole};
use crate::policy::auto_thresholds::{ERROR_RATE_BOUNDS, RESPONSE_TIME_BOUNDS};
use crate::policy::breaker::Settings;
use crate::policy::{MINUTE, Micros, SECOND};

#[derive(Clone, Debug, PartialEq)]
pub struct Breaker {
    pub settings: Settings,
    pub scope: BreakerScope,
    pub response_time_threshold: Option<Micros>,
    /// A threshold that is `auto` stands at its most lenient until it is learned.
    pub learns_error_rate: bool,
    pub learns_response_time: bool,
    /// `None` is every 5xx.
    pub failure_statuses: Option<Statuses>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakerScope {
    Upstream,
    Route,
    Server,
}

pub(super) fn read(breaker: &Section, scope: &Scope) -> Option<Breaker> {
    let count = || whole(1..=1_000_000);
    let scopes =
        [("upstream", BreakerScope::Upstream), ("route", BreakerScope::Route), ("server", BreakerScope::Server)];
    let failure_threshold = breaker.optional("failure_threshold", count());
    let error_count_threshold = breaker.optional("error_count_threshold", count());
    let (learns_error_rate, error_rate) =
        or_auto(breaker, "error_rate_threshold", *ERROR_RATE_BOUNDS.end(), values::share);
    let (learns_response_time, response_time_threshold) =
        or_auto(breaker, "response_time_threshold", *RESPONSE_TIME_BOUNDS.end(), duration);
    let single_probe = |field: &Field| match boolean(field)? {
        true if !scope.has_fleet => field.error("this needs a top-level `fleet`"),
        wanted => Some(wanted),
    };
    Some(Breaker {
        learns_error_rate,
        learns_response_time,
        settings: Settings {
            failure_threshold,
            error_count_threshold,
            error_rate_threshold: error_rate.or(failure_threshold.or(error_count_threshold).is_none().then_some(0.5)),
            single_probe: breaker.optional("single_probe", single_probe).unwrap_or(false),
            forced: None,
            window: breaker.optional("window", duration).unwrap_or(MINUTE),
            min_requests: breaker.optional("min_requests", count()).unwrap_or(20).into(),
            timeout: breaker.optional("timeout", duration).unwrap_or(30 * SECOND),
            half_open_probes: breaker.optional("half_open_probes", count()).unwrap_or(1),
            success_threshold: breaker.optional("success_threshold", count()).unwrap_or(1),
        },
        scope: breaker.optional("scope", |scope| scope.choice(&scopes)).unwrap_or(BreakerScope::Upstream),
        response_time_threshold,
        failure_statuses: breaker.optional("failure_statuses", values::statuses),
    })
}

/// Whether the key is `auto`, and its value.
fn or_auto<T>(breaker: &Section, key: &'static str, at_first: T, read: fn(&Field) -> Option<T>) -> (bool, Option<T>) {
    let is_auto = breaker.optional(key, Field::string).is_some_and(|text| text.eq_ignore_ascii_case("auto"));
    (is_auto, if is_auto { Some(at_first) } else { breaker.optional(key, read) })
}

/// A breaker that guards nothing is a spare, unless its name is a slip of an unguarded upstream's.
pub(super) fn check_use(file: &Section, scope: &Scope, routes: &Named<Route>) {
    let named_by_routes: HashSet<&str> =
        routes.values().flatten().filter_map(|route| route.circuit_breaker.as_deref()).collect();
    for (name, field) in file.field("circuit_breakers").map(|breakers| breakers.entries()).unwrap_or_default() {
        if scope.upstreams.contains_key(name) || named_by_routes.contains(name) {
            continue;
        }
        let unguarded = scope.upstreams.keys().filter(|upstream| !scope.circuit_breakers.contains_key(*upstream));
        let message = "no upstream has this name and no route names it, so it guards nothing";
        match nearest(name, unguarded.map(String::as_str)).filter(|near| strsim::damerau_levenshtein(near, name) <= 2) {
            Some(upstream) => _ = field.error::<()>(format_args!("{message}; did you mean `{upstream}`?")),
            None => field.warn(message),
        }
    }
}
