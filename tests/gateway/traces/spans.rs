//! What the spans of a request say.

use serde_json::json;

use super::collector::{Collector, Span};
use super::{CALLER, TRACE, traceparent};
use crate::access_log::lines;
use crate::support::*;

fn names(spans: &[Span]) -> Vec<&str> {
    spans.iter().map(|span| &*span.name).collect()
}

#[test]
fn a_request_has_a_server_span_and_a_client_span_between_its_caller_and_its_upstream() {
    let (collector, upstream) = (Collector::new(), Upstream::named("hello"));
    let gateway = collector.gateway(
        "",
        &format!("access_log: access.log\nroutes: {{user: {{path: '/users/{{id}}', upstream: '{upstream}'}}}}"),
    );
    gateway.get_with("/users/7", &[&traceparent("01"), "Tracestate: a=1", "Host: shop.test:8080", "X-Delay: 30"]);

    let (server, children) = collector.trace("GET /users/{id}");
    let [client] = &children[..] else { panic!("{children:?}") };
    assert_eq!([&*server.trace, &server.parent, &client.trace], [TRACE, CALLER, TRACE]);
    assert_eq!((server.kind, client.kind, server.is_error, client.is_error), (2, 3, false, false));
    assert!(server.start <= client.start && client.end <= server.end && client.milliseconds() >= 30);
    for (key, value) in [
        ("service.name", json!("tidegate")),
        ("http.request.method", json!("GET")),
        ("http.route", json!("/users/{id}")),
        ("url.path", json!("/users/7")),
        ("url.scheme", json!("http")),
        ("server.address", json!("shop.test")),
        ("server.port", json!(8080)),
        ("client.address", json!("127.0.0.1")),
        ("http.response.status_code", json!(200)),
        ("http.response.body.size", json!(5)),
        ("tidegate.route", json!("user")),
    ] {
        assert_eq!(server[key], value, "{key}");
    }
    assert_eq!(client["url.full"], format!("{upstream}/users/7"));
    assert_eq!(upstream.last().all("traceparent"), [client.traceparent()]);
    assert_eq!(upstream.last().header("tracestate"), Some("a=1"));

    let line = &lines(&gateway, 1)[0];
    assert!(line["trace_id"] == TRACE && line["sampled"] == true && line["time_us"] == server.start / 1000, "{line}");
}

#[test]
fn each_try_has_a_span_and_the_fallback_is_named() {
    let (collector, failing, nobody) = (Collector::new(), Upstream::named("a"), Nobody::new());
    failing.set_status(503);
    let gateway = collector.gateway(
        "",
        &format!(
            "upstreams: {{main: {{servers: '{failing}', retries: {{count: 1}}}}, spare: '{nobody}'}}\n\
             routes: {{all: {{upstream: main, fallback: [{{upstream: spare}}, {{respond: {{}}}}]}}}}"
        ),
    );
    assert_eq!(gateway.get("/").status, 200);

    let (server, children) = collector.trace("GET /*");
    assert_eq!([&server["tidegate.fallback"], &server["tidegate.outcome"]], ["respond", "fallback"]);
    let [first, backoff, second, spare] = &children[..] else { panic!("{:?}", names(&children)) };
    assert_eq!(backoff.name, "wait for retry backoff");
    assert!(first.is_error && first["error.type"] == "503" && first["http.request.resend_count"].is_null());
    assert_eq!(second["http.request.resend_count"], 1);
    assert_eq!([&spare["tidegate.upstream"], &spare["error.type"]], ["spare", "connect_failed"]);
    assert_eq!(spare["network.peer.port"], nobody.address().port());
    let sent: Vec<_> = failing.requests().iter().map(|sent| sent.header("traceparent").unwrap().to_owned()).collect();
    assert_eq!(sent, [first.traceparent(), second.traceparent()]);
}

