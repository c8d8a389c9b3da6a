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
fn a_cached_answer_is_not_shared_between_routes_or_values_and_keeps_its_rewritten_location() {
    let upstream = Upstream::answering(|request| {
        let said = ["x-consumer", "x-lane"].map(|name| request.header(name).unwrap_or("-")).join(" ");
        response(200, &["Content-Location: http://backend/page.en"], said)
    });
    let folder = Folder::new();
    folder.write("keys.csv", "key,consumer\nthe-key-of-ann-0123456789,ann\nthe-key-of-bob-0123456789,bob\n");
    let gateway = folder.start(&format!(
        "
        auth: {{keys: {{api_keys: {{file: keys.csv}}}}}}
        upstreams: {{app: {{servers: '{upstream}', host: backend, request_headers: {{set: {{X-Consumer: {{from: consumer}}}}}}}}}}
        routes:
          plain: &plain {{prefix: /app, strip_prefix: true, upstream: app, auth: keys, cache: 1h}}
          beta: {{<<: *plain, headers: {{X-Beta: 1}}, request_headers: {{set: {{X-Lane: {{from: route}}}}}}}}"
    ));
    for _ in 0..2 {
        for (name, beta, said) in [("ann", 0, "ann -"), ("bob", 0, "bob -"), ("ann", 1, "ann beta")] {
            let headers = [format!("X-Api-Key: the-key-of-{name}-0123456789"), format!("X-Beta: {beta}")];
            let answer = gateway.get_with("/app/page", &[&headers[0], &headers[1]]);
            assert_eq!((&*answer.text(), answer.header("content-location")), (said, Some("/app/page.en")));
        }
    }
    assert_eq!(upstream.hits(), 3);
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
