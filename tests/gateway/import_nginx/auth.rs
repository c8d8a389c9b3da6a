//! `auth_basic` and `auth_request`.

use super::server;
use crate::support::*;

/// `ann` with the password `secret`, and then with a wrong one.
const ANN: &str = "Authorization: Basic YW5uOnNlY3JldA==";
const IMPOSTOR: &str = "Authorization: Basic YW5uOndyb25n";

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn passwords_let_the_same_people_in() {
    let pair = server(
        r#"auth_basic "Staff only"; auth_basic_user_file users; proxy_set_header X-Tenant $remote_user;
        location /staff { proxy_pass http://@APP@; }
        location /open { auth_basic off; proxy_set_header X-Tenant ""; proxy_pass http://@APP@; }
        location /either { satisfy any; allow 127.0.0.2; deny all; proxy_set_header X-Tenant ""; proxy_pass http://@APP@; }
        location /both { allow 127.0.0.2; deny all; proxy_pass http://@APP@; }"#,
    );
    let run = |from, header| ["/staff", "/open", "/either", "/both"].map(|path| pair.run(1, from, path, &[header])[0]);
    assert_eq!([run(1, IMPOSTOR), run(1, ANN)], [[401, 200, 401, 403], [200, 200, 200, 403]]);
    assert_eq!([run(2, "X-Tenant: ann"), run(2, ANN)], [[401, 200, 200, 401], [200; 4]]);
    assert_eq!(pair.upstreams[0].last().header("x-tenant"), Some("ann"));
    assert!(pair.gateway.get("/staff").header("www-authenticate").unwrap().starts_with(r#"Basic realm="Staff only""#));
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn an_auth_service_is_asked_the_same_question() {
    let service = Upstream::answering(|request| match request.header("cookie") {
        Some("session=ann") => response(200, &["X-Auth-User: ann"], ""),
        Some("session=anonymous") => response(204, &[], ""),
        Some(_) => response(403, &[], ""),
        None => response(401, &[], ""),
    });
    let pair = server(&format!(
        "location = /check {{ internal; proxy_pass {service}/verify?group=staff; proxy_pass_request_body off;
             proxy_set_header Content-Length ''; proxy_set_header X-Original-URI $request_uri;
             proxy_set_header X-Forwarded-Ssl on; }}
         location /pages {{ auth_request /check; error_page 401 = @sign_in; proxy_pass http://@APP@; }}
         location @sign_in {{ return 302 $scheme://$http_host/start?rd=$request_uri; }}
         location / {{ auth_request /check; auth_request_set $user $upstream_http_x_auth_user;
             proxy_set_header X-Tenant $user; proxy_pass http://@APP@; }}"
    ));
    let cookies = ["Accept: */*", "Cookie: session=bob", "Cookie: session=anonymous", "Cookie: session=ann"];
    let forged = |cookie| pair.agree(1, "POST /a?b=1", &[cookie, "X-Tenant: root", "X-Auth-User: root"], b"body");
    assert_eq!(cookies.map(forged), [401, 403, 200, 200]);
    assert_eq!(pair.upstreams[0].last().header("x-tenant"), Some("ann"));
    assert_eq!(service.hits(), 8);
    for question in service.requests() {
        assert!(question.first_line.starts_with("GET /verify?group=staff "), "{}", question.first_line);
        assert_eq!(question.header("x-original-uri"), Some("/a?b=1"));
    }
    assert_eq!(pair.run(1, 1, "/check", &[]), [404]);
    for address in pair.addresses() {
        let answer = Wire::to(address).send("GET /pages", &["Accept: text/html"], b"");
        assert!(answer.status == 302 && answer.header("location").unwrap().contains("/start?rd="), "{answer:?}");
    }
}
