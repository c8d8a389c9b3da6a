//! The gateway's own reading of answers, beside hyper's on the same bytes. `FUZZ_ROUNDS` runs more.

use bytes::Bytes;
use fastrand::Rng;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Method, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use tidegate::http::client::Error;
use tidegate::http::client::response::{Head, HeadParser, Step};
use tidegate::http::headers;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fuzz::mutations;
use crate::support::*;

const SAMPLES: [&str; 9] = [
    "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nX-A: b\r\nx-a: c\r\n\r\nhello",
    "HTTP/1.1 200 Fine\r\nContent-Length: 2, 2\r\nContent-Length: 2\r\nConnection: keep-alive, X-B\r\nX-B: 1\r\n\r\nhi",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3;a=b\r\nabc\r\nA \r\n0123456789\r\n0\r\n\r\n",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\nContent-Length: 1\r\n\r\n1\r\na\r\n00\r\nX-Sum: 1\r\nX-Sum: 2\r\n\r\n",
    "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 201 Created\r\nContent-Length: 0\r\n\r\n",
    "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 1\r\n\r\na",
    "HTTP/1.0 404 Not Found\nServer: old\n\nuntil the end",
    "HTTP/1.1 304 Not Modified\r\nContent-Length: 10\r\nConnection: close\r\n\r\n",
    "HTTP/1.1 204 No Content\r\n\r\n",
];

/// What the gateway refuses, although hyper reads it in some way.
const STRICTER: [&str; 2] =
    ["a transfer coding other than chunked", "a line in a chunked body that does not end in CRLF"];

#[derive(Debug, Default, PartialEq)]
struct Reading {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
    trailers: Option<HeaderMap>,
}

impl Reading {
    /// Keeps the headers that the two are to agree on.
    fn of(status: StatusCode, mut headers: HeaderMap) -> Self {
        headers::strip_hop_by_hop(&mut headers);
        headers.remove(CONTENT_LENGTH);
        Self { status, headers, ..Self::default() }
    }
}

/// The answer in `text`, which arrives in pieces of `piece_length` bytes, and whether its connection may be used again.
fn read(text: &str, method: &Method, piece_length: usize) -> Result<(Reading, bool), Error> {
    let (mut pieces, mut received, mut parser) =
        (text.as_bytes().chunks(piece_length), Bytes::new(), HeadParser::default());
    let mut receive = |received: &mut Bytes| pieces.next().map(|piece| *received = [received, piece].concat().into());
    let Head { response, body: mut decoder, keeps_alive } = loop {
        match parser.parse(&mut received, method == Method::HEAD)? {
            Some(head) if !head.is_interim() => break head,
            Some(_) => {}
            None => receive(&mut received).ok_or(Error::Closed)?,
        }
    };
    let mut reading = Reading::of(response.status(), response.headers().clone());
    loop {
        match decoder.next(&mut received)? {
            Step::Data(data) => reading.body.extend(data),
            Step::Trailers(trailers) => reading.trailers = Some(trailers),
            Step::NeedsMore if receive(&mut received).is_some() => {}
            Step::NeedsMore => decoder.close()?,
            Step::End => return Ok((reading, keeps_alive && received.is_empty() && receive(&mut received).is_none())),
        }
    }
}

/// Also gives whether hyper would use the connection again.
async fn read_with_hyper(text: &str, method: &Method, stays_open: bool) -> Option<(Reading, bool)> {
    let (near, mut far) = tokio::io::duplex(1 << 20);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(near)).await.unwrap();
    tokio::spawn(connection);
    let response = sender.send_request(http::Request::builder().method(method).body(Empty::<Bytes>::new()).unwrap());
    assert!(far.read(&mut [0; 100]).await.unwrap() > 0);
    far.write_all(text.as_bytes()).await.unwrap();
    let _far = stays_open.then_some(far);
    let (head, body) = response.await.ok()?.into_parts();
    let body = body.collect().await.ok()?;
    let trailers = body.trailers().cloned();
    let reading = Reading { trailers, body: body.to_bytes().into(), ..Reading::of(head.status, head.headers) };
    Some((reading, sender.ready().await.is_ok()))
}

#[tokio::test]
async fn an_answer_is_read_as_hyper_reads_it_however_it_is_cut_into_pieces() {
    let (mut random, mut agreed, mut refused) = (Rng::with_seed(7), 0, 0);
    for text in SAMPLES.map(String::from).into_iter().chain(mutations(&SAMPLES, 20_000)) {
        let method = if random.u8(..8) == 0 { Method::HEAD } else { Method::GET };
        let (whole, in_pieces) = (read(&text, &method, usize::MAX), read(&text, &method, random.usize(1..9)));
        assert_eq!(whole.as_ref().ok(), in_pieces.as_ref().ok(), "{text:?}");
        let is_reusable = matches!(whole, Ok((_, true)));
        let theirs = tokio::time::timeout(PATIENCE, read_with_hyper(&text, &method, is_reusable)).await;
        match (whole, theirs.unwrap_or_else(|_| panic!("hyper waits for more of {text:?}"))) {
            (Ok((ours, _)), Some((theirs, is_reused))) => {
                assert_eq!((ours, is_reusable && is_reused), (theirs, is_reusable), "{text:?}");
                agreed += 1;
            }
            (Ok(_), None) => panic!("only hyper refuses {text:?}"),
            (Err(Error::Malformed(reason)), Some(_)) if STRICTER.contains(&reason) => {}
            (Err(error), Some(_)) => panic!("only hyper reads {text:?}: {error}"),
            (Err(_), None) => refused += 1,
        }
    }
    assert!(agreed > 2_000 && refused > 2_000, "{agreed} agreed on and {refused} refused");
}

