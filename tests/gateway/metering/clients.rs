//! The providers' own Python clients.

use std::process::Command;

use super::*;

/// What each answer reports in all: 10 tokens of input and 2 of output.
const TOKENS: u64 = 12;

fn events(events: &[Value]) -> Vec<u8> {
    let event = |data: &Value| match data["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {data}\n\n"),
        None => format!("data: {data}\n\n"),
    };
    response(200, &["Content-Type: text/event-stream"], events.iter().map(event).collect::<String>())
}

fn whole(answer: Value) -> Vec<u8> {
    response(200, &["Content-Type: application/json"], answer.to_string())
}

fn openai(call: &Value) -> Vec<u8> {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12});
    if call["stream"] != true {
        return whole(json!({"choices": [{"message": {"content": "high tide"}}], "usage": usage}));
    }
    let mut chunks = ["high", " tide"].map(|text| json!({"choices": [{"delta": {"content": text}}]})).to_vec();
    if call["stream_options"]["include_usage"] == true {
        chunks.push(json!({"choices": [], "usage": usage}));
    }
    events(&chunks)
}

fn anthropic(call: &Value) -> Vec<u8> {
    let message = |content: Value, output: u64| {
        let usage = json!({"input_tokens": 10, "output_tokens": output});
        json!({"id": "a", "type": "message", "role": "assistant", "model": "m", "content": content, "usage": usage})
    };
    if call["stream"] != true {
        return whole(message(json!([{"type": "text", "text": "high tide"}]), 2));
    }
    let delta =
        |text| json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}});
    events(&[
        json!({"type": "message_start", "message": message(json!([]), 1)}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        delta("high"),
        delta(" tide"),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}}),
        json!({"type": "message_stop"}),
    ])
}

fn gemini(is_streamed: bool) -> Vec<u8> {
    let answer = |text, output| {
        let usage = json!({"promptTokenCount": 10, "candidatesTokenCount": output});
        json!({"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}], "usageMetadata": usage})
    };
    if is_streamed { events(&[answer("high", 1), answer(" tide", 2)]) } else { whole(answer("high tide", 2)) }
}

fn works_and_honours_refusals(client: &str) {
    let provider = Upstream::answering(|request| {
        let call = serde_json::from_slice(&request.body).unwrap();
        match request.first_line.split(' ').nth(1).unwrap() {
            "/v1/chat/completions" => openai(&call),
            "/v1/messages" => anthropic(&call),
            path => gemini(path.contains(":streamGenerateContent")),
        }
    });
    let gateway = start(&format!(
        "
        rate_limits:
          roomy: {{rate: 1000/day, counts: llm_tokens}}
          brief: {{rate: 6/s, algorithm: token_bucket, counts: llm_tokens}}
          spent: {{rate: 6/366d, counts: llm_tokens}}
        routes:
          roomy: {{prefix: /roomy, strip_prefix: true, upstream: '{provider}', rate_limits: roomy}}
          brief: {{prefix: /brief, strip_prefix: true, upstream: '{provider}', rate_limits: brief}}
          spent: {{prefix: /spent, strip_prefix: true, upstream: '{provider}', rate_limits: spent}}"
    ));
    let script = format!("{ROOT}/tests/gateway/support/model_clients.py");
    let output = Command::new(program("python")).args([&script, client, &gateway.url("")]).output().unwrap();
    let expected =
        ["roomy high tide\n".repeat(2), "brief high tide\n".repeat(4), "spent high tide\nspent 429\n".into()];
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        expected.concat(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );

    let refused = |limit| gateway.metric("rate_limit_decisions_total", &[limit, "decision=refused"]);
    assert!(refused("limit=brief") > 0.0, "the client never had to wait");
    assert_eq!(refused("limit=spent"), 1.0, "the client tried again, though the wait was months");
    eventually("every answer is charged its usage", || settled(&gateway) == 7 * TOKENS);
}

#[test]
#[ignore = "needs OpenAI's client: run scripts/test"]
fn openai_s_client_works_and_honours_refusals() {
    works_and_honours_refusals("openai");
}

#[test]
#[ignore = "needs Anthropic's client: run scripts/test"]
fn anthropic_s_client_works_and_honours_refusals() {
    works_and_honours_refusals("anthropic");
}

#[test]
#[ignore = "needs Google's client: run scripts/test"]
fn google_s_client_works_and_honours_refusals() {
    works_and_honours_refusals("google");
}
