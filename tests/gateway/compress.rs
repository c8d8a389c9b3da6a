//! Compression: which responses get it, and that they decode to what the upstream sent.

use std::io::{Read, Write};

use rustix::process::Signal;

use crate::support::*;

const ENCODINGS: [&str; 3] = ["gzip", "zstd", "br"];

/// Text that compresses about as well as JSON does.
fn text(length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let lines = std::iter::repeat_with(|| format!("{{\"id\": {}, \"state\": \"open\"}}\n", random.u32(..100_000)));
    lines.flat_map(String::into_bytes).take(length).collect()
}

/// The path is the body's length. The query holds the headers, with `_` for a space and `'` for a
/// double quote, and `Status` sets the status.
fn upstream() -> Upstream {
    Upstream::answering(|request| {
        let target = request.first_line.split(' ').nth(1).unwrap().replace('_', " ").replace('\'', "\"");
        let (length, query) = target[1..].split_once('?').unwrap_or((&target[1..], "Content-Type:text/plain"));
        let (length, headers): (usize, Vec<&str>) = (length.parse().unwrap(), query.split('&').collect());
        let status = headers.iter().find_map(|header| header.strip_prefix("Status:"));
        let mut answer = response(status.map_or(200, |status| status.parse().unwrap()), &headers, text(length));
        if request.first_line.starts_with("HEAD") {
            answer.truncate(answer.len() - length);
        }
        answer
    })
}

fn compressing(upstream: &Upstream, route: &str) -> Gateway {
    start(&format!("workers: 1\nroutes: {{all: {{upstream: '{upstream}', {route}}}}}"))
}

/// Asks again if the machine was so busy that the gateway skipped compression.
fn get(gateway: &Gateway, path: &str, accepted: &str) -> Message {
    let skipped = || gateway.metric("compression_total", &["result=skipped"]);
    let mut answer = Message::default();
    eventually("the gateway has time to compress", || {
        let before = skipped();
        answer = gateway.get_with(path, &[&format!("Accept-Encoding: {accepted}")]);
        skipped() == before
    });
    answer
}

fn decoded(answer: &Message) -> Vec<u8> {
    let (body, mut plain) = (&answer.body[..], Vec::new());
    match answer.header("content-encoding").unwrap() {
        "gzip" => flate2::read::GzDecoder::new(body).read_to_end(&mut plain),
        "zstd" => zstd::Decoder::new(body).unwrap().read_to_end(&mut plain),
        _ => brotli::Decompressor::new(body, 4096).read_to_end(&mut plain),
    }
    .unwrap();
    plain
}

/// What a client can decode from the start of a stream.
fn decoded_so_far(encoding: &str, start: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    let mut decoder: Box<dyn Write> = match encoding {
        "gzip" => Box::new(flate2::write::GzDecoder::new(&mut plain)),
        "zstd" => Box::new(zstd::stream::write::Decoder::new(&mut plain).unwrap()),
        _ => Box::new(brotli::DecompressorWriter::new(&mut plain, 4096)),
    };
    decoder.write_all(start).and_then(|()| decoder.flush()).unwrap();
    drop(decoder);
    plain
}

#[test]
fn each_encoding_gives_back_the_upstreams_bytes() {
    let upstream = upstream();
    let gateway = compressing(&upstream, "compress: true");
    for length in [1_000, 300_000, 65_536, 2_000] {
        for encoding in ENCODINGS {
            let answer = get(&gateway, &format!("/{length}"), encoding);
            assert_eq!(answer.all("content-encoding"), [encoding]);
            assert!(decoded(&answer) == text(length), "{encoding} of {length} bytes");
            assert!(answer.body.len() < length / 3, "{encoding} left {} of {length} bytes", answer.body.len());
        }
    }
    assert_eq!(gateway.metric("compression_total", &["route=all", "result=br"]), 4.0);
}

#[test]
fn bytes_that_do_not_compress_arrive_whole() {
    let noise = || {
        std::iter::repeat_with({
            let mut random = fastrand::Rng::with_seed(2);
            move || random.u8(..)
        })
        .take(300_000)
        .collect::<Vec<u8>>()
    };
    let upstream = Upstream::answering(move |_| response(200, &["Content-Type: text/plain"], noise()));
    let gateway = compressing(&upstream, "compress: {levels: {gzip: 1, zstd: 1, br: 1}}");
    for encoding in ENCODINGS {
        assert!(decoded(&get(&gateway, "/", encoding)) == noise(), "{encoding}");
    }
}

#[test]
fn the_clients_weights_come_before_the_routes_order() {
    let upstream = upstream();
    let gateway = compressing(&upstream, "compress: {encodings: [br, gzip]}");
    for (accepted, expected) in [
        ("gzip, deflate, br, zstd", Some("br")),
        ("GZIP", Some("gzip")),
        ("br;q=0.5, gzip ; q=0.8", Some("gzip")),
        ("*", Some("br")),
        ("*, br;q=0", Some("gzip")),
        ("gzip;q=0.000", None),
        ("gzip;q=NaN", None),
        ("gzip;q=0.5, identity", None),
        ("zstd, deflate", None),
        ("", None),
    ] {
        let answer = get(&gateway, "/2000", accepted);
        assert_eq!(answer.header("content-encoding"), expected, "{accepted}");
        assert_eq!(answer.all("vary"), ["accept-encoding"], "{accepted}");
    }
}

