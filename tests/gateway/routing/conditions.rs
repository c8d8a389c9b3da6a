//! Routes that go by headers, the query and the listener.

use super::{gateway_with, met};
use crate::support::*;

#[test]
fn the_route_with_more_conditions_wins_on_its_path_and_a_longer_path_beats_it() {
    let gateway = gateway_with(&[
        ("plain", "prefix: /a, methods: GET"),
        ("version", "prefix: /a, query: {v: {regex: '^[23]$'}}"),
        ("beta", "prefix: /a, headers: {X-Beta: 1}"),
        ("alpha", "prefix: /a, headers: {X-Alpha: [x, y]}"),
        ("both", "prefix: /a, headers: {X-Beta: 1}, query: {v: 3}"),
        ("deep", "prefix: /a/b"),
        ("debug", "path: /c, query: {debug: {present: true}, q: a b}, headers: {Cookie: {present: false}}"),
        ("text", "match: {starts_with: /d}, headers: {Host: {regex: '^shop-\\d+:81$'}}"),
    ]);
    for (line, headers, route) in [
        ("GET /a", &[][..], "plain"),
        ("GET /a?v=2", &[], "version"),
        ("GET /a?x=1&%76=%32", &[], "version"),
        ("GET /a?v=22", &[], "plain"),
        ("GET /a", &["x-beta: 1"], "beta"),
        ("GET /a", &["X-Beta: 10"], "plain"),
        ("GET /a?v=2", &["X-Beta: 1"], "beta"),
        ("GET /a?v=3", &["X-Beta: 1"], "both"),
        ("GET /a", &["X-Alpha: y"], "alpha"),
        ("GET /a", &["X-Alpha: Y"], "plain"),
        ("GET /a", &["X-Alpha: y", "X-Beta: 1"], "beta"),
        ("GET /a/b?v=3", &["X-Beta: 1"], "deep"),
        ("POST /a", &[], "405"),
        ("GET /c?debug&q=a+b", &[], "debug"),
        ("GET /c?q=a+b", &[], "404"),
        ("GET /c?debug&q=a+b", &["Cookie: a=1"], "404"),
        ("GET /dx", &["Host: shop-7:81"], "text"),
        ("GET http://shop-7:81/dx", &[], "text"),
        ("GET /dx", &[], "404"),
    ] {
        assert_eq!(met(&gateway, line, headers), route, "{line} {headers:?}");
    }
}

#[test]
fn a_repeated_or_respelled_value_cannot_avoid_a_guard() {
    let upstream = Upstream::named("forwarded");
    let gateway = start(&format!(
        "
        rate_limits: {{exports: {{rate: 1000/s}}}}
        routes:
          all: {{upstream: '{upstream}'}}
          export: {{query: {{do: export}}, upstream: '{upstream}', rate_limits: exports}}
          blocked: {{headers: {{X-Debug: 1}}, respond: {{status: 403}}}}
          inside: {{query: {{do: purge}}, upstream: '{upstream}', allow: 10.0.0.0/8}}
          tagged: {{query: {{tag: a}}, upstream: '{upstream}'}}"
    ));
    for (target, headers, status) in [
        ("/?do=list&do=export", &[][..], 400),
        ("/?do=export&do=list", &[], 400),
        ("/?DO=export", &[], 400),
        ("/?do[]=export", &[], 400),
        ("/?a=1;do=export", &[], 400),
        ("/", &["X-Debug: 0", "X-Debug: 1"], 400),
        ("/", &["X_Debug: 1"], 400),
        ("/", &["X-Debug: 1", "X-Debug: 1"], 403),
        ("/?do=list&do=purge", &[], 400),
        ("/?do=list&do=show", &[], 200),
        ("/?tag=a&tag=b", &[], 200),
    ] {
        assert_eq!(gateway.get_with(target, headers).status, status, "{target} {headers:?}");
    }
    assert!(gateway.get("/?do=export&do=export").header("ratelimit").is_some());
}

#[test]
fn a_proxys_header_picks_a_route_only_if_the_proxy_is_trusted() {
    for (trusted, route) in [("[]", "404"), ("127.0.0.1", "secure")] {
        let gateway = start(&format!(
            "trusted_proxies: {trusted}\nroutes: {{a: {{headers: {{X-Forwarded-Proto: https}}, respond: {{body: secure}}}}}}"
        ));
        assert_eq!(met(&gateway, "GET /", &["X-Forwarded-Proto: https"]), route);
    }
}

#[test]
fn a_preflight_finds_the_route_whose_header_it_announces() {
    let gateway = gateway_with(&[("beta", "headers: {X-Beta: 1}, cors: {origins: 'https://app.test'}")]);
    let ask = |announced| {
        let announced = format!("Access-Control-Request-Headers: {announced}");
        gateway.send("OPTIONS /", &["Origin: https://app.test", "Access-Control-Request-Method: PUT", &announced], b"")
    };
    assert_eq!(ask("content-type,x-beta").header("access-control-allow-origin"), Some("https://app.test"));
    assert_eq!(ask("content-type").status, 404);
}

#[test]
fn a_route_is_served_only_on_its_listeners_also_after_one_is_renamed() {
    let (first, second) = (free_port(), free_port());
    let config = |first_name: &str, second_name: &str| {
        format!(
            "
            listen: [{{name: {first_name}, address: {first}}}, {{name: {second_name}, address: {second}}}, 127.0.0.1:0]
            routes:
              any: {{respond: {{body: any}}}}
              private: {{listeners: inside, respond: {{body: private}}}}"
        )
    };
    let gateway = start(&config("outside", "inside"));
    let answers = || gateway.listeners.iter().map(|address| Wire::to(*address).get("/").text()).collect::<Vec<_>>();
    assert_eq!(answers(), ["any", "private", "any"]);
    let explained = |arguments: &[&str]| output_of(&mut gateway.folder.command(BINARY, arguments));
    assert!(explained(&["explain", "GET", "/", "--listener", "inside"]).contains("listener inside"));
    assert!(explained(&["explain", "GET", &format!("http://localhost:{second}/")]).contains("listener inside"));
    assert!(!explained(&["explain", "GET", "/"]).contains("private"));

    let mut open = Wire::to(gateway.listeners[1]);
    assert_eq!(open.get("/").text(), "private");
    gateway.reload(&config("inside", "outside"));
    assert_eq!(open.until_closed(), "");
    eventually("the names have changed places", || answers() == ["private", "any", "any"]);
}
