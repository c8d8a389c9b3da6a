//! HTTP/1.1 through the gateway: framing, headers, connections that fail, and timeouts.

mod blame;
mod buffering;
mod credentials;
mod edits;
mod expectations;
mod framing;
mod heads;
mod large_answers;
mod one_request;
mod unix_sockets;

use crate::support::*;

#[test]
fn requests_and_answers_pass_whole_over_pooled_connections() {
    let upstream = Upstream::answering(|request| response(201, &["Set-Cookie: a=1", "Set-Cookie: b=2"], &request.body));
    let gateway = in_front_of(&upstream, "");
    let (mut wire, body) = (gateway.connect(), (0..3_000_000u32).map(|index| (index % 251) as u8).collect::<Vec<_>>());
    for length in [0, 1, 70_000, body.len()] {
        let answer = wire.send(
            "POST /a%2Fb?q=%20&q",
            &["Host: shop.test", "Traceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"],
            &body[..length],
        );
        assert!(answer.status == 201 && answer.body == body[..length]);
        assert_eq!(answer.all("set-cookie"), ["a=1", "b=2"]);
        assert_eq!(answer.header("x-request-id").unwrap().len(), 32);
        assert_eq!(answer.header("x-request-id"), upstream.last().header("x-request-id"));
    }
    let seen = upstream.last();
    assert_eq!(seen.first_line, "POST /a%2Fb?q=%20&q HTTP/1.1");
    let forwarded =
        ["host", "x-forwarded-host", "x-forwarded-for", "x-forwarded-proto"].map(|name| seen.header(name).unwrap());
    assert_eq!(forwarded, ["shop.test", "shop.test", "127.0.0.1", "http"]);
    assert!(seen.header("traceparent").unwrap().ends_with("b7ad6b7169203331-01"));
    assert_eq!(upstream.connections(), 1);
    assert_eq!(gateway.get_with("/", &["X-Request-Id: mine-1"]).header("x-request-id"), Some("mine-1"));
}

