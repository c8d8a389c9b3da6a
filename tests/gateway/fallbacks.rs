//! Flags, and the steps that stand in for an upstream.

use crate::support::*;

#[test]
fn steps_are_tried_in_order_and_marked() {
    let (main, spare) = (Upstream::named("main"), Upstream::named("spare"));
    let gateway = start(&format!(
        "
        routes:
          user:
            path: /users/{{id}}
            upstream: {main}
            response_headers: {{set: {{Cache-Control: max-age=60}}}}
            fallback:
              - {{upstream: '{spare}', path: '/cached/{{id}}'}}
              - respond: {{status: 203, json: {{name: Unknown, id: 0, zip: '01234', tags: [a, true]}}}}"
    ));
    assert_eq!(gateway.get("/users/1").header("tidegate-fallback"), None);
    assert_eq!(gateway.get_with("/users/1", &["X-Status: 404"]).status, 404);
    main.set_status(500);
    let answer = gateway.get("/users/a%2F..%3Fb?full=1");
    assert_eq!(
        (&*answer.text(), answer.header("tidegate-fallback"), answer.all("cache-control")),
        ("spare", Some("upstream"), vec!["no-store"])
    );
    assert_eq!(spare.last().first_line, "GET /cached/a%2F..%3Fb?full=1 HTTP/1.1");
    spare.set_status(503);
    let answer = gateway.get("/users/1");
    assert_eq!((answer.status, answer.header("tidegate-fallback")), (203, Some("respond")));
    assert_eq!(answer.text(), r#"{"name":"Unknown","id":0,"zip":"01234","tags":["a",true]}"#);
    assert_eq!(["step=upstream", "step=respond"].map(|step| gateway.metric("fallbacks_total", &[step])), [1.0, 1.0]);
    assert_eq!(gateway.metric("requests_total", &["outcome=fallback"]), 2.0);
}

#[test]
fn when_no_step_serves_the_client_gets_the_original_answer() {
    let (main, spare) = (Upstream::named("the original"), Upstream::named("spare"));
    let gateway = start(&format!(
        "
        rate_limits: {{spare: {{rate: 1/day}}}}
        upstreams: {{spare: {{servers: '{spare}', rate_limits: spare}}}}
        routes: {{all: {{upstream: '{main}', fallback: {{upstream: spare}}}}}}"
    ));
    main.set_status(500);
    assert_eq!(gateway.get("/").text(), "spare");
    let answer = gateway.get("/");
    assert_eq!((answer.status, &*answer.text(), answer.header("tidegate-fallback")), (500, "the original", None));
}

#[test]
fn a_body_is_sent_again_whole_or_not_at_all_and_a_post_only_if_it_never_left() {
    let (main, spare, nobody) = (Upstream::named("main"), Upstream::named("spare"), Nobody::new());
    let gateway = start(&format!(
        "
        routes:
          failing: {{upstream: '{main}', fallback: {{upstream: '{spare}'}}}}
          absent: {{prefix: /absent, upstream: '{nobody}', fallback: {{upstream: '{spare}'}}}}"
    ));
    main.set_status(500);
    let (small, large) = (vec![b's'; 300_000], vec![b'l'; 3_000_000]);
    assert!(gateway.send("PUT /", &[], &small).status == 200 && spare.last().body == small);
    assert!(gateway.send("POST /absent", &[], &large).status == 200 && spare.last().body == large);
    assert_eq!(gateway.send("PUT /", &[], &large).status, 500);
    assert_eq!(gateway.send("POST /", &["Idempotency-Key: 1"], b"pay").status, 500);
    assert_eq!(spare.hits(), 2);
}

#[test]
fn a_flag_degrades_its_routes_until_it_is_set_back() {
    let upstream = Upstream::named("real");
    let config = format!(
        "
        flags: {{lite: }}
        routes:
          soft: {{prefix: /soft, upstream: '{upstream}', degrade_on: lite, fallback: {{respond: {{file: lite.html}}}}}}
          hard: {{prefix: /hard, upstream: '{upstream}', degrade_on: lite}}"
    );
    let gateway = Folder::new().write("lite.html", "<p>lite").start(&config);
    assert_eq!(gateway.get("/soft").text(), "real");
    assert_eq!(gateway.admin("PUT /api/flags/lite", r#"{"enabled": true}"#).json()["enabled"], true);
    gateway.reload(&config);
    let (soft, hard) = (gateway.get("/soft"), gateway.get("/hard"));
    assert_eq!((&*soft.text(), soft.header("content-type")), ("<p>lite", Some("text/html")));
    assert_eq!((hard.status, hard.header("retry-after").is_some(), upstream.hits()), (503, true, 1));
    assert_eq!(gateway.metric("requests_total", &["outcome=degraded"]), 1.0);
    gateway.admin("DELETE /api/flags/lite", "");
    assert_eq!(gateway.get("/hard").text(), "real");
}

#[test]
fn a_rate_limit_falls_back_only_when_asked_to() {
    let gateway = start(
        "
        rate_limits: {one: {rate: 1/day, key: route}}
        defaults: {rate_limits: one}
        routes:
          usual: {prefix: /usual, respond: {}, fallback: {respond: {status: 202}}}
          asked: {prefix: /asked, respond: {}, fallback: {respond: {status: 202}}, fallback_when: rate_limited}",
    );
    assert_eq!([gateway.statuses(2, "/usual", &[]), gateway.statuses(2, "/asked", &[])], [[200, 429], [200, 202]]);
}

#[test]
#[ignore = "needs curl: run scripts/test"]
fn the_degradation_example_runs() {
    // The script calls it.
    program("curl");
    let mut example = std::process::Command::new(format!("{ROOT}/examples/degradation/run"));
    example
        .env("TIDEGATE", BINARY)
        .envs(["PORT", "ADMIN_PORT", "SERVICES_PORT"].map(|name| (name, free_port().to_string())));
    let shown = output_of(&mut example);
    let whole = r#"{"name":"Sample Shopper","stats":{"orders":12}}"#;
    let endings = [
        r#"{"name":"Sample Shopper"}"#,
        whole,
        whole,
        r#""Unknown User"}"#,
        r#""pending-payment"}"#,
        r#"{"status":"paid"}}}"#,
    ];
    assert!(
        shown.lines().count() == endings.len()
            && shown.lines().zip(endings).all(|(line, ending)| line.ends_with(ending)),
        "{shown}"
    );
}

#[test]
fn a_fallback_upstream_is_no_way_round_the_routes_limits() {
    let (nobody, backup) = (Nobody::new(), Upstream::named("backup"));
    let gateway = start(&format!(
        "
        flags: {{moved: {{enabled: true}}}}
        rate_limits: {{all: {{rate: 3/h}}, failures: {{rate: 3/h, count_statuses: 401}}}}
        routes:
          moved: {{upstream: '{nobody}', degrade_on: moved, rate_limits: all, fallback: [upstream: '{backup}']}}
          login: {{path: /login, upstream: '{nobody}', rate_limits: failures, fallback: [upstream: '{backup}']}}
        "
    ));
    assert_eq!((gateway.passes("/", &[]), gateway.passes("/login", &[])), (3, 30));
    assert_eq!(gateway.get("/login").header("ratelimit"), Some(r#""failures";r=3;t=1200"#));
    assert_eq!(gateway.statuses(4, "/login", &["X-Status: 401"]), [401, 401, 401, 429]);
}

#[test]
fn a_fallback_upstream_is_asked_under_the_routes_in_flight_limits() {
    let (nobody, failing) = (Nobody::new(), Upstream::named("failing"));
    failing.set_status(500);
    for (main, is_degraded) in [(nobody.to_string(), false), (failing.to_string(), false), (failing.to_string(), true)]
    {
        let spare = Upstream::named("spare");
        let gateway = start(&format!(
            "
            flags: {{lite: {{enabled: {is_degraded}}}}}
            in_flight_limits: {{one: {{limit: 1, key: ip}}}}
            routes: {{all: {{upstream: '{main}', degrade_on: lite, in_flight_limits: one, fallback: [upstream: '{spare}']}}}}"
        ));
        spare.hold(true);
        let mut first = gateway.connect();
        first.begin("GET /", &[], b"");
        spare.await_hits(1);
        assert_eq!((gateway.get("/").status, spare.hits()), (if is_degraded { 503 } else { 429 }, 1));
        spare.hold(false);
        assert_eq!([first.message().unwrap().text(), first.get("/").text()], ["spare", "spare"]);
    }
}
