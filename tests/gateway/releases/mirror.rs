//! Copies of requests. A busy machine drops some by design, so a test repeats a request until one is copied.

use serde_json::Value;

use super::bodies;
use crate::support::*;

fn mirroring(real: &Upstream, copy: &Upstream, mirror: &str, route: &str) -> String {
    format!(
        "upstreams: {{real: {{servers: '{real}'}}, copy: {{servers: '{copy}'}}}}\n\
         routes: {{app: {{upstream: real, mirror: {{upstream: copy, {mirror}}}, {route}}}}}\n"
    )
}

fn figures(gateway: &Gateway) -> Value {
    eventually("the copies end", || gateway.status()["routes"]["app"]["mirror"]["in_flight"] == 0);
    gateway.status()["routes"]["app"]["mirror"].take()
}

/// The copy of the request that `send` makes.
fn copy_of(gateway: &Gateway, copy: &Upstream, send: impl Fn() -> Message) -> Message {
    let before = copy.hits();
    eventually("a copy is sent", || {
        assert_eq!(send().text(), "real");
        figures(gateway);
        copy.hits() > before
    });
    copy.last()
}

#[test]
fn its_statuses_and_latency_stand_beside_the_real_ones() {
    let (real, copy) = (Upstream::named("real"), Upstream::named("copy"));
    let gateway = start(&mirroring(&real, &copy, "percent: 25", ""));
    copy.set_status(500);
    assert!(bodies(&gateway, 400, "/").iter().all(|body| body == "real"));
    let (figures, copies) = (figures(&gateway), copy.hits());
    assert!((50..150).contains(&(copies as u64 + figures["dropped"]["overloaded"].as_u64().unwrap())), "{figures}");
    for count in [&figures["real"]["statuses"]["200"], &figures["mirror"]["statuses"]["500"], &figures["mismatches"]] {
        assert_eq!(count.as_u64().unwrap_or(0), copies as u64);
    }
    assert_eq!(gateway.metric("mirror_duration_seconds_count", &["side=mirror"]), copies as f64);
    assert_eq!(gateway.metric("requests_total", &[]), 400.0);
}

#[test]
fn a_mirror_that_hangs_or_is_gone_delays_nobody_and_holds_few_copies() {
    let (real, copy) = (Upstream::named("real"), Upstream::named("copy"));
    let gateway = start(&mirroring(&real, &copy, "max_in_flight: 5", ""));
    copy.hold(true);
    eventually("it is full", || {
        assert_eq!(gateway.passes("/", &[]), 30);
        gateway.metric("mirror_dropped_total", &["reason=max_in_flight"]) > 0.0
    });
    copy.await_hits(5);
    assert_eq!(copy.hits(), 5);
    drop(copy);
    eventually("its absence shows", || {
        assert_eq!(gateway.passes("/", &[]), 30);
        !figures(&gateway)["mirror"]["statuses"]["502"].is_null()
    });
}

#[test]
fn writes_are_copied_only_on_request_and_then_whole() {
    let (real, copy) = (Upstream::named("real"), Upstream::named("copy"));
    let gateway = start(&mirroring(&real, &copy, "", ""));
    gateway.send("POST /pay", &[], b"once");
    copy_of(&gateway, &copy, || gateway.get("/"));
    assert!(copy.requests().iter().all(|request| request.first_line.starts_with("GET")));

    gateway.reload(&mirroring(&real, &copy, "methods: POST", "prefix: /api, strip_prefix: true"));
    let body = vec![b'x'; 500_000];
    let copied = copy_of(&gateway, &copy, || gateway.send("POST /api/a?b=c", &["Host: shop.test"], &body));
    assert!(copied.first_line == "POST /a?b=c HTTP/1.1" && copied.body == body);
    assert_eq!(copied.header("host"), Some("shop.test"));
    let chunked = || gateway.send("POST /api", &["Transfer-Encoding: chunked"], b"2\r\nab\r\n1\r\nc\r\n0\r\n\r\n");
    assert_eq!(copy_of(&gateway, &copy, chunked).text(), "abc");

    let (large, copies) = (vec![b'x'; 2 << 20], copy.hits());
    eventually("a large one is dropped", || {
        assert!(gateway.send("POST /api", &[], &large).status == 200 && real.last().body == large);
        figures(&gateway)["dropped"]["body"] != 0
    });
    assert_eq!(copy.hits(), copies);
}

