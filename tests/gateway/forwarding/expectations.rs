//! `Expect: 100-continue`, and other interim answers.

use crate::retries::with_upstream;
use crate::support::*;

const EXPECTING: [&str; 2] = ["Expect: 100-Continue", "Content-Length: 4"];

#[test]
fn the_upstream_decides_whether_a_body_is_sent() {
    let upstream = Upstream::scripted(|wire, _| {
        while let Ok(head) = wire.head() {
            match (head.first_line.split(' ').nth(1).unwrap(), head.header("expect")) {
                ("/refused", Some(_)) => _ = wire.write(response(401, &[], "sign in first")),
                ("/old", Some(_)) => _ = wire.write(response(417, &[], "")),
                ("/wanted", Some(_)) | ("/old", None) => {
                    if head.header("expect").is_some() {
                        wire.write("HTTP/1.1 100 Continue\r\n\r\n");
                    }
                    let body = wire.bytes(4).unwrap();
                    wire.write(response(200, &[], body));
                }
                _ => return,
            }
        }
    });
    let gateway = in_front_of(&upstream, "");
    let mut wire = gateway.connect();
    for line in ["POST /wanted", "POST /old"] {
        assert_eq!(wire.send(line, &EXPECTING, b"").status, 100);
        assert_eq!(wire.write("data").message().unwrap().text(), "data");
    }
    let refusal = wire.send("POST /refused", &EXPECTING, b"");
    assert_eq!((refusal.status, &*refusal.text(), refusal.header("connection")), (401, "sign in first", Some("close")));
    assert_eq!(wire.until_closed(), "");
}

#[test]
fn waiting_for_an_upstream_that_ignores_the_expectation_does_not_use_up_its_timeout() {
    let upstream = Upstream::named("a");
    let gateway = with_upstream(&format!("servers: '{upstream}', timeout: 900ms"), "");
    let mut wire = gateway.connect();
    assert_eq!(wire.send("POST /", &EXPECTING, b"").status, 100);
    assert_eq!(wire.write("data").message().unwrap().status, 200);
}

#[test]
fn a_server_that_has_ignored_an_expectation_holds_up_no_more_uploads() {
    let upstream = Upstream::named("a");
    let gateway = in_front_of(&upstream, "");
    let mut wire = gateway.connect();
    for passed_on in [Some("100-continue"), None] {
        assert_eq!(wire.send("POST /", &EXPECTING, b"").status, 100);
        assert_eq!(wire.write("data").message().unwrap().status, 200);
        assert_eq!(upstream.last().header("expect"), passed_on);
    }
}

#[test]
fn a_body_that_was_refused_unsent_goes_whole_to_the_fallback() {
    let main = Upstream::scripted(|wire, _| {
        wire.head().unwrap();
        wire.write(response(503, &[], "")).until_closed();
    });
    let spare = Upstream::named("spare");
    let gateway = start(&format!(
        "upstreams: {{spare: {{servers: '{spare}', request_headers: {{remove: Expect}}}}}}
routes: {{all: {{upstream: '{main}', fallback: [upstream: spare]}}}}"
    ));
    let mut wire = gateway.connect();
    assert_eq!(wire.send("PUT /", &EXPECTING, b"").status, 100);
    assert_eq!(wire.write("data").message().unwrap().text(), "spare");
    assert_eq!((&*spare.last().text(), spare.last().header("expect")), ("data", None));
}

#[test]
fn early_hints_are_passed_over_for_the_answer() {
    let hints = b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n";
    let upstream = Upstream::answering(|_| [&hints[..], &response(200, &[], "page")].concat());
    assert_eq!(in_front_of(&upstream, "").statuses(2, "/", &[]), [200, 200]);
}
