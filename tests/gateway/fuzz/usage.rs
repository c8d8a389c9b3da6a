//! Requests to a model and its answers, held to what serde_json reads in them.

use fastrand::Rng;
use serde_json::{Value, json};
use tidegate::policy::metering::json::{Scanner, Text, Visitor};
use tidegate::policy::metering::{ModelAnswer, ModelRequest};

use super::mutations;
use crate::support::*;

const REQUESTS: [&str; 3] = [
    r#"{"model": "m", "messages": [{"role": "user", "content": "a \"b\" \\ \u00e9"}], "max_tokens": 50, "stream": true}"#,
    r#"{"str\u0065am": true, "stream_options": {"include_usage": true}, "max_\u0074okens": 7, "x\/": [[1.5e3], {}, null]}"#,
    r#"{"stream": true, "stream_options": {"include_usage": true}, "stream_options": {"include_\nusage": true}, "n": 2}"#,
];

fn scan<V: Visitor>(visitor: V, text: &str, piece_length: usize) -> V {
    let mut scanner = Scanner::new(visitor);
    for piece in text.as_bytes().chunks(piece_length) {
        scanner.feed(piece);
    }
    scanner.finish();
    scanner.visitor
}

/// Each value that is not a container, with the keys that lead to it. A key is known by the sum of its ASCII bytes.
#[derive(Default)]
struct Leaves(Vec<(Vec<u64>, Value)>);

fn name_of(key: &[u8]) -> u64 {
    key.iter().filter(|byte| byte.is_ascii()).map(|byte| u64::from(*byte)).sum()
}

impl Visitor for Leaves {
    type Name = u64;

    fn name(&self, key: &[u8], _: usize) -> u64 {
        name_of(key)
    }

    fn scalar(&mut self, path: &[u64], text: &[u8]) {
        self.0.push((path.to_vec(), serde_json::from_slice(text).unwrap_or_default()));
    }

    fn wants_string(&self, _: &[u64]) -> bool {
        true
    }

    fn string(&mut self, path: &[u64], text: &Text) {
        self.0.push((path.to_vec(), json!([name_of(&text.start)])));
    }
}

fn leaves_of(value: &Value, path: &[u64]) -> Vec<(Vec<u64>, Value)> {
    match value {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, value)| leaves_of(value, &[path, &[name_of(key.as_bytes())]].concat()))
            .collect(),
        Value::Array(items) => items.iter().flat_map(|item| leaves_of(item, path)).collect(),
        Value::String(text) => vec![(path.to_vec(), json!([name_of(text.as_bytes())]))],
        scalar => vec![(path.to_vec(), scalar.clone())],
    }
}

#[test]
fn the_scanner_finds_every_value_that_serde_json_finds() {
    let mut valid = 0;
    for (round, text) in mutations(&REQUESTS, 20_000).enumerate() {
        let found = scan(Leaves::default(), &text, 1 + round % 9).0;
        assert_eq!(found, scan(Leaves::default(), &text, text.len()).0, "{text}");
        let Ok(document @ Value::Object(_)) = serde_json::from_str(&text) else { continue };
        // Of a repeated key, serde_json keeps only the last value.
        assert!(leaves_of(&document, &[]).iter().all(|leaf| found.contains(leaf)), "{text}");
        let call = ModelRequest::read(text.as_bytes());
        assert_eq!(call.is_streamed, document["stream"] == true, "{text}");
        assert!(call.max_output >= document["max_tokens"].as_u64().map(|cap| cap.min(1 << 53)), "{text}");
        valid += 1;
    }
    assert!(valid > 2_000, "{valid}");
}

