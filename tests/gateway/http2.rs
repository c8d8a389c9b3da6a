//! HTTP/2 and gRPC, with real clients and a real server.

use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::retries::with_upstream;
use crate::support::*;

fn curl(url: &str, options: &[&str]) -> String {
    output_of(
        Command::new(program("curl")).args(["-sS", "--noproxy", "*", "--http2-prior-knowledge", url]).args(options),
    )
}

#[test]
#[ignore = "needs curl: run scripts/test"]
fn split_cookies_are_joined_and_set_cookies_stay_apart() {
    let upstream = Upstream::answering(|request| {
        response(200, &["Set-Cookie: a=1", "Set-Cookie: b=2", "Connection: keep-alive"], &request.body)
    });
    let gateway = in_front_of(&upstream, "");
    let answer = curl(
        &gateway.url("/x?y"),
        &["-i", "-H", "Cookie: a=1", "-H", "Cookie: b=2", "-H", "Host: shop.test", "-d", "sent"],
    );
    assert!(
        answer.starts_with("HTTP/2 200") && answer.matches("set-cookie").count() == 2 && answer.ends_with("sent"),
        "{answer}"
    );
    let seen = upstream.last();
    assert_eq!(
        (&*seen.first_line, seen.all("cookie"), seen.all("host")),
        ("POST /x?y HTTP/1.1", vec!["a=1; b=2"], vec!["shop.test"])
    );
}

#[test]
#[ignore = "needs h2load: run scripts/test"]
fn h2load_gets_exactly_the_quota_through_http2_on_both_sides() {
    let inner = start("clients: {max_streams: 8}\nroutes: {all: {respond: {body: hello}}}");
    let gateway = with_upstream(
        &format!("servers: '{}', protocol: http2, rate_limits: quota", inner.url("")),
        "rate_limits: {quota: {rate: 1500/day}}",
    );
    let report =
        output_of(Command::new(program("h2load")).args(["-n", "2000", "-c", "4", "-m", "50", &gateway.url("/")]));
    assert!(report.contains("1500 2xx, 0 3xx, 500 4xx, 0 5xx"), "{report}");
    assert!(inner.metric("connections", &[]) < 50.0);
}

