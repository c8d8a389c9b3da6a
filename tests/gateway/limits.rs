//! Rate limits: what passes, what waits, and what the client is told.

use std::time::Instant;

use crate::support::*;

/// One route, which answers 200 itself, under one limit named `main`.
pub fn limited_by(limit: &str, more: &str) -> Gateway {
    start(&limit_config(limit, more))
}

pub fn limit_config(limit: &str, more: &str) -> String {
    format!("rate_limits: {{main: {{{limit}}}}}\nroutes: {{all: {{respond: {{}}, rate_limits: main}}}}\n{more}")
}

#[test]
fn two_hundred_clients_on_four_workers_get_exactly_the_quota() {
    for limit in ["rate: 1000/day", "rate: 1/h, burst: 1000", "rate: 1000/day, algorithm: sliding_window"] {
        let gateway = limited_by(limit, "workers: 4");
        let statuses = together(200, |_| gateway.statuses(10, "/", &[])).concat();
        assert_eq!((count(&statuses, 200), count(&statuses, 429)), (1000, 1000), "{limit}");
        assert_eq!(gateway.metric("rate_limit_decisions_total", &["limit=main", "decision=refused"]), 1000.0);
        assert_eq!(gateway.metric("requests_total", &["route=all", "status=429", "outcome=rate_limited"]), 1000.0);
    }
}

#[test]
fn a_leaky_bucket_lets_its_burst_through_one_at_a_time() {
    let gateway = limited_by("algorithm: leaky_bucket, rate: 1/s, burst: 3", "");
    let start = Instant::now();
    let answers = together(8, |_| (gateway.get("/").status, start.elapsed().as_secs()));
    let mut seconds: Vec<u64> =
        answers.iter().filter(|(status, _)| *status == 200).map(|(_, seconds)| *seconds).collect();
    seconds.sort_unstable();
    assert!(seconds.len() == 3 && seconds[1] >= 1 && seconds[2] >= 2, "{answers:?}");
    assert_eq!(gateway.metric("rate_limit_decisions_total", &["decision=delayed"]), 2.0);
}

#[test]
fn max_wait_delays_what_fits_and_refuses_the_rest() {
    let gateway = limited_by("rate: 1/2s, max_wait: 2s", "");
    let start = Instant::now();
    assert_eq!(count(&together(5, |_| gateway.get("/").status), 200), 2);
    assert!(start.elapsed().as_secs() >= 2);
}

#[test]
fn a_client_that_waits_as_long_as_it_is_told_gets_through() {
    for algorithm in ["token_bucket", "leaky_bucket", "fixed_window", "sliding_window"] {
        let gateway = limited_by(&format!("rate: 1/1200ms, algorithm: {algorithm}"), "");
        let refused = std::iter::repeat_with(|| gateway.get("/")).find(|answer| answer.status == 429).unwrap();
        let seconds: u64 = refused.header("retry-after").unwrap().parse().unwrap();
        assert!((1..=2).contains(&seconds));
        pause(seconds * 1000);
        assert_eq!(gateway.get("/").status, 200, "{algorithm}");
    }
}

