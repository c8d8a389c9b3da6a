//! The path that an upstream gets after `rewrite` or under a base path, and the way back for its redirects.

use crate::support::*;

/// Answers with the target that it got, and with the `Location` that `X-Go` asks for.
fn echo() -> Upstream {
    Upstream::answering(|request| {
        let location = format!("Location: {}", request.header("x-go").unwrap_or("/"));
        let refresh = format!("Refresh: 5; URL={}", request.header("x-go").unwrap_or("/"));
        response(200, &[&location, &refresh], request.first_line.split(' ').nth(1).unwrap())
    })
}

fn sent(gateway: &Gateway, target: &str) -> String {
    super::met(gateway, &format!("GET {target}"), &[])
}

#[test]
fn a_rewrite_fills_in_values_that_stay_in_their_place() {
    let upstream = echo();
    let gateway = start(&format!(
        r#"
        upstreams: {{app: '{upstream}'}}
        routes:
          user: {{path: "/u/{{id}}", upstream: app, rewrite: "/v2/users/{{id}}"}}
          item: {{path: "/item/{{id}}", upstream: app, rewrite: "/index.php?id={{id}}"}}
          clean: {{path: /clean, upstream: app, rewrite: {{to: /x, keep_query: false}}}}
          site: {{prefix: /site, upstream: app, rewrite: "/sites/{{host}}{{path}}"}}
          image: {{match: {{regex: '^/img(.*)$'}}, upstream: app, rewrite: "/static/{{1}}"}}
          optional: {{match: {{regex: '^/opt(/x)?/(.*)-(\d)$'}}, upstream: app, rewrite: "{{1}}/{{3}}/{{2}}"}}"#
    ));
    for (target, expected) in [
        ("/u/7?a=1", "/v2/users/7?a=1"),
        ("/u/a%20b%3Fc%23d", "/v2/users/a%20b%3Fc%23d"),
        ("/u/..%2F..%2Fadmin", "400"),
        ("/u/..%5Cadmin", "400"),
        ("/item/7&admin=1?page=2", "/index.php?id=7%26admin%3D1&page=2"),
        ("/item/7?id=8&ID=9&page=2", "/index.php?id=7&page=2"),
        ("/clean?a=1", "/x"),
        ("/site/a/", "/sites/localhost/site/a/"),
        ("/imga%20b%3Fc%25.png?v=1", "/static/a%20b%3Fc%25.png?v=1"),
        ("/img%252e%252e/secret", "/static/%252e%252e/secret"),
        ("/img../secret", "400"),
        ("/img%2e%2e/secret", "400"),
        ("/img..%5Csecret", "400"),
        ("/img..;/secret", "400"),
        ("/opt/caf%E9%FF%C3%A9-2", "/2/caf%E9%FF%C3%A9"),
    ] {
        assert_eq!(sent(&gateway, target), expected, "{target}");
    }
}

#[test]
fn a_base_path_goes_before_each_request_but_not_a_health_check_and_cannot_be_left() {
    let (first, second) = (echo(), echo());
    let gateway = start(&format!(
        "
        upstreams: {{app: {{servers: ['{first}/v1/', '{second}/api/v1'], health_check: {{path: /healthz}}}}}}
        routes: {{all: {{upstream: app}}, direct: {{prefix: /d, strip_prefix: true, upstream: '{first}/v3'}}}}"
    ));
    let mut both = [sent(&gateway, "/a?b=1"), sent(&gateway, "/a?b=1")];
    both.sort();
    assert_eq!(both, ["/api/v1/a?b=1", "/v1/a?b=1"]);
    assert_eq!([sent(&gateway, "/d/x"), sent(&gateway, "/d/x/../y")], ["/v3/x", "/v3/y"]);
    for target in ["/..%2Fadmin", "/%2e%2e%5cadmin", "/a/..\\..\\admin"] {
        assert_eq!(sent(&gateway, target), "400", "{target}");
    }
    eventually("it is checked", || second.requests().iter().any(|check| check.first_line.starts_with("GET /healthz")));
}

#[test]
fn an_upstream_is_told_the_prefix_as_the_config_spells_it() {
    let upstream = echo();
    for (trusted, outer) in [("[]", ""), ("127.0.0.1", "/outer")] {
        let gateway = start(&format!(
            "
            trusted_proxies: {trusted}
            routes:
              tool: {{prefix: /tool, strip_prefix: true, upstream: '{upstream}'}}
              team: {{prefix: '/teams/{{name}}', replace_prefix: /v2, upstream: '{upstream}'}}
              text: {{match: {{starts_with: /text/}}, replace_prefix: /, upstream: '{upstream}'}}
              whole: {{prefix: /whole, upstream: '{upstream}'}}"
        ));
        for (target, prefix) in
            [("//TOOL;a=b/x", "/tool"), ("/teams/a,b/x", "/teams/a%2Cb"), ("/text/x", "/text"), ("/whole/x", "/")]
        {
            gateway.get_with(target, &["X-Forwarded-Prefix: /outer/"]);
            let expected = if prefix == "/" && outer.is_empty() { String::new() } else { format!("{outer}{prefix}") };
            assert_eq!(upstream.last().all("x-forwarded-prefix").concat(), expected, "{target}");
        }
    }
}

