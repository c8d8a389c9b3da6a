//! Taking a server out of use through the admin API.

use super::{all_from, bodies};
use crate::support::*;

fn drain(gateway: &Gateway, server: &Upstream, body: &str) -> Message {
    gateway.admin(&format!("PUT /api/upstreams/app/servers/{}", server.address), body)
}

fn serving(a: &Upstream, b: &Upstream, more: &str) -> String {
    format!(
        "state_dir: state\nupstreams: {{app: {{servers: ['{a}', '{b}'], {more}}}}}\nroutes: {{app: {{upstream: app}}}}"
    )
}

#[test]
fn a_drained_server_finishes_its_requests_and_gets_no_more_even_as_a_retry() {
    let (a, b) = (Upstream::named("a"), Upstream::named("b"));
    let gateway = start(&serving(&a, &b, "retries: 2"));
    a.hold(true);
    let mut waiting = gateway.connect();
    waiting.begin("GET /", &[], b"");
    a.await_hits(1);

    let server = drain(&gateway, &a, r#"{"drained": true}"#).json();
    assert!(server["drained"] == true && server["in_flight"] == 1 && server["saved"] == true, "{server}");
    gateway.await_log(&format!("server {} of upstream app drained by 127.0.0.1", a.address));
    a.hold(false);
    assert_eq!(waiting.message().unwrap().text(), "a");
    let hits = a.hits();
    assert!(all_from("b", &gateway));
    assert_eq!(gateway.statuses(5, "/", &["X-Status: 503"]), [503; 5]);
    assert_eq!((a.hits(), gateway.metric("upstream_servers", &["state=drained"])), (hits, 1.0));

    drain(&gateway, &a, r#"{"drained": false}"#);
    assert!(bodies(&gateway, 10, "/").contains(&"a".to_owned()));
}

#[test]
fn it_outlasts_reloads_and_restarts_and_can_end_by_itself() {
    let (a, b) = (Upstream::named("a"), Upstream::named("b"));
    let mut gateway = start(&serving(&a, &b, ""));
    drain(&gateway, &a, r#"{"drained": true}"#);
    gateway.reload(&serving(&a, &b, "balance: least_loaded, protocol: http1"));
    assert!(all_from("b", &gateway));
    gateway.process.kill();
    let gateway = gateway.folder.start(&serving(&a, &b, "balance: consistent_hash, hash_by: query:n"));
    assert!((0..30).all(|n| gateway.get(&format!("/?n={n}")).text() == "b"));

    drain(&gateway, &a, r#"{"drained": true, "ttl": "100ms"}"#);
    eventually("it comes back", || (0..30).any(|n| gateway.get(&format!("/?n={n}")).text() == "a"));
}

#[test]
fn with_every_server_drained_requests_are_refused_and_no_breaker_opens() {
    let (a, b) = (Upstream::named("a"), Upstream::named("b"));
    let gateway = start(&(serving(&a, &b, "") + "\ncircuit_breakers: {app: {failure_threshold: 2, timeout: 1h}}"));
    for server in [&a, &b] {
        drain(&gateway, server, r#"{"drained": true}"#);
    }
    assert_eq!(gateway.statuses(5, "/", &[]), [503; 5]);
    gateway.admin(&format!("DELETE /api/upstreams/app/servers/{}", b.address), "");
    assert!(all_from("b", &gateway));

    assert_eq!(drain(&gateway, &a, r#"{"drain": true}"#).status, 400);
    let unknown = gateway.admin("PUT /api/upstreams/app/servers/nowhere:80", r#"{"drained": true}"#);
    assert!(unknown.status == 404 && unknown.text().contains(&a.address.to_string()), "{}", unknown.text());
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn it_reaches_the_whole_fleet() {
    let (a, b, redis) = (Upstream::named("a"), Upstream::named("b"), Redis::start());
    let fleet = format!("\nstores: {{main: {{{}, timeout: 5s}}}}\nfleet: {{store: main}}", redis.store());
    let config = serving(&a, &b, "") + &fleet;
    let (first, second) = (start(&config), start(&config));
    drain(&first, &a, r#"{"drained": true}"#);
    eventually("it spreads", || all_from("b", &second));
}