#[test]
fn a_hedge_has_its_own_span_and_the_log_names_the_server_that_answered() {
    let (collector, stuck, quick) = (Collector::new(), Upstream::named("stuck"), Upstream::named("quick"));
    stuck.hold(true);
    let gateway = collector.gateway(
        "",
        &format!(
            "access_log: access.log\nroutes: {{all: {{upstream: api}}}}\n\
             upstreams: {{api: {{servers: ['{stuck}', '{quick}'], balance: round_robin, timeout: 3s, retries: {{count: 2}}}}}}"
        ),
    );
    let mut sent = 0;
    while stuck.hits() == 0 {
        assert_eq!(gateway.get("/").text(), "quick");
        sent += 1;
    }
    let (hedge, _) = collector.trace_where(|span| span["tidegate.hedge"] == true);
    let (_, tries) = collector.trace_where(|span| span.id == hedge.parent);
    assert!(tries[0]["tidegate.cancelled"] == true && tries[0].end >= hedge.end, "{tries:?}");
    let line = &lines(&gateway, sent)[sent - 1];
    assert!(line["server"] == quick.address.to_string() && line["tries"] == 2, "{line}");
    assert!(line["upstream_us"].as_u64() <= line["latency_us"].as_u64(), "{line}");
}

#[test]
fn a_wait_names_its_limit_even_if_the_client_gives_up() {
    let (collector, upstream) = (Collector::new(), Upstream::named("a"));
    let gateway = collector.gateway(
        "",
        &format!(
            "
            rate_limits: {{paced: {{algorithm: leaky_bucket, rate: 1/min, burst: 5, max_wait: 5m}}, wide: {{rate: 9/h}}}}
            upstreams: {{api: {{servers: '{upstream}', concurrency: {{limit: 1, max_wait: 20s}}}}}}
            routes:
              paced: {{path: /paced, respond: {{}}, rate_limits: [paced, wide]}}
              narrow: {{prefix: /narrow, upstream: api}}"
        ),
    );
    gateway.get("/paced");
    let mut leaving = gateway.connect();
    leaving.begin("GET /paced", &[], b"");
    eventually("it waits", || gateway.metric("rate_limit_decisions_total", &["decision=delayed"]) == 1.0);
    drop(leaving);
    let (left, children) = collector.trace_where(|span| span["tidegate.error"] == "client_left");
    assert_eq!([&left["tidegate.rate_limit.paced"], &left["tidegate.rate_limit.wide"]], ["delayed", "allowed"]);
    assert_eq!(names(&children), ["wait for rate limit paced"]);

    upstream.hold(true);
    let (mut first, mut second) = (gateway.connect(), gateway.connect());
    first.begin("GET /narrow/1", &[], b"");
    upstream.await_hits(1);
    second.begin("GET /narrow/2", &[], b"");
    eventually("it queues", || gateway.metric("concurrency_waiting", &[]) == 1.0);
    pause(30);
    upstream.hold(false);
    let (_, children) = collector.trace_where(|span| span["url.path"] == "/narrow/2");
    assert_eq!(names(&children), ["wait for concurrency api", "GET"]);
    assert!(children[0].milliseconds() >= 30);
}

#[test]
fn a_refusal_names_the_guard_that_made_it() {
    let (collector, failing, held) = (Collector::new(), Upstream::named("a"), Upstream::named("b"));
    failing.set_status(500);
    held.hold(true);
    let gateway = collector.gateway(
        "",
        &format!(
            "
            rate_limits: {{once: {{rate: 1/h}}}}
            in_flight_limits: {{one: {{limit: 1, key: ip}}}}
            flags: {{lite: {{enabled: true}}}}
            upstreams: {{api: '{failing}'}}
            circuit_breakers: {{api: {{failure_threshold: 1, timeout: 1h}}}}
            routes:
              limited: {{path: /limited, respond: {{}}, rate_limits: once}}
              flagged: {{path: /flagged, respond: {{}}, degrade_on: lite}}
              broken: {{path: /broken, upstream: api}}
              busy: {{path: /busy, upstream: '{held}', in_flight_limits: one}}"
        ),
    );
    let mut busy = gateway.connect();
    busy.begin("GET /busy", &[], b"");
    held.await_hits(1);
    for (path, status, key, value) in [
        ("/limited", 429, "tidegate.rate_limit.once", "refused"),
        ("/flagged", 503, "tidegate.flag", "lite"),
        ("/broken", 503, "tidegate.circuit_breaker", "api"),
        ("/busy", 429, "tidegate.in_flight_limit", "one"),
        ("/nowhere", 404, "tidegate.error", "no_route"),
    ] {
        gateway.statuses(2, path, &[]);
        let (span, _) =
            collector.trace_where(|span| span["url.path"] == path && span["http.response.status_code"] == status);
        assert!(span[key] == value && span.is_error == (status == 503), "{span:?}");
    }
}

