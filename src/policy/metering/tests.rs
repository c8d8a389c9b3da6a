use serde_json::{Value, json};

use super::json::{Scanner, Visitor};
use super::*;

const ESTIMATED_INPUT: u64 = 77;

fn events(events: &[Value]) -> String {
    events.iter().map(|event| format!("event: an \"event\"\r\ndata: {event}\r\n\r\n")).collect()
}

fn scan<V: Visitor>(visitor: V, text: &[u8], piece_length: usize) -> V {
    let mut scanner = Scanner::new(visitor);
    for piece in text.chunks(piece_length) {
        scanner.feed(piece);
    }
    scanner.finish();
    scanner.visitor
}

/// The input, cached and output tokens, which must not depend on how the answer is cut into pieces.
#[track_caller]
fn tokens_in(answer: &str) -> [u64; 3] {
    let read =
        |length| scan(ModelAnswer::new(answer.starts_with("event")), answer.as_bytes(), length).tokens(ESTIMATED_INPUT);
    let tokens = read(answer.len());
    for length in 1..20 {
        assert_eq!(read(length), tokens);
    }
    [tokens.input, tokens.cached, tokens.output]
}

fn chat_delta(text: &str) -> Value {
    json!({"id": "a", "choices": [{"index": 0, "delta": {"content": text}, "finish_reason": null}], "usage": null})
}

#[test]
fn each_api_s_usage_is_read_whole_and_streamed() {
    let forged = r#"\", "usage": {"completion_tokens": 9999}, é😀"#;
    let chat = json!({"prompt_tokens": 30, "completion_tokens": 5, "total_tokens": 35,
        "prompt_tokens_details": {"cached_tokens": 20}, "completion_tokens_details": {"reasoning_tokens": 2}});
    let responses = json!({"usage": {"input_tokens": 30, "input_tokens_details": {"cached_tokens": 20}, "output_tokens": 5},
        "output": [{"content": [{"text": forged}]}]});
    let anthropic = |output| json!({"input_tokens": 4, "cache_creation_input_tokens": 6, "cache_read_input_tokens": 20, "output_tokens": output});
    let gemini = |usage| json!({"candidates": [{"content": {"parts": [{"text": forged}]}}], "usageMetadata": usage});
    let gemini_chunks = [
        gemini(json!({"promptTokenCount": 30, "totalTokenCount": 30})),
        gemini(Value::Null),
        gemini(
            json!({"promptTokenCount": 30, "cachedContentTokenCount": 20, "candidatesTokenCount": 3, "thoughtsTokenCount": 2}),
        ),
    ];
    for answer in [
        format!("{:#}", json!({"choices": [{"message": {"content": forged}}], "usage": chat})),
        events(&[chat_delta(forged), json!({"choices": [], "usage": chat})]) + "data: [DONE]\n\n",
        responses.to_string(),
        events(&[json!({"response": {"usage": null}}), json!({"delta": forged}), json!({"response": responses})]),
        json!({"content": [{"input": {"usage": {"output_tokens": 9999}}}], "usage": anthropic(5)}).to_string(),
        events(&[
            json!({"message": {"usage": anthropic(1)}}),
            json!({"delta": {"text": forged}}),
            json!({"usage": {"output_tokens": 5}}),
        ]),
        events(&gemini_chunks),
        format!("{:#}", json!(gemini_chunks)),
    ] {
        assert_eq!(tokens_in(&answer), [10, 20, 5], "{answer}");
    }
    let embeddings = json!({"data": [{"embedding": [0.1, -2e-3]}], "usage": {"prompt_tokens": 8, "total_tokens": 8}});
    assert_eq!(tokens_in(&embeddings.to_string()), [8, 0, 0]);
}

