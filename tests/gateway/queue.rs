//! Writes that are accepted now and delivered later.

mod disk;
mod order;

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

const LATER: &str = "Prefer: respond-async";

/// While the flag `closed` is on, orders are queued and none is delivered.
pub fn queueing(upstream: impl std::fmt::Display, has_keys: bool, queue: &str, more: &str) -> String {
    format!(
        "state_dir: state\nupstreams: {{orders: {{servers: '{upstream}', idempotency_keys: {has_keys}}}}}\nflags: {{closed: {{}}}}\n\
         routes: {{orders: {{upstream: orders, degrade_on: closed, fallback: [queue: {{prefer_async: true, {queue}}}]}}}}\n{more}"
    )
}

fn close(gateway: &Gateway, is_closed: bool) {
    assert_eq!(gateway.admin("PUT /api/flags/closed", &json!({"enabled": is_closed}).to_string()).status, 200);
}

#[track_caller]
pub fn order(gateway: &Gateway, headers: &[&str], body: &str) -> String {
    let answer = gateway.send("POST /orders?q=1", &[&[LATER], headers].concat(), body.as_bytes());
    assert_eq!((answer.status, answer.header("tidegate-fallback")), (202, Some("queue")));
    answer.header("location").unwrap().to_owned()
}

fn bodies(upstream: &Upstream) -> Vec<String> {
    upstream.requests().iter().map(Message::text).collect()
}

fn dead_letters(gateway: &Gateway) -> Vec<Value> {
    gateway.admin("GET /api/queue/dead_letters", "").json().as_array().unwrap().clone()
}

fn await_empty(gateway: &Gateway) {
    eventually("the queue empties", || gateway.status()["queue"]["orders"]["waiting"] == 0);
}

/// Asks for the body `old` to be sent later, until a status is set.
fn putting_off() -> Upstream {
    Upstream::answering(|request| response(if request.text() == "old" { 429 } else { 200 }, &[], ""))
}