#[test]
#[ignore = "needs curl: run scripts/test"]
fn a_broken_body_resets_its_stream() {
    let upstream = Upstream::scripted(|wire, _| {
        _ = wire
            .message()
            .and_then(|_| wire.try_write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n"))
    });
    assert!(curl(&in_front_of(&upstream, "").url("/"), &[]).contains("INTERNAL_ERROR"));
}

#[test]
#[ignore = "needs curl: run scripts/test"]
fn a_drain_lets_streams_finish() {
    let upstream = Upstream::named("late");
    let mut gateway = in_front_of(&upstream, "");
    let url = gateway.url("/");
    let client = std::thread::spawn(move || curl(&url, &["-H", "X-Delay: 3500"]));
    upstream.await_hits(1);
    gateway.signal(Signal::TERM);
    assert!(client.join().unwrap() == "late" && gateway.process.wait().success());
}

#[test]
#[ignore = "needs curl: run scripts/test"]
fn a_large_answer_arrives_whole_though_the_gateway_drains_meanwhile() {
    let body: String = (0..3_000_000).map(|number| format!("{number}\n")).collect();
    let sent = body.clone();
    let upstream = Upstream::answering(move |_| response(200, &[], &sent));
    let mut gateway = in_front_of(&upstream, "");
    let url = gateway.url("/");
    let client = std::thread::spawn(move || curl(&url, &["--limit-rate", "10M"]));
    upstream.await_hits(1);
    gateway.signal(Signal::TERM);
    assert!(client.join().unwrap() == body && gateway.process.wait().success());
}

#[tokio::test]
async fn hosts_must_agree_and_a_flood_of_resets_ends_only_its_own_connection() {
    let upstream = Upstream::named("a");
    let gateway = in_front_of(&upstream, "clients: {max_streams: 20}");
    let (mut sender, connection) =
        h2::client::handshake(tokio::net::TcpStream::connect(gateway.address).await.unwrap()).await.unwrap();
    let connection = tokio::spawn(connection);
    let request = http::Request::get("http://a.test/").header("host", "b.test").body(()).unwrap();
    assert_eq!(sender.send_request(request, true).unwrap().0.await.unwrap().status(), 400);
    assert_eq!(sender.current_max_send_streams(), 20);
    connection.abort();

    // Each stream is a HEADERS frame for GET http://a/ and then an RST_STREAM.
    let stream = |id: u32| {
        [
            &[0, 0, 6, 1, 5][..],
            &id.to_be_bytes(),
            &[0x82, 0x86, 0x84, 1, 1, b'a', 0, 0, 4, 3, 0],
            &id.to_be_bytes(),
            &[0, 0, 0, 8],
        ]
        .concat()
    };
    let mut flood = gateway.connect();
    flood.write(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0");
    _ = flood.try_write((0..2_000).flat_map(|index| stream(2 * index + 1)).collect::<Vec<u8>>());
    flood.until_closed();
    assert!(gateway.get("/").status == 200 && upstream.hits() < 100);
}

fn grpc_server() -> (Process, String) {
    let mut server = Process::spawn(
        Command::new(program("python"))
            .arg(format!("{ROOT}/tests/gateway/support/echo_server.py"))
            .stdout(Stdio::piped()),
    );
    let printed = collect(server.0.stdout.take().unwrap());
    eventually("the gRPC server starts", || !printed.lock().is_empty());
    let url = format!("http://127.0.0.1:{}", printed.lock().trim());
    (server, url)
}

fn grpcurl(gateway: &Gateway, method: &str, data: &str) -> Command {
    let mut command = Command::new(program("grpcurl"));
    command.current_dir(format!("{ROOT}/tests/gateway/support"));
    command.args([
        "-plaintext",
        "-v",
        "-proto",
        "echo.proto",
        "-d",
        data,
        &gateway.address.to_string(),
        &format!("test.Echo/{method}"),
    ]);
    command
}

fn call(gateway: &Gateway, method: &str) -> String {
    output_of(&mut grpcurl(gateway, method, r#"{"text": "ahoy"}"#))
}

#[test]
#[ignore = "needs grpcurl and Python: run scripts/test"]
fn grpc_passes_with_trailers_and_streams_both_ways_at_once() {
    let (_server, url) = grpc_server();
    let gateway = with_upstream(&format!("servers: '{url}', timeout: 2s"), "clients: {body_timeout: 300ms}");
    let answer = call(&gateway, "Once");
    assert!(answer.contains("ahoy") && answer.contains("echo-trailer: kept"), "{answer}");

    let mut client =
        Process(grpcurl(&gateway, "Each", "@").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let (mut input, echoed) = (client.0.stdin.take().unwrap(), collect(client.0.stdout.take().unwrap()));
    for word in ["port", "starboard", "aft"] {
        writeln!(input, r#"{{"text": "{word}"}}"#).unwrap();
        eventually("the echo comes while the stream is open", || echoed.lock().contains(word));
        pause(900);
    }
    drop(input);
    assert!(client.wait().success());
}

#[test]
#[ignore = "needs grpcurl and Python: run scripts/test"]
fn refusals_are_grpc_statuses_and_the_breaker_reads_them() {
    let (_server, url) = grpc_server();
    let gateway = with_upstream(
        &format!("servers: '{url}', protocol: http2, rate_limits: quota"),
        "rate_limits: {quota: {rate: 6/day}}\ncircuit_breakers: {service: {failure_threshold: 2}}",
    );
    for (method, code) in [
        ("Reject", "InvalidArgument"),
        ("Reject", "InvalidArgument"),
        ("Reject", "InvalidArgument"),
        ("FailLate", "Internal"),
        ("FailLate", "Internal"),
        ("FailLate", "Unavailable"),
        ("Once", "ResourceExhausted"),
    ] {
        let answer = call(&gateway, method);
        assert!(answer.contains(&format!("Code: {code}")), "{method}: {answer}");
    }
}
