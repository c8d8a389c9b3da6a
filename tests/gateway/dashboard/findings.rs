//! What the gateway finds wrong, as the admin API and the alerts tell it.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn report(gateway: &Gateway) -> Value {
    gateway.admin("GET /api/findings", "").json()
}

/// Calls `traffic` until a finding of this kind holds all of `texts`.
#[track_caller]
pub fn await_finding(gateway: &Gateway, kind: &str, texts: &[&str], mut traffic: impl FnMut()) -> Value {
    let mut found = None;
    eventually(&format!("{kind} with {texts:?}"), || {
        traffic();
        pause(40);
        let is_it = |each: &&Value| each["kind"] == kind && texts.iter().all(|text| each.to_string().contains(text));
        found = report(gateway)["findings"].as_array().unwrap().iter().find(is_it).cloned();
        found.is_some()
    });
    found.unwrap()
}

#[test]
fn each_answer_is_put_down_to_its_own_cause() {
    let (json, broken) =
        (Upstream::answering(|_| response(200, &["Content-Type: application/json"], "{}")), Upstream::named(""));
    broken.set_status(500);
    let gateway = start(&format!(
        "
        upstreams: {{json: '{json}', broken: '{broken}'}}
        auth: {{users: {{jwt: {{secret: 0123456789abcdef0123456789abcdef}}}}}}
        routes:
          closed: {{path: /closed, respond: {{status: 503}}}}
          small: {{path: /small, upstream: json, max_body_size: 1}}
          private: {{path: /private, upstream: json, auth: users}}
          page: {{path: /page, upstream: json, parts: {{reviews: {{upstream: broken, timeout: 9s}}}}}}
        "
    ));
    await_finding(&gateway, "unrouted", &["No route (404)"], || _ = gateway.get("/nowhere"));
    for (path, cause) in [("/closed", "Own fixed answer (503)"), ("/small", "too large (413)"), ("/private", "(401)")] {
        await_finding(&gateway, "route_rejecting", &[cause], || _ = gateway.send(&format!("POST {path}"), &[], b"12"));
    }
    assert_eq!(report(&gateway)["verdict"], json!({"severity": "notice", "text": "0% passed, 100% rejected"}));
    assert!(gateway.status()["routes"]["closed"]["requests"].get("upstream_error").is_none());

    await_finding(&gateway, "part_missing", &["Route page", "reviews"], || _ = gateway.get("/page"));
    await_finding(&gateway, "upstream_failing", &["broken is failing", "answered 500"], || _ = gateway.get("/page"));
    assert!(report(&gateway)["verdict"]["text"].as_str().unwrap().ends_with("% degraded"));
}

#[test]
fn what_cannot_be_reached_is_a_finding_before_any_request_needs_it() {
    let nobody = Nobody::new();
    let gateway = start(&format!(
        "
        auth: {{users: {{jwt: {{jwks_url: '{nobody}/keys', issuer: me, audience: shop}}}}}}
        upstreams: {{search: {{servers: [consul: {{url: '{nobody}', service: search}}]}}}}
        routes: {{all: {{upstream: search, auth: users}}}}
        "
    ));
    await_finding(&gateway, "auth", &["keys of users", "every token is refused"], || {});
    await_finding(&gateway, "registry", &["upstream search"], || {});
    await_finding(&gateway, "servers_down", &["No address is known"], || {});
    assert_eq!(report(&gateway)["verdict"]["severity"], "failed");
}

