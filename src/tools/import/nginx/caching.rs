//! `proxy_cache` and `gzip`.

use serde_json::{Value, json};

use super::notes::Notes;
use super::scope::Scope;
use super::syntax::Directive;
use super::times;
use crate::config::cache::CACHEABLE_STATUSES;
use crate::config::nginx_text::{Piece, Text};

/// The variables that Tidegate's own cache key covers.
const IN_EVERY_KEY: [&str; 11] = [
    "scheme",
    "proxy_host",
    "host",
    "http_host",
    "server_name",
    "request_method",
    "request_uri",
    "uri",
    "is_args",
    "args",
    "query_string",
];

pub fn add_cache(scope: &Scope, notes: &Notes, route: &mut Value) {
    let Some(cache) = scope.one("proxy_cache").filter(|cache| cache.arg(0) != "off") else { return };
    let key = scope.one("proxy_cache_key").filter(|key| has_more_than_url(key));
    if let Some(rule) = key.or_else(|| scope.one("proxy_no_cache")).or_else(|| scope.one("proxy_cache_bypass")) {
        notes.add(rule, "it may keep one caller's response from another, so its locations get no `cache`");
        return;
    }
    notes.add(
        cache,
        "copies are kept in memory, and one that is not `public` is served only to requests with the same credentials",
    );
    let rules = scope.all("proxy_cache_valid");
    let rule_for = |status: u16| rules.iter().find(|rule| covers(rule, status));
    let time_for = |status| rule_for(status).and_then(|rule| times::parse(rule.args.last()?));
    let ttl = CACHEABLE_STATUSES.into_iter().find_map(time_for);
    route["cache"] = json!({"ttl": times::written(ttl.unwrap_or(0))});
    if ttl.is_some() {
        route["cache"]["statuses"] = CACHEABLE_STATUSES.into_iter().filter(|status| time_for(*status) == ttl).collect();
    }
    let is_lost = |status: &u16| time_for(*status) != ttl || !CACHEABLE_STATUSES.contains(status);
    for rule in (200..600).filter(is_lost).filter_map(rule_for) {
        notes.add(rule, "a route has one `ttl`, that of its successful responses, and never caches a server's error");
    }
}

fn has_more_than_url(key: &Directive) -> bool {
    let is_covered = |piece: &Piece| !matches!(piece, Piece::Variable(name) if !IN_EVERY_KEY.contains(&&**name));
    !Text::parse(key.arg(0)).pieces().iter().all(is_covered)
}

fn covers(valid: &Directive, status: u16) -> bool {
    match valid.args.split_last() {
        Some((_, [])) => matches!(status, 200 | 301 | 302),
        Some((_, statuses)) => statuses.iter().any(|listed| listed == "any" || listed.parse() == Ok(status)),
        None => false,
    }
}

pub fn add_compression(scope: &Scope, route: &mut Value) {
    if !scope.is("gzip", "on") {
        return;
    }
    let listed = scope.all("gzip_types").iter().flat_map(|types| &types.args).filter(|media| *media != "text/html");
    let types: Vec<&str> = ["text/html"].into_iter().chain(listed.map(String::as_str)).collect();
    let level = scope.one("gzip_comp_level").and_then(|level| level.arg(0).parse::<u8>().ok()).unwrap_or(1);
    let least = scope.one("gzip_min_length").map_or("20", |least| least.arg(0));
    route["compress"] = json!({"encodings": "gzip", "levels": {"gzip": level}, "min_size": least, "types": types});
}
