//! `redirect_to_https`.

use super::checked;
use crate::support::*;

const ROUTES: &str = "routes: {all: {respond: {body: served}}}";

fn location(gateway: &Gateway, line: &str, headers: &[&str]) -> String {
    let answer = gateway.send(line, headers, b"");
    assert_eq!(answer.status, 308, "{line}");
    answer.header("location").unwrap().to_owned()
}

#[test]
fn the_redirect_keeps_the_host_path_and_query_and_names_the_port_of_the_tls_listener() {
    let (folder, port) = (Folder::new(), free_port());
    Authority::new(&folder, "ca").issue("a", &["a.test"]);
    let tls = format!("{{address: 127.0.0.1:{port}, tls: {{cert: a.pem, key: a.key}}}}");
    let config = |to| format!("listen: [{{address: 127.0.0.1:0, redirect_to_https: {to}}}, {tls}]\n{ROUTES}");
    let gateway = folder.start(&config("true"));
    for (line, host, expected) in [
        ("GET /a%2Fb%0d%0a?c=d%20e&f", "A.test:8080", "a.test:PORT/a%2Fb%0d%0a?c=d%20e&f"),
        ("POST //other.test/", "a.test", "a.test:PORT//other.test/"),
        ("HEAD /", "[::1]:80", "[::1]:PORT/"),
        ("GET http://b.test?a", "a.test", "b.test:PORT/?a"),
    ] {
        let expected = format!("https://{}", expected.replace("PORT", &port.to_string()));
        assert_eq!(location(&gateway, line, &[&format!("Host: {host}")]), expected);
    }
    assert_eq!(gateway.get_with("/", &["Host: a.test@other.test"]).status, 400);
    assert_eq!(gateway.connect().write("GET / HTTP/1.0\r\n\r\n").message().unwrap().status, 400);

    let explained = output_of(&mut folder.command(BINARY, &["explain", "GET", "http://a.test/b?key=secret"]));
    assert!(explained.contains(&format!("308: the listener redirects to https://a.test:{port}/b,")), "{explained}");

    gateway.reload(&config("443"));
    eventually("the port changes", || location(&gateway, "GET /", &["Host: a.test"]) == "https://a.test/");
    gateway.reload(&config("false"));
    eventually("the redirect ends", || gateway.get("/").text() == "served");
}

#[test]
fn only_a_trusted_load_balancer_can_say_that_a_request_came_over_https() {
    let config = format!("listen: {{address: 127.0.0.1:0, redirect_to_https: true}}\n{ROUTES}");
    let gateway = start(&config);
    let claims = ["Host: a.test", "X-Forwarded-Proto: https", "X-Forwarded-Host: other.test"];
    assert_eq!(location(&gateway, "GET /", &claims), "https://a.test/");

    gateway.reload(&format!("{config}\ntrusted_proxies: 127.0.0.1"));
    assert_eq!(gateway.get_with("/", &claims).text(), "served");
    assert_eq!(location(&gateway, "GET /", &["Host: a.test", "X-Forwarded-Proto: http"]), "https://a.test/");
}

#[test]
fn a_challenge_that_is_not_the_gateways_own_reaches_the_upstream() {
    let (upstream, authority) = (Upstream::named("from the upstream"), Nobody::new());
    let acme = format!("acme: {{directory: 'https://{}/dir', accept_terms: true}}", authority.address());
    let gateway = in_front_of(&upstream, &acme);
    assert_eq!(gateway.get("/.well-known/acme-challenge/token").text(), "from the upstream");
}

#[test]
fn a_redirect_that_cannot_work_is_an_error() {
    for (listen, message) in [
        ("listen: {address: 8443, tls: acme, redirect_to_https: true}", "already serves HTTPS"),
        ("listen: {address: 8080, redirect_to_https: 70000}", "from 1 to 65535"),
        ("rate_limit_service: {listen: {address: 8081, redirect_to_https: true}}", "does not redirect"),
    ] {
        let output = checked(&format!("{}\n{listen}\n{ROUTES}", super::UNUSED_AUTHORITY));
        assert!(output.contains(message), "{message}: {output}");
    }
}

#[test]
fn a_route_that_only_a_redirecting_listener_serves_gets_a_warning() {
    let output = checked(
        "
listen: [{name: web, address: 8080, redirect_to_https: true}, {name: inner, address: 8081}]
routes:
  lost: {prefix: /lost, listeners: web, respond: {}}
  both: {listeners: [web, inner], respond: {}}",
    );
    assert!(output.contains("routes.lost.listeners: these listeners redirect") && !output.contains("both"), "{output}");
}
