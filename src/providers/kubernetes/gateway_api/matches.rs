//! Turns one match of an HTTPRoute or a GRPCRoute into a route's path, method and conditions.

use http::{HeaderName, StatusCode};
use percent_encoding::percent_decode_str;
use regex_lite::Regex;

use super::resources::{GrpcMatch, HttpMatch, ValueMatch};
use crate::config::matching::Match;
use crate::config::pattern::{Ending, Pattern, Segment};
use crate::config::routes::{Condition, Route};
use crate::providers::kubernetes::paths::bounded_regex;

pub trait RouteMatch: Default {
    /// The answer of a rule or a backend that is invalid.
    const IF_INVALID: StatusCode;
    const IF_NO_BACKEND: StatusCode;

    /// `route` matches every request before this.
    fn apply(&self, route: &mut Route) -> Result<(), String>;
}

impl RouteMatch for HttpMatch {
    const IF_INVALID: StatusCode = StatusCode::INTERNAL_SERVER_ERROR;
    const IF_NO_BACKEND: StatusCode = StatusCode::INTERNAL_SERVER_ERROR;

    fn apply(&self, route: &mut Route) -> Result<(), String> {
        if let Some(ValueMatch { r#type, value, .. }) = &self.path {
            match r#type.as_str() {
                "Exact" => route.pattern = literal(value, Ending::Exact { slash: value.ends_with('/') })?,
                "PathPrefix" => route.pattern = literal(value, Ending::Prefix)?,
                "RegularExpression" => route.matching = Some(by_regex(value)?.into()),
                other => return Err(unknown_type(other)),
            }
        }
        if let Some(method) = &self.method {
            route.methods = vec![method.parse().map_err(|_| format!("{method} is not a method"))?];
        }
        route.conditions.headers = conditions(&self.headers, header_name)?;
        route.conditions.query = conditions(&self.query_params, |name| Ok(name.to_owned()))?;
        Ok(())
    }
}

// gRPC clients read these two as UNAVAILABLE and UNIMPLEMENTED.
impl RouteMatch for GrpcMatch {
    const IF_INVALID: StatusCode = StatusCode::SERVICE_UNAVAILABLE;
    const IF_NO_BACKEND: StatusCode = StatusCode::NOT_FOUND;

    fn apply(&self, route: &mut Route) -> Result<(), String> {
        let parts = [("service", self.method.service.trim_start_matches('.')), ("method", &self.method.method)];
        match self.method.r#type.as_str() {
            _ if parts.iter().all(|(_, text)| text.is_empty()) => {}
            "Exact" => {
                let segment = |(name, text): (&str, &str)| {
                    if text.is_empty() { Segment::Param(name.to_owned()) } else { Segment::Literal(text.into()) }
                };
                route.pattern = Pattern { segments: parts.map(segment).into(), ending: Ending::Exact { slash: false } };
            }
            "RegularExpression" => {
                let [service, method] = [&self.method.service, &self.method.method].map(|text| {
                    if text.is_empty() { "[^/]+" } else { text.trim_start_matches('^').trim_end_matches('$') }
                });
                route.matching = Some(by_regex(&format!("/(?:{service})/(?:{method})"))?.into());
            }
            other => return Err(unknown_type(other)),
        }
        route.conditions.headers = conditions(&self.headers, header_name)?;
        Ok(())
    }
}

/// Unlike a path in the config file, this one has no parameters.
fn literal(path: &str, ending: Ending) -> Result<Pattern, String> {
    if path.contains(';') {
        return Err("a path with `;` can be matched only by a regular expression".to_owned());
    }
    let segments = path.split('/').filter(|segment| !segment.is_empty());
    Ok(Pattern {
        segments: segments.map(|text| Segment::Literal(percent_decode_str(text).collect())).collect(),
        ending,
    })
}

fn by_regex(text: &str) -> Result<Match, String> {
    Ok(Match { regexes: vec![whole(text)?], ..Match::default() })
}

/// An expression that must match all of a value.
fn whole(text: &str) -> Result<Regex, String> {
    let build = |text: &str| bounded_regex(text).build();
    // It is checked alone first, since `a)|(b` would escape the anchors.
    build(text).and_then(|_| build(&format!("^(?:{text})$"))).map_err(|why| format!("{text}: {why}"))
}

pub fn header_name(name: &str) -> Result<HeaderName, String> {
    name.parse().map_err(|_| format!("{name} is not a header name"))
}

/// Of several for the same name, the first counts.
fn conditions<N: PartialEq>(
    list: &[ValueMatch],
    parse: fn(&str) -> Result<N, String>,
) -> Result<Vec<(N, Condition)>, String> {
    let mut conditions: Vec<(N, Condition)> = Vec::new();
    for ValueMatch { r#type, name, value } in list {
        let name = parse(name)?;
        if conditions.iter().all(|(earlier, _)| *earlier != name) {
            let condition = match r#type.as_str() {
                "Exact" => Condition::OneOf(vec![value.clone()]),
                "RegularExpression" => Condition::Regex(whole(value)?),
                other => return Err(unknown_type(other)),
            };
            conditions.push((name, condition));
        }
    }
    Ok(conditions)
}

fn unknown_type(name: &str) -> String {
    format!("a match of type {name} is not supported")
}
