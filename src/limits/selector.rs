//! Whether a request is among those that a limit's `applies_to` selects.

use http::Method;

use crate::config::limits::Selector;
use crate::routing::{Request, path, text};

/// Backends read a path in more than one way, and it is enough that one of them matches.
pub fn selects(selector: &Selector, request: &Request) -> bool {
    let Selector { regex, methods } = selector;
    let is_covered_by_get = request.method == Method::HEAD && methods.contains(&Method::GET);
    if !(methods.is_empty() || methods.contains(&request.method) || is_covered_by_get) {
        return false;
    }
    let Some(regex) = regex else { return true };
    let (sent, plain) = (request.target.path(), text::plain(request.target.path()));
    let plain = String::from_utf8_lossy(&plain);
    let by_segments = |path: &str| -> String {
        let value = |segment| String::from_utf8_lossy(&path::value_of(segment)).replace('/', "%2F");
        path::segments(path).map(|segment| format!("/{}", value(segment))).collect()
    };
    let may_differ = sent.contains([';', '%']) || sent.ends_with('/');
    regex.is_match(&plain) || (may_differ && [sent, &plain].iter().any(|path| regex.is_match(&by_segments(path))))
}
