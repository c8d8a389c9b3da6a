//! One cached response.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use http::header::AGE;
use http::{HeaderName, HeaderValue, StatusCode};
use http_body::Body;

use super::rules::Terms;
use crate::http::{Response, headers};
use crate::policy::{Micros, SECOND};

pub struct Copy {
    /// The header lines, then the body. They are copied into one allocation, so no connection's buffer is kept alive.
    pub bytes: Vec<u8>,
    received: AtomicU64,
    body_starts: usize,
    status: StatusCode,
    terms: Terms,
}

struct BodyOwner(Arc<Copy>);

impl AsRef<[u8]> for BodyOwner {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

impl Copy {
    /// Stores the response's head, and reserves space for its body.
    pub fn begin(response: &Response, terms: Terms, now: Micros) -> Self {
        let head_length: usize =
            response.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + 2).sum();
        let mut bytes = Vec::with_capacity(head_length + response.body().size_hint().lower() as usize);
        for (name, value) in response.headers() {
            bytes.extend_from_slice(name.as_str().as_bytes());
            bytes.push(b':');
            bytes.extend_from_slice(value.as_bytes());
            bytes.push(b'\n');
        }
        Self { status: response.status(), terms, received: now.into(), body_starts: bytes.len(), bytes }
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

    /// `None` if it is older than `max_age`, or than its `Cache-Control` allows.
    pub fn serve(self: Arc<Self>, max_age: Micros, now: Micros) -> Option<Response> {
        let kept_for = now.saturating_sub(self.received());
        let age = Some(self.terms.age.saturating_add(kept_for))
            .filter(|age| kept_for <= max_age && *age <= self.terms.oldest)?;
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
        *response.headers_mut() = bytes[..body_starts].split(|byte| *byte == b'\n').filter_map(header).collect();
        response.headers_mut().insert(AGE, headers::number(age / SECOND));
        Some(response)
    }
}
