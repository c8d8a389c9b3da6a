//! The response filter that takes the usage chunk out of a chat stream, when only the gateway asked for it. Its list of
//! choices is empty, and a client that reads `choices[0]` would fail on it.

use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http_body::Frame;
use memchr::memmem::Finder;
use serde_json::Value;

use super::decoder::{Bounded, Decoder};
use crate::config::plan::RoutePlan;
use crate::features::phases::{Exchange, ResponseFilter};
use crate::http::body::Body;
use crate::http::content::is_event_stream;
use crate::http::{Cause, Response};

/// The start of an event is held back until its end arrives, unless it is too long to be the usage chunk.
const MAX_HELD_BYTES: usize = 16 << 10;

static USAGE_FIELD: LazyLock<Finder> = LazyLock::new(|| Finder::new("\"prompt_tokens\""));

pub struct HideUsageChunk;

impl HideUsageChunk {
    pub fn new(plan: &RoutePlan) -> Option<Self> {
        plan.counts_model_tokens.then_some(Self)
    }
}

impl ResponseFilter for HideUsageChunk {
    fn on_response(&self, exchange: &Exchange, response: &mut Response) {
        let is_hidden = exchange.request.model_call.as_ref().is_some_and(|call| call.hides_usage);
        if is_hidden
            && is_event_stream(response.headers())
            && let Some(decoder) = Decoder::for_message(response.headers(), Bounded::default())
        {
            for name in [CONTENT_ENCODING, CONTENT_LENGTH] {
                response.headers_mut().remove(name);
            }
            response.body_mut().wrap(|inner| WithoutUsage { inner: Some(inner), decoder });
        }
    }
}

struct WithoutUsage {
    /// `None` once it has ended.
    inner: Option<Body>,
    /// Its output is what has not been passed on yet.
    decoder: Decoder<Bounded>,
}

impl WithoutUsage {
    /// The events that `data` completes.
    fn pass(&mut self, data: Bytes) -> Result<Bytes, Cause> {
        let is_whole = self.decoder.is_identity() && self.decoder.output().0.is_empty() && ends_event(&data);
        let events = if is_whole {
            data
        } else {
            self.decoder.decode(&data).map_err(|_| Cause::BadAnswer)?;
            let held = &mut self.decoder.output().0;
            let complete = event_ends(held).last().unwrap_or(0);
            let rest = held.split_off(if held.len() - complete > MAX_HELD_BYTES { held.len() } else { complete });
            std::mem::replace(held, rest).into()
        };
        Ok(without_usage(events))
    }
}

fn ends_event(text: &[u8]) -> bool {
    text.ends_with(b"\n\n") || text.ends_with(b"\n\r\n")
}

fn event_ends(text: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr_iter(b'\n', text).map(|newline| newline + 1).filter(|end| ends_event(&text[..*end]))
}

fn without_usage(events: Bytes) -> Bytes {
    if USAGE_FIELD.find(&events).is_none() {
        return events;
    }
    let (mut kept, mut start) = (Vec::new(), 0);
    for end in event_ends(&events).chain([events.len()]) {
        if !is_usage_chunk(&events[start..end]) {
            kept.extend_from_slice(&events[start..end]);
        }
        start = end;
    }
    kept.into()
}

fn is_usage_chunk(event: &[u8]) -> bool {
    let data = event.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"data:"));
    let data = data.filter(|data| USAGE_FIELD.find(data).is_some());
    data.and_then(|data| serde_json::from_slice::<Value>(data).ok())
        .is_some_and(|chunk| chunk["usage"].is_object() && chunk["choices"].as_array().is_none_or(Vec::is_empty))
}

impl http_body::Body for WithoutUsage {
    type Data = Bytes;
    type Error = Cause;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Cause>>> {
        let this = self.get_mut();
        while let Some(inner) = &mut this.inner {
            let events = match ready!(Pin::new(inner).poll_frame(cx)).transpose()? {
                Some(frame) => this.pass(frame.into_data().unwrap_or_default())?,
                None => {
                    this.inner = None;
                    without_usage(std::mem::take(&mut this.decoder.output().0).into())
                }
            };
            if !events.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(events))));
            }
        }
        Poll::Ready(None)
    }
}
