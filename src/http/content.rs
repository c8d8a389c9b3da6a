//! The headers that describe a response's content, and those in which a client says what content it wants.

use std::borrow::Cow;

use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue};

use super::headers;

pub const EVENT_STREAM: &str = "text/event-stream";
/// No real client lists more, and each one costs a cache lookup.
const MAX_CODINGS: usize = 16;

/// The content type in lower case, without its parameters.
pub fn media_type(response: &HeaderMap) -> Option<Cow<'_, str>> {
    let text = response.get(CONTENT_TYPE)?.to_str().ok()?.split(';').next()?.trim();
    Some(if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        text.to_ascii_lowercase().into()
    } else {
        text.into()
    })
}

pub fn is_event_stream(response: &HeaderMap) -> bool {
    media_type(response).as_deref() == Some(EVENT_STREAM)
}

/// `None` if the content is not encoded.
pub fn coding(response: &HeaderMap) -> Option<&[u8]> {
    let coding = response.get(CONTENT_ENCODING)?.as_bytes();
    (!coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity")).then_some(coding)
}

/// Each coding in `Accept-Encoding`, as it was written, with its weight. A weight of 0 refuses the coding.
pub fn weighted_codings(request: &HeaderMap) -> impl Iterator<Item = (&str, f32)> {
    headers::items(request, &ACCEPT_ENCODING).take(MAX_CODINGS).filter_map(|item| {
        let text = str::from_utf8(item).ok()?;
        let Some((coding, parameter)) = text.split_once(';') else { return Some((text, 1.0)) };
        let weight = parameter.split_once('=').and_then(|(_, weight)| weight.trim().parse::<f32>().ok());
        Some((coding.trim_end(), weight.filter(|weight| (0.0..=1.0).contains(weight)).unwrap_or(0.0)))
    })
}

/// The entity tag without its mark of weakness, which is how `If-None-Match` compares tags.
pub fn opaque_tag(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

/// The entry of the request's `If-None-Match` that matches `tag`.
pub fn matching_tag<'a>(request: &'a HeaderMap, tag: &HeaderValue) -> Option<&'a [u8]> {
    headers::items(request, &IF_NONE_MATCH).find(|listed| opaque_tag(listed) == opaque_tag(tag.as_bytes()))
}
