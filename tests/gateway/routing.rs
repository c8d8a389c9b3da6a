//! Which route a request meets, and the path that its upstream is sent.

mod conditions;
mod header_values;
mod mistakes;
mod redirects;
mod rewrites;

use crate::support::*;

/// Each route answers with its own name.
fn gateway_with(routes: &[(&str, &str)]) -> Gateway {
    let routes: String =
        routes.iter().map(|(name, keys)| format!("  {name}: {{{keys}, respond: {{body: {name}}}}}\n")).collect();
    start(&format!("routes:\n{routes}"))
}

fn met(gateway: &Gateway, line: &str, headers: &[&str]) -> String {
    let answer = gateway.send(line, headers, b"");
    if answer.status == 200 { answer.text() } else { answer.status.to_string() }
}

#[test]
fn the_most_specific_route_wins_and_one_for_other_methods_is_passed_over() {
    let gateway = gateway_with(&[
        ("api", "prefix: /api"),
        ("user", "path: '/api/users/{id}'"),
        ("me", "path: /api/users/me, methods: get"),
        ("upload", "path: '/api/files/{*rest}', methods: [PUT]"),
        ("post-only", "path: /form, methods: [post, PATCH]"),
    ]);
    for (line, route) in [
        ("GET /api", "api"),
        ("GET /api/x", "api"),
        ("GET /apix", "404"),
        ("GET /api/users/7", "user"),
        ("GET /api/users/7/x", "api"),
        ("GET /api/users/me", "me"),
        ("DELETE /api/users/me", "user"),
        ("PUT /api/files/a/b", "upload"),
        ("PUT /api/files", "api"),
        ("GET /api/files/a", "api"),
        ("GET *", "404"),
        ("CONNECT example.test:443", "501"),
    ] {
        assert_eq!(met(&gateway, line, &[]), route, "{line}");
    }
    assert_eq!(gateway.send("HEAD /api/users/me", &[], b"").header("content-length"), Some("2"));
    let refused = gateway.get("/form");
    assert_eq!((refused.status, refused.header("allow")), (405, Some("PATCH, POST")));
}

#[test]
fn the_host_comes_first_however_it_is_spelled() {
    let gateway = gateway_with(&[
        ("any", "path: /a/b"),
        ("shop", "host: Shop.Test, prefix: /a"),
        ("tenants", "host: '*.shop.test'"),
    ]);
    for (host, route) in [
        ("shop.test", "shop"),
        ("SHOP.test.:8080", "shop"),
        ("x.y.shop.test", "tenants"),
        ("myshop.test", "any"),
        ("[::1]:80", "any"),
        ("a@shop.test", "400"),
        ("shop%2Etest", "400"),
        ("[shop.test]:80", "400"),
        ("shop.test]", "400"),
    ] {
        assert_eq!(met(&gateway, "GET /a/b", &[&format!("Host: {host}")]), route, "{host}");
    }
    assert_eq!(met(&gateway, "GET http://shop.test/a/b", &["Host: other.test"]), "shop");
    assert_eq!(met(&gateway, "GET /a/b", &["Host: shop.test", "Host: other.test"]), "400");
    assert_eq!(gateway.connect().write("GET /a/b HTTP/1.1\r\n\r\n").message().unwrap().status, 400);
}

#[test]
fn no_spelling_of_a_path_dodges_its_limit() {
    let upstream = Upstream::named("a");
    let gateway = start(&format!(
        "
        rate_limits: {{login: {{rate: 100/h}}}}
        routes:
          login: {{path: /login, upstream: '{upstream}', rate_limits: login}}
          rest: {{upstream: '{upstream}'}}"
    ));
    let unchanged =
        ["/login", "//login", "/%6cogin", "/LOGIN/", "/login;jsessionid=1", "/;x/login", "/login?next=/../%2F"];
    let resolved = ["/x/../login", "/x/%2e%2e/login", "/./login", "/x/..;/login", "http://localhost/login"];
    for (sent, forwarded) in unchanged.map(|path| (path, path)).into_iter().chain(resolved.map(|path| (path, "/login")))
    {
        assert!(gateway.get(sent).header("ratelimit").is_some(), "{sent}");
        assert_eq!(upstream.last().first_line, format!("GET {forwarded} HTTP/1.1"));
    }
    for harmless in ["/a%2Fb", "/a%5Cb;c", "/x%2F..%2Fy", "/x%252F..%252Flogin"] {
        assert_eq!(gateway.get(harmless).status, 200);
        assert_eq!(upstream.last().first_line, format!("GET {harmless} HTTP/1.1"));
    }
}