#[test]
fn requests_that_wait_are_counted_until_they_end_and_a_slow_upload_is_not() {
    let upstream = Upstream::named("app");
    let gateway = start(&format!(
        "upstreams: {{app: {{servers: '{upstream}', timeout: 25s}}}}\nroutes: {{all: {{upstream: app}}}}"
    ));
    upstream.hold(true);
    let mut clients: Vec<_> = (0..4).map(|_| gateway.connect()).collect();
    clients[0].write("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n1");
    for client in &mut clients[1..] {
        client.write("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    }
    let texts = ["3 requests waiting for upstream app", "Routes: all", &upstream.address.to_string(), "degraded"];
    await_finding(&gateway, "waiting", &texts, || {});
    assert_eq!(report(&gateway)["verdict"]["text"], "3 requests waiting");
    assert!(gateway.status()["upstreams"]["app"]["tries"]["longest_wait_ms"].as_u64() >= Some(2_000));

    clients.pop();
    await_finding(&gateway, "route_failing", &["Client gave up"], || {});
    upstream.hold(false);
    eventually("none waits", || gateway.status()["upstreams"]["app"]["tries"]["waiting"] == 0);
}

#[test]
fn an_open_breaker_says_what_clients_get_and_its_alert_says_the_same() {
    let (webhook, upstream) = (Upstream::named(""), Upstream::named("app"));
    let gateway = start(&format!(
        "
        alerts: [webhook: '{webhook}']
        upstreams: {{app: '{upstream}'}}
        circuit_breakers: {{app: {{failure_threshold: 3, timeout: 1h}}}}
        routes:
          bare: {{path: /bare, upstream: app}}
          soft: {{path: /soft, upstream: app, fallback: [respond: {{}}]}}
        "
    ));
    upstream.set_status(500);
    let traffic = || _ = (gateway.get("/bare"), gateway.get("/soft"));
    await_finding(&gateway, "breaker_open", &["of bare get a 503", "of soft get a fixed answer"], traffic);
    assert_eq!(gateway.status()["upstreams"]["app"]["tries"]["failing"], true);

    let alert = |name: &str| {
        let mut alerts =
            webhook.requests().into_iter().flat_map(|post| post.json()["alerts"].as_array().unwrap().clone());
        alerts.find(|alert| alert["labels"]["alertname"] == name)
    };
    eventually("the breaker's alert is sent", || alert("TidegateBreakerOpen").is_some());
    assert_eq!(alert("TidegateBreakerOpen").unwrap()["annotations"]["summary"], "Breaker app is open");
    assert!(alert("TidegateRouteFailing").is_none(), "a few failures wake nobody");

    gateway.admin("PUT /api/circuit_breakers/app", r#"{"state": "closed"}"#);
    await_finding(&gateway, "route_failing", &["TidegateRouteFailing", "Upstream error (500)"], traffic);
    eventually("the route's alert is sent", || alert("TidegateRouteFailing").is_some());
    assert_eq!(alert("TidegateRouteFailing").unwrap()["labels"]["subject"], "bare");
}

#[test]
fn a_breaker_that_is_open_for_one_endpoint_names_it_and_its_route() {
    let upstream = Upstream::named("app");
    let gateway = start(&format!(
        "upstreams: {{app: '{upstream}'}}\ncircuit_breakers: {{app: {{failure_threshold: 3, timeout: 1h}}}}\n\
         routes: {{all: {{upstream: app, fallback: [respond: {{}}]}}}}"
    ));
    await_finding(&gateway, "breaker_open", &["app: GET /bad", "of all get a fixed answer"], || {
        gateway.get("/good");
        gateway.statuses(4, "/bad", &["X-Status: 500"]);
    });
}

#[test]
fn the_caller_who_is_refused_now_is_named_and_the_suggestion_helps_that_caller() {
    let gateway = start(
        "
        rate_limits: {plan: {rate: 1/day, key: header:User, tiers: {by: header:Plan, rates: {pro: 2/day}}}}
        routes: {all: {respond: {}, rate_limits: plan}}
        ",
    );
    gateway.statuses(2_000, "/", &["User: flood"]);
    await_finding(&gateway, "rate_limit", &["flood"], || _ = gateway.get_with("/", &["User: flood"]));
    let ann = ["User: ann", "Plan: pro"];
    let finding =
        await_finding(&gateway, "rate_limit", &["ann", "tier pro allows 2/day"], || _ = gateway.get_with("/", &ann));
    assert_eq!(gateway.admin("PATCH /api/rate_limits/plan", &finding["suggestion"].to_string()).status, 200);
    assert_eq!((gateway.passes("/", &ann), gateway.passes("/", &["User: bo"])), (2, 1));
}

#[test]
fn a_start_and_a_freeze_are_events_and_the_freeze_is_no_second_of_traffic() {
    let gateway = start("routes: {all: {respond: {}}}");
    let get = |path: &str| gateway.admin(&format!("GET /api/{path}"), "").json().as_array().unwrap().clone();
    eventually("a second is recorded", || !get("traffic").is_empty());
    gateway.signal(Signal::STOP);
    pause(3_500);
    gateway.signal(Signal::CONT);
    eventually("the freeze is marked", || get("traffic").iter().any(|second| second["length"].as_u64() >= Some(3)));
    let events = json!(get("events")).to_string();
    assert!(events.contains("gateway started") && events.contains("unable to run"), "{events}");
}
