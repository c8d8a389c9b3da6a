//! The admin port and who may use it.

use crate::support::*;

const FLAGGED: &str = "flags: {lite: {}}\nroutes: {all: {respond: {}, degrade_on: lite}}";

fn ask(gateway: &Gateway, line: &str, headers: &[&str]) -> u16 {
    Wire::to(gateway.admin)
        .send(line, headers, if line.starts_with("PUT") { br#"{"enabled":true}"# } else { b"" })
        .status
}

#[test]
fn without_a_token_only_a_direct_loopback_client_is_answered() {
    let gateway = start(FLAGGED);
    for header in [
        "Host: rebound.test",
        "Host: 127.0.0.1.rebound.test",
        "X-Forwarded-For: 127.0.0.1",
        "Origin: http://evil.test",
        "Origin: null",
        "Origin: http://localhost:1",
    ] {
        assert_eq!(
            ["GET /api/status", "PUT /api/flags/lite", "POST /api/reload"].map(|line| ask(&gateway, line, &[header])),
            [403; 3],
            "{header}"
        );
    }
    let relay = in_front_of(format!("http://{}", gateway.admin), "");
    assert_eq!(
        relay.get_with("/api/status", &["Connection: X-Forwarded-For, X-Forwarded-Proto, X-Forwarded-Host"]).status,
        403
    );
    assert_eq!(gateway.get("/").status, 200);
    assert_eq!(ask(&gateway, "GET /api/status", &["Host: [::1]:9", "Origin: http://[::1]:9"]), 200);
    assert_eq!(
        ["GET /metrics", "GET /healthz", "GET /readyz"].map(|line| ask(&gateway, line, &["Host: prometheus.test"])),
        [200; 3]
    );
}

#[test]
fn with_a_token_the_api_needs_it_and_never_shows_it() {
    let gateway = start(&format!("admin: {{listen: 127.0.0.1:0, token: s3cret}}\n{FLAGGED}"));
    for header in ["X: none", "Authorization: Bearer s3cre", "Authorization: Bearer ", "Authorization: s3cret"] {
        assert_eq!(
            [ask(&gateway, "PUT /api/flags/lite", &[header]), ask(&gateway, "GET /api/nothing", &[header])],
            [401; 2],
            "{header}"
        );
    }
    assert_eq!(
        ask(&gateway, "PUT /api/flags/lite", &["Authorization: Bearer s3cret", "Origin: http://evil.test"]),
        403
    );
    assert_eq!([gateway.get("/").status, ask(&gateway, "GET /metrics", &[])], [200, 200]);
    let status =
        Wire::to(gateway.admin).send("GET /api/status", &["Authorization: bearer s3cret", "Host: admin.test"], b"");
    assert!(status.status == 200 && !status.text().contains("s3cret") && !gateway.log().contains("s3cret"));
}

#[test]
fn a_bad_change_is_named_and_changes_nothing() {
    let gateway = start(FLAGGED);
    for (line, body, status, named) in [
        ("PUT /api/flags/lit", r#"{"enabled": true}"#, 404, "did you mean `lite`?"),
        ("PUT /api/flags/lite", r#"{"enabld": true}"#, 400, "enabld"),
        ("PUT /api/flags/lite", r#"{"enabled": "perhaps"}"#, 400, "perhaps"),
        ("POST /api/circuit_breakers/x/reset", "", 404, "`x`"),
    ] {
        let answer = gateway.admin(line, body);
        assert!(
            answer.status == status && answer.json()["detail"].as_str().unwrap().contains(named),
            "{}",
            answer.text()
        );
    }
    assert_eq!(gateway.get("/").status, 200);
}

#[test]
#[ignore = "needs Prometheus: run scripts/test"]
fn nothing_from_a_request_becomes_a_label_and_promtool_accepts_the_metrics() {
    let upstream = Upstream::named("a");
    let gateway = start(&format!(
        "rate_limits: {{k: {{rate: 1/h, key: header:K}}}}\nroutes: {{a: {{path: '/a/{{id}}', upstream: '{upstream}', rate_limits: k}}}}"
    ));
    for line in ["GET /a/marker", "MARKER /a/1", "GET /marker"] {
        gateway.send(line, &["K: marker", "Host: marker"], b"");
    }
    let text = gateway.admin("GET /metrics", "").text();
    assert!(!text.to_lowercase().contains("marker"));
    assert_eq!(
        (
            gateway.metric("request_duration_seconds_count", &["route=a"]),
            gateway.metric("requests_total", &["outcome=not_found"])
        ),
        (2.0, 1.0)
    );
    let scrape = std::fs::File::open(gateway.folder.write("scrape", text).path("scrape")).unwrap();
    assert_eq!(output_of(gateway.folder.command(program("promtool"), &["check", "metrics"]).stdin(scrape)), "");
}

#[test]
fn idle_and_stalled_connections_make_room_for_a_probe() {
    let gateway = start(FLAGGED);
    let mut scraper = Wire::to(gateway.admin);
    for sent in ["", "GET /hea", "PUT /api/flags/lite HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"] {
        let mut stalled = Vec::new();
        for _ in 0..300 {
            let mut wire = Wire::to(gateway.admin);
            wire.write(sent);
            stalled.push(wire);
            assert_eq!(scraper.get("/readyz").status, 200);
        }
        assert_eq!(ask(&gateway, "GET /healthz", &[]), 200);
        assert_eq!(stalled[0].until_closed(), "");
    }
}
