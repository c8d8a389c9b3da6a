//! Usage for billing.

use rustix::process::Signal;

use super::*;

const KEYS: &str = "key,consumer\nann-1,ann\nann-2,ann\nsum-1,\"=SUM(1;-2),\"\"x\"\"\"\n";

fn billed(upstream: &Upstream, limit: &str, more: &str) -> Gateway {
    let route = "auth: [keys, none]";
    let config = config(upstream, &format!("usage: true, {limit}"), route);
    Folder::new()
        .write("keys.csv", KEYS)
        .start(&format!("{config}auth: {{keys: {{api_keys: keys.csv}}}}\nstate_dir: state\n{more}"))
}

/// Each caller and what it has used, over all days of the test.
fn used(gateway: &Gateway) -> Vec<(String, u64)> {
    let from = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).date().yesterday().unwrap();
    let mut totals = std::collections::BTreeMap::new();
    for row in gateway.admin(&format!("GET /api/usage?limit=cost&from={from}"), "").json()["usage"].as_array().unwrap()
    {
        *totals.entry(row["caller"].as_str().unwrap().to_owned()).or_default() += row["used"].as_u64().unwrap();
    }
    totals.into_iter().collect()
}

fn restarted(mut gateway: Gateway, signal: Signal) -> Gateway {
    gateway.signal(signal);
    gateway.process.wait();
    gateway.folder.start(&gateway.folder.read("tidegate.yaml"))
}

#[test]
fn tokens_are_reported_by_consumer_and_a_name_stays_text_in_a_spreadsheet() {
    let model = model();
    let limit = "rate: 1000/day, key: 'header:X-Api-Key', counts: {llm_tokens: {output: 2}}";
    let gateway = billed(&model, limit, "");
    let checked = output_of(&mut gateway.folder.command(BINARY, &["check"]));
    assert!(checked.contains("rate limit cost counts model tokens, and records usage in "), "{checked}");
    for key in ["ann-1", "ann-2", "sum-1"] {
        chat(&gateway, json!({"max_tokens": 20, "stream": key == "ann-2"}), &[&format!("X-Api-Key: {key}")]);
    }
    assert_eq!(chat(&gateway, json!({"max_tokens": 490}), &["X-Api-Key: ann-1"]).status, 429);
    let report = gateway.admin("GET /api/usage", "").json();
    let day = report["to"].as_str().unwrap();
    let ann = json!({"day": day, "caller": "ann", "requests": 2, "used": 100, "input_tokens": 20, "cached_tokens": 0, "output_tokens": 40});
    assert_eq!(report["usage"][1], ann);

    let csv = format!(
        "day,caller,requests,used,input_tokens,cached_tokens,output_tokens\r\n\
         {day},\"'=SUM(1;'-2),\"\"x\"\"\",1,50,10,0,20\r\n{day},ann,2,100,20,0,40\r\n"
    );
    assert_eq!(gateway.admin("GET /api/usage?format=csv", "").text(), csv);
    assert_eq!(output_of(&mut gateway.folder.command(BINARY, &["usage"])), csv);
    for (query, mistake) in [
        ("limit=cots", "did you mean `cost`"),
        ("from=31.1.2027", "expected a day"),
        ("from=2030-01-02&to=2030-01-01", "is after"),
    ] {
        let answer = gateway.admin(&format!("GET /api/usage?{query}"), "");
        assert!(answer.status == 400 && answer.text().contains(mistake), "{}", answer.text());
    }
}

#[test]
fn requests_are_counted_once_in_every_tier_and_no_credential_is_shown() {
    let upstream = Upstream::named("shop");
    let limit = "rate: 3/day, key: 'header:X-Token', tiers: {by: consumer, rates: {ann: unlimited}}";
    let gateway = billed(&upstream, limit, "");
    assert_eq!([["X-Api-Key: ann-1"], ["X-Token: hunter2"]].map(|headers| gateway.passes("/", &headers)), [30, 3]);
    assert_eq!(used(&gateway), [("ann".to_owned(), 30), ("header:x-token sha256:f52fbd32b2b3b86f".to_owned(), 3)]);
}

