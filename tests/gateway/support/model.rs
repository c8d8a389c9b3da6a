use std::io::Write;

use serde_json::{Value, json};

use super::{Message, Upstream, response};

/// What every answer of [`model`] reports as its input.
pub const INPUT_TOKENS: u64 = 10;

/// A server with OpenAI's chat API. It writes as many tokens as the request's `tokens`, or else its `max_tokens`.
pub fn model() -> Upstream {
    Upstream::answering(|request| {
        let call: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let output = call["tokens"].as_u64().or(call["max_tokens"].as_u64()).unwrap_or(5);
        let usage = json!({"prompt_tokens": INPUT_TOKENS, "completion_tokens": output});
        if call["stream"] != true {
            let answer = json!({"choices": [{"message": {"content": "hello"}}], "usage": usage});
            return encoded(request, "application/json", &[answer.to_string()]);
        }
        let mut events = vec![chat_event(" word"); output as usize];
        if call["stream_options"]["include_usage"] == true {
            events.push(format!("data: {}\n\n", json!({"choices": [], "usage": usage})));
        }
        events.push("data: [DONE]\n\n".to_owned());
        encoded(request, "text/event-stream", &events)
    })
}

pub fn chat_event(text: &str) -> String {
    format!("data: {}\n\n", json!({"choices": [{"delta": {"content": text}}]}))
}

/// The body is compressed as the request's `X-Coding` says, and is cut into chunks that ignore its events.
fn encoded(request: &Message, content_type: &str, pieces: &[String]) -> Vec<u8> {
    let (text, coding) = (pieces.concat(), request.header("x-coding").unwrap_or("identity"));
    let body = compressed(coding, text.as_bytes());
    let content_type = format!("Content-Type: {content_type}");
    if pieces.len() == 1 {
        return response(200, &[&content_type, &format!("Content-Encoding: {coding}")], body);
    }
    let mut out = format!(
        "HTTP/1.1 200 OK\r\n{content_type}\r\nContent-Encoding: {coding}\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    .into_bytes();
    for chunk in body.chunks(37).chain([&[][..]]) {
        out.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    out
}

pub fn compressed(coding: &str, bytes: &[u8]) -> Vec<u8> {
    let (mut out, level) = (Vec::new(), flate2::Compression::fast());
    match coding {
        "gzip" => flate2::write::GzEncoder::new(&mut out, level).write_all(bytes).unwrap(),
        "deflate" => flate2::write::ZlibEncoder::new(&mut out, level).write_all(bytes).unwrap(),
        "br" => brotli::CompressorWriter::new(&mut out, 4096, 1, 20).write_all(bytes).unwrap(),
        "zstd" => zstd::stream::copy_encode(bytes, &mut out, 1).unwrap(),
        _ => out.extend(bytes),
    }
    out
}
