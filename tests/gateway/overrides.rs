//! What an operator changes through the admin API.

use serde_json::{Value, json};

use crate::support::*;

fn guarded(upstream: &Upstream) -> String {
    format!(
        "
        upstreams: {{app: '{upstream}'}}
        rate_limits: {{api: {{rate: 5/h, burst: 10, key: [header:X-User, header:X-Api-Key]}}, window: {{rate: 9/day}}}}
        circuit_breakers: {{app: {{failure_threshold: 1, scope: server}}}}
        flags: {{shut: {{}}}}
        routes:
          app: {{upstream: app, degrade_on: shut}}
          api: {{prefix: /api, respond: {{}}, rate_limits: api}}
          other: {{prefix: /other, respond: {{}}, rate_limits: window}}
        "
    )
}

#[test]
fn overrides_outlast_a_reload_and_a_restart_until_their_ttl() {
    let upstream = Upstream::named("app");
    let mut gateway = start(&guarded(&upstream));
    assert_eq!(gateway.admin("PUT /api/rate_limits/api", r#"{"rate": "2 per hour"}"#).json()["burst"], 4);
    assert_eq!(
        gateway.admin("PUT /api/circuit_breakers/app", r#"{"state": "open", "ttl": "1h"}"#).json()["saved"],
        true
    );
    gateway.reload(&guarded(&upstream));
    assert_eq!((gateway.passes("/api", &[]), gateway.get("/").status), (4, 503));
    let events = gateway.admin("GET /api/events", "").text();
    assert!(
        events.contains("rate limit api set to 2/h by 127.0.0.1") && events.contains("forced open by 127.0.0.1, until"),
        "{events}"
    );

    gateway.process.kill();
    let gateway = gateway.folder.start(&guarded(&upstream));
    assert_eq!((gateway.passes("/api", &[]), gateway.get("/").status, upstream.hits()), (4, 503, 0));
    assert_eq!(gateway.status()["rate_limits"]["api"]["override"]["by"], "127.0.0.1");
    gateway.admin("DELETE /api/rate_limits/api", "");
    gateway.admin("PUT /api/circuit_breakers/app", r#"{"state": "closed"}"#);
    assert_eq!((gateway.passes("/api", &[]), gateway.statuses(3, "/", &["X-Status: 500"])), (6, vec![500; 3]));
    assert_eq!(gateway.status()["circuit_breakers"]["app"]["state"], "closed");

    gateway.admin("PUT /api/flags/shut", r#"{"enabled": true, "ttl": "2s"}"#);
    assert_eq!(gateway.get("/").status, 503);
    eventually("it expires", || gateway.get("/").status == 200);
    gateway.await_log("the override of flags/shut has expired");
}

#[test]
fn overrides_saved_in_format_1_still_open() {
    let (upstream, folder) = (Upstream::named("app"), Folder::new());
    let saved = r#"{"format":1,"data":{"flags/shut":{"change":{"flag":{"enabled":true,"percent":null}},"at":1,"until":null,"by":"::1"},
        "rate_limits/api":{"change":{"limit":{"rate":"1/h","burst":1}},"at":1,"until":null,"by":"::1"}}}"#;
    std::fs::create_dir(folder.path("tidegate-state")).unwrap();
    let gateway = folder.write("tidegate-state/overrides.json", saved).start(&guarded(&upstream));
    assert_eq!((gateway.get("/").status, gateway.passes("/api", &[])), (503, 1));
}

#[test]
fn a_bad_value_is_named_and_changes_nothing() {
    let gateway = start(&guarded(&Upstream::named("app")));
    for (path, body, status, named) in [
        ("flags/shut", json!({"enabled": "yes"}), 400, "`enabled`"),
        ("flags/shut", json!({"enabled": true, "percent": 101}), 400, "`percent` is 101"),
        ("flags/shut", json!({"enabled": true, "ttl": 5}), 400, "`ttl`"),
        ("flags/shut", json!({"enable": true}), 400, "did you mean `enabled`"),
        ("flags/shut", json!({}), 400, "Nothing would change"),
        ("flags/shot", json!({"enabled": true}), 404, "did you mean `shut`"),
        ("rate_limits/api", json!({"rate": "fast"}), 400, "`rate`"),
        ("rate_limits/api", json!({"burst": 0}), 400, "`burst`"),
        ("rate_limits/window", json!({"burst": 5}), 400, "has no burst"),
        ("circuit_breakers/app", json!({"state": "ajar"}), 400, "`state`"),
        ("routes/app", json!({}), 404, "openapi"),
    ] {
        let answer = gateway.admin(&format!("PUT /api/{path}"), &body.to_string());
        assert!(answer.status == status && answer.text().contains(named), "{path} {body}: {}", answer.text());
    }
    assert!(gateway.metric("overrides", &[]) == 0.0 && !gateway.folder.path("tidegate-state/overrides.json").exists());
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn the_most_refused_callers_are_listed_with_secrets_masked_and_one_can_be_reset() {
    let (redis, upstream) = (Redis::start(), Upstream::named("app"));
    let shared = guarded(&upstream).replace("burst: 10,", "burst: 10, store: main, shards: 2,")
        + &format!("stores: {{main: {{{}, timeout: 9s}}}}", redis.store());
    for config in [guarded(&upstream), shared] {
        let gateway = start(&config);
        let (ann, counter) = (["X-User: <b>ann", "X-Api-Key: s3cret"], "/api/rate_limits/api/counter");
        for caller in 0..100 {
            gateway.statuses(11, "/api", &[&format!("X-User: {caller}")]);
            gateway.statuses(2, "/api", &ann);
        }
        let top = gateway.status()["rate_limits"]["api"]["most_refused"][0].clone();
        assert!(
            top["caller"].as_str().unwrap().starts_with("header:x-user <b>ann, header:x-api-key sha256:")
                && top["refused"] == 190,
            "{top}"
        );

        let remaining = |query: &str| gateway.admin(&format!("GET {counter}?{query}"), "").json()["remaining"].clone();
        gateway.statuses(3, "/api", &["X-User: bo"]);
        assert_eq!(["key=%3Cb%3Eann&key=s3cret", "key=bo&address=127.0.0.1", "key=a&key=b"].map(remaining), [0, 7, 10]);
        assert_eq!(
            gateway.admin(&format!("DELETE {counter}?id={}", top["id"].as_str().unwrap()), "").json()["remaining"],
            10
        );
        assert_eq!(
            (gateway.passes("/api", &ann), gateway.admin(&format!("GET {counter}?key=a"), "").status),
            (10, 400)
        );
        assert!(
            !(gateway.status().to_string() + &gateway.admin("GET /api/events", "").text() + &gateway.log())
                .contains("s3cret")
        );
    }
}

#[test]
fn traffic_is_kept_by_the_second() {
    let upstream = Upstream::named("app");
    let gateway = start(&guarded(&upstream));
    gateway.passes("/api", &[]);
    gateway.get_with("/", &["X-Delay: 300"]);
    let seconds = || gateway.admin("GET /api/traffic?after=1", "").json().as_array().unwrap().clone();
    eventually("it is sampled", || {
        seconds().iter().any(|second| second["routes"]["app"]["latency_ms"][0].as_f64() > Some(250.0))
    });
    let sum =
        |outcome| seconds().iter().filter_map(|second| second["total"]["requests"][outcome].as_u64()).sum::<u64>();
    assert_eq!((sum("proxied"), sum("rate_limited")), (11, 20));
}

#[test]
fn every_operation_in_the_description_exists_and_needs_the_token_it_says() {
    let gateway = start(&(guarded(&Upstream::named("app")) + "admin: {listen: 127.0.0.1:0, token: sesame}"));
    let call =
        |line: &str, token| Wire::to(gateway.admin).send(line, &[&format!("Authorization: Bearer {token}")], b"");
    let description: Value = call("GET /api/openapi.json", "sesame").json();
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.len() > 10);
    for (path, operations) in paths {
        for method in operations.as_object().unwrap().keys().filter(|key| *key != "parameters") {
            let line = format!("{} {}", method.to_uppercase(), path.replace("{name}", "x").replace("{id}", "1"));
            let answer = call(&line, "sesame");
            assert!(answer.status != 405 && !answer.text().contains("This is the admin port"), "{line}");
            assert_eq!(call(&line, "wrong").status == 401, path.starts_with("/api"), "{line}");
        }
    }
}

#[test]
fn metrics_are_not_shown_to_a_rebound_name_or_through_a_route() {
    let gateway = start("routes: {all: {respond: {}}}");
    assert_eq!(
        Wire::to(gateway.admin).send("GET /metrics", &["Host: rebound.example", "Accept-Language: en"], b"").status,
        403
    );
    gateway.reload(&format!("routes: {{all: {{upstream: 'http://{}'}}}}", gateway.admin));
    assert_eq!(["/metrics", "/api/status", "/api/traffic"].map(|path| gateway.get(path).status), [403; 3]);
}

#[test]
fn damage_to_the_saved_overrides_costs_only_those_that_it_touched() {
    let config = "flags: {a: {}, b: {}, c: {}}\nroutes: {a: {prefix: /a, respond: {}, degrade_on: a}, \
                  b: {prefix: /b, respond: {}, degrade_on: b}, c: {prefix: /c, respond: {}, degrade_on: c}}";
    let mut gateway = start(config);
    for flag in ["a", "b", "c"] {
        gateway.admin(&format!("PUT /api/flags/{flag}"), r#"{"enabled": true}"#);
    }
    gateway.process.kill();
    let (folder, file) = (&gateway.folder, "tidegate-state/overrides.json");
    let good = folder.read(file);
    let damages = [
        (good.replace("flags/b", "flags/f"), [503, 200, 503]),
        (good[..good.len() - 20].to_owned(), [503, 503, 200]),
        (good.replace(r#""format":1"#, r#""format":3"#), [503; 3]),
        (String::new(), [200; 3]),
    ];
    for (damaged, statuses) in damages {
        let mut gateway = folder.write(file, &damaged).start(config);
        assert_eq!(["/a", "/b", "/c"].map(|path| gateway.get(path).status), statuses);
        let events = gateway.admin("GET /api/events", "").text();
        assert!(events.contains("overrides.json is damaged") && events.contains("Set the others again"), "{events}");
        assert_eq!(folder.read(&format!("{file}.damaged")), damaged);
        gateway.process.kill();
        assert!(!folder.start(config).log().contains("damaged"));
    }
    let output = folder.write(file, r#"{"format":2,"data":{}}"#).tidegate(&["run"]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("run that release, or move the file away"));
}

#[test]
fn damaged_history_or_kept_rules_do_not_stop_the_start() {
    let (folder, nobody) = (Folder::new(), Nobody::new());
    std::fs::create_dir(folder.path("state")).unwrap();
    folder.write("state/history.json", r#"{"format":1,"data":{"st"#).write("state/rules.json", [0xff; 9]);
    let gateway = folder.start(&format!(
        "state_dir: state\nforecast: {{}}\nrules_from: [{{consul: {{url: '{nobody}', key: rules}}}}]\nroutes: {{all: {{respond: {{}}}}}}"
    ));
    gateway.await_log("history.json is damaged");
    gateway.await_log("rules.json is damaged");
    assert_eq!(gateway.get("/").status, 200);
}
