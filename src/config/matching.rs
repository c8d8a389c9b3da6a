//! A route's `match`: conditions on the path as plain text, for rules that segments cannot express.

use regex_lite::Regex;

use super::reader::{Field, Section};
use super::values::{self, Networks};

#[derive(Clone)]
pub struct Match {
    /// Its route's place in the file. The first that fits wins.
    pub order: usize,
    /// What the path starts with; empty for any.
    pub start: String,
    /// Nothing may follow `start`.
    pub is_whole: bool,
    pub regex: Option<Regex>,
    /// Paths that are left to other routes. Only Ingresses set it.
    pub unless: Option<Regex>,
    pub clients: Option<Networks>,
}

pub(super) fn read(conditions: &Section, order: usize) -> Option<Match> {
    let text = conditions.one_of(&["equals", "starts_with"]);
    let start = |field: &Field| match field.string()? {
        start if start.starts_with('/') => Some(start),
        _ => field.error("must start with /"),
    };
    Some(Match {
        order,
        start: text.as_ref().and_then(|(_, field)| start(field)).unwrap_or_default(),
        is_whole: text.is_some_and(|(key, _)| key == "equals"),
        regex: conditions.optional("regex", |regex| regex.parse(Regex::new)),
        unless: None,
        clients: conditions.optional("clients", values::networks),
    })
}
