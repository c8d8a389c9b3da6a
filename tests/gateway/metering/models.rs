//! A model's tokens.

use super::*;

const TOKENS: &str = "rate: 1000000/366d, counts: llm_tokens";
const ALL: u64 = 1_000_000;

#[test]
fn the_reported_usage_is_charged_whole_or_streamed_in_any_coding() {
    let model = model();
    let gateway = start(&config(&model, TOKENS, ""));
    let mut expected = ALL;
    for coding in ["identity", "gzip", "deflate", "br", "zstd"] {
        let header = format!("X-Coding: {coding}");
        let whole = chat(&gateway, json!({"max_tokens": 500, "tokens": 20}), &[&header]);
        assert_eq!(whole.header("content-encoding"), Some(coding));

        let asking = chat(
            &gateway,
            json!({"tokens": 30, "stream": true, "stream_options": {"include_usage": true}}),
            &[&header],
        );
        assert_eq!(asking.header("content-encoding"), Some(coding));
        assert!(coding != "identity" || asking.text().contains("prompt_tokens"));

        let unaware = chat(&gateway, json!({"tokens": 40, "stream": true, "stream_options": {"other": 1}}), &[&header]);
        assert_eq!(unaware.text(), chat_event(" word").repeat(40) + "data: [DONE]\n\n", "{coding}");
        assert_eq!(model.last().json()["stream_options"], json!({"other": 1, "include_usage": true}));

        expected -= 3 * INPUT_TOKENS + 20 + 30 + 40;
        assert_left(&gateway, expected);
    }
}

#[test]
fn a_request_is_changed_only_where_usage_must_be_asked_for() {
    let model = model();
    let gateway = start(&config(&model, TOKENS, ""));
    let body = br#"{"stream": true, "seed": 12345678901234567890123, "prompt": "\u00e9"}"#;
    for path in ["/v1/messages", "/v1/responses"] {
        gateway.send(&format!("POST {path}"), &["Accept-Encoding: gzip, lzma"], body);
        assert_eq!((&model.last().body[..], model.last().header("accept-encoding")), (&body[..], Some("identity")));
    }
    gateway.send(CHAT, &["Content-Encoding: gzip"], &compressed("gzip", body));
    let asked =
        r#"{"stream":true,"seed":12345678901234567890123,"prompt":"\u00e9","stream_options":{"include_usage":true}}"#;
    assert_eq!((&*model.last().text(), model.last().header("content-encoding")), (asked, None));
}

#[test]
fn a_client_is_told_not_to_retry_if_its_budget_is_far_off() {
    for (rate, advice) in [("100/366d", Some("false")), ("100/30s, algorithm: token_bucket", None)] {
        let model = model();
        let gateway = start(&config(&model, &format!("rate: {rate}, counts: llm_tokens"), ""));
        let mut answers = (0..20).map(|_| chat(&gateway, json!({"max_tokens": 50, "tokens": 50}), &[]));
        let refused = answers.find(|answer| answer.status == 429).unwrap();
        assert_eq!(refused.header("x-should-retry"), advice, "{rate}");
    }
}

#[test]
fn tokens_are_weighed_by_their_kind() {
    let usage = json!({"usage": {"input_tokens": 10, "cache_read_input_tokens": 1000, "output_tokens": 50}});
    let upstream = Upstream::answering(move |_| response(200, &[], usage.to_string()));
    let limit = "rate: 1000000/366d, counts: {llm_tokens: {input: 1, cached: 0.1, output: 4}}";
    let gateway = start(&config(&upstream, limit, ""));
    chat(&gateway, json!({"max_tokens": 100}), &[]);
    assert_eq!(gateway.get("/v1/responses/stored").status, 200);
    assert_left(&gateway, ALL - 10 - 100 - 200);
}

