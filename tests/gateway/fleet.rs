//! Gateways that are run as one.

use serde_json::json;

use crate::queue::{order, queueing};
use crate::support::*;

fn on(store: &str) -> String {
    format!("stores: {{main: {{{store}, timeout: 5s}}}}\nfleet: {{store: main}}\n")
}

#[test]
#[ignore = "needs Consul and Redis: run scripts/test"]
fn an_override_reaches_every_gateway_and_one_that_joins_later() {
    let (redis, consul) = (Redis::start(), Consul::start());
    for store in [redis.store(), consul.store()] {
        let config = on(&store) + "flags: {shut: {}}\nroutes: {all: {respond: {}, degrade_on: shut}}";
        let (first, mut second) = (start(&config), start(&(config.clone() + " # edited")));
        first.admin("PUT /api/flags/shut", r#"{"enabled": true}"#);
        eventually("it spreads", || second.get("/").status == 503);
        second.await_log(&format!("flag shut turned on by 127.0.0.1 on {}", first.status()["name"].as_str().unwrap()));
        redis.cli("flushall");
        let late = start(&config);
        eventually("a newcomer learns of it", || late.get("/").status == 503);

        eventually("the cards add up", || {
            let fleet = &late.status()["fleet"];
            let versions: Vec<_> =
                fleet["gateways"].as_array().unwrap().iter().map(|card| card["config_version"].clone()).collect();
            count(&versions, first.status()["config"]["version"].clone()) == 2
                && versions.len() == 3
                && fleet["requests"]["degraded"] == 2
        });
        second.process.kill();
        late.admin("DELETE /api/flags/shut", "");
        eventually("its end spreads", || first.get("/").status == 200);
        let back = second.folder.start(&config);
        eventually("one that was away does not bring it back", || back.get("/").status == 200);
        assert_eq!(first.get("/").status, 200);
    }
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn a_queued_requests_location_answers_on_any_gateway() {
    let (redis, upstream) = (Redis::start(), Upstream::named("paid"));
    let config = queueing(&upstream, true, "", &on(&redis.store()));
    let (mut holder, other) = (start(&config), start(&config));
    let location = order(&holder, &[], "order");
    eventually("the other shows the result", || other.get(&location).json()["result"]["body"] == "paid");
    assert_eq!(other.get(&format!("{}{:016}", &location[..location.len() - 16], 0)).status, 404);
    holder.process.kill();
    eventually("it says that the holder is away", || other.get(&location).status == 503);
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn one_gateway_probes_for_all_under_a_lock_that_outlasts_a_minority_of_its_stores() {
    let (mut servers, upstream) = ([Redis::start(), Redis::start(), Redis::start()], Upstream::named("app"));
    let [a, b, c] = servers.each_ref().map(Redis::store);
    let config = format!(
        "
        stores: {{a: {{{a}, timeout: 5s}}, b: {{{b}, timeout: 5s}}, c: {{{c}}}}}
        fleet: {{store: a, locks: [a, b, c]}}
        upstreams: {{app: '{upstream}'}}
        circuit_breakers: {{app: {{failure_threshold: 1, timeout: 200ms, single_probe: true}}}}
        routes: {{all: {{upstream: app, request_headers: {{set: {{X-From: NAME}}}}}}}}
        "
    );
    let gateways = ["one", "two", "three"].map(|name| start(&config.replace("NAME", name)));
    servers[2].process.kill();
    upstream.set_status(500);
    eventually("there are some probes", || {
        gateways.iter().all(|gateway| gateway.get("/").status >= 500) && upstream.hits() >= 9
    });
    let probers: Vec<String> =
        upstream.requests()[3..].iter().map(|probe| probe.header("x-from").unwrap().to_owned()).collect();
    assert_eq!(count(&probers, probers[0].clone()), probers.len(), "{probers:?}");
    upstream.set_status(200);
    eventually("all recover", || gateways.each_ref().map(|gateway| gateway.get("/").status) == [200; 3]);

    upstream.set_status(500);
    for gateway in &gateways {
        gateway.get("/");
    }
    servers[1].process.kill();
    upstream.set_status(200);
    eventually("with no majority each probes by itself", || {
        gateways.each_ref().map(|gateway| gateway.get("/").status) == [200; 3]
    });
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn one_gateway_tunes_a_rate_and_the_others_follow_it() {
    let (redis, upstream) = (Redis::start(), Upstream::named("app"));
    let limit = "rate_limits: {app: {rate: 20/s, auto_tune: {min: 10/s, max: 25/s, latency_target: 5s}}}\ndefaults: {rate_limits: app}\n";
    let gateways = [0, 1].map(|_| in_front_of(&upstream, &(on(&redis.store()) + limit)));
    eventually("both reach the bound", || {
        for gateway in &gateways {
            gateway.statuses(3, "/", &[]);
        }
        gateways.iter().all(|gateway| gateway.status()["rate_limits"]["app"]["tuned_per_second"] == json!(25.0))
    });
    assert_eq!(gateways.iter().filter(|gateway| gateway.log().contains(" good, 0 late, 0 failed)")).count(), 1);
    assert_eq!(gateways[0].metric("rate_limit_factor", &[]), 1.25);
}
