//! Works out which requests a closed path must answer with 503. ingress-nginx may read a path as a regular expression
//! or as a plain prefix, in any letter case, and tries longer paths first. Every request that it could have matched to
//! the path is refused.

use regex_lite::{Regex, RegexBuilder, escape};

use super::claims::Claim;
use crate::config::Config;
use crate::config::matching::Match;
use crate::config::pattern::{Ending, Pattern, Segment};

const REGEX_SIGNS: [char; 12] = ['*', '+', '?', '[', ']', '(', ')', '{', '|', '^', '$', '\\'];
/// Limits the cost of matching, because every request to the host may be tested against the expression.
const MAX_REGEX_BYTES: usize = 64 << 10;

pub fn looks_like_regex(path: &str) -> bool {
    path.contains(REGEX_SIGNS)
}

/// The conditions of an extra route for the closed claim `granted[place]`, or `None` if the claim's own pattern is
/// enough. `granted` holds all accepted claims, the oldest first.
pub fn conditions(granted: &[Claim], place: usize, config: &Config) -> Option<Match> {
    let claim = &granted[place];
    let is_exact = matches!(claim.pattern.ending, Ending::Exact { .. }) && !claim.may_be_regex;
    if claim.path == "/" || is_exact {
        return None;
    }
    let comes_first = |(rank, other): &(usize, &Claim)| {
        let is_senior_neighbour = other.namespace != claim.namespace && *rank < place;
        other.host == claim.host && other.is_plain && (other.path.len() > claim.path.len() || is_senior_neighbour)
    };
    let of_ingresses = granted.iter().enumerate().filter(comes_first).map(|(_, other)| &other.pattern);
    let routes = config.routes.values().filter(|route| route.hosts.is_empty() && route.matching.is_none());
    let of_file = routes.filter(|_| claim.host.is_empty()).map(|route| &route.pattern);
    let others: Vec<String> = of_ingresses.chain(of_file).map(as_regex).collect();
    Some(Match {
        order: usize::MAX,
        start: String::new(),
        is_whole: false,
        regexes: covering(&claim.path).into_iter().collect(),
        unless: Regex::new(&others.join("|")).ok().filter(|_| !others.is_empty()),
        clients: None,
    })
}

/// If the path cannot be compiled as an expression, the result matches every path with the same literal prefix.
fn covering(path: &str) -> Option<Regex> {
    let compile =
        |text: String| RegexBuilder::new(&text).case_insensitive(true).size_limit(MAX_REGEX_BYTES).build().ok();
    let as_text = escape(if looks_like_regex(path) { path } else { path.trim_end_matches('/') });
    let whole_segment = if path.ends_with('/') { "(?:/|$)" } else { "" };
    compile(format!("^{as_text}{whole_segment}|^{path}")).or_else(|| {
        let before_signs = path.split(REGEX_SIGNS).next().filter(|_| !path.contains('|'))?;
        // A quantifier may make the last character optional, and a dot stands for any.
        let start = before_signs.split('.').next()?.trim_end_matches(|c| c != '/');
        compile(format!("^{}", escape(start.trim_end_matches('/'))))
    })
}

fn as_regex(pattern: &Pattern) -> String {
    let mut regex = "^".to_owned();
    for segment in &pattern.segments {
        match segment {
            Segment::Literal(text) => regex += &format!("/{}", escape(&String::from_utf8_lossy(text))),
            Segment::Param(_) => regex += "/[^/]+",
        }
    }
    regex
        + match pattern.ending {
            Ending::Exact { slash: true } => "/$",
            Ending::Exact { slash: false } => "$",
            Ending::Rest(_) => "/.",
            Ending::Prefix => "(?:/|$)",
        }
}
