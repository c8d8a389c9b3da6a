//! Which server gets a request, as servers fail and return.

use crate::retries::with_upstream;
use crate::support::*;

fn answers(gateway: &Gateway, times: usize) -> Vec<String> {
    let mut wire = gateway.connect();
    (0..times).map(|_| wire.get("/").text()).collect()
}

fn share_of(gateway: &Gateway, name: &str, times: usize) -> usize {
    count(&answers(gateway, times), name.to_owned())
}

#[test]
fn round_robin_follows_the_weights_and_passes_over_a_server_that_refuses() {
    let (a, b, nobody) = (Upstream::named("a"), Upstream::named("b"), Nobody::new());
    assert_eq!(
        answers(&with_upstream(&format!("servers: [{{url: '{a}', weight: 2}}, '{b}']"), ""), 6).concat(),
        "abaaba"
    );
    let gateway = with_upstream(&format!("servers: ['{nobody}', '{a}', '{b}']"), "");
    assert!(gateway.send("POST /", &[], b"order").status == 200 && a.last().text() == "order");
    assert_eq!(share_of(&gateway, "a", 40), 20);
}

#[test]
fn least_loaded_avoids_a_busy_server() {
    let (a, b) = (Upstream::named("a"), Upstream::named("b"));
    let gateway = with_upstream(&format!("servers: ['{a}', '{b}'], balance: least_loaded"), "");
    let mut busy = gateway.connect();
    busy.begin("GET /", &["X-Delay: 60000"], b"");
    eventually("a server is busy", || a.hits() + b.hits() == 1);
    assert_eq!(share_of(&gateway, if a.hits() == 1 { "b" } else { "a" }, 20), 20);
}

#[test]
fn consistent_hashing_agrees_across_gateways_and_moves_only_a_dead_servers_callers() {
    let [a, b, c] = ["a", "b", "c"].map(Upstream::named);
    let gateways = [format!("'{a}', '{b}', '{c}'"), format!("'{c}', '{b}', '{a}'")].map(|servers| {
        with_upstream(&format!("servers: [{servers}], balance: consistent_hash, hash_by: query:user"), "")
    });
    let homes =
        |gateway: &Gateway| (0..90).map(|user| gateway.get(&format!("/?user={user}")).text()).collect::<Vec<_>>();
    let before = homes(&gateways[0]);
    assert!(before == homes(&gateways[1]) && ["a", "b", "c"].iter().all(|name| before.contains(&(*name).to_owned())));
    drop(c);
    assert!(before.iter().zip(homes(&gateways[0])).all(|(old, new)| if old == "c" {
        new == "a" || new == "b"
    } else {
        *old == new
    }));
}

#[test]
fn a_health_check_takes_a_server_out_and_brings_it_back_slowly() {
    let (a, b) = (Upstream::named("a"), Upstream::named("b"));
    let gateway = with_upstream(
        &format!("servers: ['{a}', '{b}'], health_check: {{path: /healthz, interval: 50ms}}, slow_start: 1h"),
        "",
    );
    assert_eq!(share_of(&gateway, "b", 20), 10);
    b.set_status(500);
    gateway.await_log("fails its health check: 500");
    assert_eq!(share_of(&gateway, "b", 20), 0);
    b.set_status(200);
    gateway.await_log("is healthy again");
    assert!((5..80).contains(&share_of(&gateway, "b", 400)));
}

#[test]
fn a_breaker_for_each_server_ejects_one_and_probes_it_back_in() {
    let (a, b) = (Upstream::named("a"), Upstream::named("b"));
    let gateway = with_upstream(
        &format!("servers: ['{a}', '{b}']"),
        "circuit_breakers: {service: {scope: server, failure_threshold: 2, timeout: 2s}}",
    );
    b.set_status(500);
    assert_eq!(count(&gateway.statuses(20, "/", &[]), 500), 2);
    b.set_status(200);
    eventually("it is back", || share_of(&gateway, "b", 10) == 5);
}

#[test]
fn when_every_server_is_out_they_are_tried_all_the_same() {
    let (a, b) = (Upstream::named("a"), Upstream::named("b"));
    let settings = format!("servers: ['{a}', '{b}'], health_check: {{path: /healthz, interval: 20ms}}");
    let gateway =
        with_upstream(&settings, "circuit_breakers: {service: {scope: server, failure_threshold: 1, timeout: 1h}}");
    assert_eq!(gateway.statuses(4, "/", &["X-Status: 500"]), [500; 4]);
    for server in [&a, &b] {
        server.set_status(500);
    }
    eventually("both are down", || gateway.metric("upstream_servers", &["state=down"]) == 2.0);
    assert_eq!(gateway.statuses(4, "/", &["X-Status: 200"]), [200; 4]);
}

fn server_status(gateway: &Gateway, index: usize) -> serde_json::Value {
    gateway.status()["upstreams"]["service"]["servers"][index].clone()
}

/// Keeps sending requests without waiting for a hung server's answers, until `is_done`.
fn send_until(gateway: &Gateway, what: &str, is_done: impl Fn() -> bool) -> Vec<Wire> {
    let mut sent = Vec::new();
    eventually(what, || {
        sent.push_mut(gateway.connect()).begin("GET /", &[], b"");
        is_done()
    });
    sent
}