#[test]
fn a_path_is_refused_if_another_reading_of_it_meets_another_route() {
    let gateway = gateway_with(&[
        ("login", "path: /login"),
        ("admin", "prefix: /a/admin"),
        ("text", "match: {starts_with: /private/}"),
        ("exact", "match: {equals: /key}"),
        ("rest", "prefix: /"),
    ]);
    for path in [
        "/x%2F..%2Flogin",
        "/x%2f%2e%2E%2flogin",
        "/%2Flogin",
        "/login%2F",
        "/.%2Flogin",
        "/a%2Fadmin",
        "/a%5Cadmin",
        "/a\\admin",
        "/x\\..\\login",
        "/x%5c..%5clogin",
        "/x;%2F..%2Flogin",
        "/x%2F..;%2Flogin",
        "/a;x%2Fy/admin%2Fz",
        "/x%2F%2F..%2Flogin",
        "/a%2F%2F..%2Fadmin",
        "/a/b%2F..;%2F..%2F..%2Fadmin",
        "/a%2Fadmin%2F..%2F..%2Fx",
        "/a/admin/..%2F..%2Fx",
        "/private/..%2F%78",
        "/private;x/y",
        "/private%5Cy",
        "/key;x",
    ] {
        let answer = gateway.get(path);
        assert!(answer.status == 400 && answer.text().contains("more than one way"), "{path}: {}", answer.text());
    }
    for (path, route) in [("/a/admin/x%2Fy", "admin"), ("/private/x;y%5Cz", "text"), ("/login;a", "login")] {
        assert_eq!(gateway.get(path).text(), route, "{path}");
    }
    let explained = output_of(&mut gateway.folder.command(BINARY, &["explain", "GET", "/x%2F..%2Flogin"]));
    assert!(explained.contains("400: This path can be read in more than one way"), "{explained}");
}

#[test]
fn a_slash_in_a_parameter_and_a_session_id_pass_unless_they_lead_past_a_guard() {
    let app = Upstream::named("app");
    let config = |guard: &str| {
        format!(
            "
            rate_limits: {{shared: {{rate: 99/s}}, own: {{rate: 99/s}}}}
            in_flight_limits: {{own: {{limit: 9}}}}
            flags: {{own: {{}}}}
            circuit_breakers: {{own: {{}}}}
            routes:
              issues: {{path: '/api/{{id}}/issues', upstream: '{app}', rate_limits: shared}}
              api: {{prefix: /api, {guard}}}
              styles: {{match: {{regex: '[.]css$'}}, {guard}}}
              rest: {{upstream: '{app}'}}"
        )
    };
    let forwarding = |guard: &str| config(&format!("upstream: '{app}', {guard}"));
    let paths = ["/api/group%2Fname/issues", "/site.css;jsessionid=1"];
    let gateway = start(&forwarding(""));
    for path in paths {
        assert_eq!((gateway.get(path).status, app.last().first_line), (200, format!("GET {path} HTTP/1.1")));
    }
    assert_eq!(gateway.get("/api/a%2F..%2F..%2Fb/issues").status, 400);
    gateway.reload(&forwarding("rate_limits: shared"));
    assert_eq!(paths.map(|path| gateway.get(path).status), [200, 400]);
    let guards = [
        "rate_limits: own",
        "rate_limits: shared, cost: 2",
        "in_flight_limits: own",
        "degrade_on: own",
        "circuit_breaker: own",
        "concurrency: 5",
        "max_body_size: 1kB",
        "request_headers: {remove: X-Role}",
        "response_headers: {remove: X-Internal}",
    ];
    for guarded in guards.map(forwarding).into_iter().chain([config("respond: {status: 403}")]) {
        gateway.reload(&guarded);
        assert_eq!(paths.map(|path| gateway.get(path).status), [400, 400], "{guarded}");
    }
}

#[test]
fn hidden_dots_lead_out_of_no_prefix_and_to_no_other_parameter() {
    let app = Upstream::named("app");
    let gateway = start(&format!(
        "routes:
          public: {{prefix: /public, upstream: '{app}'}}
          api: {{prefix: /api, replace_prefix: /v2, upstream: '{app}'}}
          user: {{path: '/users/{{id}}', upstream: '{app}'}}
          delete: {{path: '/users/{{id}}/delete', methods: POST, upstream: '{app}'}}"
    ));
    for path in ["/public/..%2Fsecret", "/api/..%2Fapi/x", "/users/x%2F..%2Fann", "/users/ann%2Fdelete"] {
        assert_eq!(gateway.get(path).status, 400, "{path}");
    }
    assert_eq!((app.hits(), gateway.get("/users/team%2Fann").status), (0, 200));
}

