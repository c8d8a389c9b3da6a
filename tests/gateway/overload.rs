//! Bulkheads, priorities, the adaptive limit, rates that follow load, and the gateway's guard on itself.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use crate::support::*;

fn guarding(upstream: &Upstream, concurrency: &str) -> Gateway {
    start(&format!(
        "
        upstreams: {{app: {{servers: '{upstream}', concurrency: {concurrency}}}}}
        routes:
          normal: {{upstream: app}}
          critical: {{prefix: /critical, upstream: app, priority: Critical}}
          low: {{prefix: /low, upstream: app, priority: low}}
        "
    ))
}

fn standing(gateway: &Gateway) -> Value {
    gateway.status()["upstreams"]["app"]["concurrency"].clone()
}

/// Sends a request, and returns once it waits behind those before it.
fn enqueue(gateway: &Gateway, path: &str, headers: &[&str]) -> Wire {
    let waiting = || gateway.metric("concurrency_waiting", &["scope=upstream", "name=app"]);
    let (before, mut wire) = (waiting(), gateway.connect());
    wire.begin(&format!("GET {path}"), headers, b"");
    eventually("it waits", || waiting() > before);
    wire
}

fn occupy(gateway: &Gateway, upstream: &Upstream) -> Wire {
    let (before, mut wire) = (upstream.hits(), gateway.connect());
    upstream.hold(true);
    wire.begin("GET /first", &[], b"");
    upstream.await_hits(before + 1);
    wire
}

fn paths(upstream: &Upstream) -> Vec<String> {
    upstream.requests().iter().map(|request| request.first_line.split(' ').nth(1).unwrap().to_owned()).collect()
}

#[test]
fn a_slow_dependency_uses_up_only_its_own_share() {
    let (slow, quick) = (Upstream::named("slow"), Upstream::named("quick"));
    let config = format!(
        "
        upstreams: {{slow: {{servers: '{slow}', concurrency: 3}}}}
        routes:
          logs: {{prefix: /logs, upstream: slow}}
          audit: {{prefix: /audit, upstream: slow, concurrency: 1, fallback: {{respond: {{body: later}}}}}}
          orders: {{upstream: '{quick}'}}
        "
    );
    let gateway = start(&config);
    slow.hold(true);
    let mut held = ["/audit", "/logs", "/logs"].map(|path| {
        let (before, mut wire) = (slow.hits(), gateway.connect());
        wire.begin(&format!("GET {path}"), &[], b"");
        slow.await_hits(before + 1);
        assert!(path == "/logs" || gateway.get("/audit").text() == "later");
        wire
    });
    gateway.reload(&config);
    let shed = gateway.get("/logs");
    assert_eq!((shed.status, shed.header("retry-after"), gateway.passes("/orders", &[])), (503, Some("1"), 30));
    assert_eq!(gateway.metric("requests_total", &["route=logs", "outcome=overloaded"]), 1.0);
    assert_eq!(gateway.metric("shed_total", &["scope=route", "name=audit", "priority=normal"]), 1.0);
    slow.hold(false);
    assert_eq!(held.each_mut().map(|wire| wire.message().unwrap().status), [200; 3]);
    assert_eq!((slow.hits(), gateway.passes("/audit", &[])), (3, 30));
}

#[test]
fn a_permit_lasts_until_the_body_ends_however_that_comes_about() {
    let upstream = Upstream::scripted(|wire, _| {
        while let Ok(request) = wire.message() {
            let body = if request.first_line.contains("/stream") { "1" } else { "12" };
            wire.write(format!("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{body}"));
        }
    });
    let gateway = guarding(&upstream, "1");
    let mut streaming = gateway.connect();
    assert_eq!(streaming.begin("GET /stream", &[], b"").head().unwrap().status, 200);
    assert_eq!(gateway.get("/").status, 503);
    drop(streaming);
    eventually("the permit is free", || gateway.get("/").status == 200);
}

