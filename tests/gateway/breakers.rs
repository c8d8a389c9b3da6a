//! What opens a circuit breaker, what does not, and how it closes.

use crate::support::*;

fn guarded(upstream: impl std::fmt::Display, breaker: &str, more: &str) -> Gateway {
    start(&format!(
        "upstreams: {{service: {{servers: '{upstream}'}}}}\ncircuit_breakers: {{service: {{{breaker}}}}}
routes: {{a: {{upstream: service}}, b: {{prefix: /b, upstream: service}}}}\n{more}"
    ))
}

fn state(gateway: &Gateway) -> String {
    gateway.status()["circuit_breakers"]["service"]["state"].as_str().unwrap().to_owned()
}

#[test]
fn it_opens_spares_the_upstream_probes_and_closes() {
    let upstream = Upstream::named("a");
    let gateway = guarded(&upstream, "failure_threshold: 3, success_threshold: 2, timeout: 1s", "");
    upstream.set_status(500);
    assert_eq!(gateway.statuses(5, "/", &[]), [500, 500, 500, 503, 503]);
    assert_eq!((gateway.get("/").header("retry-after"), upstream.hits()), (Some("1"), 3));
    assert_eq!(gateway.metric("circuit_breaker_state", &["breaker=service"]), 2.0);

    eventually("it is half-open", || state(&gateway) == "half_open");
    assert_eq!(gateway.statuses(2, "/", &[]), [500, 503]);
    upstream.set_status(200);
    eventually("it is half-open again", || state(&gateway) == "half_open");
    assert_eq!((gateway.get("/").status, state(&gateway)), (200, "half_open".to_owned()));
    assert_eq!((gateway.get("/").status, state(&gateway)), (200, "closed".to_owned()));
    let transitions =
        ["to=open", "to=half_open", "to=closed"].map(|to| gateway.metric("circuit_breaker_transitions_total", &[to]));
    assert_eq!(transitions, [2.0, 2.0, 1.0]);
}

#[test]
fn an_error_rate_opens_it_and_a_reset_closes_it() {
    let upstream = Upstream::named("a");
    let gateway = guarded(&upstream, "", "");
    let statuses: Vec<u16> =
        (0..21).map(|index| gateway.get_with("/", &[["X-Status: 200", "X-Status: 502"][index % 2]]).status).collect();
    assert_eq!(statuses[18..], [200, 502, 503]);
    assert_eq!(gateway.admin("POST /api/circuit_breakers/service/reset", "").json()["state"], "closed");
    assert_eq!(gateway.statuses(3, "/", &["X-Status: 502"]), [502; 3]);
}

#[test]
fn every_kind_of_failure_counts() {
    let (slow, nobody) = (Upstream::named("a"), Nobody::new());
    let broken = Upstream::scripted(|wire, _| {
        _ = wire.message().and_then(|_| wire.try_write("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"))
    });
    for (upstream, setting, header) in [
        (nobody.to_string(), "", "X: 1"),
        (broken.to_string(), "", "X: 1"),
        (slow.to_string(), "response_time_threshold: 20ms", "X-Delay: 60"),
        (slow.to_string(), "failure_statuses: [429]", "X-Status: 429"),
    ] {
        let gateway = guarded(&upstream, &format!("failure_threshold: 2, {setting}"), "");
        (0..2).for_each(|_| _ = gateway.connect().begin("GET /", &[header], b"").message());
        assert_eq!(state(&gateway), "open", "{upstream} {setting}");
    }
}

#[test]
fn no_client_can_open_it() {
    let upstream = Upstream::named("a");
    let gateway = guarded(&upstream, "failure_threshold: 1", "clients: {body_timeout: 200ms}");
    assert_eq!(gateway.statuses(2, "/", &["X-Status: 404"]), [404; 2]);
    assert_eq!(gateway.send("POST /", &["Content-Length: 10"], b"stall").status, 408);
    assert_eq!(gateway.send("POST /", &["Transfer-Encoding: chunked"], b"not a chunk\r\n").status, 400);
    gateway.connect().begin("POST /", &["Content-Length: 10"], b"gone");
    let mut leaving = gateway.connect();
    leaving.begin("GET /", &["X-Delay: 2000"], b"");
    upstream.await_hits(3);
    drop(leaving);
    eventually("all are counted", || gateway.metric("requests_total", &[]) == 6.0);
    assert!(gateway.metric("requests_total", &["status=499"]) >= 1.0);
    assert_eq!(state(&gateway), "closed");
}