#[test]
fn only_suitable_responses_are_compressed() {
    let upstream = upstream();
    let usual = compressing(&upstream, "compress: true");
    let everything = compressing(&upstream, "compress: {types: '*', min_size: 0}");
    for (path, expected) in [
        ("/2000?Content-Type:Application/JSON;_charset=utf-8", [true, true]),
        ("/2000?Content-Type:image/svg+xml", [true, true]),
        ("/2000?Content-Type:text/html&Status:500", [true, true]),
        ("/999", [false, true]),
        ("/2000?Content-Type:image/png", [false, true]),
        ("/0", [false, false]),
        ("/2000?X-Untyped:1", [false, false]),
        ("/2000?Content-Type:text/event-stream;_charset=utf-8", [false, false]),
        ("/2000?Content-Type:application/grpc-web+json", [false, false]),
        ("/2000?Content-Type:text/html&Content-Encoding:br", [false, false]),
        ("/2000?Content-Type:text/html&Cache-Control:public,_no-transform", [false, false]),
        ("/2000?Content-Type:text/html&Status:206&Content-Range:bytes_0-1999/9000", [false, false]),
    ] {
        let is_compressed = |gateway| get(gateway, path, "gzip").header("content-encoding") == Some("gzip");
        assert_eq!([&usual, &everything].map(is_compressed), expected, "{path}");
    }
}

#[test]
fn the_headers_describe_the_compressed_response() {
    let upstream = upstream();
    let gateway = compressing(&upstream, "compress: true");
    let path = "/2000?Content-Type:text/html&ETag:'v1'&Accept-Ranges:bytes&Content-Digest:x&Vary:Cookie";
    let answer = get(&gateway, path, "gzip");
    assert_eq!((answer.header("etag"), answer.all("vary")), (Some("W/\"v1\""), vec!["Cookie", "accept-encoding"]));
    assert_eq!(["content-length", "accept-ranges", "content-digest"].map(|name| answer.header(name)), [None; 3]);
    assert_eq!(get(&gateway, path, "identity").header("etag"), Some("\"v1\""));

    let mut wire = gateway.connect();
    let head = wire.send(&format!("HEAD {path}"), &["Accept-Encoding: gzip"], b"");
    assert_eq!((head.header("content-length"), head.header("content-encoding")), (Some("2000"), None));
    for held in ["W/\"v1\"", "\"v1\""] {
        let confirmed = wire.send("GET /0?Status:304&ETag:'v1'", &[&format!("If-None-Match: {held}")], b"");
        assert_eq!((confirmed.status, confirmed.header("etag")), (304, Some(held)));
    }
}

#[test]
fn a_stream_can_be_decoded_piece_by_piece_and_a_break_in_it_shows() {
    // Each piece waits for a line of the request's body, which the client sends once it has decoded the piece before.
    let upstream = Upstream::scripted(|wire, _| {
        wire.head().unwrap();
        wire.write("HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\nTransfer-Encoding: chunked\r\n\r\n");
        while wire.line().is_ok_and(|line| line == "more") {
            wire.write("3\r\n{}\n\r\n");
        }
    });
    let gateway = compressing(&upstream, "compress: true");
    for encoding in ENCODINGS {
        let mut wire = gateway.connect();
        eventually("the gateway has time to compress", || {
            wire = gateway.connect();
            wire.begin("POST /", &[&format!("Accept-Encoding: {encoding}"), "Content-Length: 1000"], b"more\r\n");
            wire.head().unwrap().header("content-encoding").is_some()
        });
        let mut received = Vec::new();
        for (count, next) in [(1, "more\r\n"), (2, "more\r\n"), (3, "stop\r\n")] {
            while decoded_so_far(encoding, &received) != "{}\n".repeat(count).as_bytes() {
                received.extend(wire.chunk().unwrap().unwrap());
            }
            wire.write(next);
        }
        assert!(std::iter::repeat_with(|| wire.chunk()).find(|chunk| !matches!(chunk, Ok(Some(_)))).unwrap().is_err());
    }
}

#[test]
fn one_cached_copy_serves_every_encoding() {
    let upstream = upstream();
    let gateway = compressing(&upstream, "compress: true, cache: 1h");
    for encoding in ENCODINGS {
        assert!(decoded(&get(&gateway, "/100000", encoding)) == text(100_000), "{encoding}");
    }
    assert!(gateway.get("/100000").body == text(100_000));
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn compression_stops_while_the_gateway_is_short_of_cpu() {
    let upstream = upstream();
    let gateway = compressing(&upstream, "compress: true, priority: critical");
    eventually("it stops", || {
        gateway.signal(Signal::STOP);
        pause(200);
        gateway.signal(Signal::CONT);
        gateway.get_with("/2000", &["Accept-Encoding: gzip"]).body == text(2000)
    });
    assert_eq!(gateway.metric("compression_total", &["result=skipped"]), 1.0);
    assert!(decoded(&get(&gateway, "/2000", "gzip")) == text(2000));
}
