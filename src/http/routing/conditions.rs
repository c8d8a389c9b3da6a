//! Whether a request meets a route's conditions on its headers, its query and its listener.

use std::borrow::Cow;

use http::HeaderName;
use http::header::{ACCESS_CONTROL_REQUEST_HEADERS, COOKIE, HOST};
use subtle::ConstantTimeEq;

use super::Request;
use super::keys::fields;
use crate::config::pattern::covering;
use crate::config::routes::{Condition, Route};
use crate::http::{claims, headers};

/// Several conditions together give the least of their verdicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Unmet,
    /// It depends on which of several values, or which spelling of a name, the upstream goes by.
    Unclear,
    Met,
}

pub fn judge(route: &Route, request: &Request, is_preflight: bool) -> Verdict {
    let conditions = &route.conditions;
    if let Some(listener) = &request.peer.listener
        && !conditions.listeners.is_empty()
        && conditions.seniority.is_none()
        && !conditions.listeners.iter().any(|name| **name == **listener)
    {
        return Verdict::Unmet;
    }
    if !conditions.closed_hosts.is_empty()
        && covering(&request.host_name()).any(|host| conditions.closed_hosts.iter().any(|closed| closed == host))
    {
        return Verdict::Unmet;
    }
    let counts = |(is_exact, _): &(bool, Cow<[u8]>)| *is_exact || !route.strict;
    let of_header = |(name, condition): &(HeaderName, Condition)| {
        // A browser's preflight names the headers that the request will have, but does not carry them.
        if is_preflight
            && route.cors.is_some()
            && headers::has_item(&request.headers, &ACCESS_CONTROL_REQUEST_HEADERS, name.as_str())
        {
            return if matches!(condition, Condition::Present(false)) { Verdict::Unmet } else { Verdict::Met };
        }
        let Some(whole) = header(request, name) else {
            let lookalikes = fields::header_lines(&request.headers, name).filter(|_| is_believed(request, name));
            return judge_values(condition, lookalikes.filter(counts));
        };
        if accepts(condition, &whole) {
            return Verdict::Met;
        }
        judge_values(condition, fields::header_lines(&request.headers, name).filter(counts))
    };
    let query = request.target.query().unwrap_or_default().as_bytes();
    let of_parameter = |(name, condition): &(String, Condition)| {
        judge_values(condition, fields::form_values(query, name).filter(counts))
    };
    let verdicts = conditions.headers.iter().map(of_header).chain(conditions.query.iter().map(of_parameter));
    verdicts.min().unwrap_or(Verdict::Met)
}

/// All lines of a header as one value (RFC 9110, 5.3). `None` also for a header that its sender may not claim.
pub fn header<'a>(request: &'a Request, name: &HeaderName) -> Option<Cow<'a, [u8]>> {
    if name == HOST {
        return Some(request.host.as_ref()?.as_bytes().into());
    }
    let separator = if name == COOKIE { b"; " } else { b", " };
    let lines = request.headers.get_all(name).into_iter().map(|line| Cow::from(line.as_bytes()));
    lines.filter(|_| is_believed(request, name)).reduce(|mut whole, line| {
        whole.to_mut().extend_from_slice(separator);
        whole.to_mut().extend_from_slice(&line);
        whole
    })
}

fn is_believed(request: &Request, name: &HeaderName) -> bool {
    !claims::is_forged(name.as_str(), request.peer_is_trusted)
}

/// Each of `values` comes with whether its name was spelled exactly.
fn judge_values<'a>(condition: &Condition, values: impl Iterator<Item = (bool, Cow<'a, [u8]>)>) -> Verdict {
    let (mut has_exact_name, mut some_meet, mut some_fail) = (false, false, false);
    for (is_exact, value) in values {
        has_exact_name |= is_exact;
        if accepts(condition, &value) {
            some_meet = true;
        } else {
            some_fail = true;
        }
    }
    // Some upstreams will find no value at all.
    if !has_exact_name {
        let wants_none = matches!(condition, Condition::Present(false));
        some_meet |= wants_none;
        some_fail |= !wants_none;
    }
    match (some_meet, some_fail) {
        (true, true) => Verdict::Unclear,
        (true, false) => Verdict::Met,
        (false, _) => Verdict::Unmet,
    }
}

fn accepts(condition: &Condition, value: &[u8]) -> bool {
    match condition {
        // The value may be a secret that a CDN sends.
        Condition::OneOf(allowed) => allowed.iter().any(|allowed| allowed.as_bytes().ct_eq(value).into()),
        Condition::Regex(regex) => regex.is_match(&String::from_utf8_lossy(value)),
        Condition::Present(is_wanted) => *is_wanted,
    }
}
