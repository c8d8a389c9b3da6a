//! Splits, canaries, mirrors and drained servers.

mod canary;
mod drain;
mod mirror;
mod recipes;
mod split;

use crate::config_file::errors;
use crate::support::*;

/// The bodies of the answers to `times` requests in a row.
fn bodies(gateway: &Gateway, times: usize, path: &str) -> Vec<String> {
    let mut wire = gateway.connect();
    (0..times).map(|_| wire.get(path).text()).collect()
}

fn all_from(name: &str, gateway: &Gateway) -> bool {
    bodies(gateway, 60, "/").iter().all(|body| body == name)
}

/// The body that each of 200 users gets.
fn sides_of_users(gateway: &Gateway, path: &str) -> Vec<String> {
    let mut wire = gateway.connect();
    (0..200).map(|user| wire.send(&format!("GET {path}"), &[&format!("Cookie: session={user}")], b"").text()).collect()
}

#[test]
fn mistakes_in_a_release_are_named() {
    for (route, message) in [
        ("split: [{upstream: a, weight: 0}]", "a split needs a side whose `weight` is above 0"),
        ("split: []", "a split needs a side"),
        ("split: [{upstream: a, weight: -1}]", "expected a whole number from 0"),
        ("split: [{upstream: a}, {upstream: a}]", "`a` is on two sides"),
        ("split: [{upstream: a}], upstream: b", "`split` cannot be combined with `upstream`"),
        ("split: [{upstream: a}], canary: b", "a canary needs an `upstream`"),
        ("upstream: a, split_by: ip", "this needs a `split` or a `canary`"),
        ("upstream: a, canary: a", "`a` is on two sides"),
        ("upstream: a, canary: {upstream: b, steps: [50%, 5%]}", "each step must be larger"),
        ("upstream: a, canary: {upstream: b, steps: [100%]}", "the first step must be"),
        ("upstream: a, canary: {upstream: b, steps: []}", "the first step must be"),
        ("upstream: a, canary: {upstream: b, steps: [5, 25]}", "such as 0.5 or 50%"),
        ("upstream: a, canary: b, fallback: [queue: {}]", "the same `idempotency_keys`"),
        ("upstream: a, mirror: a", "serves this route's real requests"),
        ("respond: {}, mirror: a", "a mirror needs an `upstream`"),
    ] {
        let upstreams =
            "upstreams: {a: 'http://127.0.0.1:1', b: {servers: 'http://127.0.0.1:2', idempotency_keys: true}}";
        let found = errors(format!("state_dir: state\n{upstreams}\nroutes: {{r: {{{route}}}}}")).unwrap_or_default();
        assert!(found.contains(message), "{route}: {found}");
    }
}