#[test]
fn a_stream_passes_at_once_and_is_charged_for_what_passed_if_either_side_breaks_off() {
    let upstream = Upstream::scripted(|wire, _| {
        let request = wire.message().unwrap();
        let events = chat_event(" word").repeat(100);
        wire.write(format!(
            "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{events}\r\n",
            events.len()
        ));
        if request.header("x-break").is_none() {
            wire.until_closed();
        }
    });
    let gateway = start(&(config(&upstream, TOKENS, "") + "access_log: access.log"));
    let body =
        json!({"stream": true, "max_tokens": 5000, "prompt": "a private question about the weather"}).to_string();
    let (mut wire, mut received) = (gateway.connect(), Vec::new());
    wire.begin(CHAT, &[], body.as_bytes()).head().unwrap();
    while received.len() < 100 * chat_event(" word").len() {
        received.extend(wire.chunk().unwrap().unwrap());
    }
    assert_left(&gateway, ALL - 5008);
    wire.finish();
    assert_left(&gateway, ALL - 108);

    assert!(gateway.connect().begin(CHAT, &["X-Break: 1"], body.as_bytes()).message().is_err());
    assert_left(&gateway, ALL - 216);
    eventually("both are logged", || gateway.folder.read("access.log").matches(r#""costs":{"cost":108}"#).count() == 2);
    assert!(!(gateway.log() + &gateway.folder.read("access.log")).contains("private"));
}

#[test]
fn a_client_that_leaves_before_the_answer_pays_only_if_its_request_was_sent() {
    let model = model();
    let gateway = start(&config(&model, TOKENS, "concurrency: {limit: 1, max_wait: 20s}"));
    model.hold(true);
    let begin = || {
        let mut wire = gateway.connect();
        wire.begin(CHAT, &[], br#"{"max_tokens": 100, "prompt": "word"}"#);
        wire
    };
    let sent = begin();
    model.await_hits(1);
    let waiting = begin();
    assert_left(&gateway, ALL - 202);
    drop(waiting);
    assert_left(&gateway, ALL - 101);
    drop(sent);
    eventually("it is settled", || settled(&gateway) == 101);
    assert_left(&gateway, ALL - 101);
}

#[test]
fn a_client_that_leaves_before_a_gemini_stream_begins_pays_for_its_input_alone() {
    let model = model();
    let gateway = start(&config(&model, TOKENS, ""));
    model.hold(true);
    let body = json!({"contents": [{"parts": [{"text": "word"}]}], "generationConfig": {"maxOutputTokens": 8000}});
    let mut wire = gateway.connect();
    wire.begin("POST /v1beta/models/m:streamGenerateContent?alt=sse", &[], body.to_string().as_bytes());
    model.await_hits(1);
    drop(wire);
    eventually("it is settled", || settled(&gateway) > 0);
    assert!(settled(&gateway) < 10);
}

#[test]
fn a_large_or_unreadable_request_is_charged_all_the_same() {
    let model = model();
    let gateway = start(&config(&model, "rate: 100000000/366d, counts: llm_tokens", ""));
    let prompt = |megabytes: usize| {
        format!(r#"{{"stream": true, "tokens": 7, "prompt": "{}"}}"#, "word".repeat(megabytes << 18))
    };
    let mut expected = 0;
    for (body, header, cost) in [
        (prompt(3), "A: b", INPUT_TOKENS + 7),
        (prompt(33), "A: b", prompt(33).len().div_ceil(4) as u64 + 7),
        (prompt(1), "Content-Encoding: unknown", INPUT_TOKENS + 7),
        ("not JSON".to_owned(), "A: b", INPUT_TOKENS + 5),
    ] {
        assert_eq!(gateway.send(CHAT, &[header], body.as_bytes()).status, 200);
        expected += cost;
        assert_left(&gateway, 100_000_000 - expected);
    }
}

#[test]
fn a_refused_call_is_refunded_and_a_busy_provider_s_goes_on_with_the_next_provider_s_key() {
    let (first, second, third) = (model(), model(), model());
    let gateway = start(&format!(
        "upstreams:
  first: {{servers: '{first}', request_headers: {{set: {{Authorization: first-key}}}}}}
  second: {{servers: '{second}', request_headers: {{set: {{Authorization: second-key}}}}}}
  third: {{servers: '{third}', request_headers: {{set: {{X-Api-Key: third-key}}}}}}
{}",
        config(&"first", TOKENS, "fallback: [upstream: second, upstream: third]")
    ));
    for status in [400, 500] {
        first.set_status(status);
        assert_eq!(chat(&gateway, json!({"max_tokens": 50}), &[]).status, status);
    }
    assert_eq!((second.hits(), left(&gateway)), (0, ALL));

    for status in [429, 503] {
        first.set_status(status);
        assert_eq!(chat(&gateway, json!({"max_tokens": 50}), &[]).header("tidegate-fallback"), Some("upstream"));
        assert_eq!(second.last().all("authorization"), ["second-key"]);
    }
    second.set_status(429);
    assert!(!chat(&gateway, json!({"max_tokens": 50, "stream": true}), &[]).text().contains("usage"));
    assert_eq!(["authorization", "x-api-key"].map(|name| third.last().all(name).concat()), ["", "third-key"]);
    assert_left(&gateway, ALL - 3 * (INPUT_TOKENS + 50));

    second.set_status(500);
    assert_eq!((chat(&gateway, json!({}), &[]).status, third.hits()), (503, 1));
}
