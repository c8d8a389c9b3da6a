//! Forward auth, against a service that does as it is told.

use super::*;

/// The cookie `session` says what to answer.
fn service() -> Upstream {
    Upstream::answering(|request| match request.header("cookie").unwrap_or_default() {
        "session=ann" => response(
            202,
            &["X-Forwarded-User: ann", "X-Groups: staff,admins", "X-Private: 1", "Set-Cookie: a=1", "Set-Cookie: b=2"],
            "",
        ),
        "session=nameless" => response(200, &[], "ok"),
        "session=old" => response(302, &["Location: /login?next=1", "Set-Cookie: state=1"], ""),
        "session=banned" => response(403, &["Content-Type: text/plain"], "banned"),
        _ => response(401, &[], "who?"),
    })
}

fn behind(service: &impl std::fmt::Display, upstream: &Upstream, more: &str) -> Gateway {
    start(&format!(
        "auth: {{sso: {{forward: {{url: '{service}/check?app=1', headers: [X-Forwarded-User, X-Groups], {more}}}}}}}
access_log: access.log
routes:
  all: {{upstream: '{upstream}', auth: sso, fallback: [respond: {{body: fallback}}]}}
  admin: {{prefix: /admin, upstream: '{upstream}', auth: sso, require: {{X-Groups: admins}}}}
  open: {{prefix: /open, upstream: '{upstream}'}}"
    ))
}

#[test]
fn the_service_is_told_the_real_request_and_only_it_can_set_its_headers() {
    let (service, upstream) = (service(), Upstream::named("shop"));
    let gateway = behind(&service, &upstream, "");
    let forged = [
        "X-Groups: root",
        "X_Groups: root",
        "X-Forwarded-User: root",
        "X-Forwarded-Uri: /root",
        "X-Original-URL: http://root/",
        "X_Original_URL: http://root/",
        "Connection: X-Groups",
        "If-None-Match: *",
    ];
    let answer = gateway.send("POST /admin/a?b=1", &[&["Cookie: session=ann"], &forged[..]].concat(), b"order");
    assert_eq!((answer.status, answer.all("set-cookie")), (200, vec!["a=1", "b=2"]));

    let asked = service.last();
    assert_eq!(
        (&*asked.first_line, asked.body.len(), asked.header("if-none-match")),
        ("GET /check?app=1 HTTP/1.1", 0, None)
    );
    assert_eq!(
        ["x-forwarded-method", "x-forwarded-uri", "x-original-url"].map(|name| asked.all(name).concat()),
        ["POST", "/admin/a?b=1", "http://localhost/admin/a?b=1"]
    );
    let sent = upstream.last();
    assert_eq!(
        ["x-forwarded-user", "x-groups", "tidegate-consumer", "x-private"].map(|name| sent.all(name).concat()),
        ["ann", "staff,admins", "ann", ""]
    );
    assert_eq!(sent.body, b"order");

    for (path, status) in [("/", 200), ("/open", 200), ("/admin", 403)] {
        assert_eq!(gateway.get_with(path, &[&["Cookie: session=nameless"], &forged[..3]].concat()).status, status);
    }
    let received = [service.requests(), upstream.requests()[1..].to_vec()].concat();
    assert!(!format!("{received:?}").contains("root"), "{received:?}");
}

#[test]
fn a_websocket_is_checked_with_a_plain_request() {
    let service = service();
    let upstream =
        Upstream::answering(|_| b"HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n".into());
    let gateway = behind(&service, &upstream, "");
    let upgrade = ["Connection: upgrade", "Upgrade: websocket", "Cookie: session=ann"];
    assert_eq!([2, 3].map(|count| gateway.get_with("/", &upgrade[..count]).status), [401, 101]);
    assert_eq!(service.last().header("upgrade"), None);
}

#[test]
fn its_refusals_and_redirects_reach_the_client() {
    let (service, upstream) = (service(), Upstream::named("shop"));
    let gateway = behind(&service, &upstream, "sign_in: /oauth2/start");
    let redirect = gateway.get_with("/", &["Cookie: session=old"]);
    assert_eq!(redirect.status, 302);
    assert_eq!(["location", "set-cookie"].map(|name| redirect.all(name).concat()), ["/login?next=1", "state=1"]);
    let banned = gateway.get_with("/", &["Cookie: session=banned"]);
    assert_eq!((banned.status, &*banned.text()), (403, "banned"));
    let script = gateway.get("/");
    assert_eq!((script.status, script.header("www-authenticate").is_some()), (401, true));
    let page = gateway.get_with("/a?b=1&c=2", &["Accept: text/html,*/*"]);
    assert_eq!(page.header("location"), Some("/oauth2/start?rd=http%3A%2F%2Flocalhost%2Fa%3Fb%3D1%26c%3D2"));
    assert_eq!(gateway.send("HEAD /", &[], b"").status, 401);

    assert_eq!(upstream.hits(), 0);
    assert!(
        logged(&gateway, 5).iter().all(|line| line["outcome"] == "denied" && line["reason"] == "refused_by_service")
    );
}

#[test]
fn it_fails_closed_under_a_timeout_and_a_breaker() {
    let (service, upstream) = (service(), Upstream::named("shop"));
    let ann = ["Cookie: session=ann"];
    assert_eq!(behind(&Nobody::new(), &upstream, "").get_with("/", &ann).status, 503);

    let gateway = behind(&service, &upstream, "timeout: 2s, circuit_breaker: {failure_threshold: 3, timeout: 3s}");
    assert_eq!(gateway.statuses(20, "/", &[]), [401; 20]);
    service.hold(true);
    let mut leaver = gateway.connect();
    leaver.begin("GET /", &ann, b"");
    service.await_hits(21);
    leaver.finish();
    assert_eq!(gateway.get_with("/", &ann).status, 503);
    assert!(logged(&gateway, 22).iter().any(|line| line["error"] == "client_left"));

    service.hold(false);
    service.set_status(500);
    assert_eq!(gateway.statuses(10, "/", &ann), [503; 10]);
    assert!(refusals(&gateway, "service_breaker_open") > 0.0 && service.hits() < 30);
    assert_eq!(upstream.hits(), 0);
    service.set_status(200);
    eventually("the breaker closes", || gateway.get_with("/", &ann).text() == "shop");
}