#[test]
fn a_sick_server_is_taken_out_named_and_probed_back_in_and_the_others_keep_their_weights() {
    for (sickness, logged) in [("not_answering", "left its requests unanswered"), ("failing", "failed its requests")] {
        let [sick, light, heavy] = ["sick", "light", "heavy"].map(Upstream::named);
        let settings = format!("servers: ['{sick}', '{light}', {{url: '{heavy}', weight: 3}}]");
        let gateway = with_upstream(&settings, "");
        assert_eq!(gateway.statuses(20, "/", &[]), [200; 20]);
        sick.hold(sickness == "not_answering");
        sick.set_status(500);
        let message = format!("upstream service at {} {logged} while its peers did not", sick.address);
        let stuck = send_until(&gateway, "it is taken out", || gateway.log().contains(&message));
        gateway.reload(&format!(
            "upstreams: {{service: {{{settings}, timeout: 50s}}}}\nroutes: {{all: {{upstream: service}}}}"
        ));
        let status = server_status(&gateway, 0);
        assert_eq!((&status["up"], &status["down_because"]), (&false.into(), &sickness.into()));
        eventually("only unanswered requests are in flight", || {
            (server_status(&gateway, 0)["in_flight"].as_u64() > Some(0)) == (sickness == "not_answering")
        });

        // While a busy machine slows the others down, the sick server rightly gets its share again.
        let mut more = Vec::new();
        eventually("the others take its share, by their weights", || {
            let before = [&sick, &light, &heavy].map(Upstream::hits);
            let new_hits = || [sick.hits() - before[0], light.hits() - before[1], heavy.hits() - before[2]];
            for sent in 1..=40 {
                more.push_mut(gateway.connect()).begin("GET /", &[], b"");
                eventually("it is sent", || new_hits().iter().sum::<usize>() >= sent);
            }
            let [_, to_light, to_heavy] = new_hits();
            (2 * to_light..4 * to_light).contains(&to_heavy) && to_light + to_heavy > 36
        });

        sick.set_status(200);
        sick.hold(false);
        let message = format!("{} is well again and back in rotation", sick.address);
        send_until(&gateway, "it is back", || gateway.log().contains(&message));
        assert!(gateway.metric("upstream_ejections_total", &["upstream=service"]) >= 1.0);
        drop((stuck, more));
    }
}

#[test]
fn a_server_that_hangs_or_breaks_off_after_its_head_is_taken_out() {
    for hangs in [true, false] {
        let sick = Upstream::scripted(move |wire, _| {
            _ = wire.message().and_then(|_| wire.try_write("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"));
            if hangs {
                _ = wire.message();
            }
        });
        let well = Upstream::named("well");
        let gateway = with_upstream(&format!("servers: ['{sick}', '{well}']"), "");
        send_until(&gateway, "it is taken out", || server_status(&gateway, 0)["up"] == false);
        assert_eq!(server_status(&gateway, 1)["up"], true);
    }
}

#[test]
fn nothing_is_taken_out_if_all_servers_fail_alike_or_detection_is_off() {
    let (a, b) = (Upstream::named("a"), Upstream::named("b"));
    let gateway = with_upstream(&format!("servers: ['{a}', '{b}']"), "");
    assert_eq!(gateway.statuses(20, "/", &[]), [200; 20]);
    assert_eq!(gateway.statuses(100, "/", &["X-Status: 500"]), [500; 100]);
    assert_eq!((a.hits(), b.hits()), (60, 60));

    let gateway = with_upstream(&format!("servers: ['{a}', '{b}'], outlier_detection: false"), "");
    b.set_status(500);
    assert_eq!(count(&gateway.statuses(100, "/", &[]), 500), 50);
}

#[test]
fn the_breaker_opens_when_the_last_server_dies_while_the_others_are_out() {
    let (first, last) = (Upstream::named("first"), Upstream::named("last"));
    let breaker = "circuit_breakers: {service: {failure_threshold: 10}}";
    let gateway = with_upstream(&format!("servers: ['{first}', '{last}']"), breaker);
    assert_eq!(gateway.statuses(4, "/", &[]), [200; 4]);
    drop(first);
    send_until(&gateway, "it is taken out", || !server_status(&gateway, 0)["ejected_at"].is_null());
    drop(last);
    assert_eq!(gateway.statuses(12, "/", &[]), [&[502; 10][..], &[503; 2]].concat());
}

#[test]
fn a_sick_server_opens_no_breaker_and_holds_no_adaptive_place() {
    let (hung, well) = (Upstream::named("hung"), Upstream::named("well"));
    let breaker = "circuit_breakers: {service: {failure_threshold: 3}}";
    let gateway = with_upstream(&format!("servers: ['{hung}', '{well}'], concurrency: adaptive, timeout: 3s"), breaker);
    hung.hold(true);
    let statuses = together(100, |_| gateway.get("/").status);
    assert!(count(&statuses, 504) >= 3 && count(&statuses, 503) == 0, "{statuses:?}");
    assert_eq!(gateway.status()["circuit_breakers"]["service"]["state"], "closed");
}