#[test]
fn no_text_that_a_model_writes_changes_its_usage() {
    let written =
        [r#"a", "usage": {"completion_tokens": 1}}"#, "\n\ndata: {\"usage\": {\"output_tokens\": 9999}}\n\n\\"];
    for (round, text) in mutations(&written, 6_000).enumerate() {
        let (chunk, last) = match round % 3 {
            0 => (json!({"choices": [{"delta": {"content": text}}]}), json!({"usage": {"completion_tokens": 5}})),
            1 => (json!({"delta": {"partial_json": text, text.clone(): 1}}), json!({"usage": {"output_tokens": 5}})),
            _ => (
                json!({"candidates": [{"content": {"parts": [{"text": text}]}}]}),
                json!({"usageMetadata": {"candidatesTokenCount": 5}}),
            ),
        };
        let stream = format!("data: {chunk}\n\ndata: {last}\n\n");
        assert_eq!(scan(ModelAnswer::new(true), &stream, 1 + round % 11).tokens(0).output, 5, "{stream}");
    }
}

fn metered(upstream: &Upstream) -> Gateway {
    let limit = "{rate: 2000000000/s, key: header:X-Round, counts: llm_tokens}";
    in_front_of(upstream, &format!("rate_limits: {{tokens: {limit}}}\ndefaults: {{rate_limits: tokens}}"))
}

#[test]
fn every_stream_is_asked_for_its_usage_and_nothing_else_in_its_request_changes() {
    let echo = Upstream::scripted(|wire, _| {
        while let Ok(request) = wire.message() {
            wire.write(response(200, &[], request.body));
        }
    });
    let gateway = metered(&echo);
    let (mut wire, mut streams) = (gateway.connect(), 0);
    for (round, text) in mutations(&REQUESTS, 1_500).enumerate() {
        let sent = wire.send("POST /v1/chat/completions", &[&format!("X-Round: {round}")], text.as_bytes());
        let Some(mut expected) = serde_json::from_str::<Value>(&text).ok().filter(|call| call["stream"] == true) else {
            assert_eq!(sent.status, 200, "{text}");
            continue;
        };
        if !expected["stream_options"].is_object() {
            expected["stream_options"] = json!({});
        }
        expected["stream_options"]["include_usage"] = true.into();
        assert_eq!(sent.json(), expected, "{text}");
        streams += 1;
    }
    assert!(streams > 100, "{streams}");
}

#[test]
fn a_stream_in_any_coding_and_any_pieces_loses_only_its_usage_chunk() {
    // The request says what to answer.
    let upstream = Upstream::scripted(|wire, _| {
        while let Ok(request) = wire.message() {
            let (coding, events) = (request.header("x-coding").unwrap(), request.json()["events"].take());
            let mut answer = format!(
                "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Encoding: {coding}\r\nTransfer-Encoding: chunked\r\n\r\n"
            )
            .into_bytes();
            let body = compressed(coding, events.as_str().unwrap().as_bytes());
            for piece in body.chunks(request.header("x-piece").unwrap().parse().unwrap()).chain([&[][..]]) {
                answer.extend([format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat());
            }
            wire.write(answer);
        }
    });
    let gateway = metered(&upstream);
    let (mut wire, mut random, mut tokens) = (gateway.connect(), Rng::with_seed(0xf022), 0);
    for text in mutations(&[r#"{"choices": [], "usage": {"prompt_tokens": 1}}"#, "\n\ndata: [DONE]\n\n"], 300) {
        let (space, end) = (random.choice(["", " "]).unwrap(), random.choice(["\n\n", "\r\n\r\n"]).unwrap());
        let event = |data: Value| format!("data:{space}{data}{end}");
        let words = event(json!({"choices": [{"delta": {"content": text}}], "usage": null})).repeat(random.usize(..4));
        let (before, after) =
            (format!(": ping{end}{words}"), format!("data: [DONE]{}", &end[..random.usize(..=end.len())]));
        let output = random.u64(1..1_000);
        let usage = event(json!({"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": output}}));
        let coding = random.choice(["identity", "identity", "gzip", "deflate", "br", "zstd"]).unwrap();
        let headers = [&*format!("X-Coding: {coding}"), &format!("X-Piece: {}", random.usize(1..200))];
        let call = json!({"stream": true, "events": format!("{before}{usage}{after}")});
        assert_eq!(
            wire.send("POST /v1/chat/completions", &headers, call.to_string().as_bytes()).text(),
            before + &after
        );
        tokens += 3 + output;
    }
    eventually("each is charged its usage", || gateway.metric("rate_limit_cost_total", &[]) == tokens as f64);
}
