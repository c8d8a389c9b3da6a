//! Works out which requests an Ingress's path matches. The Ingress API compares whole segments. ingress-nginx may also
//! read a path as a plain prefix or as a regular expression, and then tries longer paths first. Such a path becomes a
//! route with `match`.
//!
//! A closed path matches every request that ingress-nginx could have matched to it, under any reading.

use std::cmp::Reverse;
use std::collections::HashMap;

use regex_lite::{Regex, RegexBuilder, escape};

use super::claims::{Claim, takes_from};
use crate::config::Config;
use crate::config::matching::Match;
use crate::config::pattern::{Ending, Pattern, Segment};

const REGEX_SIGNS: [char; 12] = ['*', '+', '?', '[', ']', '(', ')', '{', '|', '^', '$', '\\'];
const MAX_REGEX_BYTES: usize = 64 << 10;
/// The `order` of the first path, which follows all routes of the gateway's file.
const FIRST_ORDER: usize = usize::MAX / 2;
/// How many routes one path may have, each with its own `order`.
const ROUTES_PER_PATH: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    Segments,
    /// A prefix that may end in the middle of a segment.
    Text,
    /// It is anchored only at the start, and letter case does not count.
    Regex,
    /// A `Prefix` path on a host where another Ingress has turned on regular expressions. ingress-nginx makes two of them
    /// from it, one with a final slash and one without, and other paths may be tried between the two.
    PrefixAsRegex,
    /// With the reason.
    Unusable(&'static str),
}

/// The path's pattern, and the reading that it gets in place of `wanted`.
pub fn parse(path: &str, is_exact: bool, wanted: Reading) -> (Pattern, Reading) {
    let plain = Pattern::parse(path, !is_exact).ok().filter(|pattern| pattern.params().next().is_none());
    match (wanted, plain) {
        (Reading::Regex | Reading::PrefixAsRegex, Some(pattern)) if !looks_like_regex(path) => (pattern, wanted),
        (Reading::Regex | Reading::PrefixAsRegex, _) if compile(&format!("^{path}")).is_some() => {
            (literal_segments(path), wanted)
        }
        (Reading::Regex | Reading::PrefixAsRegex, _) => {
            let why = "this regular expression is invalid or too large, or has a lookaround or a backreference";
            (literal_segments(path), Reading::Unusable(why))
        }
        (Reading::Text, Some(pattern)) if path.ends_with('/') => (pattern, Reading::Segments),
        (_, Some(pattern)) => (pattern, wanted),
        (_, None) => (literal_segments(path), Reading::Unusable("a path is plain text, unless `use-regex` is on")),
    }
}

fn looks_like_regex(path: &str) -> bool {
    path.contains(REGEX_SIGNS)
}

fn has_alternatives(path: &str) -> bool {
    path.replace("(/|$)", "").contains('|')
}

fn compile(regex: &str) -> Option<Regex> {
    bounded_regex(regex).case_insensitive(true).build().ok()
}

/// Matching takes time in proportion to an expression's size, and anyone who can write a route chooses the expression.
pub fn bounded_regex(text: &str) -> RegexBuilder {
    let mut builder = RegexBuilder::new(text);
    builder.size_limit(MAX_REGEX_BYTES);
    builder
}

/// The segments that an expression starts with, such as `/shop` for `/shop(/|$)(.*)`.
fn literal_segments(path: &str) -> Pattern {
    let end = [path.find(REGEX_SIGNS), path.find(".*"), path.find(".+")].into_iter().flatten().min();
    let (start, rest) = path.split_at(end.unwrap_or(path.len()));
    let ends_segment = rest.is_empty() || ["(/", "(?:/", "($", "$", "(.", "."].iter().any(|end| rest.starts_with(end));
    let start = if ends_segment { start } else { start.trim_end_matches(|c| c != '/') };
    let segments = start.split('/').filter(|segment| !segment.is_empty());
    Pattern { segments: segments.map(|segment| Segment::Literal(segment.into())).collect(), ending: Ending::Prefix }
}

/// What every request starts with that the path matches under any reading, apart from letter case.
fn certain_start(path: &str) -> &str {
    if has_alternatives(path) {
        return "";
    }
    let end = path.find(|c| REGEX_SIGNS.contains(&c) || ".%".contains(c)).unwrap_or(path.len());
    // A quantifier may make the last character optional.
    &path[..path.floor_char_boundary(end.saturating_sub(1))]
}

