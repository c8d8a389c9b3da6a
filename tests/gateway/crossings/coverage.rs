//! Ties the tables to the product. Each config key that bears on a request's way, and each cause of a refusal, names
//! its place in the tables or says why it has none.

use std::collections::BTreeSet;

use serde_json::Value;

use super::guards::GUARDS;
use super::secrets::SECRETS;
use super::{WAYS, Way};
use crate::project::{files_under, read};
use crate::support::*;
use Place::*;

enum Place {
    Column(Way),
    /// A guard's or a secret's name.
    Row(&'static str),
    /// Neither a way, a guard nor a secret, and why.
    Outside(&'static str),
}

/// Each with the keys that it stands for.
type Places = &'static [(Place, &'static str)];

const TOP_KEYS: Places = &[
    (Column(Way::Main), "routes upstreams"),
    (Column(Way::Stale), "stale_cache"),
    (Column(Way::Queued), "state_dir"),
    (Column(Way::LimitService), "rate_limit_service"),
    (Row("route rate limit"), "rate_limits"),
    (Row("default rate limit"), "defaults"),
    (Row("store down"), "stores"),
    (Row("in-flight limit"), "in_flight_limits"),
    (Row("upstream breaker"), "circuit_breakers"),
    (Row("API key"), "auth"),
    (Row("flag"), "flags"),
    (Row("forged proxy header"), "trusted_proxies trusted_hops"),
    (Outside("it acts on connections, before there is a route"), "listen acme clients drain_delay drain_timeout"),
    (Outside("it picks a limit's key, and refuses nobody"), "jwt"),
    (Outside("it supplies the same keys from elsewhere"), "include rules_from kubernetes fleet"),
    (Outside("it reports"), "admin access_log access_log_secret tracing alerts forecast request_id rate_limit_headers"),
    (Outside("it sets the process up"), "workers dns_servers"),
];

const ROUTE_KEYS: Places = &[
    (Column(Way::Main), "upstream"),
    (Column(Way::Side), "split split_by canary"),
    (Outside("no client gets its answer; tests/gateway/releases checks what it is sent"), "mirror"),
    (Column(Way::Fixed), "respond redirect"),
    (Column(Way::WebSocket), "upgrades"),
    (Column(Way::Part), "parts"),
    (Column(Way::FallbackUpstream), "fallback fallback_when"),
    (Row("route rate limit"), "rate_limits cost rate_limited_status"),
    (Row("in-flight limit"), "in_flight_limits"),
    (Row("route concurrency"), "concurrency priority fair_by"),
    (Row("route breaker"), "circuit_breaker"),
    (Row("API key"), "auth"),
    (Row("required column"), "require"),
    (Row("allowed networks"), "allow deny"),
    (Row("flag"), "degrade_on"),
    (Row("listed clients"), "match"),
    (Row("methods"), "methods"),
    (Row("host"), "host"),
    (Row("body size"), "max_body_size buffer_request"),
    (Row("path readings"), "prefix path strict"),
    (Row("hidden dot segments"), "strip_prefix replace_prefix rewrite"),
    (
        Outside("it picks the route, before any way; conditions.rs tries to avoid a guard with it"),
        "headers query listeners",
    ),
    (Outside("it changes a URL in an answer, and refuses nobody"), "rewrite_location"),
    (Row("route's set header"), "request_headers"),
    (Row("removed response header"), "response_headers"),
    (Outside("it edits the response at the same step as `response_headers`"), "success_headers response_cookies"),
    (Outside("it removes headers at the same step as `request_headers`, for every upstream"), "pass_request_headers"),
    (Outside("it refuses nobody, and a preflight's answer holds nothing of an upstream's"), "cors"),
    (Column(Way::Cached), "cache"),
    (Outside("it changes how an answer is encoded, and refuses nobody"), "compress"),
    (Outside("it says when a try has failed"), "timeout"),
];

const MATCH_KEYS: Places = &[(Row("listed clients"), "clients"), (Row("path readings"), "equals starts_with regex")];

const UPSTREAM_KEYS: Places = &[
    (Column(Way::Main), "servers url weight consul srv scheme"),
    (Column(Way::Retry), "retries idempotency_keys"),
    (Row("upstream rate limit"), "rate_limits"),
    (Row("upstream concurrency"), "concurrency"),
    (Row("upstream's set header"), "request_headers"),
    (Outside("it says when a try has failed"), "timeout connect_timeout idle_timeout"),
    (Outside("it picks among the servers"), "balance hash_by slow_start health_check outlier_detection"),
    (Outside("it says how a server is spoken to"), "protocol tls host"),
];

const RETRY_KEYS: Places =
    &[(Column(Way::Retry), "count backoff budget statuses"), (Column(Way::Hedge), "per_try_timeout")];

