//! A canary's way from its first step to its verdict.

use std::fmt::Display;

use rustix::process::Signal;
use serde_json::Value;

use super::{all_from, bodies, sides_of_users};
use crate::support::*;

fn config(v1: impl Display, v2: impl Display, canary: &str, route: &str) -> String {
    format!(
        "state_dir: state\nupstreams: {{v1: '{v1}', v2: {{servers: [{v2}]}}}}\n\
         routes: {{app: {{upstream: v1, canary: {{upstream: v2, {canary}}}, {route}}}}}\n"
    )
}

fn canary(gateway: &Gateway) -> Value {
    gateway.status()["routes"]["app"]["canary"].take()
}

fn set(gateway: &Gateway, state: &str) -> Message {
    gateway.admin("PUT /api/routes/app/canary", &format!(r#"{{"state": "{state}"}}"#))
}

/// Sends traffic until the canary is promoted or rolled back.
fn verdict(gateway: &Gateway) -> Value {
    eventually("a verdict", || {
        together(4, |_| bodies(gateway, 25, "/"));
        canary(gateway)["state"] != "running"
    });
    canary(gateway)
}

/// It answers after a while, so that a canary that answers at once cannot seem slower on a busy machine.
fn slow(name: &'static str, milliseconds: u64) -> Upstream {
    Upstream::answering(move |_| {
        pause(milliseconds);
        response(200, &[], name)
    })
}

#[test]
fn a_good_canary_waits_for_traffic_then_climbs_and_is_promoted() {
    let (v1, v2) = (slow("v1", 4), Upstream::named("v2"));
    let gateway = start(&config(&v1, &v2, "steps: [25%, 50%, 100%], every: 100ms", ""));
    gateway.await_log("canary v2 of route app waits at 25%; too little traffic to tell");
    assert!(canary(&gateway)["waiting"].as_str().unwrap().contains("0 of the 50 requests"));
    assert_eq!(gateway.metric("canary_state", &["state=waiting"]), 1.0);

    assert_eq!(verdict(&gateway)["state"], "promoted");
    gateway.await_log("canary v2 of route app runs at 50%");
    assert!(all_from("v2", &gateway));
    assert_eq!(gateway.metric("canary_share_ratio", &["route=app"]), 1.0);
}

#[test]
fn a_failing_canary_is_rolled_back_at_once_although_a_fallback_and_a_breaker_hide_it() {
    let (v1, v2, webhook) = (Upstream::named("v1"), Upstream::named("v2"), Upstream::named(""));
    let more =
        format!("circuit_breakers: {{v2: {{failure_threshold: 2, timeout: 1h}}}}\nalerts: [webhook: '{webhook}']");
    let gateway = start(&(config(&v1, &v2, "steps: 20%", "fallback: [upstream: v1]") + &more));
    v2.set_status(500);
    assert!(bodies(&gateway, 400, "/").iter().all(|body| body == "v1"));

    let status = canary(&gateway);
    let failures = status["evidence"]["canary"]["failures"].as_u64().unwrap();
    assert!(status["state"] == "rolled_back" && failures <= 30, "{status}");
    assert_eq!(gateway.metric("split_requests_total", &["upstream=v2"]), failures as f64);
    let evidence = format!("it failed {failures} of {failures} requests, while the stable side failed 0 of");
    gateway.await_log(&evidence);
    eventually("an alert has the evidence", || {
        let mut posts = webhook.requests().into_iter().map(|post| post.text());
        posts.any(|post| post.contains("TidegateCanaryRolledBack") && post.contains(&evidence))
    });
}

#[test]
fn a_slow_canary_is_rolled_back_and_so_is_one_whose_answers_break_off() {
    let cut_off = Upstream::scripted(|wire, _| {
        _ = wire.message();
        _ = wire.try_write("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf");
    });
    for (v2, evidence) in [(slow("v2", 60), "ms on average"), (cut_off, "it failed")] {
        let v1 = Upstream::named("v1");
        let gateway = start(&config(&v1, &v2, "steps: 30%, every: 100ms", ""));
        eventually("a rollback", || {
            together(8, |_| gateway.connect().begin("GET /", &[], b"").message().is_ok());
            canary(&gateway)["state"] == "rolled_back"
        });
        assert!(canary(&gateway)["reason"].as_str().unwrap().contains(evidence), "{}", canary(&gateway));
    }
}

#[test]
fn a_canary_that_hangs_is_rolled_back_although_its_clients_leave_before_any_timeout() {
    let (v1, v2) = (Upstream::named("v1"), Upstream::named("v2"));
    let gateway = start(&config(&v1, &v2, "steps: 30%, every: 100ms", ""));
    v2.hold(true);
    eventually("a rollback", || {
        together(8, |_| {
            let mut wire = gateway.connect();
            wire.0.get_ref().set_read_timeout(Some(std::time::Duration::from_millis(200))).unwrap();
            wire.begin("GET /", &[], b"").message().is_ok()
        });
        canary(&gateway)["state"] == "rolled_back"
    });
}

#[test]
fn an_operator_pauses_promotes_rolls_back_and_restarts_it() {
    let (v1, v2) = (slow("v1", 1), Upstream::named("v2"));
    let gateway = start(&config(&v1, &v2, "steps: [40%, 80%], every: 1ms", "split_by: cookie:session"));
    assert_eq!(set(&gateway, "paused").json()["saved"], true);
    let paused = sides_of_users(&gateway, "/");
    assert!(v2.hits() > 50 && paused == sides_of_users(&gateway, "/"));
    set(&gateway, "running");
    eventually("it climbs", || canary(&gateway)["percent"] == 80.0);
    assert!(paused.iter().zip(sides_of_users(&gateway, "/")).all(|(before, after)| before == "v1" || after == "v2"));

    assert_eq!(set(&gateway, "promoted").json()["reason"], "asked by 127.0.0.1");
    assert!(all_from("v2", &gateway));
    set(&gateway, "rolled_back");
    assert!(all_from("v1", &gateway));
    assert_eq!([set(&gateway, "paused").status, set(&gateway, "done").status], [409, 400]);
    assert_eq!(gateway.admin("PUT /api/routes/other/canary", r#"{"state": "paused"}"#).status, 404);
    let restarted = set(&gateway, "running").json();
    assert!(restarted["percent"] == 40.0 && restarted["evidence"]["canary"]["requests"] == 0, "{restarted}");
}

#[test]
fn its_state_outlasts_reloads_and_restarts_until_its_target_changes() {
    let (v1, v2, v3) = (Upstream::named("v1"), Upstream::named("v2"), Upstream::named("v3"));
    let mut gateway = start(&config(&v1, &v2, "steps: 50%", ""));
    v2.set_status(500);
    let rolled_back = verdict(&gateway);
    eventually("it is saved", || gateway.folder.read("state/canaries.json").contains("rolled_back"));
    gateway.process.kill();
    let gateway = gateway.folder.start(&config(&v1, &v2, "steps: 50%", ""));
    assert!(canary(&gateway)["reason"] == rolled_back["reason"] && all_from("v1", &gateway));

    let state_after = |config: &str| {
        gateway.reload(config);
        canary(&gateway)["state"].take()
    };
    assert_eq!(state_after(&config(&v1, format!("{v2}, {v3}"), "steps: 10%", "timeout: 9s")), "rolled_back");
    assert_eq!(state_after(&config(&v1, &v2, "", "")), "rolled_back");
    assert_eq!(state_after(&config(&v1, &v3, "", "")), "running");
    set(&gateway, "promoted");
    // The next release often has the same name and address.
    assert_eq!(state_after(&format!("state_dir: state\nroutes: {{app: {{upstream: '{v1}'}}}}")), Value::Null);
    assert_eq!(state_after(&config(&v1, &v3, "", "")), "running");

    set(&gateway, "promoted");
    let mut gateway = gateway;
    gateway.signal(Signal::TERM);
    gateway.process.0.wait().unwrap();
    assert_eq!(canary(&gateway.folder.start(&config(&v1, &v2, "", "")))["state"], "running");
}

#[test]
fn a_state_that_could_not_be_saved_is_saved_once_the_disk_is_back() {
    let (v1, v2, folder) = (Upstream::named("v1"), Upstream::named("v2"), Folder::new());
    let gateway = folder.start(&config(&v1, &v2, "", ""));
    let file = folder.path("state/canaries.json");
    eventually("its start is saved", || file.exists());
    std::fs::remove_file(&file).unwrap();
    std::fs::create_dir(&file).unwrap();
    assert_eq!(set(&gateway, "rolled_back").json()["saved"], false);
    gateway.await_log("canaries will start afresh after a restart");
    assert!(all_from("v1", &gateway));
    std::fs::remove_dir(&file).unwrap();
    eventually("it is saved", || folder.read("state/canaries.json").contains("rolled_back"));
}

#[test]
#[ignore = "needs Consul and Redis: run scripts/test"]
fn a_fleet_has_one_canary_and_adds_up_its_evidence() {
    let (redis, consul) = (Redis::start(), Consul::start());
    for store in [redis.store(), consul.store()] {
        let (v1, v2, v3) = (Upstream::named("v1"), Upstream::named("v2"), Upstream::named("v3"));
        let fleet = format!("stores: {{main: {{{store}, timeout: 5s}}}}\nfleet: {{store: main}}");
        let releasing = |new: &Upstream| config(&v1, new, "steps: 50%", "") + &fleet;
        let (first, second) = (start(&releasing(&v2)), start(&releasing(&v2)));
        bodies(&first, 40, "/");
        bodies(&second, 40, "/");
        eventually("they add up", || canary(&first)["evidence"]["canary"]["requests"] == v2.hits());

        v2.set_status(500);
        let rolled_back = verdict(&first);
        let late = start(&releasing(&v2));
        for gateway in [&second, &late] {
            eventually("the rollback spreads", || canary(gateway)["reason"] == rolled_back["reason"]);
            assert!(all_from("v1", gateway));
        }

        // The next config reaches one gateway at a time.
        first.reload(&releasing(&v3));
        set(&first, "promoted");
        second.reload(&releasing(&v3));
        eventually("the promotion spreads", || canary(&second)["state"] == "promoted");
        assert_eq!([&canary(&first)["state"], &canary(&late)["state"]], ["promoted", "rolled_back"]);
    }
}