/// For each of the `granted` claims, the conditions of the routes with `match` that it needs. `granted` has the oldest
/// first.
pub fn conditions(
    granted: &[Claim],
    is_closed: impl Fn(&Claim) -> bool,
    config: &Config,
) -> Vec<Result<Vec<Match>, &'static str>> {
    let mut by_host = HashMap::<&str, Vec<Rival>>::new();
    for (age, claim) in granted.iter().enumerate() {
        let (rivals, start) = (by_host.entry(&claim.host).or_default(), certain_start(&claim.path));
        rivals.push(Rival { age, claim, text: claim.path.clone(), start });
        if claim.reading == Reading::PrefixAsRegex && !claim.path.ends_with('/') {
            rivals.push(Rival { age, claim, text: format!("{}/", claim.path), start });
        }
    }
    let mut all = vec![Ok(Vec::new()); granted.len()];
    for rivals in by_host.values_mut() {
        // An `Exact` path takes the place of the part without a slash.
        rivals.sort_by_cached_key(|each| {
            (Reverse((each.text.len(), each.text.clone())), each.claim.reading == Reading::PrefixAsRegex)
        });
        for (rank, own) in rivals.iter().enumerate() {
            let is_closed = is_closed(own.claim);
            let Some(conditions) = (if is_closed { own.when_closed() } else { own.when_served() }) else { continue };
            let order = FIRST_ORDER + rank * ROUTES_PER_PATH;
            match (own.left_to_others(rivals, is_closed, config), &mut all[own.age]) {
                (Ok(unless), Ok(found)) => found.push(Match { order, unless, ..conditions }),
                (_, found) => *found = Err("its host has too many paths for a regular expression"),
            }
        }
    }
    all
}

/// One of the claims on a host.
struct Rival<'a> {
    /// Less for an older one.
    age: usize,
    claim: &'a Claim,
    /// What ingress-nginx would match and sort by.
    text: String,
    start: &'a str,
}

impl Rival<'_> {
    fn when_served(&self) -> Option<Match> {
        match self.claim.reading {
            Reading::Text => Some(Match { start: self.text.clone(), ..Match::default() }),
            Reading::Regex | Reading::PrefixAsRegex => {
                Some(matching(compile(&format!("^{}", self.text)).or_else(|| covering(&self.text))))
            }
            Reading::Segments | Reading::Unusable(_) => None,
        }
    }

    fn when_closed(&self) -> Option<Match> {
        let Claim { path, reading, .. } = self.claim;
        let pattern_is_enough = *reading == Reading::Segments && (path == "/" || self.claim.is_exact());
        (!pattern_is_enough).then(|| matching(covering(&self.text)))
    }

    /// A route with `match` is tried before the others of its host, so it must name what it may not take from them.
    fn left_to_others(
        &self,
        rivals: &[Self],
        is_closed: bool,
        config: &Config,
    ) -> Result<Option<Regex>, regex_lite::Error> {
        let own = self.claim;
        let may_overlap =
            |other: &&Self| self.start.bytes().zip(other.start.bytes()).all(|(a, b)| a.eq_ignore_ascii_case(&b));
        let comes_first = |other: &&Self| {
            let claim = other.claim;
            if claim.namespace == own.namespace {
                claim.reading == Reading::Segments && (claim.path.len() > own.path.len() || claim.is_exact())
            } else {
                other.age < self.age
                    || claim.pattern.segments.len() >= own.pattern.segments.len()
                    || !takes_from(&own.pattern, &claim.pattern)
            }
        };
        let is_widened = is_closed && as_text_or_regex(&self.text).is_none();
        let of_ingresses = rivals.iter().filter(|other| is_widened || may_overlap(other)).filter(comes_first);
        let mut others: Vec<String> = of_ingresses
            .map(|Self { claim, .. }| {
                as_regex(&claim.pattern, claim.is_strict && matches!(claim.reading, Reading::Segments | Reading::Text))
            })
            .collect();
        if own.host.is_empty() {
            let routes = config.routes.values().filter(|route| route.hosts.is_empty() && route.matching.is_none());
            others.extend(routes.map(|route| as_regex(&route.pattern, route.strict)));
        }
        (!others.is_empty()).then(|| Regex::new(&others.join("|"))).transpose()
    }
}

fn matching(regex: Option<Regex>) -> Match {
    Match { regexes: regex.into_iter().collect(), ..Match::default() }
}

fn as_text_or_regex(path: &str) -> Option<Regex> {
    let as_text = escape(if looks_like_regex(path) { path } else { path.trim_end_matches('/') });
    let whole_segment = if path.ends_with('/') { "(?:/|$)" } else { "" };
    compile(&format!("^{as_text}{whole_segment}|^{path}"))
}

/// If the path cannot be compiled as an expression, the result matches every path with the same literal prefix.
fn covering(path: &str) -> Option<Regex> {
    as_text_or_regex(path).or_else(|| {
        let before_signs = path.split(REGEX_SIGNS).next().filter(|_| !has_alternatives(path))?;
        // A quantifier may make the last character optional, and a dot stands for any.
        let start = before_signs.split('.').next()?.trim_end_matches(|c| c != '/');
        compile(&format!("^{}", escape(start.trim_end_matches('/'))))
    })
}

fn as_regex(pattern: &Pattern, is_strict: bool) -> String {
    let mut regex = String::new();
    for segment in &pattern.segments {
        match segment {
            Segment::Literal(text) => regex += &format!("/{}", escape(&String::from_utf8_lossy(text))),
            Segment::Param(_) => regex += "/[^/]+",
        }
    }
    let ending = match pattern.ending {
        Ending::Exact { .. } if !is_strict => "/?$",
        Ending::Exact { slash: true } => "/$",
        Ending::Exact { slash: false } => "$",
        Ending::Rest(_) => "/.",
        Ending::Prefix => "(?:/|$)",
    };
    format!("(?{}:^{regex}{ending})", if is_strict { "" } else { "i" })
}