const FALLBACK_KEYS: Places = &[
    (Column(Way::FallbackUpstream), "upstream path"),
    (Column(Way::FallbackFixed), "respond"),
    (Column(Way::Stale), "stale ignore_headers"),
    (Column(Way::Queued), "queue"),
];

const PART_KEYS: Places = &[(Column(Way::Part), "upstream path timeout default degrade_on")];

const CAUSES: Places = &[
    (Row("route rate limit"), "rate_limited"),
    (Row("store down"), "store_down"),
    (Row("upstream concurrency"), "overloaded"),
    (Row("upstream breaker"), "breaker_open"),
    (Row("API key"), "unauthenticated"),
    (Row("required column"), "forbidden"),
    (Row("auth service down"), "auth_unavailable"),
    (Row("flag"), "degraded"),
    (Row("listed clients behind an untrusted proxy"), "unknown_client"),
    (Row("methods"), "wrong_method"),
    (Row("host"), "no_route"),
    (Row("body size"), "body_too_large"),
    (Row("path readings"), "ambiguous_path"),
    (Row("order of writes"), "queue_full"),
    (
        Outside("the request has no route yet"),
        "ambiguous_value bad_host bad_target bad_head misdirected target_too_long head_too_large unsupported",
    ),
    (Outside("it answers a question about a queued request"), "no_ticket queue_away"),
    (Outside("the client failed"), "bad_body client_stalled client_left deadline_passed"),
    (
        Outside("the upstream was not reached"),
        "no_address no_servers drained connect_failed connect_timeout tls_failed",
    ),
    (Outside("the upstream failed"), "connection_lost request_dropped bad_answer timeout"),
];

#[track_caller]
fn assert_all_placed(what: &str, found: BTreeSet<String>, places: Places) {
    let placed: BTreeSet<String> = places.iter().flat_map(|(_, names)| names.split(' ')).map(str::to_owned).collect();
    let (new, gone): (Vec<_>, Vec<_>) = (found.difference(&placed).collect(), placed.difference(&found).collect());
    assert!(new.is_empty(), "{what}: give {new:?} a way or a row in tests/gateway/crossings, or say why there is none");
    assert!(gone.is_empty(), "{what}: the product has no {gone:?}");
    for (place, names) in places {
        let exists = match place {
            Column(way) => WAYS.contains(way),
            Row(name) => GUARDS.iter().any(|row| row.name == *name) || SECRETS.iter().any(|row| row.name == *name),
            Outside(why) => !why.is_empty(),
        };
        assert!(exists, "{what}: the place of {names} is not in the tables");
    }
}

/// `schema` and all that it may stand for: what it refers to, its alternatives and, for a list, its items.
fn forms<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a Value> {
    let mut inner: Vec<&Value> = schema.get("items").into_iter().collect();
    inner.extend(schema["$ref"].as_str().map(|reference| root.pointer(&reference[1..]).unwrap()));
    for combination in ["anyOf", "oneOf", "allOf"] {
        inner.extend(schema[combination].as_array().into_iter().flatten());
    }
    inner.into_iter().flat_map(|inner| forms(root, inner)).chain([schema]).collect()
}

/// The keys of the section at `path`, in which `*` is any name.
fn keys_at(root: &Value, path: &str) -> BTreeSet<String> {
    let mut schemas = forms(root, root);
    for step in path.split_terminator('.') {
        let children = schemas.iter().filter_map(|schema| match step {
            "*" => schema.get("additionalProperties"),
            key => schema["properties"].get(key),
        });
        schemas = children.flat_map(|child| forms(root, child)).collect();
    }
    schemas.iter().filter_map(|schema| schema["properties"].as_object()).flat_map(|keys| keys.keys().cloned()).collect()
}

#[test]
fn every_config_key_has_its_place_in_the_tables() {
    let schema: Value = serde_json::from_slice(&Folder::new().tidegate(&["schema"]).stdout).unwrap();
    for (path, places) in [
        ("", TOP_KEYS),
        ("routes.*", ROUTE_KEYS),
        ("routes.*.match", MATCH_KEYS),
        ("routes.*.fallback", FALLBACK_KEYS),
        ("routes.*.parts.*", PART_KEYS),
        ("upstreams.*", UPSTREAM_KEYS),
        ("upstreams.*.retries", RETRY_KEYS),
    ] {
        assert_all_placed(&format!("the keys at `{path}`"), keys_at(&schema, path), places);
    }
}

#[test]
fn every_cause_of_a_refusal_has_its_place_in_the_tables() {
    let sources: String = files_under("src", "rs").iter().map(read).collect();
    let table = sources.split_once("\ncauses! {").unwrap().1.split_once("\n}").unwrap().0;
    // A cause is written `Variant "name": status …`.
    let names = table.lines().filter_map(|line| line.split_once("\": ")?.0.rsplit('"').next());
    assert_all_placed("the causes", names.map(str::to_owned).collect(), CAUSES);
}