#[test]
fn parts_and_queued_deliveries_join_the_requests_trace() {
    let (collector, nobody) = (Collector::new(), Nobody::new());
    let upstream = Upstream::answering(|_| response(200, &["Content-Type: application/json"], "{}"));
    let gateway = collector.gateway(
        "",
        &format!(
            "
            access_log: access.log
            state_dir: state
            upstreams: {{api: '{upstream}', gone: '{nobody}'}}
            routes:
              page: {{path: /page, upstream: api, parts: {{extra: {{upstream: gone, path: /extra}}}}}}
              orders: {{path: /orders, upstream: api, fallback: [{{queue: {{prefer_async: true}}}}]}}"
        ),
    );
    gateway.get("/page");
    let (page, children) = collector.trace("GET /page");
    assert_eq!(page["tidegate.dropped_parts"], "extra");
    assert!(children.iter().any(|span| span["tidegate.part"] == true && span["tidegate.upstream"] == "gone"));
    let line = &lines(&gateway, 1)[0];
    assert!(line["tries"] == 1 && line["upstream"] == "api", "{line}");

    let accepted = gateway.send("POST /orders", &["Prefer: respond-async"], b"1");
    let ((order, _), (delivery, tries)) = (collector.trace("POST /orders"), collector.trace("deliver POST /orders"));
    assert!(order["tidegate.fallback"] == "queue" && delivery.parent == order.id && delivery.trace == order.trace);
    assert_eq!(upstream.last().all("traceparent"), [tries[0].traceparent()]);

    // Whoever has a ticket can read the result.
    let ticket = accepted.header("location").unwrap();
    gateway.get(ticket);
    let (asked, _) = collector.trace_where(|span| span.kind == 2 && span.name == "GET");
    assert!(!format!("{asked:?}").contains(ticket.rsplit('/').next().unwrap()), "{asked:?}");
}

#[test]
fn a_body_that_is_cut_short_fails_the_span_and_shows_in_the_log() {
    let (collector, (cut, when_cut)) = (Collector::new(), std::sync::mpsc::channel::<()>());
    let when_cut = parking_lot::Mutex::new(when_cut);
    let upstream = Upstream::scripted(move |wire, _| {
        if wire.message().is_ok() {
            wire.write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n");
            _ = when_cut.lock().recv();
        }
    });
    let gateway =
        collector.gateway("", &format!("access_log: access.log\nroutes: {{all: {{upstream: '{upstream}'}}}}"));
    let mut wire = gateway.connect();
    wire.begin("GET /", &[], b"").head().unwrap();
    pause(50);
    drop(cut);
    let (span, _) = collector.trace("GET /*");
    assert!(span.is_error && span.milliseconds() >= 50, "{span:?}");
    assert_eq!(lines(&gateway, 1)[0]["body_error"], span["error.type"]);
}

