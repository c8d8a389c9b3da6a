//! Starting on what an earlier release stored. `stored/format-1/config.yaml` says how that was made.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::project::read;
use crate::support::*;

fn stored(name: &str) -> String {
    read(format!("tests/gateway/stored/format-1/{name}"))
}

fn start_on_old_state(redis_url: &str, consul_url: &str) -> Gateway {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("state")).unwrap();
    for name in ["state/overrides.json", "state/rules.json", "state/history.json"] {
        folder.write(name, stored(name));
    }
    folder.start(&stored("config.yaml").replace("REDIS_URL", redis_url).replace("CONSUL_URL", consul_url))
}

#[test]
fn overrides_rules_and_history_in_format_1_open_whole() {
    let nobody = Nobody::new();
    let gateway = start_on_old_state(&format!("redis://{}", nobody.address()), &nobody.to_string());
    let status = gateway.status();
    assert_eq!(status["flags"]["closed"]["enabled"], true);
    assert_eq!(status["circuit_breakers"]["app"]["state"], "open");
    assert_eq!(gateway.passes("/changed", &[]), 4);
    assert_eq!(gateway.get("/kept").text(), "from the source");

    let history: Value = serde_json::from_str(&stored("state/history.json")).unwrap();
    let routes = history["data"]["routes"].as_object().unwrap();
    let shown = || gateway.admin("GET /api/forecast", "").json();
    eventually("every route has a history", || shown().as_object().unwrap().len() == 9);
    for (route, outlook) in shown().as_object().unwrap() {
        let rate = |value: &Value| value.as_f64().unwrap() as f32;
        let rates = outlook["history"].as_array().unwrap().iter().map(|point| rate(&point["value"]));
        assert!(rates.eq(routes[route].as_array().unwrap().iter().map(rate)), "{route}");
    }
    assert!(!gateway.log().contains("damaged"));
}

/// The conformance tests check that the values under these keys are still understood.
#[test]
#[ignore = "needs Consul and Redis: run scripts/test"]
fn a_callers_counters_keep_the_keys_of_format_1() {
    let (redis, consul) = (Redis::start(), Consul::start());
    let gateway = start_on_old_state(&redis.url(), &format!("http://{}", consul.address));
    for store in ["redis", "consul"] {
        for algorithm in ["token_bucket", "leaky_bucket", "fixed_window", "sliding_window"] {
            assert_eq!(gateway.get_with(&format!("/{store}/{algorithm}"), &["K: alice"]).status, 200);
        }
    }
    let mut keys: BTreeSet<String> = redis.cli("keys *").lines().map(str::to_owned).chain(consul.keys()).collect();
    keys.retain(|key| key.contains("limit:"));

    let mut old_keys = BTreeSet::new();
    for line in stored("redis.txt").lines() {
        old_keys.insert(line.split_once(' ').unwrap().0.to_owned());
    }
    for line in stored("consul.jsonl").lines() {
        old_keys.insert(serde_json::from_str::<Value>(line).unwrap()["Key"].as_str().unwrap().to_owned());
    }
    assert_eq!((old_keys.len(), &keys), (8, &old_keys));
}
