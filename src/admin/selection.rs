//! Which routes, upstreams, limits, breakers and flags an answer lists, so that the dashboard stays light when there
//! are thousands.

use std::cmp::Reverse;

use serde_json::Value;

use super::{Problem, number_in, text_in};
use crate::config::pattern::{Ending, Pattern, Segment};
use crate::config::routes::Route;
use crate::upstream::Upstream;

pub struct Selection {
    /// In lower case.
    find: String,
    most: usize,
}

pub struct Selected {
    pub listed: Value,
    /// How many match `find`, listed or not.
    pub matches: usize,
}

impl Selection {
    pub fn read(query: &Option<String>) -> Result<Self, Problem> {
        let most = Some(number_in(query, "most")? as usize).filter(|most| *most > 0).unwrap_or(usize::MAX);
        Ok(Self { find: text_in(query, "find").unwrap_or_default().to_lowercase(), most })
    }

    pub fn most(&self) -> usize {
        self.most
    }

    pub fn finds(&self, text: &str) -> bool {
        self.find.is_empty() || text.to_lowercase().contains(&self.find)
    }

    /// By its upstreams, its hosts, its path as written, or a path that it would serve.
    pub fn finds_route(&self, route: &Route) -> bool {
        route.upstreams().chain(route.mirror_upstreams()).chain(&route.hosts).any(|name| self.finds(name))
            || self.finds(&path_of(route))
            || (self.find.starts_with('/') && covers(&route.pattern, &self.find))
    }

    pub fn finds_upstream(&self, upstream: &Upstream) -> bool {
        let servers = upstream.servers();
        servers.iter().any(|server| self.finds(&server.address.to_string()) || self.finds(&server.origin.to_string()))
    }

    /// Lists those whose name matches or that are `is_found`. If there are too many, the most urgent are listed.
    pub fn of<'a, T, U: Ord>(
        &self,
        named: impl Iterator<Item = (&'a str, T)>,
        is_found: impl Fn(&T) -> bool,
        urgency: impl Fn(&T) -> U,
        describe: impl Fn(&T) -> Value,
    ) -> Selected {
        let mut found: Vec<_> = named.filter(|(name, each)| self.finds(name) || is_found(each)).collect();
        if found.len() > self.most {
            found.sort_by_cached_key(|(_, each)| Reverse(urgency(each)));
        }
        let listed = found.iter().take(self.most).map(|(name, each)| (*name, describe(each))).collect();
        Selected { listed, matches: found.len() }
    }
}

/// The paths that a route serves, with `*` for any ending.
pub fn path_of(route: &Route) -> String {
    if let Some(matching) = &route.matching {
        let regex: String = matching.regexes.iter().map(|regex| format!(" ~ {regex}")).collect();
        return format!("{}{}{regex}", matching.start, if matching.is_whole { "" } else { "*" });
    }
    let text = |segment: &Segment| match segment {
        Segment::Literal(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Segment::Param(name) => format!("{{{name}}}"),
    };
    let ending = match &route.pattern.ending {
        Ending::Exact { .. } => None,
        Ending::Rest(name) => Some(format!("{{*{name}}}")),
        Ending::Prefix => Some("*".to_owned()),
    };
    format!("/{}", route.pattern.segments.iter().map(text).chain(ending).collect::<Vec<_>>().join("/"))
}

/// A route for every path is left out, since it would match every search.
fn covers(pattern: &Pattern, path: &str) -> bool {
    let mut given = path.split('/').filter(|segment| !segment.is_empty());
    let starts_alike = pattern.segments.iter().all(|segment| match (segment, given.next()) {
        (Segment::Literal(own), Some(given)) => own.eq_ignore_ascii_case(given.as_bytes()),
        (_, given) => given.is_some(),
    });
    let ends_alike = given.next().is_none() || !matches!(pattern.ending, Ending::Exact { .. });
    !pattern.segments.is_empty() && starts_alike && ends_alike
}