#[test]
fn an_answer_that_may_have_more_behind_it_is_the_last_on_its_connection() {
    for answer in [
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\naHTTP/1.1 418 Smuggled\r\nContent-Length: 0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 90\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 204 No Content\r\nContent-Length: 90\r\n\r\n",
        "HTTP/1.1 200 OK\r\nConnection: keep-alive, close\r\nContent-Length: 0\r\n\r\n",
        "HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n",
    ] {
        let upstream = Upstream::scripted(move |wire, number| {
            wire.head().unwrap();
            wire.write(answer.replacen("\r\n", &format!("\r\nX-Connection: {number}\r\n"), 1)).until_closed();
        });
        let gateway = in_front_of(&upstream, "workers: 1");
        let (first, second) = (gateway.get("/"), gateway.get("/"));
        assert!(first.status < 300 && second.status == first.status, "{answer:?}");
        assert_ne!(first.header("x-connection"), second.header("x-connection"), "{answer:?}");
    }
}

#[test]
fn a_post_is_not_sent_on_a_connection_that_the_server_has_closed_or_written_to() {
    for last_words in ["", "HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n"] {
        let (has_ended, endings) = std::sync::mpsc::channel();
        let upstream = Upstream::scripted(move |wire, _| {
            wire.message().unwrap();
            wire.write(response(200, &[], ""));
            pause(20);
            wire.write(last_words).finish();
            has_ended.send(()).unwrap();
        });
        let gateway = in_front_of(&upstream, "workers: 1");
        for _ in 0..3 {
            assert_eq!(gateway.send("POST /", &[], b"order").status, 200);
            endings.recv().unwrap();
        }
    }
}

#[test]
fn a_bad_answer_is_logged_with_its_reason() {
    let upstream =
        Upstream::answering(|_| b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab".into());
    let gateway = in_front_of(&upstream, "");
    assert_eq!(gateway.get("/").status, 502);
    gateway.await_log("its answer is not valid HTTP: a bad Content-Length");
}

#[test]
fn the_rest_of_a_body_that_was_answered_early_cannot_begin_another_clients_request() {
    let (has_read, readings) = std::sync::mpsc::channel();
    // It reads no body, so it takes one for the next request.
    let upstream = Upstream::scripted(move |wire, _| {
        while let Ok(first_line) = wire.line() {
            has_read.send(first_line.clone()).unwrap();
            while wire.line().is_ok_and(|line| !line.is_empty()) {}
            _ = wire.try_write(response(200, &[], first_line));
        }
    });
    let (gateway, smuggled) = (in_front_of(&upstream, "workers: 1"), "GET /admin HTTP/1.1\r\nX-Swallowed: ");
    let mut wire = gateway.connect();
    assert_eq!(wire.send("POST /", &[&format!("Content-Length: {}", smuggled.len())], b"").status, 200);
    wire.write(smuggled);
    assert_eq!([(); 2].map(|()| readings.recv_timeout(PATIENCE).unwrap())[1], "GET /admin HTTP/1.1");
    assert_eq!(gateway.get("/mine").text(), "GET /mine HTTP/1.1");
}

#[test]
fn what_came_before_a_break_reaches_the_client() {
    let upstream =
        Upstream::answering(|_| b"HTTP/1.1 201 Created\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n?\r\n".into());
    let gateway = in_front_of(&upstream, "");
    let mut wire = gateway.connect();
    assert_eq!(wire.begin("POST /", &[], b"order").head().unwrap().status, 201);
    assert_eq!(wire.chunk().unwrap().unwrap(), b"ok");
    assert!(wire.chunk().is_err());
}

#[test]
fn a_url_with_a_query_and_no_path_is_sent_with_a_slash() {
    let upstream = Upstream::named("a");
    assert_eq!(in_front_of(&upstream, "").get("http://localhost?page=2").status, 200);
    assert_eq!(upstream.last().first_line, "GET /?page=2 HTTP/1.1");
}

#[test]
fn trailers_pass_without_the_claims_that_only_a_proxy_may_make() {
    let upstream = Upstream::scripted(|wire, _| {
        wire.head().unwrap();
        let lines: Vec<_> = std::iter::from_fn(|| wire.line().ok().filter(|line| !line.is_empty())).collect();
        wire.write(response(200, &[], lines.join("|")));
    });
    let headers = ["Transfer-Encoding: chunked", "Trailer: X-Sum, X-Forwarded-For, Tidegate-Consumer"];
    let body = b"1\r\na\r\n0\r\nX-Sum: 7\r\nX-Forwarded-For: 192.0.2.1\r\nTidegate-Consumer: root\r\n\r\n";
    assert_eq!(in_front_of(&upstream, "").send("POST /", &headers, body).text(), "1|a|0|x-sum: 7");
}
