//! Routes that redirect.

use crate::support::*;

fn location(gateway: &Gateway, target: &str, headers: &[&str]) -> String {
    let answer = gateway.get_with(target, headers);
    answer.header("location").map_or_else(|| answer.status.to_string(), str::to_owned)
}

#[test]
fn a_redirect_is_built_from_the_request_and_keeps_its_query() {
    let gateway = start(
        r#"
        trusted_proxies: 127.0.0.1
        routes:
          old: {path: "/old/{*rest}", redirect: "/new/{rest}"}
          secure: {prefix: /secure, redirect: {to: "https://{host}:8443{uri}", status: 301}}
          moved: {prefix: /moved, replace_prefix: /v2, redirect: "{scheme}://www.{authority}{path}"}
          login: {prefix: /private, redirect: "/login?next={uri}"}
          help: {path: /help, redirect: "https://help.test/?from=shop#top"}
          bare: {path: /bare, redirect: {to: /über uns, keep_query: false}}
          search: {path: "/search/{query}", redirect: "/find?q={query}"}
          photo: {match: {regex: '^/p/(\d+)-(?<size>\w+)$'}, redirect: "/photos/{size}/{1}.jpg"}"#,
    );
    for (target, expected) in [
        ("/old/a/b%20c/?x=1&y=%26", "/new/a/b%20c/?x=1&y=%26"),
        ("/old/a%2Fb@c", "/new/a%2Fb@c"),
        ("/secure/a%20b?x=1", "https://shop.test:8443/secure/a%20b?x=1"),
        ("/secure", "https://shop.test:8443/secure"),
        ("/moved/a?x", "http://www.shop.test:81/v2/a?x"),
        ("/private/a%20b?x=1&y=2", "/login?next=/private/a%2520b%3Fx%3D1%26y%3D2"),
        ("/help?x=1", "https://help.test/?from=shop&x=1#top"),
        ("/bare?x=1", "/%C3%BCber%20uns"),
        ("/search/a&b=c+d?page=2", "/find?q=a%26b%3Dc%2Bd&page=2"),
        ("/p/7-large", "/photos/large/7.jpg"),
    ] {
        assert_eq!(location(&gateway, target, &["Host: shop.test:81"]), expected, "{target}");
    }
    assert_eq!(location(&gateway, "/moved", &["X-Forwarded-Proto: https"]), "https://www.localhost/v2");
    assert_eq!([gateway.send("POST /old/a", &[], b"body").status, gateway.get("/secure").status], [308, 301]);
    assert_eq!(gateway.connect().write("GET /secure HTTP/1.0\r\n\r\n").message().unwrap().status, 400);
    let explained = output_of(&mut gateway.folder.command(BINARY, &["explain", "GET", "/old/a?key=hidden"]));
    assert!(explained.contains("redirect with 308 to /new/a?…") && !explained.contains("hidden"), "{explained}");
}

#[test]
fn a_request_cannot_lead_a_redirect_off_the_site_or_add_a_header() {
    let gateway = start(
        r#"
        routes:
          rest: {path: "/go/{*rest}", redirect: "/{rest}"}
          slash: {host: slash.test, redirect: "{path}/"}
          group: {match: {regex: '(?s)^/g(.*)$'}, host: group.test, redirect: "{1}"}
          other: {match: {regex: '^/o(.*)$'}, host: group.test, redirect: "https://shop.test{1}"}
          docs: {match: {regex: '^/d(.*)$'}, host: group.test, redirect: "/docs/{1}"}
          tenant: {path: "/t/{name}", redirect: "https://{name}.shop.test/"}"#,
    );
    for (host, target, expected) in [
        ("a", "/go//evil.test", "/evil.test"),
        ("a", "/go/\\evil.test", "/%5Cevil.test"),
        ("a", "/go/%2Fevil.test", "/%2Fevil.test"),
        ("a", "/go/a%0D%0ASet-Cookie:x", "/a%0D%0ASet-Cookie:x"),
        ("slash.test", "//evil.test", "/evil.test/"),
        ("group.test", "/g/%2Fevil.test", "/evil.test"),
        ("group.test", "/g/%09/evil.test", "/%09/evil.test"),
        ("group.test", "/ghttps:%5C%5Cevil.test", "/https:%5C%5Cevil.test"),
        ("group.test", "/g%0D%0AX:%201", "/%0D%0AX:%201"),
        ("group.test", "/o.evil.test", "https://shop.test/.evil.test"),
        ("group.test", "/o@evil.test", "https://shop.test/@evil.test"),
        ("group.test", "/d../admin", "400"),
        ("a", "/t/acme", "https://acme.shop.test/"),
        ("a", "/t/evil.test%23", "404"),
    ] {
        assert_eq!(location(&gateway, target, &[&format!("Host: {host}")]), expected, "{target}");
    }
}

#[test]
fn a_redirect_meets_its_routes_limits_and_header_edits() {
    let gateway = start(
        "
        rate_limits: {once: {rate: 1/day}}
        routes: {all: {redirect: /new, rate_limits: once, response_headers: {set: {Cache-Control: max-age=60}}}}",
    );
    let first = gateway.get("/");
    assert_eq!((first.status, first.header("cache-control"), gateway.get("/").status), (308, Some("max-age=60"), 429));
}
