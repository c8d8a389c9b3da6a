//! The other ways in which upstreams read a path. nginx and Flask take `%2F` for a slash, Node and IIS take a
//! backslash for one, and Java servers drop `;parameters` first.

use percent_encoding::percent_decode_str;

use super::path;

const SLASH: &[&str] = &["%2F", "%2f"];
const BACKSLASH: &[&str] = &["\\"];
const ENCODED_BACKSLASH: &[&str] = &["%5C", "%5c"];

#[derive(PartialEq)]
pub struct Reading {
    /// For routes that go by segments.
    pub path: String,
    /// For routes with `match`.
    pub text: Vec<u8>,
}

pub enum Readings {
    /// They differ in where the segments begin and end.
    OfSegments(Vec<Reading>),
    /// Some of them find dot segments, and so lead to another place altogether.
    WithDots(Vec<Reading>),
    /// Dot segments among several kinds of separator, which no honest client sends.
    TooMany,
}

/// Whether there may be any. This is all that a plain path costs.
pub fn may_differ(path: &str) -> bool {
    memchr::memchr3(b'%', b'\\', b';', path.as_bytes()).is_some()
}

/// Whether some upstreams find a dot segment in a path that has none between its plain slashes, as in `..%2F`.
pub fn hides_dots(path: &str) -> bool {
    may_differ(path) && !matches!(of(path), Readings::OfSegments(_))
}

/// `path` has no dot segments between its plain slashes.
pub fn of(path: &str) -> Readings {
    let mut separators = vec![SLASH, BACKSLASH, ENCODED_BACKSLASH];
    separators.retain(|spellings| spellings.iter().any(|spelling| path.contains(spelling)));
    let fully_split = split_at(path, &separators);
    if let Some(resolved) = path::resolve_dots(&fully_split) {
        if separators.len() > 1 || path.contains(';') {
            return Readings::TooMany;
        }
        // `..` takes an empty segment with it, unless slashes are merged first.
        let merged_first = path::resolve_dots(&merge_slashes(&fully_split)).unwrap_or_default();
        return Readings::WithDots([fully_split, resolved, merged_first].map(Reading::new).into());
    }

    let mut readings = Vec::new();
    let bare = path.contains(';').then(|| path.split('/').map(path::bare).collect::<Vec<_>>().join("/"));
    if let Some(bare) = &bare {
        // Segments are compared without parameters already, except where a route is `strict` on purpose.
        readings.push(Reading { path: path.to_owned(), text: as_text(bare) });
    }
    let mut choices = vec![Vec::new()];
    for separator in separators {
        let with_it: Vec<_> = choices.iter().map(|others| [&others[..], &[separator]].concat()).collect();
        choices.extend(with_it);
    }
    for chosen in &choices[1..] {
        readings.push(Reading::new(split_at(path, chosen)));
        readings.extend(bare.iter().map(|bare| Reading::new(split_at(bare, chosen))));
    }
    readings.dedup();
    Readings::OfSegments(readings)
}

impl Reading {
    fn new(path: String) -> Self {
        Self { text: as_text(&path), path }
    }
}

fn split_at(path: &str, separators: &[&[&str]]) -> String {
    let mut path = path.to_owned();
    for spelling in separators.concat() {
        path = path.replace(spelling, "/");
    }
    path
}

fn merge_slashes(path: &str) -> String {
    let mut letters: Vec<char> = path.chars().collect();
    letters.dedup_by(|letter, before| (*letter, *before) == ('/', '/'));
    letters.into_iter().collect()
}

/// As a `match` reads a path, but with its dot segments left as they are.
fn as_text(path: &str) -> Vec<u8> {
    percent_decode_str(&merge_slashes(&split_at(path, &[SLASH]))).collect()
}
