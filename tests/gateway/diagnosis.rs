//! What the access log and the metrics say about a request's server, its time and its caller.

use serde_json::Value;

use crate::access_log::lines;
use crate::limits::limit_config;
use crate::support::*;

fn micros(line: &Value, field: &str) -> u64 {
    line[field].as_u64().unwrap()
}

#[test]
fn a_line_names_the_server_that_answered_and_says_where_the_time_went() {
    let (nobody, upstream) = (Nobody::new(), Upstream::named("a"));
    let gateway = start(&format!(
        "
        workers: 1
        access_log: access.log
        rate_limits: {{paced: {{algorithm: leaky_bucket, rate: 1/s, burst: 5}}}}
        upstreams: {{api: {{servers: ['{nobody}', '{upstream}'], balance: round_robin}}, plain: '{upstream}'}}
        routes:
          api: {{path: /api, upstream: api}}
          paced: {{path: /paced, upstream: plain, rate_limits: paced}}"
    ));
    gateway.statuses(2, "/api", &["X-Delay: 40"]);
    gateway.statuses(2, "/paced", &[]);
    gateway.get("/nowhere");

    let lines = lines(&gateway, 5);
    for line in &lines[..4] {
        assert_eq!(line["server"], upstream.address.to_string());
        let parts: u64 = ["wait_us", "connect_us", "upstream_us"].iter().map(|field| micros(line, field)).sum();
        assert!(parts <= micros(line, "latency_us") && line["trace_id"].is_null(), "{line}");
    }
    assert!(lines[..2].iter().any(|line| line["tries"] == 2), "{lines:?}");
    assert!(micros(&lines[0], "connect_us") > 0 && micros(&lines[0], "upstream_us") >= 40_000);
    assert_eq!([&lines[0]["wait_us"], &lines[3]["connect_us"], &lines[4]["tries"]], [0, 0, 0]);
    assert_eq!(micros(&lines[3], "wait_us") > 0, lines[3]["limits"]["paced"]["decision"] == "delayed");
    assert!(lines[4]["server"].is_null());
}

#[test]
fn a_502_or_504_names_its_server_to_the_operator_and_not_to_the_client() {
    let (nobody, stuck, failing) = (Nobody::new(), Upstream::named("a"), Upstream::named("b"));
    let garbled = Upstream::answering(|_| b"not HTTP\r\n\r\n".to_vec());
    stuck.hold(true);
    failing.set_status(500);
    let gateway = start(&format!(
        "
        access_log: access.log
        routes:
          refused: {{path: /refused, upstream: '{nobody}', fallback: [{{upstream: '{failing}'}}]}}
          stuck: {{path: /stuck, upstream: '{stuck}', timeout: 50ms}}
          garbled: {{path: /garbled, upstream: '{garbled}'}}"
    ));
    let cases =
        [("/refused", 502, nobody.address()), ("/stuck", 504, stuck.address), ("/garbled", 502, garbled.address)];
    for (done, (path, status, server)) in cases.into_iter().enumerate() {
        let answer = gateway.get(path);
        assert!(answer.status == status && !format!("{:?}{}", answer.headers, answer.text()).contains("127.0.0.1"));
        let line = &lines(&gateway, done + 1)[done];
        assert!(line["server"] == server.to_string() && line["upstream"] == format!("http://{server}"), "{line}");
        assert_eq!(line["request_id"], answer.header("x-request-id").unwrap());
        gateway.await_log(&format!(" at {server}: "));
    }
}

#[test]
fn each_server_has_metrics_for_as_long_as_it_is_there() {
    let (good, bad) = (Upstream::named("good"), Upstream::named("bad"));
    bad.set_status(500);
    let config = |servers: String| {
        format!(
            "upstreams: {{api: {{servers: [{servers}], balance: round_robin, outlier_detection: false}}}}\nroutes: {{all: {{upstream: api}}}}"
        )
    };
    let gateway = start(&config(format!("'{good}', '{bad}'")));
    gateway.statuses(6, "/", &["X-Delay: 10"]);
    let metric = |name: &str, server: &Upstream, result: &[&str]| {
        gateway
            .metric(&format!("upstream_server_{name}"), &[&[&*format!("server={}", server.address)], result].concat())
    };
    assert_eq!(metric("requests_total", &bad, &["result=server_error"]), 3.0);
    assert_eq!(metric("requests_total", &good, &["result=answered"]), 3.0);
    assert!(metric("response_seconds_total", &good, &[]) >= 0.03 && metric("up", &bad, &[]) == 1.0);

    gateway.reload(&config(format!("'{good}'")));
    assert_eq!(metric("requests_total", &good, &[]), 3.0);
    assert!(!gateway.admin("GET /metrics", "").text().contains(&bad.address.to_string()));
}

#[test]
fn of_very_many_servers_those_in_trouble_keep_their_metrics() {
    let bad = Upstream::named("bad");
    bad.set_status(500);
    // These are never called.
    let idle: Vec<_> = (1..=1200).map(|port| format!("http://127.0.0.2:{port}")).collect();
    let gateway =
        start(&format!("upstreams: {{a: {{servers: {idle:?}}}, z: '{bad}'}}\nroutes: {{all: {{upstream: z}}}}"));
    gateway.get("/");
    assert_eq!(gateway.metric("upstream_server_up", &[]), 1000.0);
    assert_eq!(gateway.metric("upstream_server_requests_total", &["upstream=z"]), 1.0);
}

/// Starts a gateway in `folder`, and gives the hash that it logs for one caller.
fn logged_hash(folder: &Folder, more: &str) -> Value {
    folder.write("access.log", "");
    let gateway =
        folder.start(&limit_config("rate: 9/s, key: header:Api-Key", &format!("access_log: access.log\n{more}")));
    gateway.get_with("/", &["Api-Key: a"]);
    lines(&gateway, 1)[0]["limits"]["main"]["key"].clone()
}

#[test]
fn a_key_keeps_its_hash_across_restarts_and_wherever_the_secret_is_the_same() {
    let (folder, other) = (Folder::new(), Folder::new());
    let first = logged_hash(&folder, "");
    assert_eq!(logged_hash(&folder, ""), first);
    assert_ne!(logged_hash(&other, ""), first);

    let shared = logged_hash(&folder, "access_log_secret: one");
    assert_eq!(logged_hash(&other, "access_log_secret: one"), shared);
    assert_ne!(logged_hash(&other, "access_log_secret: two"), shared);
}

fn assert_shares_hashes_through(store: &str) {
    let fleet = format!("stores: {{main: {{{store}}}}}\nfleet: {{store: main}}");
    let (first, second) = (Folder::new(), Folder::new());
    let alone = logged_hash(&first, "");
    // A loaded machine can make the store too slow for one start.
    eventually("the fleet agrees", || logged_hash(&first, &fleet) == alone && logged_hash(&second, &fleet) == alone);
    assert_eq!(logged_hash(&second, ""), alone);
}

#[test]
#[ignore = "needs redis-server: run scripts/test"]
fn a_fleet_on_redis_logs_the_same_hashes() {
    let redis = Redis::start();
    assert_shares_hashes_through(&redis.store());
}

#[test]
#[ignore = "needs consul: run scripts/test"]
fn a_fleet_on_consul_logs_the_same_hashes() {
    let consul = Consul::start();
    assert_shares_hashes_through(&consul.store());
}
