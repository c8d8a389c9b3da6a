//! The parts of the admin API that keep a change from being blind, repeated or lost.

use serde_json::{Value, json};

use crate::queue::{order, queueing};
use crate::support::*;

const RULES: &str = "
rate_limits: {api: {rate: 10/h, burst: 20, tiers: {by: header:Plan, rates: {pro: 50/h, own: unlimited}}}}
flags: {lite: {when: {cpu_above: 100%}}}
routes: {all: {respond: {}, rate_limits: api, degrade_on: lite}}
";

fn effects(gateway: &Gateway, line: &str, body: Value) -> Vec<String> {
    let answer = gateway.admin(&format!("{line}?dry_run=true"), &body.to_string()).json();
    let text =
        |effect: &Value| format!("{}: {} to {}", effect["what"], effect["before"], effect["after"]).replace('"', "");
    answer["effects"].as_array().unwrap().iter().map(text).collect()
}

#[test]
fn a_patch_keeps_the_rest_of_an_override_and_previous_brings_it_back() {
    let mut gateway = start(RULES);
    let patch = |gateway: &Gateway, body: Value| gateway.admin("PATCH /api/rate_limits/api", &body.to_string()).json();
    let first = patch(&gateway, json!({"burst": 7, "tiers": {"pro": "60/h"}, "ttl": "1h"}));
    let second = patch(&gateway, json!({"rate": "30/h"}));
    assert_eq!(
        [&second["rate"], &second["burst"], &second["tiers"]],
        [&json!("30/h"), &json!(7), &json!({"pro": "60/h"})]
    );
    assert!(first["previous"].is_null() && second["override"]["until"].is_string());

    gateway.process.kill();
    let gateway = gateway.folder.start(RULES);
    let undone = gateway.admin("PUT /api/rate_limits/api", &second["previous"].to_string()).json();
    assert_eq!(undone["override"]["change"], first["override"]["change"]);
    assert!(patch(&gateway, json!({"tiers": {"own": "1/h"}}))["detail"].as_str().unwrap().contains("`own`"));
    assert_eq!(patch(&gateway, json!({"burst": null, "tiers": {"pro": null}}))["overridden"], false);
}

#[test]
fn a_dry_run_shows_side_effects_and_of_eight_calls_with_one_version_one_is_made() {
    let gateway = start(RULES);
    let expected = [
        "State: off to on for 5% of callers",
        "Share: 100% of callers to 5% of callers",
        "Its trigger: in use to ignored",
    ];
    assert_eq!(effects(&gateway, "PATCH /api/flags/lite", json!({"enabled": true, "percent": 5})), expected);
    assert_eq!(gateway.admin("PUT /api/flags/lite?dry_run=yes", r#"{"enabled": true}"#).status, 400);
    assert_eq!(gateway.status()["overrides"], json!({}));

    let call = |_| {
        Wire::to(gateway.admin).send("PUT /api/flags/lite", &["If-Match: \"none\""], br#"{"enabled": true}"#).status
    };
    let statuses = together(8, call);
    assert_eq!((count(&statuses, 200), count(&statuses, 412)), (1, 7));
}

#[test]
fn patches_that_arrive_together_lose_none_of_each_other() {
    let gateway = start(RULES);
    let patches = [r#"{"rate": "11/h"}"#, r#"{"burst": 3}"#, r#"{"tiers": {"pro": "51/h"}}"#];
    assert_eq!(together(3, |index| gateway.admin("PATCH /api/rate_limits/api", patches[index]).status), [200; 3]);
    let change = &gateway.status()["rate_limits"]["api"]["override"]["change"]["limit"];
    assert_eq!(*change, json!({"rate": "11/h", "burst": 3, "tiers": {"pro": "51/h"}}));
}

#[test]
fn the_suggestion_for_a_tuned_limit_doubles_the_tuned_rate() {
    let gateway = start(
        "
        rate_limits: {api: {rate: 5/s, auto_tune: {min: 5/s, max: 60/s, latency_target: 5s}}}
        routes: {all: {respond: {}, rate_limits: api}}
        ",
    );
    let tuned = || gateway.status()["rate_limits"]["api"]["tuned_per_second"].as_f64().unwrap();
    eventually("it is tuned up", || gateway.passes("/", &[]) < 30 && tuned() > 6.0);
    let before = tuned();
    let suggestion =
        super::findings::await_finding(&gateway, "rate_limit", &[], || _ = gateway.passes("/", &[]))["suggestion"]
            .take();
    assert!(suggestion["rate"].as_str().unwrap().trim_end_matches("/s").parse::<f64>().unwrap() >= 2.0 * before);
    assert!(effects(&gateway, "PATCH /api/rate_limits/api", suggestion).contains(&"auto_tune: on to off".to_owned()));
}

#[test]
fn retrying_all_takes_the_dead_letters_that_match_and_were_counted() {
    let upstream = Upstream::named("no such item");
    let gateway = start(&queueing(&upstream, true, "", ""));
    let await_dead = |dead: u64| {
        eventually("they die", || gateway.status()["queue"]["orders"] == json!({"waiting": 0, "dead": dead}))
    };
    for status in [422, 400, 422] {
        order(&gateway, &[&format!("X-Status: {status}")], &status.to_string());
    }
    await_dead(3);
    let page = gateway.admin("GET /api/queue/dead_letters?find=422&after=1&most=1", "").json();
    assert_eq!((&page[0]["id"], &page[0]["answer"]), (&json!(3), &json!({"status": 422, "body": "no such item"})));

    let retry = |query: &str| gateway.admin(&format!("POST /api/queue/dead_letters/retry?find=422&{query}"), "").json();
    assert_eq!(retry("dry_run=true"), json!({"retried": 2, "overtaken": 0, "through": 3}));
    order(&gateway, &["X-Status: 422"], "late");
    await_dead(4);
    assert_eq!(retry("through=3")["retried"], 2);
    await_dead(4);
    assert_eq!(upstream.requests().iter().map(Message::text).collect::<Vec<_>>()[4..], ["422", "422"]);
}
