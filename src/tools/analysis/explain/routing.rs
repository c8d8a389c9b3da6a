//! A route's conditions, redirects and servers, in words.

use std::collections::BTreeSet;

use crate::config::routes::{Conditions, Redirect, Route};
use crate::config::upstreams::Upstream;
use crate::http::routing::Request;
use crate::http::routing::template::Variables;
use crate::tools::analysis::report::counted;

/// Names alone, since the values may be secrets.
pub fn conditions(conditions: &Conditions, request: &Request) -> String {
    let mut facts: Vec<String> = conditions.headers.iter().map(|(name, _)| format!("header {name}")).collect();
    facts.extend(conditions.query.iter().map(|(name, _)| format!("query parameter {name}")));
    let listener = request.peer.listener.as_ref().filter(|_| !conditions.listeners.is_empty());
    facts.extend(listener.map(|name| format!("listener {name}")));
    facts.join(", ")
}

/// The query is left out, since it may hold a credential.
pub fn redirect(redirect: &Redirect, route: &Route, request: &Request) -> String {
    match Variables::new(route, request).location(redirect) {
        Ok(location) => match location.split_once('?') {
            Some((url, query)) if !query.is_empty() => format!("redirect with {} to {url}?…", redirect.status.as_u16()),
            _ => format!("redirect with {} to {location}", redirect.status.as_u16()),
        },
        Err(cause) => format!("no redirect, but {}: {}", cause.facts().status.as_u16(), cause.facts().detail),
    }
}

pub fn servers(upstream: &Upstream) -> String {
    let listed = (!upstream.servers.is_empty()).then(|| counted(upstream.servers.len() as u64, "server"));
    let found = upstream.registries.iter().map(|registry| format!("the servers of {}", registry.query));
    listed.into_iter().chain(found).collect::<Vec<_>>().join(" and ")
}

pub fn base_paths(upstream: &Upstream) -> Option<String> {
    let paths: BTreeSet<&str> = upstream.servers.iter().map(|server| server.shown_path()).collect();
    let paths: Vec<&str> = paths.into_iter().map(|path| if path.is_empty() { "/" } else { path }).collect();
    upstream.has_base_path().then(|| format!("under {}", paths.join(" or ")))
}