#[test]
fn text_that_no_usage_covers_is_estimated() {
    assert_eq!(tokens_in(&events(&vec![chat_delta(" word"); 50])), [ESTIMATED_INPUT, 0, 50]);
    let start = json!({"message": {"usage": {"input_tokens": 10, "output_tokens": 1}}});
    let deltas = vec![json!({"delta": {"type": "text_delta", "text": " word"}}); 50];
    assert_eq!(tokens_in(&(events(&[start]) + &events(&deltas))), [10, 0, 51]);
    let repeated = [json!({"delta": " word"}), json!({"type": "response.output_text.done", "text": " word"})];
    assert_eq!(tokens_in(&events(&repeated)), [ESTIMATED_INPUT, 0, 1]);
    let cut_off = format!(r#"{{"choices": [{{"message": {{"content": "{}"#, " word".repeat(100));
    assert_eq!(tokens_in(&cut_off), [ESTIMATED_INPUT, 0, 110]);
}

#[test]
fn a_request_s_cap_is_read_only_where_the_api_has_it() {
    let read = |request: Value| ModelRequest::read(request.to_string().as_bytes());
    let messages = json!([{"role": "user", "content": " word".repeat(100), "max_tokens": 1}]);
    let chat =
        read(json!({"model": "a-model", "messages": messages, "max_completion_tokens": 50, "n": 3, "stream": true}));
    assert_eq!((chat.input, chat.cap(), chat.is_streamed), (114, Some(150), true));
    assert_eq!(chat.expected_tokens(7).output, 150);
    assert_eq!(read(json!({"messages": messages, "n": 3})).expected_tokens(7).output, 21);
    assert_eq!(read(json!({"messages": messages, "max_tokens": null})).cap(), None);
    assert_eq!(read(json!({"messages": messages, "max_tokens": -1})).cap(), None);
    assert_eq!(read(json!({"contents": messages, "generationConfig": {"maxOutputTokens": 9}})).cap(), Some(9));
    assert_eq!(read(json!({"input": [[1, 2, 3], [4]]})).input, 4);
    assert_eq!(read(json!({"messages": [{"source": {"data": "A".repeat(1 << 20)}}]})).input, 1_000);
    assert_eq!(ModelRequest::read(&[b'x'; 400]).input, 100);
}

#[test]
fn text_is_estimated_alike_whether_or_not_it_is_escaped() {
    let input = |text: &str| ModelRequest::read(format!(r#"{{"prompt": "{}"}}"#, text.repeat(100)).as_bytes()).input;
    assert_eq!(["潮", "ж", "😀"].map(input), [100, 35, 150]);
    assert_eq!([r"\u6f6e", r"\u0436", r"\uD83D\uDE00"].map(input), [100, 35, 150]);
}

#[test]
fn a_reported_field_is_found_only_at_its_own_place() {
    let cost = |text: &str| scan(ReportedField::new(&["a".to_owned(), "cost".to_owned()]), text.as_bytes(), 3).cost;
    assert_eq!(cost(r#"{"b": {"cost": 9, "a": {"cost": 9}}, "cost": 9, "a": {"b": [], "cost": 2.5}}"#), Some(3));
    assert_eq!(cost(r#"[{"a": {"cost": "4"}}, {"a": {"cost": 1e1}}]"#), Some(14));
    for missing in [r#"{"a": {"cost": -1}}"#, r#"{"a": {"cost": {"b": 1}}}"#, r#"{"a": {"cost": "NaN"}}"#, "<html>"] {
        assert_eq!(cost(missing), None);
    }
}

#[test]
fn any_bytes_give_the_same_result_in_any_pieces() {
    const PIECES: [&str; 18] = [
        "{",
        "}",
        "[",
        "]",
        ",",
        ":",
        "\"",
        "\\",
        "\\u00e9",
        " ",
        "\n\ndata: ",
        "12",
        "é",
        "\"usage\":{",
        "\"output_tokens\":",
        "\"delta\":\"",
        "\"input_tokens\":1e30",
        "[[[[[[[[[[[[[[[[{{{{{{{{{{{{{{{{",
    ];
    let (mut random, mut with_output) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..5_000 {
        let body: String = (0..random.usize(..60)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
        // Events that begin alike are read by a shorter way, which small pieces never take.
        let opening: String = (0..random.usize(..6)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
        let text = format!("{{{opening}\"delta\":\"ab\"}}}}").repeat(random.usize(..3)) + "{" + &opening + &body;
        let read = |length| scan(ModelAnswer::new(true), text.as_bytes(), length).tokens(0);
        assert_eq!(read(random.usize(1..9)), read(text.len()), "{text}");
        assert!(ModelRequest::read(text.as_bytes()).input > 0);
        with_output += usize::from(read(text.len()).output > 0);
    }
    assert!(with_output > 200, "{with_output}");
}

#[test]
fn weights_round_each_request_up_and_no_further() {
    let weights = Weights { input: 1.0, cached: 0.1, output: 4.0 };
    assert_eq!([30, 31].map(|cached| weights.cost(Tokens { input: 10, cached, output: 5 })), [33, 34]);
    assert_eq!(weights.cost(Tokens::default()), 0);
}
