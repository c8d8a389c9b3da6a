//! Whether a request is among those that a limit's `applies_to` selects.

use http::Method;

use super::readings::{self, Readings};
use super::{Request, path};
use crate::config::limits::Selector;

/// Backends read a path in more than one way, and it is enough that one of them matches.
pub fn selects(selector: &Selector, request: &Request) -> bool {
    let Selector { regex, methods } = selector;
    let is_covered_by_get = request.method == Method::HEAD && methods.contains(&Method::GET);
    if !(methods.is_empty() || methods.contains(&request.method) || is_covered_by_get) {
        return false;
    }
    let Some(regex) = regex else { return true };
    let fits = |path: &str| {
        let decoded = by_segments(path);
        regex.is_match(&decoded) || (path.ends_with('/') && regex.is_match(&(decoded + "/")))
    };
    let sent = request.target.path();
    if !readings::may_differ(sent) {
        return fits(sent);
    }
    match readings::of(sent) {
        Readings::OfSegments(others) | Readings::WithDots(others) => {
            fits(sent) || others.iter().any(|other| fits(&other.path))
        }
        Readings::TooMany => true,
    }
}

/// Decoded, without parameters and empty segments. An encoded slash stays within its segment.
fn by_segments(path: &str) -> String {
    let mut decoded = String::with_capacity(path.len());
    for segment in path::segments(path) {
        decoded.push('/');
        decoded.push_str(&String::from_utf8_lossy(&path::value_of(segment)).replace('/', "%2F"));
    }
    decoded
}
