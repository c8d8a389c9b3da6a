//! `response_cookies`, `success_headers` and `pass_request_headers`.

use crate::support::*;

#[test]
fn each_cookie_is_edited_and_its_value_is_left_alone() {
    let cookies = [
        (
            "a=1; Expires=Fri, 01 Jan 2038 00:00:00 GMT",
            "a=1; Expires=Fri, 01 Jan 2038 00:00:00 GMT; Secure; SameSite=Lax",
        ),
        ("b=path=/app/;PATH=/app/x;samesite=None; secure;", "b=path=/app/; PATH=/x; Secure; SameSite=Lax"),
        (
            "path=/app/; Path=/other; Domain=.App.test",
            "path=/app/; Path=/shop/other; Domain=shop.test; Secure; SameSite=Lax",
        ),
        ("secure=1; Domain=myapp.test; HttpOnly", "secure=1; Domain=myapp.test; HttpOnly; Secure; SameSite=Lax"),
    ];
    let lines = cookies.map(|(sent, _)| format!("Set-Cookie: {sent}"));
    let app = Upstream::answering(move |_| response(200, &lines.each_ref().map(String::as_str), ""));
    let gateway = start(&format!(
        "routes:
           all:
             upstream: {app}
             response_cookies:
               path: [{{from: /app/, to: /}}, {{from: /, to: /shop/}}]
               domain: {{from: app.test, to: shop.test}}
               attributes: [Secure, SameSite=Lax]"
    ));
    assert_eq!(gateway.get("/").all("set-cookie"), cookies.map(|(_, edited)| edited));
}

#[test]
fn success_headers_stay_off_errors() {
    let app = Upstream::named("app");
    let gateway = start(&format!(
        "routes: {{all: {{upstream: '{app}', max_body_size: 1, success_headers: {{set: {{Cache-Control: max-age=600}}}}}}}}"
    ));
    let is_kept = |answer: Message| answer.header("cache-control") == Some("max-age=600");
    let of_status = |status| is_kept(gateway.get_with("/", &[&format!("X-Status: {status}")]));
    assert_eq!([200, 302, 404, 500].map(of_status), [true, true, false, false]);
    assert!(!is_kept(gateway.send("POST /", &[], b"too long")));
}

#[test]
fn no_upstream_of_the_route_learns_about_the_client() {
    let (main, spare) = (Upstream::named("main"), Upstream::named("spare"));
    main.set_status(503);
    let gateway = start(&format!(
        "routes:
           all:
             upstream: {main}
             pass_request_headers: false
             request_headers: {{set: {{X-Key: k}}}}
             fallback: {{upstream: '{spare}'}}"
    ));
    assert_eq!(gateway.send("PUT /", &["Cookie: session=1", "User-Agent: test"], b"body").text(), "spare");
    for (upstream, expected) in [(main, "content-length host x-key"), (spare, "content-length host")] {
        let sent = upstream.last();
        let mut names: Vec<_> = sent.headers.iter().map(|(name, _)| name.as_str()).collect();
        names.sort_unstable();
        assert_eq!((names.join(" "), sent.text()), (expected.to_owned(), "body".to_owned()));
    }
}
