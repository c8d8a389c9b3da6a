//! Answers a request for one range of bytes from a whole copy (RFC 9110, 14).

use std::ops::Range;
use std::sync::Arc;

use http::header::{CONTENT_LENGTH, CONTENT_RANGE, ETAG, IF_RANGE, RANGE};
use http::{HeaderMap, StatusCode};

use crate::features::fallback::stale::Copy;
use crate::http::{Response, headers};

/// Cuts a 200 down to the range that the request asks for. `None` if that range is one to leave to the upstream.
pub fn cut(request: &HeaderMap, mut response: Response, copy: &Arc<Copy>) -> Option<Response> {
    let Some(asked) = request.get(RANGE).filter(|_| response.status() == StatusCode::OK) else { return Some(response) };
    let is_same_version =
        |held| response.headers().get(ETAG).is_some_and(|tag| tag == held && tag.as_bytes().starts_with(b"\""));
    if !request.get(IF_RANGE).is_none_or(is_same_version) {
        return None;
    }
    let body = copy.clone().body();
    let range = parse(asked.to_str().ok()?, body.len())?;
    let head = response.headers_mut();
    head.remove(CONTENT_LENGTH);
    head.insert(CONTENT_RANGE, headers::text(&format!("bytes {}-{}/{}", range.start, range.end - 1, body.len())));
    *response.status_mut() = StatusCode::PARTIAL_CONTENT;
    *response.body_mut() = body.slice(range).into();
    Some(response)
}

/// `None` unless `text` names one range, and the body has some of it.
fn parse(text: &str, length: usize) -> Option<Range<usize>> {
    let range = match text.strip_prefix("bytes=")?.split_once('-')? {
        ("", count) => length.saturating_sub(count.parse().ok()?)..length,
        (first, "") => first.parse().ok()?..length,
        (first, last) => first.parse().ok()?..length.min(last.parse::<usize>().ok()?.saturating_add(1)),
    };
    (!range.is_empty()).then_some(range)
}