#[test]
fn a_client_that_leaves_keeps_its_permit_while_the_upstream_works_and_is_not_sent_if_it_waited() {
    let upstream = Upstream::named("app");
    let gateway = guarding(&upstream, "{limit: 1, max_wait: 30s}");
    drop(occupy(&gateway, &upstream));
    drop(enqueue(&gateway, "/gone", &[]));
    eventually("both are counted", || gateway.metric("requests_total", &["status=499"]) == 2.0);
    let mut patient = enqueue(&gateway, "/patient", &[]);
    assert_eq!((standing(&gateway)["in_flight"].clone(), upstream.hits()), (json!(1), 1));
    upstream.hold(false);
    assert_eq!(patient.message().unwrap().status, 200);
    assert_eq!(paths(&upstream), ["/first", "/patient"]);
    eventually("nothing leaks", || standing(&gateway)["in_flight"] == 0);
}

#[test]
fn critical_goes_first_low_goes_last_and_a_heavy_caller_takes_turns() {
    let upstream = Upstream::named("app");
    let gateway = guarding(&upstream, "{limit: 1, max_wait: 30s, fair_by: header:X-Api-Key}");
    let first = occupy(&gateway, &upstream);
    let order = ["/low", "/heavy", "/heavy", "/heavy", "/light", "/heavy", "/heavy", "/critical"];
    let mut waiting = order.map(|path| enqueue(&gateway, path, &[&format!("X-Api-Key: {path}")]));
    assert_eq!(standing(&gateway)["waiting"], json!({"critical": 1, "normal": 6, "low": 1}));
    upstream.hold(false);
    assert_eq!(waiting.each_mut().map(|wire| wire.message().unwrap().status), [200; 8]);
    let served = paths(&upstream);
    assert!(
        served[1] == "/critical" && served[2..4].contains(&"/light".to_owned()) && served[8] == "/low",
        "{served:?}"
    );
    drop(first);
}

#[test]
fn an_adaptive_limit_comes_down_to_a_queueing_upstream_and_ignores_slow_uploads() {
    let worker = Mutex::new(());
    let upstream = Upstream::answering(move |_| {
        let _busy = worker.lock();
        pause(4);
        response(200, &[], "")
    });
    let gateway = guarding(&upstream, "adaptive");
    assert_eq!(count(&gateway.statuses(200, "/", &[]), 200), 200);
    let uploads: Vec<Wire> = (0..40)
        .map(|_| gateway.connect())
        .map(|mut wire| {
            wire.begin("POST /", &["Content-Length: 100"], b"drip");
            pause(10);
            wire
        })
        .collect();
    eventually("they leave room", || {
        gateway.get("/").status == 200 && standing(&gateway)["in_flight"].as_u64() > Some(32)
    });
    drop(uploads);
    let statuses = together(60, |_| gateway.statuses(40, "/", &[])).concat();
    assert!(count(&statuses, 503) > 0 && standing(&gateway)["limit"].as_u64() < Some(16), "{}", standing(&gateway));
}

#[test]
fn a_rate_follows_the_load_that_the_upstream_reports() {
    let report = Arc::new(Mutex::new("TEXT cpu_utilization=0.5, mem_utilization=0.97"));
    let current = report.clone();
    let upstream =
        Upstream::answering(move |_| response(200, &[&format!("endpoint-load-metrics: {}", current.lock())], ""));
    let limit = "rate_limits: {all: {rate: 10/h, key: header:K, scale_with_load: {source: upstream}}}\ndefaults: {rate_limits: all}";
    let gateway = in_front_of(&upstream, limit);
    let mut callers = (0..).map(|number| format!("K: {number}"));
    let mut await_passes =
        |expected| eventually("the rate follows", || gateway.passes("/", &[&callers.next().unwrap()]) == expected);
    await_passes(5);
    *report.lock() = r#"JSON {"cpuUtilization": 0.1, "mem_utilization": 0.05}"#;
    await_passes(20);
    assert_eq!(gateway.get("/").header("endpoint-load-metrics"), None);
    gateway.await_log("rate limit all is at 0.5 times its rate");
}

