//! The keys of a route that match and rewrite the path.

use super::variables;
use crate::config::pattern::{Ending, Pattern};
use crate::config::syntax::{As, Deserialize, Field, JsonSchema, Section, Syntax, read_group};
use crate::config::template::{Template, UpstreamPath};

#[derive(Deserialize, JsonSchema)]
pub(super) struct PathKeys {
    /// Matches this path and everything below it, by whole segments: `/api` matches `/api/x` but not `/apix`.
    #[serde(with = "As::<Option<Prefix>>")]
    prefix: Option<Pattern>,
    /// Matches exactly this path. `{name}` matches any one segment, and a final `{*name}` matches one or more.
    #[serde(with = "As::<Option<ExactPath>>")]
    path: Option<Pattern>,
}

impl Section for PathKeys {
    type Value = Pattern;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let pattern = match field.one_of(&["prefix", "path", "match"]) {
            Some(("prefix", _)) => self.prefix?,
            Some(("path", _)) => self.path?,
            _ => Pattern { segments: Vec::new(), ending: Ending::Prefix },
        };
        variables::check_route(field, &pattern);
        Some(pattern)
    }
}

pub(in crate::config) struct Prefix;

impl Syntax for Prefix {
    type Value = Pattern;
    const NAME: &str = "path";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|text| Pattern::parse(text, true))
    }
}

pub(in crate::config) struct ExactPath;

impl Syntax for ExactPath {
    type Value = Pattern;
    const NAME: &str = "path";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|text| Pattern::parse(text, false))
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct PrefixKeys {
    /// Removes the matched prefix from the path that the upstream gets. It needs `prefix`, or a `path` that ends in
    /// `{*name}`.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false, "x-annotation" = true))]
    strip_prefix: bool,
    /// Replaces the matched prefix with this, in the path that the upstream gets. It also works with `starts_with` and
    /// `equals` under `match`.
    #[serde(with = "As::<Option<Replacement>>")]
    #[schemars(extend("x-annotation" = true))]
    replace_prefix: Option<String>,
}

impl Section for PrefixKeys {
    type Value = Option<String>;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        if field.has("respond") || field.has("redirect") {
            field.forbid(&["rewrite", "rewrite_location"], "this needs an `upstream`");
        }
        if field.has("rewrite") {
            field.forbid(&["strip_prefix", "replace_prefix"], "`rewrite` already replaces the whole path");
        }
        let Some((key, written)) = field.one_of(&["strip_prefix", "replace_prefix"]) else { return Some(None) };
        let replacement =
            if key == "strip_prefix" { self.strip_prefix.then(|| "/".to_owned()) } else { self.replace_prefix };
        if replacement.is_some() {
            written.ok_or_report(check_has_prefix(field, key));
        }
        Some(replacement)
    }
}

/// `key` is the one that asks for the prefix to be changed.
fn check_has_prefix(route: &Field, key: &str) -> Result<(), &'static str> {
    if let Some(conditions) = route.child("match") {
        if key == "strip_prefix" {
            return Err("with `match`, write `replace_prefix`");
        }
        if !conditions.has("starts_with") && !conditions.has("equals") {
            return Err("this needs `starts_with` or `equals`");
        }
    }
    if read_group::<PathKeys>(route).is_some_and(|pattern| matches!(pattern.ending, Ending::Exact { .. })) {
        return Err("this needs `prefix`, or a `path` that ends in {*name}");
    }
    Ok(())
}

pub(in crate::config) struct Replacement;

impl Syntax for Replacement {
    type Value = String;
    const NAME: &str = "path";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|text| {
            let is_path = text.parse::<http::uri::PathAndQuery>().is_ok_and(|parsed| parsed.path() == text);
            if is_path && text.starts_with('/') { Ok(text.to_owned()) } else { Err("expected a path such as /v2") }
        })
    }
}

#[derive(Clone, Debug)]
pub struct Rewrite {
    pub to: Template,
    pub keeps_query: bool,
}

/// # Rewrite
///
/// You can write just the path in place of the map.
#[derive(Deserialize, JsonSchema)]
pub(super) struct RewriteKeys {
    /// The new path. It may have a query.
    #[serde(with = "As::<UpstreamPath>")]
    to: Template,
    /// Adds the request's query, except for the parameters that `to` sets itself. It is not added if `to` has `{query}`
    /// or `{uri}`.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = true))]
    keep_query: bool,
}

impl Section for RewriteKeys {
    type Value = Rewrite;
    const SHORT_FOR: Option<&str> = Some("to");

    fn validate(self, _: &Field) -> Option<Self::Value> {
        Some(Rewrite { to: self.to, keeps_query: self.keep_query })
    }
}
