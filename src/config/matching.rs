//! A route's `match`: conditions on the path as plain text, for rules that segments cannot express.

use regex_lite::Regex;

use super::syntax::{As, Deserialize, Field, JsonSchema, Section, Syntax};
use super::values::Networks;

#[derive(Clone, Default)]
pub struct Match {
    /// Its route's place in the file. The first route that matches wins.
    pub order: usize,
    /// What the path starts with; empty for any.
    pub start: String,
    /// Nothing may follow `start`.
    pub is_whole: bool,
    /// All must match. Templates use the groups of the first.
    pub regexes: Vec<Regex>,
    /// Paths that are left to other routes. Only Ingresses set it.
    pub unless: Option<Regex>,
    pub clients: Option<Networks>,
}

/// # Match
///
/// These conditions work like an nginx `location`, and all that you write must hold. The path is decoded, repeated
/// slashes are merged and dot segments are resolved. It is then compared as text, and letter case counts.
///
/// A host's `match` routes are tried before its other routes, one by one in the order of the file.
#[derive(Deserialize, JsonSchema)]
pub(super) struct MatchKeys {
    /// The path is exactly this. It cannot be combined with `starts_with`.
    #[serde(with = "As::<Option<PathText>>")]
    equals: Option<String>,
    /// The path starts with this text, which may end in the middle of a segment.
    #[serde(with = "As::<Option<PathText>>")]
    starts_with: Option<String>,
    /// This regular expression matches somewhere in the path. With a list, all must match, and `{1}` is a group of the
    /// first.
    #[serde(with = "As::<Vec<RegexText>>")]
    regex: Vec<Regex>,
    /// The client's address is in one of these networks. A request gets a 403 if it comes from a proxy in these
    /// networks that is not trusted to name its client.
    #[serde(with = "As::<Option<Networks>>")]
    clients: Option<Networks>,
}

impl Section for MatchKeys {
    type Value = Match;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        field.one_of(&["equals", "starts_with"]);
        Some(Match {
            // This is set once all routes have been read.
            order: 0,
            is_whole: self.equals.is_some(),
            start: self.equals.or(self.starts_with).unwrap_or_default(),
            regexes: self.regex,
            unless: None,
            clients: self.clients,
        })
    }
}

pub(super) struct PathText;

impl Syntax for PathText {
    type Value = String;
    const NAME: &str = "path";

    fn read(field: &Field) -> Option<Self::Value> {
        field
            .string()
            .and_then(|path| if path.starts_with('/') { Some(path) } else { field.error("must start with /") })
    }
}

pub(super) struct RegexText;

impl Syntax for RegexText {
    type Value = Regex;
    const NAME: &str = "regex";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(Regex::new)
    }
}
