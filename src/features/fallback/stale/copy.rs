//! One cached response.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use http::header::AGE;
use http::{HeaderName, HeaderValue, StatusCode};
use http_body::Body;

use super::terms::Terms;
use crate::http::{Response, headers, load_report};
use crate::policy::{Micros, SECOND};

pub struct Copy {
    /// The header lines, then the body. They are copied into one allocation, so no connection's buffer is kept alive.
    pub bytes: Vec<u8>,
    received: AtomicU64,
    /// How long the upstream took. The response may have been made at any point in that time.
    delay: Micros,
    body_starts: usize,
    pub status: StatusCode,
    pub terms: Terms,
}

struct BodyOwner(Arc<Copy>);

impl AsRef<[u8]> for BodyOwner {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

impl Copy {
    /// Stores the response's head, and reserves space for its body. `call` is from the request to that head.
    pub fn begin(response: &Response, terms: Terms, call: Range<Micros>) -> Self {
        let head_length: usize =
            response.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + 2).sum();
        let mut bytes = Vec::with_capacity(head_length + response.body().size_hint().lower() as usize);
        // A report of the upstream's load must not be heard again with each hit.
        for (name, value) in response.headers().iter().filter(|(name, _)| *name != load_report::HEADER) {
            bytes.extend_from_slice(name.as_str().as_bytes());
            bytes.push(b':');
            bytes.extend_from_slice(value.as_bytes());
            bytes.push(b'\n');
        }
        let delay = call.end.saturating_sub(call.start);
        Self { status: response.status(), terms, received: call.end.into(), delay, body_starts: bytes.len(), bytes }
    }

    pub fn received(&self) -> Micros {
        self.received.load(Relaxed)
    }

    /// Call this when the upstream has confirmed that the response with this `ETag` is still valid.
    pub fn confirm(&self, tag: &HeaderValue, now: Micros) {
        let mut lines = self.bytes[..self.body_starts].split(|byte| *byte == b'\n');
        if lines.any(|line| line.strip_prefix(b"etag:") == Some(tag.as_bytes())) {
            self.received.store(now, Relaxed);
        }
    }

    pub fn body_length(&self) -> usize {
        self.bytes.len() - self.body_starts
    }

    /// As RFC 9111 (4.2.3) counts it. The `Date` header is not used, because the upstream's clock may be wrong.
    pub fn age(&self, now: Micros) -> Micros {
        self.terms.age.saturating_add(self.delay + now).saturating_sub(self.received())
    }

    pub fn body(self: Arc<Self>) -> Bytes {
        let body_starts = self.body_starts;
        Bytes::from_owner(BodyOwner(self)).slice(body_starts..)
    }

    pub fn response(self: Arc<Self>, now: Micros) -> Response {
        let age = self.age(now);
        let (status, body_starts, bytes) = (self.status, self.body_starts, Bytes::from_owner(BodyOwner(self)));
        let header = |line: &[u8]| {
            let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
            Some((
                HeaderName::from_bytes(name).ok()?,
                HeaderValue::from_maybe_shared(bytes.slice_ref(&value[1..])).ok()?,
            ))
        };
        let mut response = Response::new(bytes.slice(body_starts..).into());
        *response.status_mut() = status;
        let mut head = headers::spare_map();
        let mut line_starts = 0;
        for line_ends in memchr::memchr_iter(b'\n', &bytes[..body_starts]) {
            if let Some((name, value)) = header(&bytes[line_starts..line_ends]) {
                head.append(name, value);
            }
            line_starts = line_ends + 1;
        }
        head.insert(AGE, headers::number(age / SECOND));
        *response.headers_mut() = head;
        response
    }
}
