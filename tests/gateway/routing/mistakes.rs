//! What `check` says about mistakes in conditions, templates and servers.

use crate::support::*;

#[test]
fn each_mistake_is_named() {
    let long_socket = format!("upstream: 'unix:/{}'", "a".repeat(200));
    let cases = [
        ("headers: {a b: 1}, respond: {}", "not a header name"),
        ("headers: {A: 1, a: 2}, respond: {}", "already has a condition"),
        ("headers: {A: }, respond: {}", "one of `equals`, `regex`, `present` is needed"),
        ("query: {a: {regex: '('}}, respond: {}", "query.a.regex"),
        ("listeners: secrue, respond: {}", "no listener has this name"),
        ("redirect: '/new/{id}'", "the route's path has no {id}"),
        ("redirect: example.com/a", "expected a path such as"),
        ("redirect: //example.com", "expected a path such as"),
        ("path: '/{to}', redirect: 'https://{to}/'", "a request cannot choose the domain"),
        ("path: '/{to}', redirect: 'https://example.{to}/'", "a request cannot choose the domain"),
        ("redirect: {to: /a, status: 200}", "expected 301, 302, 303, 307 or 308"),
        ("redirect: /a, rewrite: /b", "this needs an `upstream`"),
        ("match: {regex: '/(a)'}, rewrite: '/{2}', upstream: app", "has no {2}; you can use {1}"),
        ("prefix: /a, strip_prefix: true, rewrite: /b, upstream: app", "already replaces the whole path"),
        ("rewrite: /a/../b, upstream: app", "without . and .. segments"),
        ("request_headers: {add: {Host: a}}, upstream: app", "only one `Host`"),
        ("request_headers: {set: {A: {from: adress}}}, upstream: app", "unknown kind of key"),
        ("response_headers: {set: {A: {template: '{hots}'}}}, upstream: app", "has no {hots}"),
        ("upstream: 'http://a/v1?key=1'", "no query"),
        (&long_socket, "cannot be a socket's path"),
    ];
    let upstream_cases = [
        ("{srv: 'http://a'}", "no scheme or port"),
        ("{srv: a, weight: 2}", "the registry gives each server its weight"),
        ("{consul: {url: 'http://a'}}", "`service` is missing"),
        ("{url: 'http://a', srv: a}", "cannot be combined"),
    ];
    let routes = cases.iter().map(|(keys, _)| format!("routes: {{a: {{{keys}}}}}\nupstreams: {{app: 'http://a'}}"));
    let upstreams =
        upstream_cases.map(|(server, _)| format!("routes: {{a: {{upstream: a}}}}\nupstreams: {{a: [{server}]}}"));
    let folder = Folder::new();
    for (config, (_, message)) in routes.chain(upstreams).zip(cases.iter().chain(&upstream_cases)) {
        let output = folder.write("tidegate.yaml", &config).tidegate(&["check"]);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(message), "{config}\n{said}");
    }
}

#[test]
fn two_routes_with_the_same_conditions_are_a_mistake() {
    let config = "
        listen: [{name: a, address: 1}, {name: b, address: 2}]
        routes:
          one: {headers: {A: 1, B: 2}, listeners: [a, b], respond: {}}
          two: {headers: {b: 2, a: 1}, listeners: b, respond: {}}";
    let said = Folder::new().write("tidegate.yaml", completed(config)).tidegate(&["check"]).stderr;
    assert!(String::from_utf8_lossy(&said).contains("matches the same requests as `routes.one`"));
}