#[test]
fn a_rate_follows_the_gateways_own_load() {
    let limit = "{rate: 10/h, scale_with_load: {high: 0.001%, low: 0.0001%, when_high: 0.3}}";
    let gateway =
        start(&format!("rate_limits: {{all: {limit}}}\nroutes: {{all: {{respond: {{}}, rate_limits: all}}}}"));
    eventually("any machine is that busy", || gateway.metric("rate_limit_factor", &[]) == 0.3);
    assert!(gateway.passes("/", &[]) == 3 && gateway.metric("load_ratio", &["resource=memory"]) > 0.0);
}

#[test]
fn short_of_files_it_sheds_by_priority_and_the_admin_port_still_answers() {
    let (upstream, folder) = (Upstream::named("app"), Folder::new());
    let route = |name: &str| format!("{name}: {{prefix: /{name}, upstream: '{upstream}', priority: {name}}}");
    folder.write("tidegate.yaml", completed(&format!("routes: {{{}, {}}}", route("low"), route("critical"))));
    let gateway = folder.launch(folder.command("sh", &["-c", "ulimit -n 400 && exec \"$0\" run", BINARY]));
    upstream.hold(true);
    let mut held = Vec::new();
    let mut fill = |path: &str| loop {
        let (before, mut wire) = (upstream.hits(), gateway.connect());
        wire.begin(&format!("GET {path}"), &[], b"").0.get_ref().set_nonblocking(true).unwrap();
        eventually("it is sent or shed", || upstream.hits() > before || wire.0.get_ref().peek(&mut [0]).is_ok());
        if upstream.hits() == before {
            return held.len();
        }
        held.push(wire);
    };
    let (low, critical) = (fill("/low"), fill("/critical"));
    assert!(low > 100 && critical > low + 10, "{low} {critical}");
    assert_eq!(gateway.metric("shed_total", &["scope=gateway", "priority=low"]), 1.0);
}

/// A service with `workers` workers. A request's `X-Work` is how many milliseconds it keeps one. With `X-Stream`, the head
/// is sent before the work. With `X-Events`, that many bytes of events are sent as the work begins.
fn with_workers(workers: usize) -> Upstream {
    let (free, wait_for_free) = (Arc::new(Mutex::new(workers)), Arc::new(Condvar::new()));
    Upstream::scripted(move |wire, _| {
        while let Ok(request) = wire.message() {
            let events = request.header("x-events").map(|bytes| "\n".repeat(bytes.parse().unwrap()));
            let media_type = if events.is_some() { "text/event-stream" } else { "text/plain" };
            let head = &format!("HTTP/1.1 200 OK\r\nContent-Type: {media_type}\r\nTransfer-Encoding: chunked\r\n\r\n");
            let is_stream = request.header("x-stream").is_some();
            _ = wire.try_write(if is_stream { head } else { "" });
            let mut count = free.lock();
            wait_for_free.wait_while(&mut count, |count| *count == 0);
            *count -= 1;
            drop(count);
            _ = wire.try_write(events.map_or(String::new(), |events| format!("{:x}\r\n{events}\r\n", events.len())));
            pause(request.header("x-work").map_or(5, |work| work.parse().unwrap()));
            *free.lock() += 1;
            wait_for_free.notify_one();
            _ = wire.try_write(format!("{}2\r\nok\r\n0\r\n\r\n", if is_stream { "" } else { head }));
        }
    })
}

/// Runs `clients` clients, each sending one request after another, until `is_done`.
fn load_until(clients: usize, send: impl Fn(usize) + Sync, what: &str, is_done: impl Fn() -> bool) {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for client in 0..clients {
            let (send, is_over) = (&send, &is_over);
            scope.spawn(move || {
                while !is_over.load(SeqCst) {
                    send(client);
                }
            });
        }
        let outcome = std::panic::catch_unwind(AssertUnwindSafe(|| eventually(what, is_done)));
        is_over.store(true, SeqCst);
        outcome.unwrap();
    });
}

