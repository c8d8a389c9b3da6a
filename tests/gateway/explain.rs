//! `tidegate explain`.

use jsonwebtoken::{EncodingKey, Header};
use serde_json::json;

use crate::replay::with_files;

const SECRET: &str = "a-secret-of-thirty-two-characters";
const CONFIG: &str = "
    trusted_proxies: 10.0.0.1
    jwt: {secret: a-secret-of-thirty-two-characters}
    upstreams:
      users: {servers: 'http://127.0.0.1:1', retries: 2, concurrency: 50, rate_limits: everyone}
      spare: {servers: 'http://127.0.0.1:2'}
    circuit_breakers: {users: {failure_threshold: 5, error_rate_threshold: 0.5, response_time_threshold: 2s}}
    flags: {lite: {}, nobody: {enabled: true, percent: 0}}
    rate_limits:
      everyone: {rate: 5000/s}
      per-user:
        {algorithm: sliding_window, rate: 60/min, key: jwt:sub, exempt: 192.168.0.0/16,
         tiers: {by: jwt:plan, rates: {pro: 600/min, own: unlimited}}}
      logins: {rate: 5/min, key: [json:user, header:Api-Key, query:token]}
    routes:
      profile:
        host: shop.test
        path: /users/{id}
        methods: GET
        upstream: users
        timeout: 3s
        priority: critical
        rate_limits: per-user
        degrade_on: lite
        fallback_when: [error, breaker_open]
        parts: {stats: {upstream: spare, timeout: 100ms, degrade_on: nobody}}
        fallback: [{upstream: spare}, {stale: 10m}, {respond: {status: 200}}]
      login: {prefix: /login, strip_prefix: true, upstream: spare, rate_limits: logins}";

/// Stdout, then stderr.
fn explained(arguments: &[&str]) -> String {
    let output = with_files(CONFIG, "").tidegate(&[&["explain"], arguments].concat());
    assert!(output.status.success(), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn bearer(plan: &str, secret: &str) -> String {
    let key = EncodingKey::from_secret(secret.as_bytes()).unwrap();
    let token = jsonwebtoken::encode(&Header::default(), &json!({"sub": "ann", "plan": plan}), &key).unwrap();
    format!("Authorization: Bearer {token}")
}

#[test]
fn it_lists_what_a_request_meets_in_order() {
    let expected = "\
request      GET shop.test/Users/42/, from 192.0.2.1
route        profile, param:id 42
degraded by  lite: off
rate limit   everyone: token_bucket 5000/s, burst 5000; key: everyone
rate limit   per-user: sliding_window 600/min, tier pro; key: jwt:sub ann
breaker      users: opens for 30s at 5 failures in a row or 50% failing of 20 or more in 1min; an answer slower than 2s fails
concurrency  users: 50 at once; priority critical
target       upstream users, 1 server, timeout 3s, up to 3 tries
part         stats: upstream spare, 1 server, timeout 100ms
             left out by nobody: on; this caller is not among its 0%
fallback     on error, breaker_open
             1. upstream spare, 1 server, timeout 1min
             2. for a GET, the last good answer, up to 10min old
             3. respond with 200
";
    assert_eq!(explained(&["get", "https://shop.test:8443/x/../Users/42/", "-H", &bearer("pro", SECRET)]), expected);
}

#[test]
fn it_says_whom_a_limit_counts_and_whom_it_spares() {
    let (own, forged, office) = (bearer("own", SECRET), bearer("own", &"x".repeat(32)), "X-Forwarded-For: 192.168.0.7");
    for (options, expected) in [
        (&["-H", &own][..], "per-user: the caller's tier is unlimited"),
        (&["-H", &forged], "60/min; key: 192.0.2.1 (it has no jwt:sub)"),
        (&["-H", &forged], "The token is not valid"),
        (&["-H", office, "--ip", "10.0.0.1"], "per-user: the address is exempt"),
        (&["-H", office], "X-Forwarded-For is not believed"),
    ] {
        let text = explained(&[&["GET", "shop.test/users/1"], options].concat());
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn credentials_are_masked() {
    let text = explained(&["POST", "/login/web?token=secret", "-H", "api-key: secret", "-d", r#"{"user": " Ann"}"#]);
    assert!(text.contains("key: json:user ann, header:api-key sha256:2bb80d53, query:token sha256:2bb80d53"), "{text}");
    assert!(text.contains("sent /web,") && !text.contains("secret"), "{text}");
    let complaint = with_files(CONFIG, "").complaint("explain GET / -H secret");
    assert!(complaint.contains("'Name: value'") && !complaint.contains("secret"));
}

#[test]
fn a_request_without_a_route_is_told_its_answer() {
    let text = explained(&["GET", "/users/1"]);
    assert!(text.contains("answer       404") && text.contains("has no host"), "{text}");
    let text = explained(&["PUT", "http://localhost/users/1", "-H", "Host: shop.test"]);
    assert!(text.contains("answer       405") && text.contains("GET, HEAD"), "{text}");
}

#[test]
fn it_names_upgrades_and_edited_headers_but_not_their_values() {
    let config = "
        clients: {preserve_header_case: true}
        upstreams: {spare: {servers: 'http://127.0.0.1:2', request_headers: {set: {X-Spare: hidden}}}}
        routes:
          all:
            upstream: http://127.0.0.1:1
            upgrades: tcp
            request_headers: {set: {X-Main: hidden}, remove: Cookie}
            fallback: [upstream: spare]";
    let text = String::from_utf8(with_files(config, "").tidegate(&["explain", "GET", "/"]).stdout).unwrap();
    for fact in ["removes cookie, sets x-main\n", "removes cookie, sets x-spare\n", "websocket, tcp", "letter case"] {
        assert!(text.contains(fact) && !text.contains("hidden"), "{fact}: {text}");
    }
}