#[test]
fn a_route_for_listed_clients_does_not_take_a_proxys_address_for_its_clients() {
    let routes = "routes:
      inside: {match: {starts_with: /inside, clients: 127.0.0.0/8}, respond: {body: inside}}
      denied: {match: {starts_with: /denied, clients: 127.0.0.0/8}, respond: {status: 410}}
      rest: {respond: {body: rest}}";
    let [untrusting, trusting] = ["", "trusted_proxies: 127.0.0.1\n"].map(|more| start(&format!("{more}{routes}")));
    for (gateway, header, answers) in [
        (&untrusting, "X: direct", ["inside", "410", "rest"]),
        (&untrusting, "X-Forwarded-For: 203.0.113.9", ["403", "403", "rest"]),
        (&untrusting, "X-Real-IP: 203.0.113.9", ["403", "403", "rest"]),
        (&untrusting, "Forwarded: for=203.0.113.9", ["403", "403", "rest"]),
        (&trusting, "X-Forwarded-For: 203.0.113.9", ["rest", "rest", "rest"]),
        (&trusting, "X-Forwarded-For: 127.0.0.9", ["inside", "410", "rest"]),
        (&trusting, "X-Forwarded-For: unknown", ["403", "403", "rest"]),
        (&trusting, "X-Real-IP: 203.0.113.9", ["403", "403", "rest"]),
    ] {
        assert_eq!(
            ["GET /inside", "GET /denied", "GET /"].map(|line| met(gateway, line, &[header])),
            answers,
            "{header}"
        );
    }
}

#[test]
fn a_strict_route_minds_case_slash_and_parameters() {
    let gateway = gateway_with(&[
        ("strict", "path: /Files, strict: true"),
        ("slash", "path: /Files/, strict: true"),
        ("rest", "prefix: /"),
    ]);
    for (path, route) in
        [("/Files", "strict"), ("/%46iles", "strict"), ("/Files/", "slash"), ("/files", "rest"), ("/Files;v=1", "rest")]
    {
        assert_eq!(gateway.get(path).text(), route, "{path}");
    }
}

#[test]
fn a_stripped_prefix_leaves_the_rest_as_it_was_sent() {
    let upstream = Upstream::named("a");
    let gateway = start(&format!("routes: {{api: {{prefix: /api/v1, strip_prefix: true, upstream: '{upstream}'}}}}"));
    for (sent, forwarded) in
        [("/api/v1", "/"), ("/api/v1?a=1", "/?a=1"), ("//API/%761/Users/a%2Fb/?a=%20", "/Users/a%2Fb/?a=%20")]
    {
        gateway.get(sent);
        assert_eq!(upstream.last().first_line, format!("GET {forwarded} HTTP/1.1"));
    }
}

#[test]
fn matches_go_first_and_in_order_and_a_prefix_can_be_replaced() {
    let app = Upstream::named("app");
    let gateway = start(&format!(
        "routes:
          z: {{match: {{regex: '[.]bak$'}}, respond: {{status: 403}}}}
          a: {{match: {{starts_with: /old}}, replace_prefix: /new, upstream: '{app}'}}
          b: {{match: {{starts_with: /files}}, replace_prefix: /public/, upstream: '{app}'}}
          api: {{prefix: /api, replace_prefix: /v2/, upstream: '{app}'}}"
    ));
    assert_eq!(["/old/x.bak", "/api/x%2Ebak", "/OLD"].map(|path| gateway.get(path).status), [403, 403, 404]);
    for (sent, received) in [
        ("/older?a", "/newer?a"),
        ("/old/a%3Fb", "/new/a%3Fb"),
        ("/API/x", "/v2/x"),
        ("/files../x", "/public../x"),
        ("/old/..%3B/x", "/new/..%3B/x"),
        ("/api", "/v2/"),
    ] {
        gateway.get(sent);
        assert_eq!(app.last().first_line, format!("GET {received} HTTP/1.1"));
    }
}

#[test]
fn a_missing_key_can_be_skipped_but_not_by_sending_two() {
    let gateway = start(
        "rate_limits: {key: {rate: 2/h, key: header:k, skip_missing_key: true}}
routes: {all: {rate_limits: key, rate_limited_status: 503, respond: {}}}",
    );
    assert_eq!([&[][..], &["K: a"], &["K: a", "K: b"]].map(|headers| gateway.passes("/", headers)), [30, 2, 2]);
    let refused = gateway.get_with("/", &["K: a"]);
    assert_eq!((refused.status, &refused.json()["status"]), (503, &503.into()));
}
