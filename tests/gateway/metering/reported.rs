//! Costs that the upstream reports, and bytes.

use super::*;

/// Answers with the status and the cost in the request's headers.
fn reporter() -> Upstream {
    Upstream::answering(|request| {
        let (status, cost) =
            (request.header("x-status").map_or(200, |status| status.parse().unwrap()), request.header("x-cost"));
        let body =
            json!({"data": {"cost": 999}, "extensions": {"cost": cost.and_then(|cost| cost.parse::<f64>().ok())}});
        response(status, &[&format!("X-Cost: {}", cost.unwrap_or("unknown"))], body.to_string())
    })
}

#[test]
fn a_reported_cost_replaces_the_reserve() {
    let upstream = reporter();
    for place in ["header: X-Cost", "json: extensions.cost"] {
        let limit = format!("rate: 1000/366d, counts: {{{place}, reserve: 10}}");
        let gateway = start(&(config(&upstream, &limit, "") + "access_log: access.log"));
        let mut expected = 1000;
        for (headers, cost) in [
            (&["X-Cost: 3"][..], 3),
            (&["X-Cost: 99.5"], 100),
            (&["X-Cost: 0"], 0),
            (&["X-Cost: -5"], 10),
            (&[], 10),
            (&["X-Status: 404"], 0),
            (&["X-Status: 400", "X-Cost: 7"], 7),
        ] {
            gateway.get_with("/", headers);
            expected -= cost;
            assert_left(&gateway, expected);
        }
        assert_eq!(settled(&gateway), 130);
        eventually("the cost is logged", || gateway.folder.read("access.log").contains(r#""costs":{"cost":100}"#));
    }
}

#[test]
fn a_debt_above_the_burst_is_paid_off_first_in_every_algorithm() {
    let upstream = reporter();
    for algorithm in ["token_bucket", "leaky_bucket, burst: 100", "fixed_window", "sliding_window"] {
        let gateway =
            start(&config(&upstream, &format!("rate: 100/h, algorithm: {algorithm}, counts: {{header: X-Cost}}"), ""));
        assert!(gateway.get_with("/", &["X-Cost: 500"]).header("ratelimit").unwrap().contains("r=0"));
        let refusal = gateway.get("/");
        let hours = refusal.header("retry-after").unwrap().parse::<f64>().unwrap() / 3600.0;
        assert!(refusal.status == 429 && (3.9..=5.0).contains(&hours), "{algorithm}: {hours}");
    }
}

#[test]
fn a_debt_outlasts_a_restart() {
    let upstream = reporter();
    let config = config(&upstream, "rate: 100/day, counts: {header: X-Cost}", "") + "state_dir: state";
    let mut gateway = start(&config);
    gateway.get_with("/", &["X-Cost: 1000"]);
    gateway.signal(rustix::process::Signal::TERM);
    gateway.process.wait();
    let refusal = gateway.folder.start(&config).get("/");
    assert!(refusal.header("retry-after").unwrap().parse::<u64>().unwrap() > 8 * 86_400);
}

#[test]
fn a_request_that_another_limit_refuses_or_that_is_never_sent_costs_nothing() {
    let (upstream, nobody) = (reporter(), Nobody::new());
    let gateway = start(&format!(
        "rate_limits: {{cost: {{rate: 100/366d, counts: {{header: X-Cost, reserve: 10}}}}, once: {{rate: 1/366d}}}}
routes:
  all: {{upstream: '{upstream}', rate_limits: [cost, once]}}
  down: {{path: /down, upstream: '{nobody}', rate_limits: cost}}"
    ));
    assert_eq!(gateway.statuses(3, "/", &["X-Cost: 4"]), [200, 429, 429]);
    assert_eq!(gateway.get("/down").status, 502);
    assert_left(&gateway, 96);
}

#[test]
fn bytes_count_both_ways_and_on_the_way_to_a_fallback() {
    let (main, spare) = (Upstream::named("four"), Upstream::answering(|_| response(200, &[], [0; 100_000])));
    for (counts, costs) in [("bytes", [1_004, 100_004]), ("{bytes: 1kB}", [2, 101])] {
        main.set_status(200);
        let limit = format!("rate: 1000000/366d, counts: {counts}");
        let gateway = start(&config(&main, &limit, &format!("fallback: [upstream: '{spare}']")));
        gateway.send("POST /", &[], &[0; 1_000]);
        assert_left(&gateway, 1_000_000 - costs[0]);
        main.set_status(500);
        assert_eq!(gateway.get("/").body.len(), 100_000);
        // The main target's error is dropped unread, so it costs nothing.
        assert_left(&gateway, 1_000_000 - costs[0] - costs[1] + if counts == "bytes" { 4 } else { 1 });
    }
}

#[test]
fn a_queued_request_is_charged_when_it_is_delivered() {
    let upstream = reporter();
    let limit = "rate: 100/366d, key: ip, counts: {header: X-Cost, reserve: 10}";
    let gateway = start(&(config(&upstream, limit, "fallback: [queue: {prefer_async: true}]") + "state_dir: state"));
    assert_eq!(gateway.send("POST /", &["Prefer: respond-async", "X-Cost: 30"], b"a").status, 202);
    eventually("it is settled", || settled(&gateway) == 30);
    assert!(gateway.get_with("/", &["X-Cost: 1"]).header("ratelimit").unwrap().contains("r=69"));
}
