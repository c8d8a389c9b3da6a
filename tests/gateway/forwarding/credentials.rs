//! One party's credentials never reach or serve another.

use crate::retries::with_upstream;
use crate::support::*;

#[test]
fn a_routes_set_headers_reach_its_main_target_alone() {
    let [main, spare, part] =
        [(); 3].map(|()| Upstream::answering(|_| response(200, &["Content-Type: application/json"], "{}")));
    let gateway = start(&format!(
        "
        upstreams: {{spare: {{servers: '{spare}', request_headers: {{set: {{X-Key: of-spare}}, remove: X-Debug}}}}}}
        routes:
          all:
            upstream: {main}
            request_headers: {{set: {{X-Key: of-main, X-Role: guest, Host: main.test}}, remove: Cookie}}
            parts: {{extra: {{upstream: '{part}', timeout: 20s}}}}
            fallback: [upstream: spare]"
    ));
    let sent = ["Cookie: a=1", "X-Role: admin", "X-Debug: 1"];
    gateway.get_with("/", &sent);
    let seen = |upstream: &Upstream| {
        ["x-key", "x-role", "cookie", "x-debug", "host"].map(|name| upstream.last().all(name).join(","))
    };
    assert_eq!(seen(&main), ["of-main", "guest", "", "1", "main.test"]);
    assert_eq!(seen(&part), ["", "", "", "1", "localhost"]);
    main.set_status(500);
    gateway.get_with("/", &sent);
    assert_eq!(seen(&spare), ["of-spare", "", "", "", "localhost"]);

    gateway.send("TRACE /", &[], b"");
    for upstream in [&main, &spare] {
        assert_eq!((&*upstream.last().first_line, upstream.last().header("x-key")), ("TRACE / HTTP/1.1", None));
    }
}

#[test]
fn health_checks_carry_the_upstreams_own_headers() {
    let upstream = Upstream::named("a");
    let _gateway = with_upstream(
        &format!("servers: '{upstream}', health_check: {{path: /up}}, request_headers: {{set: {{X-Key: k}}}}"),
        "",
    );
    upstream.await_hits(1);
    assert_eq!((&*upstream.last().first_line, upstream.last().header("x-key")), ("GET /up HTTP/1.1", Some("k")));
}

/// Signs in a connection in two steps, which must both come on it.
fn signing_in() -> Upstream {
    Upstream::scripted(|wire, _| {
        let (mut is_challenged, mut user) = (false, None);
        while let Ok(request) = wire.message() {
            match request.all("authorization").last().and_then(|value| value.split_once(' ')) {
                Some((_, "hello")) => is_challenged = true,
                Some((_, name)) if is_challenged => user = Some(name.to_owned()),
                _ => {}
            }
            wire.write(user.as_ref().map_or(response(401, &[], ""), |user| response(200, &[], user)));
        }
    })
}

#[test]
fn a_signed_in_connection_serves_its_own_client_and_no_other() {
    let servers = [signing_in(), signing_in()];
    let gateway = with_upstream(&format!("servers: ['{}', '{}']", servers[0], servers[1]), "workers: 1");
    let mut clients =
        ["NTLM", "ntlm", "Negotiate", "NEGOTIATE", "Kerberos", "Nego2"].map(|scheme| (scheme, gateway.connect()));
    for (scheme, wire) in &mut clients {
        assert_eq!(wire.send("GET /", &[&format!("Authorization: {scheme} hello")], b"").status, 401);
    }
    for (scheme, wire) in &mut clients {
        let credentials = ["Authorization: Basic x", &format!("Authorization: {scheme} user-of-{scheme}")];
        assert_eq!(wire.send("GET /", &credentials, b"").status, 200, "{scheme}");
    }
    assert_eq!(gateway.statuses(8, "/", &[]), [401; 8]);
    for (scheme, wire) in &mut clients {
        assert_eq!(wire.get("/").text(), format!("user-of-{scheme}"));
    }
    drop(clients);
    eventually("the clients are gone", || gateway.metric("connections", &[]) == 0.0);
    assert_eq!(gateway.statuses(8, "/", &[]), [401; 8]);
}

#[test]
fn clients_that_share_a_load_balancers_connection_do_not_share_a_sign_in() {
    let upstream = signing_in();
    let gateway = in_front_of(&upstream, "trusted_proxies: 127.0.0.1");
    let (mut wire, ann) = (gateway.connect(), "X-Forwarded-For: 192.0.2.1");
    wire.send("GET /", &[ann, "Authorization: NTLM hello"], b"");
    wire.send("GET /", &[ann, "Authorization: NTLM ann"], b"");
    assert_eq!(wire.send("GET /", &["X-Forwarded-For: 192.0.2.2"], b"").status, 401);
    assert_eq!(wire.send("GET /", &[ann], b"").text(), "ann");
}

#[test]
fn a_sign_in_outlasts_an_answer_that_comes_before_the_body() {
    let (has_read, readings) = std::sync::mpsc::channel();
    let upstream = Upstream::scripted(move |wire, number| {
        while let Ok(request) = wire.head() {
            wire.write(response(401, &[], number.to_string()));
            wire.bytes(request.header("content-length").map_or(0, |length| length.parse().unwrap())).unwrap();
            _ = has_read.send(());
        }
    });
    let gateway = in_front_of(&upstream, "");
    let mut wire = gateway.connect();
    let first = wire.send("POST /", &["Authorization: NTLM hello", "Content-Length: 4"], b"");
    wire.write("body");
    readings.recv_timeout(PATIENCE).unwrap();
    assert_eq!(wire.get("/").text(), first.text());
}

#[test]
fn other_credentials_share_connections() {
    let upstream = Upstream::named("a");
    let gateway = in_front_of(&upstream, "workers: 1");
    for credentials in ["Bearer a", "Basic YTpi", "Token c"] {
        gateway.get_with("/", &[&format!("Authorization: {credentials}")]);
    }
    assert_eq!(upstream.connections(), 1);
}