#[test]
fn usage_outlasts_a_stop_a_kill_and_a_damaged_file() {
    let upstream = Upstream::named("shop");
    let gateway = billed(&upstream, "rate: 1000/s, key: consumer", "");
    let call = |gateway: &Gateway| gateway.passes("/", &["X-Api-Key: ann-1"]);
    call(&gateway);
    let gateway = restarted(gateway, Signal::TERM);
    call(&gateway);
    eventually("it is on disk", || output_of(&mut gateway.folder.command(BINARY, &["usage"])).contains("ann,60,60"));
    let gateway = restarted(gateway, Signal::KILL);
    assert_eq!(used(&gateway), [("ann".to_owned(), 60)]);

    let day = gateway.admin("GET /api/usage", "").json()["to"].as_str().unwrap().to_owned();
    gateway.folder.write(&format!("state/usage-v1/limit-cost/{day}.redb"), [7; 9000]);
    assert!(gateway.admin(&format!("GET /api/usage?from={day}"), "").text().contains("the file is damaged"));
    call(&gateway);
    gateway.await_log("set aside as");
    assert_eq!(used(&gateway), [("ann".to_owned(), 30)]);
}

#[test]
fn four_hundred_days_are_kept() {
    let upstream = Upstream::named("shop");
    let gateway = billed(&upstream, "rate: 1000/s, key: consumer", "");
    gateway.get("/");
    let today: jiff::civil::Date = gateway.admin("GET /api/usage", "").json()["to"].as_str().unwrap().parse().unwrap();
    let file = |days: i64| {
        gateway.folder.path(&format!("state/usage-v1/limit-cost/{}.redb", today - jiff::Span::new().days(days)))
    };
    for days in 1..=440 {
        std::fs::hard_link(file(0), file(days)).unwrap();
    }
    std::fs::remove_file(file(0)).unwrap();
    gateway.get("/");
    let from = today - jiff::Span::new().days(440);
    let report =
        gateway.admin(&format!("GET /api/usage?from={from}&to={}", from + jiff::Span::new().days(40)), "").json();
    assert_eq!(report["usage"].as_array().unwrap().len(), 31);
}

fn a_fleet_s_usage_is_summed(store: &str, lose_data: impl Fn()) {
    let upstream = Upstream::named("shop");
    let stores = format!("stores: {{main: {{{store}, timeout: 5s}}}}");
    let [first, second, mut third] =
        [0; 3].map(|_| billed(&upstream, "rate: 1000/s, key: consumer, store: main", &stores));
    for gateway in [&first, &second, &third] {
        gateway.passes("/", &["X-Api-Key: ann-1"]);
    }
    third.signal(Signal::TERM);
    third.process.wait();
    let second = restarted(second, Signal::TERM);
    second.passes("/", &["X-Api-Key: ann-2"]);
    let all = [("ann".to_owned(), 120)];
    eventually("each sees all, also of a gateway that is gone", || used(&first) == all && used(&second) == all);

    lose_data();
    let _third = third.folder.start(&third.folder.read("tidegate.yaml"));
    eventually("the totals are sent again", || used(&first) == all);
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn usage_is_summed_through_redis() {
    let redis = Redis::start();
    a_fleet_s_usage_is_summed(&redis.store(), || _ = redis.cli("flushall"));

    let alone =
        billed(&Upstream::named("shop"), "rate: 1/s, store: main", &format!("stores: {{main: {{{}}}}}", redis.store()));
    drop(redis);
    assert_eq!(["", "?local=true"].map(|query| alone.admin(&format!("GET /api/usage{query}"), "").status), [503, 200]);
}

#[test]
#[ignore = "needs Consul: run scripts/test"]
fn usage_is_summed_through_consul() {
    let consul = Consul::start();
    a_fleet_s_usage_is_summed(&consul.store(), || assert_eq!(consul.call("DELETE /v1/kv/?recurse", "").status, 200));
}

#[test]
#[ignore = "needs Consul: run scripts/test"]
fn many_reports_do_not_use_up_the_connections_that_consul_allows() {
    let consul = Consul::with("limits { http_max_conns_per_client = 20 }");
    let stores = format!("stores: {{main: {{{}, timeout: 5s}}}}", consul.store());
    let gateway = billed(&Upstream::named("shop"), "rate: 1000/s, store: main", &stores);
    for _ in 0..40 {
        let report = gateway.admin("GET /api/usage", "");
        assert_eq!(report.status, 200, "{}", report.text());
    }
}
