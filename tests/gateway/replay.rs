//! `tidegate replay`: its decisions and its reports.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::access_log::lines;
use crate::support::*;

/// 2024-01-31 00:00:00 UTC.
pub const START: u64 = 1_706_659_200;

pub fn limited(limit: &str) -> String {
    format!("rate_limits: {{main: {{{limit}}}}}\nroutes: {{all: {{respond: {{}}, rate_limits: main}}}}\n")
}

pub fn with_files(config: &str, log: impl AsRef<[u8]>) -> Folder {
    let folder = Folder::new();
    folder.write("tidegate.yaml", completed(config)).write("log", log);
    folder
}

/// `rows` are milliseconds from `START`, each with its other cells.
pub fn csv(titles: &str, rows: impl IntoIterator<Item = (u64, impl std::fmt::Display)>) -> String {
    let rows = rows.into_iter().map(|(time, cells)| format!("{},{cells}\n", START * 1000 + time));
    format!("time,{titles}\n{}", rows.collect::<String>())
}

impl Folder {
    #[track_caller]
    pub fn printed(&self, command: &str) -> String {
        let output = self.tidegate(&command.split(' ').collect::<Vec<_>>());
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn report(&self, command: &str) -> Value {
        serde_json::from_str(&self.printed(&format!("{command} --json"))).unwrap()
    }

    #[track_caller]
    pub fn complaint(&self, command: &str) -> String {
        let output = self.tidegate(&command.split(' ').collect::<Vec<_>>());
        assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

#[test]
fn a_live_gateways_log_replays_to_the_same_decisions() {
    let (users, orders) = (Upstream::named("users"), Upstream::named("orders"));
    let gateway = start(&format!(
        "
        access_log: access.log
        trusted_proxies: 127.0.0.1
        upstreams: {{users: {{servers: '{users}'}}, orders: {{servers: '{orders}'}}}}
        circuit_breakers: {{orders: {{failure_threshold: 3, timeout: 1h}}}}
        rate_limits:
          by-key: {{rate: 5/100ms, key: header:Api-Key, tiers: {{by: header:Plan, rates: {{pro: 9/100ms, own: unlimited}}}}}}
          by-user: {{algorithm: sliding_window, rate: 8/150ms, key: param:id}}
          by-address: {{algorithm: fixed_window, rate: 12/200ms, key: ip, exempt: 10.0.0.2}}
          paced: {{algorithm: leaky_bucket, rate: 100/s, burst: 5}}
          logins: {{rate: 3/h, count_statuses: 401}}
          trial: {{rate: 4/h, shadow: true}}
        routes:
          users: {{path: '/users/{{id}}', upstream: users, rate_limits: [by-key, by-user, by-address, trial]}}
          login: {{path: /login, upstream: users, rate_limits: logins}}
          orders: {{prefix: /orders, upstream: orders, rate_limits: paced}}"
    ));
    orders.set_status(500);
    let (mut wire, mut random) = (gateway.connect(), fastrand::Rng::with_seed(1));
    for round in 0..400 {
        let headers = [
            format!("Api-Key: k{}", random.u8(..3)),
            format!("Plan: {}", ["free", "pro", "own"][random.usize(..3)]),
            format!("X-Forwarded-For: 10.0.0.{}", random.u8(..3)),
            format!("X-Status: {}", if round % 60 == 1 { 401 } else { 200 }),
        ];
        let headers: Vec<&str> = headers.iter().map(String::as_str).collect();
        match round % 20 {
            1 => wire.send("POST /login", &headers, b""),
            2 => wire.get("/nowhere"),
            3..6 => wire.get("/orders"),
            _ => wire.send(&format!("GET /users/{}", random.u8(..3)), &headers, b""),
        };
    }
    let lines = lines(&gateway, 400);
    let report = gateway.folder.report("replay access.log");
    let outcomes = [
        ("admitted", "proxied"),
        ("refused", "rate_limited"),
        ("breaker_open", "breaker_open"),
        ("unrouted", "not_found"),
    ];
    for (field, outcome) in outcomes {
        let live = lines.iter().filter(|line| line["outcome"] == outcome).count();
        assert!(live > 0 && report[field] == live, "{field}: {live} live, {} replayed", report[field]);
    }
    for (name, replayed) in report["limits"].as_object().unwrap() {
        for decision in ["refused", "delayed", "shadow_refused"] {
            let live = lines.iter().filter(|line| line["limits"][name]["decision"] == decision).count();
            assert_eq!(replayed[decision], live, "{name} {decision}");
        }
    }
    assert_eq!(report["circuit_breakers"]["orders"]["opened"], 1);
    // A log shipper may write the same JSON in another way.
    gateway.folder.write("shipped.log", gateway.folder.read("access.log").replace("\":", "\": "));
    assert_eq!(gateway.folder.report("replay shipped.log"), report);
}

#[test]
fn each_algorithm_refuses_what_its_promise_says() {
    // Twelve at the end of one second, and twelve at the start of the next.
    let log = csv("ip", (0..24).map(|index| (if index < 12 { 900 } else { 1100 }, "10.0.0.1")));
    for (algorithm, refused, delayed) in
        [("token_bucket", 12, 0), ("leaky_bucket", 12, 11), ("fixed_window", 4, 0), ("sliding_window", 14, 0)]
    {
        let report = with_files(&limited(&format!("algorithm: {algorithm}, rate: 10/s")), &log).report("replay log");
        assert_eq!(
            [&report["refused"], &report["delayed"], &report["admitted"]],
            [refused, delayed, 24 - refused],
            "{algorithm}"
        );
    }
}

#[test]
fn a_breaker_opens_when_the_failures_are_answered_and_closes_on_a_good_probe() {
    let config = "
        upstreams: {api: {servers: 'http://127.0.0.1:1'}}
        circuit_breakers: {api: {failure_threshold: 3, timeout: 10s, response_time_threshold: 2s}}
        routes: {all: {upstream: api}}";
    let row = |second| match second {
        10..12 => "500,1",
        12 => "200,2500",
        13..30 => "503,1500",
        _ => "200,1",
    };
    let report = with_files(config, csv("status,latency_ms", (0..60).map(|second| (second * 1000, row(second)))))
        .report("replay log");
    let opening =
        json!({"guarded": "api", "from": "2024-01-31T00:00:14.5Z", "until": "2024-01-31T00:00:37.001Z", "refused": 21});
    assert_eq!(report["circuit_breakers"]["api"]["openings"], json!([opening]));
    assert_eq!([&report["breaker_open"], &report["admitted"]], [21, 39]);
}

#[test]
fn reports_name_callers_with_keys_masked_and_markup_escaped() {
    let rows = (0..9).map(|index| (index, if index < 6 { "secret-a,<img src=x>" } else { "secret-b,acme" }));
    let log = csv("X-Api-Key,jwt:org", rows) + "never,secret-c,acme\n";
    let config =
        limited("rate: 2/h, key: [header:X-Api-Key, jwt:org]") + "jwt: {secret: a-secret-of-thirty-two-characters}";
    let folder = with_files(&config, log);
    let (text, report) = (folder.printed("replay log --html page.html"), folder.report("replay log"));
    let top = &report["limits"]["main"]["top_keys"];
    assert_eq!([&top[0]["refused"], &top[1]["refused"], &report["skipped_lines"]], [4, 1, 1]);
    let (caller, page) = (top[0]["key"].as_str().unwrap(), folder.read("page.html"));
    assert!(caller.starts_with("header:x-api-key sha256:") && text.contains(caller), "{text}");
    assert!(page.contains("&lt;img src=x&gt;") && !page.contains("<img") && page.contains("<svg"));
    assert!(report["notes"][0].as_str().unwrap().ends_with("log:11: never,…,…"));
    assert!([text, report.to_string(), page].iter().all(|output| !output.contains("secret")));
    assert!(folder.complaint("replay log --html log").contains("would write over"));
}

#[test]
fn against_compares_two_configs_request_by_request() {
    let folder = with_files(
        &limited("rate: 2/h, key: ip"),
        csv("ip", (0..).zip([1, 1, 1, 2, 2, 3].map(|host| format!("10.0.0.{host}")))),
    );
    folder.write("old.yaml", limited("rate: 3/h"));
    let report = folder.report("replay log --against old.yaml");
    let old = &report["against"];
    assert_eq!([&report["refused"], &old["refused"], &old["newly_refused"], &old["newly_admitted"]], [1, 3, 1, 3]);
    assert!(folder.printed("replay log --against old.yaml").contains("refused by main"));
}

#[test]
fn it_says_what_the_log_cannot_tell() {
    let line = "10.0.0.1 - - [31/Jan/2024:00:00:00 +0000] \"GET / HTTP/1.1\" 200 5\n";
    let notes = |config: &str, options: &str| {
        with_files(config, line).report(&format!("replay log{options}"))["notes"].to_string()
    };
    assert!(notes(&limited("rate: 9/h, key: header:X-Key"), "").contains("has no `header:x-key`, so `main` counts by"));
    assert!(notes(&limited("rate: 9/s"), "").contains("whole seconds"));
    assert_eq!(notes(&limited("rate: 9/s, algorithm: fixed_window, key: ip"), ""), "[]");
    let by_host = "routes: {all: {host: shop.test, respond: {}}}";
    assert!(notes(by_host, "").contains("has no host"));
    assert_eq!(with_files(by_host, line).report("replay log --host shop.test")["admitted"], 1);
}

#[test]
fn a_shared_limit_is_counted_without_its_store() {
    let store = Upstream::named("not a store");
    let config =
        limited("rate: 2/h, store: main") + &format!("stores: {{main: {{redis: 'redis://{}'}}}}", store.address);
    assert_eq!(with_files(&config, csv("ip", (0..5).map(|time| (time, "")))).report("replay log")["refused"], 3);
    assert_eq!(store.connections(), 0);
}

#[test]
fn the_timeline_of_a_long_log_is_bounded_and_adds_up() {
    let log = csv("ip", (0..2000).map(|index| (index / 2 * 3_600_000, "")));
    let report = with_files(&limited("rate: 1/min"), log).report("replay log");
    let mut sums = BTreeMap::new();
    for step in report["timeline"].as_array().unwrap() {
        for field in ["admitted", "refused"] {
            *sums.entry(field).or_insert(0) += step[field].as_u64().unwrap();
        }
    }
    assert_eq!((sums["admitted"], sums["refused"], &report["step_seconds"]), (1000, 1000, &json!(6 * 3600)));
}
