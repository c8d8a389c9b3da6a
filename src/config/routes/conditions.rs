//! A route's conditions on the request's headers, its query and the listener that it came to.

use std::sync::Arc;

use http::HeaderName;
use regex_lite::Regex;

use crate::config::matching::RegexText;
use crate::config::syntax::{As, Deserialize, Field, JsonSchema, Located, Map, Section, Syntax};

#[derive(Clone, Debug, Default)]
pub struct Conditions {
    pub headers: Vec<(HeaderName, Condition)>,
    pub query: Vec<(String, Condition)>,
    /// Empty for any listener.
    pub listeners: Vec<String>,
    /// Its route's place in the file, which decides between routes that are equally specific.
    pub order: usize,
    /// Set on a route of the Gateway API. `listeners` then names listeners of Gateways, and no other serves the route.
    pub seniority: Option<Seniority>,
    /// Hosts that a Gateway API route does not serve, although its wildcard covers them.
    pub closed_hosts: Box<[String]>,
}

/// Of two Gateway API routes that are equally specific, the lesser wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority {
    /// When its resource was created, in Unix seconds.
    pub created: i64,
    /// `NAMESPACE/NAME`.
    pub resource: Arc<str>,
    pub rule: usize,
}

#[derive(Clone, Debug)]
pub enum Condition {
    OneOf(Vec<String>),
    Regex(Regex),
    Present(bool),
}

impl Conditions {
    pub fn is_empty(&self) -> bool {
        self.headers.is_empty() && self.query.is_empty() && self.listeners.is_empty()
    }

    /// Of two routes on the same path, the one with the greater value is tried first.
    pub fn specificity(&self) -> (usize, usize, bool) {
        (self.headers.len() + self.query.len(), self.headers.len(), !self.listeners.is_empty())
    }

    /// Equal for two routes that ask the same of the headers and the query.
    pub(super) fn shape(&self) -> String {
        format!("{:?} {:?}", self.headers, self.query)
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ConditionKeys {
    /// Matches only requests whose headers meet all of these conditions, such as `{X-Beta: "1"}`.
    #[serde(with = "As::<Map<Located<ValueKeys>>>")]
    headers: Vec<(String, (Field, Condition))>,
    /// Matches only requests whose query parameters meet all of these conditions. Values are compared decoded.
    #[serde(with = "As::<Map<ValueKeys>>")]
    query: Vec<(String, Condition)>,
    /// Matches only requests that came to a listener with one of these names. By default any listener matches.
    #[serde(with = "As::<Vec<ListenerName>>")]
    listeners: Vec<String>,
}

impl Section for ConditionKeys {
    type Value = Conditions;

    fn validate(self, _: &Field) -> Option<Self::Value> {
        let Self { headers: written, mut query, listeners } = self;
        let mut headers: Vec<(HeaderName, Condition)> = Vec::new();
        for (name, (field, condition)) in written {
            match name.parse::<HeaderName>() {
                Ok(name) if headers.iter().any(|(earlier, _)| *earlier == name) => {
                    field.report("this header already has a condition");
                }
                Ok(name) => headers.push((name, condition)),
                Err(_) => field.report("not a header name"),
            }
        }
        headers.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
        query.sort_by(|a, b| a.0.cmp(&b.0));
        Some(Conditions { headers, query, listeners, ..Conditions::default() })
    }
}

/// # Condition
///
/// Write one of these keys. You can write just a value, or a list of values, in place of the map.
#[derive(Deserialize, JsonSchema)]
struct ValueKeys {
    /// The value is exactly one of these. Letter case counts.
    #[serde(with = "As::<Vec<String>>")]
    equals: Vec<String>,
    /// This regular expression matches somewhere in the value.
    #[serde(with = "As::<Option<RegexText>>")]
    regex: Option<Regex>,
    /// With `true`, the request has this name, with any value. With `false`, it does not have it.
    #[serde(with = "As::<Option<bool>>")]
    present: Option<bool>,
}

impl Section for ValueKeys {
    type Value = Condition;
    const SHORT_FOR: Option<&str> = Some("equals");

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let is_short = !field.is_map() && !field.node.is_null();
        let key = if is_short { "equals" } else { field.required_one_of(&["equals", "regex", "present"])?.0 };
        match key {
            "equals" if self.equals.is_empty() => field.error("no value is given, so no request would match"),
            "equals" => Some(Condition::OneOf(self.equals)),
            "regex" => self.regex.map(Condition::Regex),
            _ => self.present.map(Condition::Present),
        }
    }
}

struct ListenerName;

impl Syntax for ListenerName {
    type Value = String;
    const NAME: &str = "name";

    fn read(field: &Field) -> Option<Self::Value> {
        field.reference("listener", &field.scope().listeners)
    }
}