#[test]
fn a_connection_that_closes_as_it_is_reused_costs_a_get_nothing_and_never_repeats_a_post() {
    let seen = std::sync::Arc::new(parking_lot::Mutex::new(Vec::new()));
    let noted = seen.clone();
    let upstream = Upstream::scripted(move |wire, _| {
        noted.lock().push(wire.message().unwrap().first_line);
        wire.write(response(200, &[], "ok"));
        noted.lock().extend(wire.message().map(|request| request.first_line));
    });
    let gateway = in_front_of(&upstream, "");
    let mut wire = gateway.connect();
    assert_eq!([wire.get("/1").status, wire.get("/2").status], [200, 200]);
    assert_eq!(wire.send("POST /pay", &[], b"once").status, 502);
    assert_eq!(*seen.lock(), ["GET /1 HTTP/1.1", "GET /2 HTTP/1.1", "GET /2 HTTP/1.1", "POST /pay HTTP/1.1"]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn both_sides_have_nagles_delay_off() {
    let (upstream, folder) = (Upstream::named("a"), Folder::new());
    folder.write("tidegate.yaml", completed(&format!("routes: {{all: {{upstream: '{upstream}'}}}}")));
    let gateway = folder.launch(folder.command(BINARY, &["run"]));
    let mut wire = gateway.connect();
    wire.get("/");
    let connected = gateway.process.connections();
    assert_eq!(connected.iter().map(|socket| socket.nodelay().unwrap()).collect::<Vec<_>>(), [true, true]);
}

#[test]
fn framing_never_lets_a_second_request_through() {
    let upstream = Upstream::named("a");
    let gateway = in_front_of(&upstream, "");
    let hidden = "GET /hidden HTTP/1.1\r\nHost: x\r\n\r\n";
    let chunked = format!("{:x}\r\n{hidden}\r\n0\r\n\r\n", hidden.len());

    assert_eq!(gateway.send("GET /chunked", &["Transfer-Encoding: chunked"], chunked.as_bytes()).status, 200);
    assert_eq!(upstream.last().text(), hidden);
    assert_eq!(gateway.send("POST /named", &["Connection: content-length"], hidden.as_bytes()).status, 200);
    assert_eq!(upstream.last().text(), hidden);

    let mut wire = gateway.connect();
    wire.send(
        "POST /both",
        &["Content-Length: 40", "Transfer-Encoding: chunked"],
        format!("0\r\n\r\n{hidden}").as_bytes(),
    );
    assert_eq!(wire.until_closed(), "");
    assert_eq!(gateway.send("POST /two", &["Content-Length: 0", "Content-Length: 33"], hidden.as_bytes()).status, 400);
    assert_eq!(gateway.send("POST /coded", &["Transfer-Encoding: gzip, chunked"], chunked.as_bytes()).status, 501);
    assert!(upstream.requests().iter().all(|request| !request.first_line.contains("hidden")));
}

#[test]
fn answers_without_a_body_leave_the_connection_usable() {
    let upstream = Upstream::answering(|request| match &request.first_line[..8] {
        "HEAD /up" => b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n".to_vec(),
        "GET /204" => b"HTTP/1.1 204 No Content\r\n\r\n".to_vec(),
        "GET /304" => b"HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n".to_vec(),
        _ => response(200, &[], "hello"),
    });
    let gateway =
        start(&format!("routes: {{all: {{upstream: '{upstream}'}}, fixed: {{path: /fixed, respond: {{body: abc}}}}}}"));
    let mut wire = gateway.connect();
    assert_eq!(wire.send("HEAD /up", &[], b"").header("content-length"), Some("5"));
    assert_eq!(wire.send("HEAD /fixed", &[], b"").header("content-length"), Some("3"));
    assert_eq!([wire.get("/204").status, wire.get("/304").status], [204, 304]);
    assert_eq!((wire.get("/last").text(), upstream.connections()), ("hello".to_owned(), 1));
}

#[test]
fn only_an_admitted_request_is_told_to_continue() {
    let upstream = Upstream::named("a");
    let gateway = start(&format!(
        "rate_limits: {{one: {{rate: 1/h}}}}\nroutes: {{all: {{upstream: '{upstream}', rate_limits: one}}}}"
    ));
    let headers = ["Expect: 100-continue", "Content-Length: 4"];
    let mut wire = gateway.connect();
    assert_eq!(wire.send("POST /", &headers, b"").status, 100);
    assert_eq!(wire.write("data").message().unwrap().status, 200);
    assert_eq!(upstream.last().text(), "data");
    assert_eq!(wire.send("POST /", &headers, b"").status, 429);
}

#[test]
fn an_upstream_that_dies_mid_body_gives_a_broken_answer() {
    for start in ["Content-Length: 100\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"] {
        let upstream = Upstream::scripted(move |wire, _| {
            wire.message().unwrap();
            wire.write(format!("HTTP/1.1 200 OK\r\n{start}"));
            pause(50);
        });
        let gateway = in_front_of(&upstream, "");
        assert!(gateway.connect().begin("GET /", &[], b"").message().is_err());
        assert!(gateway.connect().write("GET / HTTP/1.0\r\n\r\n").message().is_err());
    }
}

#[test]
fn hop_by_hop_and_forged_headers_stop_at_the_gateway() {
    let upstream = Upstream::answering(|_| {
        response(200, &["Connection: X-Inner", "X-Inner: 1", "Keep-Alive: timeout=5", "X-Kept: 1"], "")
    });
    let gateway = in_front_of(&upstream, "");
    let stopped = [
        "Connection: X-Outer, X-Forwarded-For, Host, Upgrade",
        "X-Outer: 1",
        "Keep-Alive: 5",
        "Proxy-Authorization: secret",
        "TE: gzip",
        "Upgrade: h2c",
        "Forwarded: for=192.0.2.1",
        "X-Real-IP: 192.0.2.1",
        "X_Forwarded_For: 192.0.2.1",
        "Client-Cert: :AAAA:",
    ];
    let answer =
        gateway.get_with("/", &[&stopped[..], &["X-Forwarded-For: 192.0.2.1", "X-Forwarded-Proto: https"]].concat());
    let seen = upstream.last();
    for header in &stopped {
        assert_eq!(seen.header(header.split(':').next().unwrap()), None, "{header}");
    }
    assert_eq!(
        [seen.all("x-forwarded-for"), seen.all("x-forwarded-proto"), seen.all("host")],
        [["127.0.0.1"], ["http"], ["localhost"]]
    );
    assert_eq!(["x-inner", "keep-alive", "x-kept"].map(|name| answer.header(name)), [None, None, Some("1")]);
}

#[test]
fn a_trusted_proxy_keeps_its_say() {
    let upstream = Upstream::named("a");
    let gateway = in_front_of(&upstream, "trusted_proxies: 127.0.0.1");
    gateway.get_with(
        "/",
        &[
            "X-Forwarded-For: 192.0.2.1",
            "X-Forwarded-For: 192.0.2.2",
            "X-Forwarded-Proto: https",
            "Connection: X-Forwarded-Proto",
        ],
    );
    let seen = upstream.last();
    assert_eq!(
        [seen.all("x-forwarded-for"), seen.all("x-forwarded-proto")],
        [["192.0.2.1, 192.0.2.2, 127.0.0.1"], ["https"]]
    );
}

#[test]
fn failures_are_problems_that_name_no_address() {
    let (nobody, silent, garbled) =
        (Nobody::new(), Upstream::named("a"), Upstream::answering(|_| b"not HTTP\r\n\r\n".to_vec()));
    silent.hold(true);
    let gateway = start(&format!(
        "routes:
  refused: {{prefix: /refused, upstream: '{nobody}'}}
  silent: {{prefix: /silent, upstream: '{silent}', timeout: 100ms}}
  garbled: {{prefix: /garbled, upstream: '{garbled}'}}"
    ));
    for (path, status, error) in [
        ("/refused", 502, "connection_refused"),
        ("/silent", 504, "http_response_timeout"),
        ("/garbled", 502, "http_protocol_error"),
        ("/", 404, "destination_not_found"),
    ] {
        let answer = gateway.get(path);
        assert_eq!((answer.status, answer.header("content-type")), (status, Some("application/problem+json")));
        assert_eq!(answer.header("proxy-status").unwrap(), format!("tidegate; error={error}"));
        assert!(
            answer.json()["status"] == status
                && answer.json()["detail"].is_string()
                && !answer.text().contains("127.0")
        );
    }
    assert!(
        gateway.get_with("/refused", &["Accept: text/html,*/*"]).text().contains("<h1>This page is not answering</h1>")
    );
}

#[test]
fn time_spent_on_a_slow_client_is_not_the_upstreams() {
    let upstream = Upstream::named("a");
    let gateway = start(&format!("routes: {{all: {{upstream: '{upstream}', timeout: 500ms}}}}"));
    let mut wire = gateway.connect();
    wire.begin("POST /", &["Content-Length: 3"], b"");
    for byte in ["a", "b", "c"] {
        pause(400);
        wire.write(byte);
    }
    assert_eq!((wire.message().unwrap().status, upstream.last().text()), (200, "abc".to_owned()));
}

#[test]
fn a_body_over_the_routes_size_is_refused_however_it_is_framed() {
    let upstream = Upstream::named("a");
    let gateway = start(&format!("routes: {{all: {{upstream: '{upstream}', max_body_size: 1kB}}}}"));
    assert_eq!(gateway.send("POST /", &[], &[b'x'; 1000]).status, 200);
    assert_eq!(gateway.send("POST /", &[], &vec![b'x'; 5_000_000]).status, 413);
    let chunked = format!("3e9\r\n{}\r\n0\r\n\r\n", "x".repeat(1001));
    assert_eq!(gateway.send("POST /", &["Transfer-Encoding: chunked"], chunked.as_bytes()).status, 413);
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn header_edits_and_the_upstreams_own_host_apply() {
    let upstream = Upstream::answering(|_| response(200, &["Server: inner"], ""));
    let gateway = start(&format!(
        "
        upstreams: {{inner: {{servers: '{upstream}', host: inner.test}}}}
        request_id: false
        routes:
          all:
            upstream: inner
            request_headers: {{set: {{X-Team: blue}}, remove: Cookie}}
            response_headers: {{set: {{X-Frame-Options: DENY}}, remove: [Server]}}"
    ));
    let (answer, seen) = (gateway.get_with("/", &["X-Team: red", "Cookie: a=1"]), upstream.last());
    assert_eq!(
        (seen.all("x-team"), seen.header("cookie"), seen.header("host")),
        (vec!["blue"], None, Some("inner.test"))
    );
    assert_eq!(
        ["x-frame-options", "server", "x-request-id"].map(|name| answer.header(name)),
        [Some("DENY"), None, None]
    );
}

#[test]
fn a_connection_is_not_reused_once_its_keep_alive_timeout_has_nearly_passed() {
    for (hint, connections) in
        [("timeout=1, max=100", 2), ("max=5,Timeout = 1", 2), ("timeout=0", 2), ("timeout=600", 1), ("timeout=soon", 1)]
    {
        let upstream = Upstream::answering(move |_| response(200, &[&format!("Keep-Alive: {hint}")], ""));
        let gateway = in_front_of(&upstream, "");
        let mut wire = gateway.connect();
        wire.get("/");
        pause(550);
        assert_eq!(wire.send("POST /", &[], b"x").status, 200);
        assert_eq!(upstream.connections(), connections, "{hint}");
    }
}

#[test]
fn a_connection_is_not_reused_after_an_event_stream() {
    for (kind, connections) in [("text/event-stream; charset=utf-8", 2), ("text/plain", 1)] {
        let upstream = Upstream::scripted(move |wire, _| {
            while wire.message().is_ok() {
                wire.write(format!(
                    "HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n:\n\n\r\n0\r\n\r\n"
                ));
            }
        });
        let gateway = in_front_of(&upstream, "");
        let mut wire = gateway.connect();
        for _ in 0..2 {
            assert_eq!(wire.send("POST /", &[], b"x").status, 200);
        }
        assert_eq!(upstream.connections(), connections, "{kind}");
    }
}

#[test]
fn a_refusal_with_another_status_has_that_statuss_title() {
    let gateway = start(
        "rate_limits: {one: {rate: 1/h}}\nroutes: {all: {rate_limits: one, rate_limited_status: 401, respond: {}}}",
    );
    gateway.get("/");
    let problem = gateway.get("/").json();
    assert!(problem["status"] == 401 && problem["title"] == "Unauthorized", "{problem}");
    assert!(gateway.get_with("/", &["Accept: text/html"]).text().contains("401 Unauthorized"));
}
