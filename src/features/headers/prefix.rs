//! `X-Forwarded-Prefix`, which tells an upstream the prefix that its clients see and that it does not.

use http::HeaderName;

use crate::config::routes::Route;
use crate::http::routing::{Request, rewrite};

pub static X_FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");

/// The prefix that the route removes, after any that a trusted proxy has removed before.
pub fn forwarded_prefix(route: &Route, request: &Request) -> Option<String> {
    // With `equals`, the whole path is replaced, and there is nothing below it to link to.
    let is_whole = || route.matching.as_ref().is_some_and(|conditions| conditions.is_whole);
    let own = rewrite::removed_prefix(route, request).filter(|prefix| !prefix.is_empty() && !is_whole())?;
    let outer = request.headers.get(&X_FORWARDED_PREFIX).filter(|_| request.peer_is_trusted);
    let outer = outer.and_then(|outer| outer.to_str().ok()).unwrap_or_default();
    Some(format!("{}{own}", outer.trim_end_matches('/')))
}
