//! Whether a request may stay on its route although its upstream may read its path as another route's.

use crate::config::pattern::Ending;
use crate::config::routes::Route;

/// For a slash in a parameter, as in `/projects/group%2Fname`, that takes the path to a prefix around its route.
pub fn allow_slash_in_parameter(route: &Route, other: &Route) -> bool {
    let is_prefix = other.matching.is_none() && matches!(other.pattern.ending, Ending::Prefix);
    route.pattern.params().next().is_some() && is_prefix && has_guards_of(route, other)
}

/// For `;parameters` that keep a path from a `match`, as in `/site.css;jsessionid=1`.
pub fn allow_parameters(route: &Route, other: &Route) -> bool {
    // A limit that both routes have may count by route.
    let has_limits = !other.rate_limits.is_empty() || !other.in_flight_limits.is_empty();
    route.target.upstream() == other.target.upstream() && !has_limits && has_guards_of(route, other)
}

/// For a header or a query parameter with several values, of which only some meet the conditions of `other`.
pub fn allow_unclear_value(route: &Route, other: &Route) -> bool {
    route.upstreams().next().is_none() || has_guards_of(route, other)
}

/// Whether both forward, and a request on `route` meets all that it would meet on `other`.
fn has_guards_of(route: &Route, other: &Route) -> bool {
    // Every field is named, so that a new guard has to be weighed here.
    let Route {
        target,
        access,
        cost,
        rate_limits,
        in_flight_limits,
        circuit_breaker,
        concurrency,
        request_headers,
        response_headers,
        success_headers,
        response_cookies,
        pass_request_headers,
        max_body_size,
        degrade_on,
        https,
        pattern: _,
        matching: _,
        hosts: _,
        methods: _,
        strict: _,
        conditions: _,
        replace_prefix: _,
        rewrite: _,
        buffer_request: _,
        rewrite_location: _,
        timeout: _,
        rate_limited_status: _,
        priority: _,
        release: _,
        fair_by: _,
        upgrades: _,
        cors: _,
        cache: _,
        compress: _,
        parts: _,
        fallback: _,
        fallback_when: _,
    } = other;
    let includes = |own: &[String], others: &[String]| others.iter().all(|name| own.contains(name));
    route.target.upstream().is_some()
        && target.upstream().is_some()
        && (rate_limits.is_empty() || route.cost >= *cost)
        && includes(&route.rate_limits, rate_limits)
        && includes(&route.in_flight_limits, in_flight_limits)
        && includes(&route.degrade_on, degrade_on)
        && (access.is_open() || *access == route.access)
        && (route.https.redirects || !https.redirects)
        && concurrency.is_none()
        && is_unset_or_same(circuit_breaker, &route.circuit_breaker)
        && is_unset_or_same(request_headers, &route.request_headers)
        && is_unset_or_same(response_headers, &route.response_headers)
        && is_unset_or_same(success_headers, &route.success_headers)
        && is_unset_or_same(response_cookies, &route.response_cookies)
        && (*pass_request_headers || !route.pass_request_headers)
        && max_body_size.is_none_or(|most| route.max_body_size.is_some_and(|own| own <= most))
}

fn is_unset_or_same<T: Default + PartialEq>(other: &T, own: &T) -> bool {
    other == own || *other == T::default()
}
