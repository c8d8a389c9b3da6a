//! The path and query that an upstream is sent, where a route changes them.

use std::borrow::Cow;

use http::Uri;
use http::uri::PathAndQuery;
use percent_encoding::percent_encode;

use super::template::{Filled, STILL_ESCAPED, Variables, add_query};
use super::text::{self, ESCAPED};
use super::{Request, path, readings};
use crate::config::pattern::Segment;
use crate::config::routes::Route;
use crate::config::template::Template;
use crate::http::Cause;

/// After the route's `rewrite`, `strip_prefix` or `replace_prefix`.
pub fn target<'a>(route: &Route, request: &'a Request) -> Result<Cow<'a, Uri>, Cause> {
    if let Some(rewrite) = &route.rewrite {
        return filled(&rewrite.to, rewrite.keeps_query, route, request).map(Cow::Owned);
    }
    Ok(match text::with_prefix_replaced(route, request.target.path()) {
        Some(path) => Cow::Owned(request.with_path(&path)),
        None => Cow::Borrowed(&request.target),
    })
}

/// The path of [`target`]; `None` if the route leaves it as it is.
pub fn changed_path(route: &Route, request: &Request) -> Option<String> {
    if let Cow::Owned(target) = target(route, request).ok()? { Some(target.path().to_owned()) } else { None }
}

pub fn filled(template: &Template, keeps_query: bool, route: &Route, request: &Request) -> Result<Uri, Cause> {
    let Filled { mut text, has_query } = Variables::new(route, request).fill_path(template)?;
    let (path, own_query) = text.split_once('?').unwrap_or((&text, ""));
    if readings::hides_dots(path) {
        return Err(Cause::AmbiguousPath);
    }
    if let Some(query) = request.target.query().filter(|_| keeps_query && !has_query) {
        let kept = without_parameters_of(own_query, query);
        add_query(&mut text, &kept);
    }
    PathAndQuery::try_from(text).map(Uri::from).map_err(|_| Cause::TargetTooLong)
}

/// Many frameworks go by the last of two values, so a client could otherwise override what the template sets.
fn without_parameters_of(own_query: &str, query: &str) -> String {
    let own: Vec<_> = form_urlencoded::parse(own_query.as_bytes()).map(|(name, _)| name).collect();
    let is_own =
        |pair: &str| own.iter().any(|name| super::keys::fields::form_values(pair.as_bytes(), name).count() > 0);
    query.split('&').filter(|pair| !is_own(pair)).collect::<Vec<_>>().join("&")
}

/// The prefix that the route strips or replaces, with no final slash. Only parameters are taken from the request, so
/// a client cannot put `//evil.example` in the links that the upstream builds from it.
pub fn removed_prefix(route: &Route, request: &Request) -> Option<String> {
    route.replace_prefix.as_ref()?;
    if let Some(conditions) = &route.matching {
        return Some(percent_encode(conditions.start.trim_end_matches('/').as_bytes(), ESCAPED).to_string());
    }
    let mut prefix = String::new();
    for (segment, sent) in route.pattern.segments.iter().zip(path::segments(request.target.path())) {
        prefix.push('/');
        prefix.extend(match segment {
            Segment::Literal(text) => percent_encode(text, ESCAPED),
            // A comma would start a second value of the header.
            Segment::Param(_) => percent_encode(path::bare(sent).as_bytes(), const { &STILL_ESCAPED.add(b',') }),
        });
    }
    Some(prefix)
}
