//! Headers that are added, and values that are taken from the request.

use crate::support::*;

#[test]
fn a_value_from_the_request_stays_text_and_the_clients_own_never_stands_in() {
    let upstream = Upstream::named("a");
    let gateway = start(&format!(
        r#"
        upstreams: {{app: {{servers: '{upstream}', request_headers: {{set: {{X-Route: {{from: route}}}}}}}}}}
        routes:
          user:
            path: /u/{{id}}
            upstream: app
            request_headers:
              set:
                X-Real-IP: {{from: ip}}
                X-Id: {{from: "param:id"}}
                X-User: {{from: "query:user"}}
                X-Kind: {{from: "json:kind"}}
                X-Copy: {{from: "header:X-Real-IP"}}
                X-Url: {{template: "{{scheme}}://{{authority}}{{uri}}"}}
                X-Literal: "{{id}}"
                Host: {{template: "{{host}}.internal"}}"#
    ));
    let forged = ["X-User: admin", "X_User: admin", "X-Real-IP: 10.0.0.1", "Connection: X-Id"];
    gateway.send(
        "POST /u/a%20b?x=1",
        &[&forged[..], &["Content-Type: application/json"]].concat(),
        br#"{"kind": "k"}"#,
    );
    let got = upstream.last();
    for (name, value) in [
        ("x-real-ip", "127.0.0.1"),
        ("x-id", "a b"),
        ("x-kind", "k"),
        ("x-url", "http://localhost/u/a%20b?x=1"),
        ("x-literal", "{id}"),
        ("x-route", "user"),
        ("host", "localhost.internal"),
    ] {
        assert_eq!(got.all(name), [value]);
    }
    assert_eq!(["x-user", "x_user", "x-copy"].map(|name| got.header(name)), [None; 3]);

    gateway.get("/u/7?user=%20ann%0D%0AX-Admin:%201%00");
    let got = upstream.last();
    assert_eq!((got.header("x-user"), got.header("x-admin")), (Some("%20ann%0D%0AX-Admin: 1%00"), None));
}

#[test]
fn added_headers_stand_beside_the_others_and_reach_no_fallback() {
    let (main, spare) = (Upstream::answering(|_| response(200, &["Link: </own>"], "")), Upstream::named("spare"));
    let gateway = start(&format!(
        "
        routes:
          all:
            upstream: '{main}'
            request_headers: {{add: {{X-Tag: [edge, {{from: method}}]}}}}
            response_headers: {{add: {{Link: </added>, X-Trace: {{from: 'header:X-Trace'}}}}}}
            fallback: {{upstream: '{spare}'}}"
    ));
    let answer = gateway.get_with("/", &["X-Tag: client", "X-Trace: 7"]);
    assert_eq!((answer.all("link"), answer.header("x-trace")), (vec!["</own>", "</added>"], Some("7")));
    assert_eq!(main.last().all("x-tag"), ["client", "edge", "GET"]);

    main.set_status(503);
    assert_eq!(gateway.get_with("/", &["X-Tag: client"]).header("x-trace"), None);
    assert_eq!(spare.last().all("x-tag"), ["client"]);
}