#[test]
fn orders_are_accepted_while_payment_is_down_and_delivered_in_order_when_it_returns() {
    let address = ([127, 0, 0, 1], free_port()).into();
    let gateway = start(&queueing(format!("http://{address}"), false, "json: {status: pending-payment}", ""));
    let answers: Vec<Message> = (0..20)
        .map(|number| {
            gateway.send("POST /orders?q=1", &["Authorization: Bearer hunter2hunter2"], format!("{number}").as_bytes())
        })
        .collect();
    assert!(answers.iter().all(|answer| answer.status == 202 && answer.json() == json!({"status": "pending-payment"})));
    let location = answers[0].header("location").unwrap();
    assert_eq!((gateway.get(location).json()["state"].as_str(), gateway.get("/orders").status), (Some("queued"), 502));
    for place in [8, 30, 55].map(|digit| location.len() - 56 + digit) {
        let guess = format!(
            "{}{}{}",
            &location[..place],
            if &location[place..=place] == "0" { 1 } else { 0 },
            &location[place + 1..]
        );
        assert_eq!(gateway.get(&guess).status, 404);
    }

    let upstream = Upstream::named_at(address, r#"{"paid": 1.10}"#);
    await_empty(&gateway);
    assert_eq!(bodies(&upstream), (0..20).map(|number| number.to_string()).collect::<Vec<_>>());
    let (first, keys) = (
        &upstream.requests()[0],
        upstream
            .requests()
            .iter()
            .map(|sent| sent.header("idempotency-key").unwrap().to_owned())
            .collect::<BTreeSet<_>>(),
    );
    assert_eq!(
        (&*first.first_line, first.header("authorization"), keys.len()),
        ("POST /orders?q=1 HTTP/1.1", Some("Bearer hunter2hunter2"), 20)
    );
    assert_eq!(first.header("x-request-id"), answers[0].header("x-request-id"));
    let result = gateway.get(location);
    assert!(
        result.json()["state"] == "delivered" && result.text().contains(r#""body":{"paid": 1.10}"#),
        "{}",
        result.text()
    );

    for (name, mode) in [("state", 0o700), ("state/queue.redb", 0o600), ("state/queue-keys/0", 0o600)] {
        assert_eq!(gateway.folder.path(name).metadata().unwrap().permissions().mode() & 0o777, mode, "{name}");
    }
    let stored = |name| std::fs::read(gateway.folder.path(name)).unwrap();
    assert!(!stored("state/queue.redb").windows(7).any(|bytes| bytes == b"hunter2"));
    assert!(stored("state/queue-keys/0")[32..21 * 32].iter().all(|byte| *byte == 0));
}

#[test]
fn a_post_that_may_have_been_received_is_repeated_only_under_an_idempotency_key() {
    let upstream = Upstream::named("orders");
    upstream.set_status(503);
    let plain = start(&queueing(&upstream, false, "", ""));
    assert_eq!(plain.send("POST /orders", &["Idempotency-Key: k"], b"live").status, 503);
    let location = order(&plain, &[], "queued");
    eventually("it is given up", || plain.get(&location).json()["state"] == "failed");
    assert_eq!(bodies(&upstream), ["live", "queued"]);

    let keyed = start(&queueing(&upstream, true, "", ""));
    assert_eq!(
        [&[][..], &["Idempotency-Key: k"]].map(|key| keyed.send("POST /orders", key, b"live").status),
        [503, 202]
    );
    upstream.await_hits(7);
    upstream.set_status(200);
    await_empty(&keyed);
    assert!(
        upstream.requests()[3..].iter().all(|sent| sent.header("idempotency-key") == Some("k"))
            && dead_letters(&keyed).is_empty()
    );
}

#[test]
fn what_cannot_be_delivered_goes_to_the_dead_letter_list_and_the_next_goes_on() {
    let throttled = AtomicBool::new(false);
    let upstream = Upstream::answering(move |request| match &*request.text() {
        "rejected" => response(422, &[], "no such product"),
        "poison" => response(500, &[], ""),
        "throttled" if !throttled.swap(true, SeqCst) => response(429, &["Retry-After: 0"], ""),
        _ => response(201, &[], ""),
    });
    let gateway = start(&queueing(&upstream, true, "", ""));
    close(&gateway, true);
    let locations = ["rejected", "throttled", "poison", "good"].map(|body| order(&gateway, &[], body));
    close(&gateway, false);
    await_empty(&gateway);
    assert_eq!(
        locations.each_ref().map(|location| gateway.get(location).json()["state"].clone()),
        ["failed", "delivered", "failed", "delivered"]
    );
    assert_eq!(gateway.get(&locations[0]).json()["result"]["body"], "no such product");
    let dead = dead_letters(&gateway);
    assert_eq!(
        (dead.len(), &dead[0]["path"], gateway.metric("queue_depth", &["state=dead"])),
        (2, &json!("/orders"), 2.0)
    );
    gateway.await_log("is on the dead-letter list: the upstream rejected it with 422");

    let before = upstream.hits();
    assert_eq!(gateway.admin(&format!("POST /api/queue/dead_letters/{}/retry", dead[0]["id"]), "").status, 200);
    upstream.await_hits(before + 1);
    let discard = || gateway.admin(&format!("DELETE /api/queue/dead_letters/{}", dead[1]["id"]), "").status;
    assert_eq!(([discard(), discard()], upstream.last().text()), ([200, 404], "rejected".to_owned()));
}

#[test]
fn a_full_queue_answers_503_and_an_old_request_is_given_up() {
    let nobody = Nobody::new();
    let gateway = start(&queueing(&nobody, true, "max_requests: 2, max_age: 1s", ""));
    assert_eq!([0; 3].map(|_| gateway.send("POST /", &[], b"order").status), [202, 202, 503]);
    eventually("both grow too old", || dead_letters(&gateway).len() == 2);
    assert_eq!(gateway.send("POST /", &[], &vec![0; 2 << 20]).status, 502);
}

#[test]
fn a_backlog_goes_through_the_routes_limits_and_one_caller_cannot_fill_it() {
    let upstream = Upstream::named("orders");
    let limits =
        "rate_limits: {pace: {rate: 3/h}, quota: {rate: 4/day, key: ip}}\ndefaults: {rate_limits: [pace, quota]}";
    let gateway = start(&queueing(&upstream, true, "concurrency: 2", limits));
    assert_eq!([0; 5].map(|_| gateway.send("POST /", &[LATER], b"order").status), [202, 202, 202, 202, 429]);
    eventually("the limit holds one back", || {
        gateway.metric("rate_limit_decisions_total", &["limit=pace", "decision=refused"]) > 0.0
    });
    eventually("the others arrive", || gateway.status()["queue"]["orders"]["waiting"] == 1);
    assert_eq!(upstream.hits(), 3);
}

#[test]
fn a_reload_that_removes_the_route_loses_nothing() {
    let upstream = Upstream::named("orders");
    let mut gateway = start(&queueing(&upstream, false, "", ""));
    close(&gateway, true);
    let location = order(&gateway, &[], "kept");
    let without = "state_dir: state\nroutes: {other: {respond: {}}}";
    gateway.reload(without);
    assert_eq!(gateway.admin("DELETE /api/flags/closed", "").status, 200);
    gateway.process.kill();
    let gateway = gateway.folder.start(without);
    gateway.await_log("waiting for route orders, which is not in the config");
    assert_eq!((gateway.get(&location).json()["state"].as_str(), upstream.hits()), (Some("queued"), 0));
    gateway.reload(&queueing(&upstream, false, "", ""));
    upstream.await_hits(1);
}

/// Gives the location of each order that got a 202, by its body, and the gateway that took over last.
fn kill_under_writes(upstream: &Upstream, has_keys: bool) -> (HashMap<String, String>, Gateway) {
    let (folder, config) = (Folder::new(), queueing(upstream, has_keys, "concurrency: 8", ""));
    let (accepted, numbers, mut random) =
        (Mutex::new(HashMap::new()), AtomicUsize::new(0), fastrand::Rng::with_seed(9));
    for _ in 0..100 {
        let mut gateway = folder.start(&config);
        let (wires, accepted_before) = ([gateway.connect(), gateway.connect()], accepted.lock().len());
        std::thread::scope(|scope| {
            for mut wire in wires {
                let (accepted, numbers) = (&accepted, &numbers);
                scope.spawn(move || {
                    loop {
                        let body = numbers.fetch_add(1, SeqCst).to_string();
                        let Ok(answer) = wire.begin("POST /", &[LATER], body.as_bytes()).message() else { return };
                        accepted.lock().insert(body, answer.header("location").unwrap().to_owned());
                    }
                });
            }
            eventually("orders are accepted", || accepted.lock().len() > accepted_before);
            pause(random.u64(0..100));
            gateway.process.kill();
        });
    }
    let gateway = folder.start(&config);
    await_empty(&gateway);
    (accepted.into_inner(), gateway)
}

#[test]
fn with_idempotency_keys_every_accepted_order_survives_a_hundred_kills() {
    let upstream = Upstream::named("orders");
    let (accepted, gateway) = kill_under_writes(&upstream, true);
    let mut keys = HashMap::new();
    for sent in upstream.requests() {
        let key = sent.header("idempotency-key").unwrap().to_owned();
        assert!(keys.insert(sent.text(), key.clone()).is_none_or(|earlier| earlier == key));
    }
    let lost: Vec<_> = accepted.iter().filter(|(body, _)| !keys.contains_key(*body)).collect();
    assert_eq!((lost, dead_letters(&gateway)), (vec![], vec![]));
}

#[test]
fn without_them_each_is_delivered_once_or_is_a_dead_letter() {
    let upstream = Upstream::named("orders");
    let (accepted, gateway) = kill_under_writes(&upstream, false);
    let delivered: BTreeSet<String> = bodies(&upstream).into_iter().collect();
    assert_eq!(delivered.len(), upstream.hits());
    for (_, location) in accepted.iter().filter(|(body, _)| !delivered.contains(*body)) {
        assert_eq!(gateway.get(location).json()["state"], "failed");
    }
}

#[test]
fn one_bad_request_does_not_keep_a_healthy_upstreams_breaker_open() {
    let upstream = Upstream::answering(|request| response(if request.text() == "poison" { 500 } else { 200 }, &[], ""));
    let gateway =
        start(&queueing(&upstream, true, "", "circuit_breakers: {orders: {failure_threshold: 3, timeout: 1h}}"));
    let locations = ["poison", "good"].map(|body| order(&gateway, &[], body));
    await_empty(&gateway);
    assert_eq!(locations.map(|location| gateway.get(&location).json()["state"].clone()), ["failed", "delivered"]);
}

#[test]
fn an_outage_empties_no_backlog_onto_the_dead_letter_list() {
    let upstream = Upstream::answering(|request| {
        if request.body.is_empty() {
            response(200, &[], "")
        } else {
            response(500, &[if request.text() == "keyed" { "Retry-After: 0" } else { "Retry-After: 30" }], "")
        }
    });
    let [keyed, plain] = [true, false].map(|has_keys| start(&queueing(&upstream, has_keys, "", "")));
    (0..5).for_each(|_| _ = [order(&keyed, &[], "keyed"), order(&plain, &[], "plain")]);
    eventually("reads succeed while writes fail", || {
        keyed.get("/").status == 200 && count(&bodies(&upstream), "keyed".into()) > 50
    });
    assert_eq!([keyed, plain].each_ref().map(|gateway| dead_letters(gateway).len()), [0, 1]);
}

#[test]
fn a_post_that_a_fallback_may_have_received_is_not_queued_and_no_ticket_is_logged() {
    let (nobody, backup) = (Nobody::new(), Upstream::named("backup"));
    backup.set_status(500);
    let config = queueing(&nobody, true, "", "access_log: access.log")
        .replace("[queue", &format!("[upstream: '{backup}', queue"));
    let gateway = start(&config);
    assert_eq!((gateway.send("POST /", &["Idempotency-Key: k"], b"order").status, backup.hits()), (502, 1));
    let location = order(&gateway, &[], "order");
    gateway.get(&location);
    eventually("the poll is logged", || gateway.folder.read("access.log").contains("/.tidegate/queue/"));
    assert!(!gateway.folder.read("access.log").contains(&location));
}