#[test]
fn the_headers_come_in_the_chosen_style() {
    let config = |style| {
        format!(
            "
            rate_limit_headers: {style}
            rate_limits: {{a: {{rate: 600/h}}, b: {{rate: 2/min, algorithm: sliding_window}}}}
            defaults: {{rate_limits: a}}
            routes: {{all: {{respond: {{}}, rate_limits: b}}}}"
        )
    };
    let gateway = start(&config("ietf"));
    let answer = gateway.get("/");
    assert_eq!(answer.header("ratelimit-policy"), Some(r#""a";q=600;w=3600, "b";q=2;w=60"#));
    assert_eq!(answer.header("ratelimit"), Some(r#""a";r=599;t=6, "b";r=1;t=60"#));
    gateway.reload(&config("x-ratelimit"));
    let answer = gateway.get("/");
    assert_eq!(
        ["x-ratelimit-limit", "x-ratelimit-remaining", "ratelimit"].map(|name| answer.header(name)),
        [Some("2"), Some("0"), None]
    );
    gateway.reload(&config("off"));
    let answer = gateway.get("/");
    assert!(
        answer.header("retry-after").is_some() && answer.headers.iter().all(|(name, _)| !name.contains("ratelimit"))
    );
}

#[test]
fn a_request_is_charged_to_all_its_limits_or_to_none() {
    let upstream = Upstream::named("a");
    let gateway = start(&format!(
        "
        rate_limits: {{a-wide: {{rate: 10/day}}, narrow: {{rate: 2/day}}, z-upstream: {{rate: 12/day}}}}
        upstreams: {{service: {{servers: '{upstream}', rate_limits: z-upstream}}}}
        routes:
          narrow: {{prefix: /narrow, upstream: service, rate_limits: [narrow, a-wide]}}
          costly: {{prefix: /costly, upstream: service, rate_limits: a-wide, cost: 3}}
          plain: {{prefix: /plain, upstream: service}}"
    ));
    assert_eq!(together(8, |_| gateway.passes("/narrow", &[])).iter().sum::<usize>(), 2);
    assert_eq!(gateway.passes("/costly", &[]), 2);
    assert_eq!(gateway.passes("/plain", &[]), 12 - 2 - 6);
}

#[test]
fn tiers_give_other_rates() {
    let gateway = limited_by(
        "rate: 2/h, key: header:User, tiers: {by: header:Plan, rates: {pro: 5/h, spiky: {rate: 1/h, burst: 9}, staff: Unlimited}}",
        "",
    );
    let passes = ["none", "pro", "spiky", "staff"]
        .map(|plan| gateway.passes("/", &[&format!("Plan: {plan}"), &format!("User: {plan}")]));
    assert_eq!(passes, [2, 5, 9, 30]);
}

#[test]
fn a_shadow_limit_counts_and_refuses_nothing() {
    let gateway = limited_by("rate: 4/h, shadow: true", "");
    assert_eq!((gateway.passes("/", &[]), gateway.get("/").header("ratelimit")), (30, None));
    assert_eq!(gateway.metric("rate_limit_decisions_total", &["decision=shadow_refused"]), 27.0);
}

#[test]
fn a_cold_limit_starts_at_a_third() {
    assert_eq!(limited_by("rate: 27/h, warm_up: 10m", "").passes("/", &[]), 9);
    let gateway = limited_by("rate: 27/day, warm_up: 2s", "");
    let mut passed = 0;
    eventually("the whole quota has passed", || {
        passed += gateway.passes("/", &[]);
        passed >= 27
    });
    assert_eq!(passed, 27);
}

#[test]
fn a_flood_of_keys_neither_frees_an_abuser_nor_grows_the_table() {
    let gateway = limited_by("rate: 2/day, key: query:k, max_keys: 50", "");
    assert_eq!(gateway.passes("/?k=abuser", &[]), 2);
    let mut wire = gateway.connect();
    let passed = (0..2_000).filter(|key| wire.get(&format!("/?k={key}")).status == 200).count();
    assert!((50..200).contains(&passed), "{passed}");
    assert_eq!((gateway.passes("/?k=abuser", &[]), gateway.metric("rate_limit_keys", &[])), (0, 50.0));
    eventually("the overflow is reported", || gateway.metric("rate_limit_overflows_total", &[]) > 1_000.0);
}

#[test]
fn idle_keys_are_freed() {
    let gateway = limited_by("rate: 1/2s, key: query:k", "");
    (0..20).for_each(|key| _ = gateway.get(&format!("/?k={key}")));
    assert!(gateway.metric("rate_limit_keys", &[]) > 0.0);
    eventually("the keys are freed", || gateway.metric("rate_limit_keys", &[]) == 0.0);
}

#[test]
fn only_the_counted_statuses_use_up_a_login_limit() {
    let upstream = Upstream::named("a");
    for algorithm in ["token_bucket", "fixed_window", "sliding_window"] {
        let gateway = start(&format!(
            "rate_limits: {{logins: {{rate: 3/day, algorithm: {algorithm}, count_statuses: [401]}}}}\nroutes: {{all: {{upstream: '{upstream}', rate_limits: logins}}}}"
        ));
        assert_eq!(gateway.passes("/", &[]), 30);
        // Guesses made at once are charged before any is answered.
        let statuses = together(10, |_| gateway.get_with("/", &["X-Status: 401", "X-Delay: 100"]).status);
        assert_eq!((count(&statuses, 401), gateway.get("/").status), (3, 429));
    }
}

#[test]
fn the_counter_api_answers_for_the_callers_own_tier() {
    let standing = |by: &str, key: &str, plan: &str| {
        let tiers = format!("tiers: {{by: '{by}', file: plans.csv, rates: {{pro: 5/h, staff: unlimited}}}}");
        let config = limit_config(&format!("rate: 2/h, key: header:User, {tiers}"), "");
        let gateway = Folder::new().write("plans.csv", "ann,pro\nbo,staff\ngold,pro\n").start(&config);
        gateway.get_with("/", &[&format!("User: {key}"), &format!("Plan: {plan}")]);
        let answer = gateway.admin(&format!("GET /api/rate_limits/main/counter?key={key}"), "").json();
        format!("{} {} {}", answer["tier"], answer["rate"], answer["remaining"]).replace('"', "")
    };
    assert_eq!(standing("header:User", "ann", "none"), "pro 5/h 4");
    assert_eq!(standing("header:User", "bo", "none"), "staff unlimited null");
    assert_eq!(standing("header:User", "cy", "none"), "null 2/h 1");
    assert_eq!(standing("header:Plan", "cy", "gold"), "pro 5/h 4");
}

#[test]
fn applies_to_selects_requests_however_their_path_is_spelled() {
    let gateway = limited_by("rate: 1/h, applies_to: {regex: '^/orders/[^/]+$', methods: GET}", "");
    assert_eq!(gateway.get("/orders/1").status, 200);
    for path in ["/orders/2", "/ORDERS/2/", "//orders;a/2", "/%6frders/a%2Fb", "/x%2F..%2Forders/2", "/orders%5C2"] {
        assert_ne!(gateway.get(path).status, 200, "{path}");
    }
    assert_eq!([gateway.get("/orders/1/lines").status, gateway.send("PUT /orders/1", &[], b"").status], [200; 2]);
}

#[test]
#[ignore = "needs faketime: run scripts/test"]
fn a_quotas_day_follows_the_wall_clock_and_a_bucket_does_not() {
    let folder = Folder::new();
    let config = "
        rate_limits: {quota: {rate: 40/day}, bucket: {rate: 3/h}}
        routes: {quota: {respond: {}, rate_limits: quota}, bucket: {path: /bucket, respond: {}, rate_limits: bucket}}";
    folder.write("tidegate.yaml", completed(config)).write("clock", "@2031-05-01 12:00:00");
    let gateway = folder.launch(with_clock_file(&folder, BINARY));
    assert_eq!(["/", "/", "/bucket"].map(|path| gateway.passes(path, &[])), [30, 10, 3]);
    set_clock(&gateway, "2031-05-03");
    assert_eq!(["/", "/bucket"].map(|path| gateway.passes(path, &[])), [30, 0]);
    // Set back, it neither refills the quota nor closes it until that later day.
    set_clock(&gateway, "2030-01-01");
    assert_eq!(gateway.passes("/", &[]), 10);
    set_clock(&gateway, "2030-01-02");
    assert_eq!(gateway.passes("/", &[]), 30);
}