#[test]
fn a_probe_that_is_dropped_makes_room_and_an_old_answer_closes_nothing() {
    let upstream = Upstream::named("a");
    let gateway = guarded(&upstream, "failure_threshold: 1, timeout: 100ms", "");
    let mut old = gateway.connect();
    old.begin("GET /", &["X-Delay: 1000"], b"");
    upstream.await_hits(1);
    assert_eq!(gateway.get_with("/", &["X-Status: 500"]).status, 500);
    assert_eq!(old.message().unwrap().status, 200);
    eventually("it is half-open", || state(&gateway) == "half_open");

    let mut probe = gateway.connect();
    probe.begin("GET /", &["X-Delay: 60000"], b"");
    upstream.await_hits(3);
    assert_eq!(gateway.get("/").status, 503);
    drop(probe);
    eventually("another probe gets through", || gateway.get("/").status == 200);
    assert_eq!(state(&gateway), "closed");
}

#[test]
fn with_route_scope_one_route_fails_alone() {
    let upstream = Upstream::named("a");
    let gateway = guarded(&upstream, "failure_threshold: 1, scope: route", "");
    assert_eq!(gateway.statuses(2, "/b", &["X-Status: 500"]), [500, 503]);
    assert_eq!(gateway.get("/").status, 200);
}

#[test]
fn one_failing_endpoint_is_closed_alone_and_failures_all_over_close_the_service() {
    let upstream = Upstream::named("a");
    let gateway = guarded(&upstream, "failure_threshold: 5, timeout: 1h", "");
    let fail = |path: &str| gateway.get_with(path, &["X-Status: 500"]).status;
    assert_eq!(["1", "2", "3", "4", "5", "6"].map(|id| fail(&format!("/orders/{id}"))), [500, 500, 500, 500, 500, 503]);
    assert_eq!(
        ["ann", "bob", "cy", "di", "ed", "flo"].map(|name| fail(&format!("/api/users/{name}")))[4..],
        [500, 503]
    );
    for path in ["/", "/b", "/orders", "/orders/1/lines", "/api/cart"] {
        assert_eq!(gateway.get(path).status, 200, "{path}");
    }
    assert_eq!(gateway.send("POST /orders/1", &[], b"").status, 200);
    gateway.await_log("circuit breaker service is open for service: GET /orders/*");
    assert_eq!(
        gateway.status()["circuit_breakers"]["service"]["circuits"],
        serde_json::json!({"service": "closed", "service: GET /api/users/...": "open", "service: GET /orders/*": "open"})
    );

    assert_eq!(["/a", "/b", "/c", "/d", "/e"].map(fail), [500; 5]);
    assert_eq!(gateway.get("/").status, 503);
    gateway.admin("POST /api/circuit_breakers/service/reset", "");
    assert_eq!(gateway.get("/orders/1").status, 200);
}

#[test]
fn a_server_that_cannot_be_reached_closes_the_service_whichever_endpoint_met_it() {
    let gateway = guarded(Nobody::new(), "failure_threshold: 2", "");
    assert_eq!((gateway.statuses(2, "/a", &[]), gateway.get("/b").status), (vec![502; 2], 503));
}

#[test]
fn a_hung_upstream_opens_it_though_its_clients_give_up_first() {
    for setting in ["", "response_time_threshold: 100ms"] {
        let upstream = Upstream::named("a");
        let gateway = guarded(&upstream, &format!("failure_threshold: 3, {setting}"), "");
        upstream.hold(true);
        let clients = ["/a", "/b", "/c"].map(|path| {
            let mut client = gateway.connect();
            client.begin(&format!("GET {path}"), &[], b"");
            client
        });
        upstream.await_hits(3);
        pause(300);
        drop(clients);
        eventually("it opens", || state(&gateway) == "open");
        assert_eq!(gateway.get("/").status, 503);
    }
}

#[test]
fn a_client_that_gives_up_on_a_slow_answer_does_not_open_it() {
    let upstream = Upstream::named("a");
    let gateway = guarded(&upstream, "failure_threshold: 1", "");
    let mut impatient = gateway.connect();
    impatient.begin("GET /", &["X-Delay: 800"], b"");
    upstream.await_hits(1);
    pause(300);
    drop(impatient);
    eventually("it has been answered", || gateway.status()["upstreams"]["service"]["servers"][0]["in_flight"] == 0);
    assert_eq!(state(&gateway), "closed");
}

#[test]
fn statuses_that_any_client_can_provoke_do_not_open_it() {
    let upstream = Upstream::named("a");
    let gateway = guarded(&upstream, "failure_threshold: 1", "");
    assert_eq!(
        ["501", "505", "200"].map(|status| gateway.get_with("/", &[&format!("X-Status: {status}")]).status),
        [501, 505, 200]
    );
}