#[test]
fn a_stalled_endpoint_or_a_costly_caller_is_held_back_and_named_without_its_secret() {
    const KEY: &str = "X-Api-Key: 0123456789abcdefghijklmnop";
    for (path, caller, named) in [
        ("/reports/17", "X-Api-Key: light", "endpoint GET /reports/... is slow"),
        ("/products", KEY, "caller header:x-api-key sha256:"),
    ] {
        let upstream = with_workers(8);
        let gateway = guarding(&upstream, "{limit: adaptive, fair_by: header:X-Api-Key}");
        assert_eq!(gateway.statuses(60, "/products", &["X-Api-Key: light"]), [200; 60]);
        let send = |client: usize| {
            if client < 2 {
                gateway.get_with("/products", &["X-Api-Key: light"]);
            } else {
                // Clients of the slow requests come one after another, as real traffic does.
                pause(20 * client as u64);
                gateway.get_with(path, &[caller, "X-Work: 600"]);
            }
        };
        load_until(100, send, "it is named", || gateway.log().contains(named));
        assert!(gateway.admin("GET /api/events", "").text().contains(named));
        assert!(!gateway.log().contains("abcdefghijklmnop"), "{}", gateway.log());
    }
}

#[test]
fn streams_count_until_they_end() {
    let upstream = with_workers(2);
    let gateway = guarding(&upstream, "adaptive");
    assert_eq!(gateway.statuses(40, "/", &["X-Stream: 1", "X-Work: 20"]), [200; 40]);
    let send = |_| _ = gateway.get_with("/", &["X-Stream: 1", "X-Work: 20"]);
    load_until(60, send, "the limit comes down", || standing(&gateway)["limit"].as_u64() < Some(12));
}

#[test]
fn the_limit_comes_down_to_a_model_servers_slots_however_long_its_answers_are() {
    let upstream = with_workers(2);
    let gateway = guarding(&upstream, "adaptive");
    let headers = ["X-Stream: 1", "X-Events: 70000", "X-Work: 1000"];
    assert_eq!(gateway.get_with("/", &headers).status, 200);
    let send = |client: usize| {
        // With no pause, it would take its own worker again before a waiting request has woken.
        pause(200 + 30 * client as u64);
        gateway.get_with("/", &headers);
    };
    // Without the first events, it would take many rounds to get under the 16 of an open limit.
    load_until(14, send, "the limit comes down", || standing(&gateway)["limit"].as_u64() <= Some(4));
}

#[test]
fn long_polls_idle_streams_and_slow_readers_make_nothing_shed() {
    let upstream = Upstream::scripted(|wire, _| {
        wire.0.get_ref().set_read_timeout(None).unwrap();
        while let Ok(request) = wire.message() {
            _ = match request.first_line.split(' ').nth(1).unwrap() {
                "/poll" => Ok(()),
                "/events" => wire.try_write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n:\n\n\r\n"),
                "/download" => wire.try_write(response(200, &[], vec![0; 1 << 20])),
                _ => wire.try_write(response(200, &[], "")),
            };
        }
    });
    for is_warm in [true, false] {
        // On a busy machine the downloads outlast the default wait of 100 ms. A place that is never freed outlasts any.
        // The route is critical, so that a worker which runs late sheds nothing either.
        let gateway = start(&format!(
            "upstreams: {{app: {{servers: '{upstream}', concurrency: {{limit: adaptive, max_wait: 20s}}}}}}\n\
             routes: {{all: {{upstream: app, priority: critical}}}}"
        ));
        assert!(!is_warm || gateway.passes("/", &[]) == 30);
        let mut held = Vec::new();
        for (path, clients) in [("/poll", 300), ("/events", 300), ("/download", 50)] {
            for _ in 0..clients {
                held.push_mut(gateway.connect()).begin(&format!("GET {path}"), &[], b"");
            }
            assert_eq!(gateway.passes("/", &[]), 30, "{path}");
        }
        eventually("nobody waits", || gateway.metric("concurrency_waiting", &[]) == 0.0);
        assert!(standing(&gateway)["in_flight"].as_u64() >= Some(600));
        assert_eq!(gateway.metric("shed_total", &[]), 0.0);
    }
}
