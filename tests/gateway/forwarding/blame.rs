//! What one client does is not held against the upstream.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};

use crate::retries::with_upstream;
use crate::support::*;

/// One failure opens its breaker.
fn strict(upstream: &str) -> Gateway {
    with_upstream(&format!("servers: '{upstream}'"), "workers: 1\ncircuit_breakers: {service: {failure_threshold: 1}}")
}

#[track_caller]
fn assert_unblamed(gateway: &Gateway) {
    eventually("nothing is in flight", || gateway.status()["upstreams"]["service"]["servers"][0]["in_flight"] == 0);
    assert_eq!(gateway.metric("circuit_breaker_transitions_total", &["to=open"]), 0.0);
}

/// Closes its socket with data unread, which resets the connection.
fn resetting(script: impl Fn(&mut Wire) + Send + 'static) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            script(&mut Wire::on(stream.unwrap()));
        }
    });
    url
}

#[test]
fn an_early_answer_to_a_large_upload_reaches_the_client() {
    for answer in ["Content-Length: 9\r\n\r\ntoo large", "\r\ntoo large"] {
        let upstream = resetting(move |wire| {
            wire.head().unwrap();
            wire.bytes(100_000).unwrap();
            wire.write(format!("HTTP/1.1 413 Content Too Large\r\nConnection: close\r\n{answer}"));
        });
        let (gateway, body) = (strict(&upstream), vec![0; 8_000_000]);
        for _ in 0..20 {
            let answer = gateway.send("PUT /", &[], &body);
            assert_eq!((answer.status, &*answer.text()), (413, "too large"));
        }
        assert_unblamed(&gateway);
    }
}

#[test]
fn an_upload_that_is_cut_off_for_its_size_or_its_pace_is_no_failure() {
    let upstream = resetting(|wire| {
        wire.head().unwrap();
        wire.bytes(1).unwrap();
        pause(700);
    });
    let gateway = strict(&upstream);
    assert_eq!(gateway.send("POST /", &["Content-Length: 2"], b"a").status, 502);
    assert_eq!(gateway.send("POST /", &[], &vec![0; 50_000_000]).status, 502);
    assert_unblamed(&gateway);
    assert_eq!([(); 2].map(|()| gateway.send("POST /", &[], b"a").status), [502, 503]);
}

#[test]
fn an_upstream_that_gives_up_on_a_slow_reader_has_not_failed() {
    let (gave_up, has_given_up) = std::sync::mpsc::channel();
    let upstream = resetting(move |wire| {
        wire.head().unwrap();
        wire.0.get_ref().set_write_timeout(Some(Duration::from_millis(1_500))).unwrap();
        wire.write("HTTP/1.1 200 OK\r\nContent-Length: 9000000000\r\n\r\n");
        while wire.try_write([0; 65_536]).is_ok() {}
        gave_up.send(()).unwrap();
    });
    let gateway = strict(&upstream);
    let mut wire = gateway.connect();
    wire.begin("GET /", &[], b"").head().unwrap();
    has_given_up.recv().unwrap();
    _ = wire.0.read_to_end(&mut Vec::new());
    assert_unblamed(&gateway);
}

/// A gRPC server that does as each call's path says, and the `grpc-timeout`s that it was sent.
async fn grpc_server() -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, timeouts) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
    let noted = timeouts.clone();
    tokio::spawn(async move {
        let mut connection = h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        while let Some(Ok((request, respond))) = connection.accept().await {
            noted.lock().push(request.headers()["grpc-timeout"].to_str().unwrap().to_owned());
            tokio::spawn(answer_call(request.uri().path().to_owned(), respond));
        }
    });
    (url, timeouts)
}

async fn answer_call(path: String, mut respond: SendResponse<Bytes>) {
    let head = |status: &str| http::Response::builder().header("grpc-status", status).body(()).unwrap();
    match &*path {
        "/ok" => _ = respond.send_response(head("0"), true),
        "/exceeded" => _ = respond.send_response(head("4"), true),
        "/exceeded-in-trailers" => {
            let trailers = head("4").headers().clone();
            _ = respond.send_response(http::Response::new(()), false).and_then(|mut body| body.send_trailers(trailers));
        }
        "/cancelled" => respond.send_reset(h2::Reason::CANCEL),
        "/malformed" => respond.send_reset(h2::Reason::PROTOCOL_ERROR),
        _ => _ = std::future::poll_fn(|cx| respond.poll_reset(cx)).await,
    }
}

/// The call's `grpc-status`.
async fn call(gateway: &Gateway, path: &str, timeout: &str) -> String {
    let (mut sender, connection) =
        h2::client::handshake(TcpStream::connect(gateway.address).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::post(gateway.url(path))
        .header("content-type", "application/grpc")
        .header("grpc-timeout", timeout);
    let (head, mut body) = sender.send_request(request.body(()).unwrap(), true).unwrap().0.await.unwrap().into_parts();
    let trailers = body.trailers().await.unwrap().unwrap_or(head.headers);
    trailers["grpc-status"].to_str().unwrap().to_owned()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_callers_short_deadline_opens_no_breaker() {
    let (url, _) = grpc_server().await;
    let gateway = strict(&url);
    assert_eq!(call(&gateway, "/ok", "20S").await, "0");
    for path in ["/exceeded", "/exceeded-in-trailers", "/cancelled", "/silent"] {
        for timeout in ["1n", "1m", "45m"] {
            assert_eq!(call(&gateway, path, timeout).await, "4", "{path} {timeout}");
        }
    }
    assert_eq!(call(&gateway, "/malformed", "20S").await, "14");
    assert_unblamed(&gateway);
    // With time to spare, it is a deadline of the upstream's own that has passed.
    assert_eq!([call(&gateway, "/exceeded", "1H").await, call(&gateway, "/exceeded", "1H").await], ["4", "14"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn grpc_timeout_is_reduced_by_the_time_spent_in_the_gateway() {
    let (url, timeouts) = grpc_server().await;
    let gateway = start(&format!(
        "workers: 1\nroutes: {{all: {{upstream: '{url}', timeout: 2s, fallback: [{{upstream: '{url}', path: /ok}}]}}}}"
    ));
    // Without a body, a call may be a GET, which a fallback may repeat.
    let (mut sender, connection) =
        h2::client::handshake(TcpStream::connect(gateway.address).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::get(gateway.url("/silent"))
        .header("content-type", "application/grpc")
        .header("grpc-timeout", "1M");
    sender.send_request(request.body(()).unwrap(), true).unwrap().0.await.unwrap();
    let left: u64 = timeouts.lock()[1].strip_suffix('u').unwrap().parse().unwrap();
    assert!((30_000_000..=58_000_000).contains(&left), "{left}");
    assert_eq!(call(&gateway, "/ok", "99999999H").await, "0");
    assert_eq!(timeouts.lock()[2], "99999998H");
}