#[test]
fn a_location_that_names_the_upstream_leads_back_through_the_route() {
    let upstream = echo();
    let port = upstream.address.port();
    let gateway = start(&format!(
        "
        upstreams: {{app: '{upstream}', named: {{servers: '{upstream}/base', host: backend}}}}
        routes:
          tool: {{prefix: /tool, strip_prefix: true, upstream: app}}
          api: {{prefix: /api, replace_prefix: /v2, upstream: named}}
          root: {{upstream: '{upstream}/base'}}
          plain: {{prefix: /plain, upstream: app}}
          paths: {{prefix: /paths, strip_prefix: true, upstream: app, rewrite_location: paths}}
          none: {{prefix: /none, strip_prefix: true, upstream: app, rewrite_location: off}}
          own: {{prefix: /own, upstream: app, rewrite_location: [{{from: 'http://old/', to: 'https://{{host}}/own/'}}]}}"
    ));
    let own = upstream.to_string();
    for (target, location, expected) in [
        ("/tool/", "OWN/login?a=1#b", "/tool/login?a=1#b"),
        ("/tool/", "OWN", "/tool"),
        ("/tool/", "OWN/tool/login", "/tool/login"),
        ("/tool/", "OWN/toolbox", "/tool/toolbox"),
        ("/tool/", &format!("http://localhost:{port}/a/"), "/tool/a/"),
        ("/tool/", "OWN.evil.test/", ""),
        ("/tool/", "https://id.test/?back=OWN/", ""),
        ("/tool/", "http://localhost/other", ""),
        ("/tool/", "/other", ""),
        ("/api", "http://BACKEND:80/base/v2/users/7", "/api/users/7"),
        ("/api", "http://backend/base/v22", ""),
        ("/api", "https://backend/base/v2/", ""),
        ("/", "OWN/base//evil.test", "/evil.test"),
        ("/plain", "OWN/login", ""),
        ("/paths", "/login", "/paths/login"),
        ("/paths", "/paths/login", ""),
        ("/paths", "https://localhost/login", "https://localhost/paths/login"),
        ("/paths", "//cdn.test/a", ""),
        ("/none", "OWN/login", ""),
        ("/own", "http://old/a", "https://localhost/own/a"),
    ] {
        let location = location.replace("OWN", &own);
        let expected = if expected.is_empty() { &location } else { expected };
        let answer = gateway.get_with(target, &[&format!("X-Go: {location}")]);
        assert_eq!(answer.header("location"), Some(expected), "{target} {location}");
        assert_eq!(answer.header("refresh").unwrap(), format!("5; URL={expected}"));
    }
}

#[test]
fn retries_fallbacks_and_the_queue_send_the_rewritten_request() {
    let (main, spare) = (echo(), echo());
    main.set_status(503);
    let gateway = start(&format!(
        r#"
        state_dir: state
        upstreams: {{main: {{servers: '{main}/main', retries: 1}}}}
        routes:
          user:
            path: /u/{{id}}
            methods: GET
            upstream: main
            rewrite: /users/{{id}}
            fallback: {{upstream: '{spare}/spare'}}
          write:
            path: /u/{{id}}
            upstream: main
            rewrite: /users/{{id}}
            request_headers: {{set: {{X-Real-IP: {{from: ip}}}}}}
            fallback: {{queue: {{}}}}"#
    ));
    assert_eq!(sent(&gateway, "/u/7"), "/spare/users/7");
    let lines: Vec<String> = main.requests().into_iter().map(|request| request.first_line).collect();
    assert_eq!(lines, ["GET /main/users/7 HTTP/1.1"; 2]);

    assert_eq!(gateway.send("PUT /u/8", &[], b"new").status, 202);
    main.set_status(200);
    eventually("it is delivered", || gateway.metric("queue_requests_total", &["result=delivered"]) == 1.0);
    let delivered = main.last();
    assert_eq!(
        (&*delivered.first_line, delivered.header("x-real-ip")),
        ("PUT /main/users/8 HTTP/1.1", Some("127.0.0.1"))
    );
}

#[test]
fn each_side_of_a_split_and_a_mirror_get_the_rewritten_and_buffered_request() {
    let (old, new, shadow) = (echo(), echo(), echo());
    let gateway = start(&format!(
        "
        routes:
          user:
            path: /u/{{id}}
            split: [{{upstream: '{old}/old', weight: 1}}, {{upstream: '{new}/new', weight: 1}}]
            mirror: {{upstream: '{shadow}/shadow', methods: PUT}}
            rewrite: /users/{{id}}
            buffer_request: true"
    ));
    eventually("all three get one", || {
        assert_eq!(gateway.send("PUT /u/7", &["Transfer-Encoding: chunked"], b"2\r\nab\r\n0\r\n\r\n").status, 200);
        [&old, &new, &shadow].iter().all(|upstream| upstream.hits() > 0)
    });
    for (got, base) in [(old.last(), "old"), (new.last(), "new"), (shadow.last(), "shadow")] {
        assert_eq!(got.first_line, format!("PUT /{base}/users/7 HTTP/1.1"));
        assert_eq!((got.header("content-length"), &*got.text()), (Some("2"), "ab"));
    }
}
