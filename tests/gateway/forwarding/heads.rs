//! What a head may hold, and the headers that RFC 9110 asks of a gateway.

use crate::access_log::lines;
use crate::support::*;

#[test]
fn many_headers_pass_both_ways() {
    let many = |name: &str| (0..1_900).map(|index| format!("{name}-{index}: v")).collect::<Vec<_>>();
    let (asked, answered) = (many("X-Asked"), many("X-Answered"));
    let upstream =
        Upstream::answering(move |_| response(200, &answered.iter().map(String::as_str).collect::<Vec<_>>(), ""));
    let answer = in_front_of(&upstream, "").get_with("/", &asked.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!([answer.header("x-answered-1899"), upstream.last().header("x-asked-1899")], [Some("v"); 2]);
}

#[test]
fn a_head_that_cannot_be_read_is_counted_and_logged_with_its_cause() {
    let gateway = start("access_log: access.log\nclients: {max_header_size: 100kB}\nroutes: {all: {respond: {}}}");
    let (long, large) = (format!("/{}", "a".repeat(70_000)), format!("X: {}", "x".repeat(120_000)));
    let cases = [
        ("/?where=price<5&token=secret", "X: x", 400, "bad_target"),
        ("/", "Bad Name: secret", 400, "bad_head"),
        (&long, "X: x", 414, "target_too_long"),
        ("/", &large, 431, "head_too_large"),
    ];
    for (index, (target, header, status, cause)) in cases.into_iter().enumerate() {
        assert_eq!(gateway.get_with(target, &[header]).status, status);
        let line = &lines(&gateway, index + 1)[index];
        assert!(line["status"] == status && line["error"] == cause && line["client"] == "127.0.0.1", "{line}");
        assert_eq!(gateway.metric("unreadable_requests_total", &[&format!("cause={cause}")]), 1.0);
    }
    assert_eq!(gateway.metric("requests_total", &["outcome=error"]), 4.0);
    gateway.await_log("must be percent-encoded");
    assert!(!(gateway.log() + &gateway.folder.read("access.log")).contains("secret"));
    assert_eq!(gateway.get("/{\"a\"}|?ids=[1]&q={a|b}^`").status, 200);
}

#[test]
fn header_names_keep_their_case_only_when_that_is_asked_for() {
    let upstream = Upstream::answering(|_| response(200, &["X-LegacyID: 7"], ""));
    let gateway = in_front_of(&upstream, "workers: 1");
    let has = |message: &Message, name: &str| message.headers.iter().any(|(spelled, _)| spelled == name);
    assert!(has(&gateway.get_with("/", &["SOAPAction: a"]), "x-legacyid") && has(&upstream.last(), "soapaction"));
    gateway.reload(&format!(
        "routes: {{all: {{upstream: '{upstream}'}}}}\nworkers: 1\nclients: {{preserve_header_case: true}}"
    ));
    assert!(has(&gateway.get_with("/", &["SOAPAction: a", "x-lower: b"]), "X-LegacyID"));
    assert!(["SOAPAction", "x-lower", "X-Forwarded-For"].iter().all(|name| has(&upstream.last(), name)));
}

#[test]
fn via_names_the_gateway_and_te_is_marked_as_the_connections() {
    let upstream = Upstream::named("a");
    let gateway = in_front_of(&upstream, "");
    gateway.get_with("/", &["Via: 1.1 edge", "TE: trailers", "Connection: TE"]);
    let seen = ["via", "te", "connection"].map(|name| upstream.last().all(name).join(", "));
    assert_eq!(seen, ["1.1 edge, 1.1 tidegate", "trailers", "TE"]);
    gateway.connect().write("GET / HTTP/1.0\r\n\r\n").message().unwrap();
    assert_eq!(["via", "connection"].map(|name| upstream.last().all(name).join(", ")), ["1.0 tidegate", ""]);
}

#[test]
fn max_forwards_counts_down_and_the_gateway_answers_for_itself() {
    let upstream = Upstream::named("a");
    let gateway = in_front_of(&upstream, "");
    for (line, sent, seen) in
        [("OPTIONS /", "3", "2"), ("TRACE /", "1", "0"), ("GET /", "0", "0"), ("OPTIONS /", "x", "x")]
    {
        gateway.send(line, &[&format!("Max-Forwards: {sent}")], b"");
        assert_eq!(upstream.last().all("max-forwards"), [seen]);
    }
    assert_eq!(["OPTIONS /", "TRACE /"].map(|line| gateway.send(line, &["Max-Forwards: 0"], b"").status), [200, 501]);
    assert_eq!(["OPTIONS *", "GET *"].map(|line| gateway.send(line, &[], b"").status), [200, 404]);
    assert_eq!(upstream.hits(), 4);
}