#[test]
fn no_span_holds_a_secret_and_a_client_cannot_make_one_large() {
    let (collector, upstream) = (Collector::new(), Upstream::named("a"));
    let gateway = collector.gateway(
        "",
        &format!(
            "
            rate_limits: {{main: {{rate: 9/h, key: header:Api-Key, tiers: {{by: header:Api-Key, rates: {{secret-gold: 9/h}}}}}}}}
            defaults: {{rate_limits: main}}
            upstreams: {{based: '{upstream}/secret-base', plain: '{upstream}'}}
            routes:
              based: {{prefix: /based, upstream: based}}
              rewritten: {{path: /rewritten, upstream: plain, rewrite: /secret-token/send}}
              all: {{upstream: plain}}"
        ),
    );
    let headers = ["Api-Key: secret-gold", "Authorization: secret", "Cookie: a=secret", "Referer: http://a/?secret"];
    for path in ["/based/a?key=secret", "/rewritten?key=secret", "/?key=secret"] {
        assert_eq!(gateway.get_with(path, &headers).status, 200);
    }
    gateway.get_with("/", &["Host: ann:secret@shop.test"]);
    gateway.send(&format!("MADE-UP /{}", "x".repeat(20_000)), &[], b"");
    eventually("all spans arrive", || collector.spans().len() >= 9);

    let (odd, _) = collector.trace("HTTP /*");
    assert!(odd["http.request.method"] == "_OTHER" && odd["url.path"].as_str().unwrap().len() == 512);
    for sent in collector.0.requests() {
        assert!(!sent.text().contains("secret"), "{}", sent.text());
    }
}

#[test]
fn an_upstream_can_be_kept_from_seeing_the_trace() {
    let (collector, upstream) = (Collector::new(), Upstream::named("a"));
    let config = format!("routes: {{all: {{upstream: '{upstream}', request_headers: {{remove: traceparent}}}}}}");
    collector.gateway("", &config).get("/");
    assert_eq!(upstream.last().header("traceparent"), None);
}

#[test]
fn text_that_is_not_utf8_does_not_spoil_a_batch() {
    let collector = Collector::new();
    let gateway = collector.gateway("", "routes: {all: {path: '/%ff/{rest}', respond: {}}}");
    let long = format!("GET /%ff/{} HTTP/1.1\r\nHost: a\r\n", "é".repeat(400));
    gateway.connect().write(long).write(b"User-Agent: \xff\xfe\r\n\r\n").message().unwrap();
    let (span, _) = collector.trace_where(|span| span.kind == 2);
    assert!(span["user_agent.original"].is_null(), "{span:?}");
}

#[test]
fn a_websocket_is_one_span_that_ends_without_an_error_when_it_closes() {
    let collector = Collector::new();
    let upstream = Upstream::scripted(|wire, _| {
        if wire.message().is_ok() {
            wire.write("HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n");
            _ = wire.bytes(1);
        }
    });
    let gateway = collector.gateway("", &format!("routes: {{all: {{upstream: '{upstream}'}}}}"));
    let mut wire = gateway.connect();
    assert_eq!(wire.begin("GET /", &["Connection: upgrade", "Upgrade: websocket"], b"").head().unwrap().status, 101);
    pause(50);
    drop(wire);
    let (span, tries) = collector.trace("GET /*");
    assert!(!span.is_error && !tries[0].is_error && span.milliseconds() >= 50, "{span:?}");
}

#[test]
fn an_auth_service_joins_the_trace_and_a_cached_answer_has_no_try() {
    let (collector, upstream) = (Collector::new(), Upstream::named("a"));
    let service = Upstream::answering(|_| {
        pause(5);
        response(200, &[], "")
    });
    let gateway = collector.gateway(
        "",
        &format!(
            "
            auth: {{sso: {{forward: {{url: '{service}/check'}}}}}}
            routes:
              private: {{path: /private, upstream: '{upstream}', auth: sso}}
              cached: {{path: /cached, upstream: '{upstream}', cache: 1h}}"
        ),
    );
    gateway.get("/private");
    let (private, _) = collector.trace("GET /private");
    assert_eq!(service.last().all("traceparent"), [private.traceparent()]);
    assert_eq!(collector.trace("wait for request filters").0.parent, private.id);

    gateway.statuses(2, "/cached", &[]);
    let (_, children) = collector.trace_where(|span| span["tidegate.cache"] == "hit");
    assert!(children.is_empty() && upstream.hits() == 2, "{children:?}");

    eventually("a request waits for another's answer", || {
        let path = format!("/cached?{}", upstream.hits());
        together(2, |_| gateway.get_with(&path, &["X-Delay: 100"]));
        collector.spans().iter().any(|span| span.name == "wait for cache")
    });
}