#[test]
fn a_copy_has_no_credential_of_the_real_upstream_and_nothing_that_is_kept_from_it() {
    let (real, copy) = (Upstream::named("real"), Upstream::named("copy"));
    let folder = Folder::new();
    folder.write("keys.csv", "key,consumer\nsecret-api-key-0123456789,ann\n");
    let gateway = folder.start(&format!(
        "
        auth: {{keys: {{api_keys: {{file: keys.csv}}}}}}
        upstreams:
          real:
            servers: {real}
            request_headers: {{set: {{Authorization: secret-1}}, add: {{X-More: secret-2}}, remove: [Cookie, X-Forwarded-For]}}
          copy: {{servers: '{copy}', request_headers: {{set: {{X-Own: mine}}}}}}
        routes:
          app:
            upstream: real
            auth: keys
            mirror: copy
            request_headers: {{set: {{X-Token: secret-3}}, add: {{X-Also: secret-4}}, remove: X-Debug}}"
    ));
    let sent = ["Authorization", "Cookie", "X-Token", "X-Debug", "Proxy-Authorization", "Tidegate-Consumer"];
    let mut sent = sent.map(|name| format!("{name}: secret-of-the-client")).to_vec();
    sent.extend(["X-Api-Key: secret-api-key-0123456789".to_owned(), "X-Plain: 1".to_owned()]);
    let sent: Vec<&str> = sent.iter().map(String::as_str).collect();

    let copied = copy_of(&gateway, &copy, || gateway.get_with("/", &sent));
    assert!(copied.header("x-plain").is_some() && copied.header("x-own").is_some());
    for header in copied.headers.iter().filter(|(name, _)| name != "x-own" && name != "x-request-id") {
        assert!(!header.1.contains("secret") && real.last().headers.contains(header), "{header:?}");
    }
}

#[test]
fn a_refused_request_is_not_copied_and_a_copy_uses_up_no_limit_of_the_real_ones() {
    let (real, copy) = (Upstream::named("real"), Upstream::named("copy"));
    let more = "rate_limits: {shared: {rate: 20/day}, own: {rate: 3/day}}\ncircuit_breakers: {real: {}}";
    let config = mirroring(&real, &copy, "", "rate_limits: shared") + more;
    let gateway = start(&config.replace(&format!("'{copy}'"), &format!("'{copy}', rate_limits: [shared, own]")));
    gateway.admin("PUT /api/circuit_breakers/real", r#"{"state": "open"}"#);
    assert_eq!(gateway.get("/").status, 503);
    gateway.admin("DELETE /api/circuit_breakers/real", "");
    gateway.admin("DELETE /api/rate_limits/shared/counter", "");

    assert_eq!(gateway.passes("/", &[]), 20);
    let dropped = &figures(&gateway)["dropped"];
    let dropped = dropped["refused"].as_u64().unwrap() + dropped["overloaded"].as_u64().unwrap();
    assert!(copy.hits() <= 3 && copy.hits() as u64 + dropped == 20, "{} {dropped}", copy.hits());
}

#[test]
fn a_copy_has_the_conditions_that_the_cache_sent() {
    let real = Upstream::answering(|_| response(200, &["Cache-Control: public, max-age=1", "ETag: \"1\""], "real"));
    let copy = Upstream::named("copy");
    let gateway = start(&mirroring(&real, &copy, "", "cache: 1h"));
    eventually("the mirror is asked whether the cached answer is still good", || {
        copy_of(&gateway, &copy, || gateway.get("/")).header("if-none-match") == Some("\"1\"")
    });
}

#[test]
fn copies_stop_before_any_real_request_is_shed() {
    let (real, copy, folder) = (Upstream::named("real"), Upstream::named("copy"), Folder::new());
    folder.write("tidegate.yaml", completed(&mirroring(&real, &copy, "", "priority: low")));
    let gateway = folder.launch(folder.command("sh", &["-c", "ulimit -n 400 && exec \"$0\" run", BINARY]));
    let crowd: Vec<Wire> = (0..210).map(|_| gateway.connect()).collect();
    eventually("half of the files are in use", || gateway.metric("connections", &[]) >= 210.0);
    assert_eq!((gateway.passes("/", &[]), copy.hits()), (30, 0));
    assert_eq!(figures(&gateway)["dropped"]["overloaded"], 30);
    drop(crowd);
    copy_of(&gateway, &copy, || gateway.get("/"));
}
