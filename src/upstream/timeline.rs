//! Where one request's time went: what it waited for, and each try at a server. The access log sums this up, and a
//! trace has a span for each entry. A request that is neither logged nor sampled has no timeline.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;

use http::{HeaderMap, Method, StatusCode};
use smallvec::SmallVec;

use super::{Outgoing, Server};
use crate::base::clock;
use crate::http::{Answer, Cause, headers};
use crate::policy::Micros;
use crate::telemetry::trace_context::{self, SpanId, TRACEPARENT, TraceContext};

/// Further waits and tries are not recorded.
const MAX_ENTRIES: usize = 128;

#[derive(Default)]
pub struct Timeline {
    /// The request's own span, if tracing is on.
    pub context: Option<TraceContext>,
    /// The caller's span.
    pub parent: Option<SpanId>,
    pub tries: RefCell<SmallVec<[Try; 1]>>,
    pub waits: RefCell<Vec<Wait>>,
    /// What the gateway decided, as attributes for the request's span. Only a sampled request has any.
    pub decisions: RefCell<Vec<(&'static str, String)>>,
}

pub struct Try {
    pub upstream: Arc<str>,
    pub server: Arc<Server>,
    pub is_for_part: bool,
    pub start: Micros,
    pub end: Micros,
    /// The time spent opening a connection.
    pub connecting: Micros,
    /// `None` if it was cancelled: its client left, its time ran out, or another try was answered first.
    pub result: Option<Result<StatusCode, Cause>>,
    /// Only if the request is sampled.
    pub span: Option<Box<TrySpan>>,
}

pub struct TrySpan {
    pub id: SpanId,
    pub method: Method,
    /// Empty if the server's base path goes before it.
    pub path: String,
}

pub struct Wait {
    pub reason: Reason,
    /// The limit or the upstream, if the wait was for one.
    pub name: String,
    pub is_for_part: bool,
    pub start: Micros,
    pub end: Micros,
}

#[derive(Clone, Copy)]
pub enum Reason {
    /// Authentication, and reading a body that has to be there first.
    RequestFilters,
    /// Another request is fetching the same response.
    Cache,
    Store,
    RateLimit,
    Concurrency,
    RetryBackoff,
    Parts,
}

/// What the access log says of a timeline. The calls for parts run beside the main request, and are left out.
#[derive(Default)]
pub struct Summary {
    /// The upstream and the server that the answer came from, or else those of the last try.
    pub source: Option<(Arc<str>, Arc<Server>)>,
    pub tries: usize,
    pub waiting: Micros,
    pub connecting: Micros,
    pub on_upstream: Micros,
}

impl Timeline {
    pub fn sampled_context(&self) -> Option<TraceContext> {
        self.context.filter(|context| context.is_sampled)
    }

    /// `answered` is what the client got.
    pub fn summary(&self, answered: Result<StatusCode, Cause>) -> Summary {
        let (tries, waits) = (self.tries.borrow(), self.waits.borrow());
        let main_tries = || tries.iter().filter(|each| !each.is_for_part);
        let (mut connecting, mut on_upstream, mut counted_until) = (0, 0, 0);
        for each in main_tries() {
            // A hedge overlaps the try before it, and that time counts once.
            let connected = each.start + each.connecting;
            connecting += connected.saturating_sub(each.start.max(counted_until));
            on_upstream += each.end.saturating_sub(connected.max(counted_until));
            counted_until = counted_until.max(each.end);
        }
        let source = main_tries().max_by_key(|each| (each.result == Some(answered), each.end));
        Summary {
            source: source.map(|each| (each.upstream.clone(), each.server.clone())),
            tries: main_tries().count(),
            waiting: waits.iter().filter(|wait| !wait.is_for_part).map(|wait| wait.end - wait.start).sum(),
            connecting,
            on_upstream,
        }
    }
}

/// Writes to a request's timeline, if it has one.
#[derive(Clone, Copy, Default)]
pub struct Recorder<'a> {
    pub timeline: Option<&'a Timeline>,
    pub is_for_part: bool,
}

impl<'a> Recorder<'a> {
    /// Notes what the gateway decided about the main request. `key` is the name of a span attribute.
    pub fn note(self, key: &'static str, value: &str) {
        if let Some(timeline) = self.timeline.filter(|timeline| timeline.sampled_context().is_some())
            && !self.is_for_part
        {
            let mut decisions = timeline.decisions.borrow_mut();
            decisions.retain(|(earlier, _)| *earlier != key);
            decisions.push((key, value.to_owned()));
        }
    }

    /// Records how long `work` takes, even if it is cancelled. It is boxed to keep the caller's future small.
    pub fn wait_for<F: Future>(
        self,
        reason: Reason,
        name: &'a str,
        work: F,
    ) -> Pin<Box<impl Future<Output = F::Output> + use<'a, F>>> {
        Box::pin(async move {
            let _wait = self.timeline.map(|_| OpenWait { recorder: self, reason, name, start: clock::now() });
            work.await
        })
    }

    pub fn add_wait(self, reason: Reason, name: &str, start: Micros, end: Micros) {
        let Some(timeline) = self.timeline else { return };
        let mut waits = timeline.waits.borrow_mut();
        if waits.len() < MAX_ENTRIES {
            waits.push(Wait { reason, name: name.to_owned(), is_for_part: self.is_for_part, start, end });
        }
    }

    pub(super) fn begin_try(
        self,
        upstream: &Arc<str>,
        server: &Arc<Server>,
        request: &Outgoing,
        start: Micros,
    ) -> Option<OpenTry<'a>> {
        let timeline = self.timeline?;
        let mut tries = timeline.tries.borrow_mut();
        if tries.len() == MAX_ENTRIES {
            return None;
        }
        let span = timeline.sampled_context().map(|_| {
            let path = if request.is_under_base_path { "" } else { request.target.path() };
            Box::new(TrySpan { id: trace_context::new_span_id(), method: request.method.clone(), path: path.into() })
        });
        tries.push(Try {
            upstream: upstream.clone(),
            server: server.clone(),
            is_for_part: self.is_for_part,
            start,
            end: start,
            connecting: 0,
            result: None,
            span,
        });
        Some(OpenTry { timeline, index: tries.len() - 1 })
    }
}

struct OpenWait<'a> {
    recorder: Recorder<'a>,
    reason: Reason,
    name: &'a str,
    start: Micros,
}

impl Drop for OpenWait<'_> {
    fn drop(&mut self) {
        self.recorder.add_wait(self.reason, self.name, self.start, clock::now());
    }
}

/// A try that is under way. If it is dropped before it is finished, it was cancelled.
pub(super) struct OpenTry<'a> {
    timeline: &'a Timeline,
    index: usize,
}

/// Adds the time for which it lives to a try's time spent connecting.
pub(super) struct Connecting<'a>(&'a OpenTry<'a>, Micros);

impl<'a> OpenTry<'a> {
    fn with<T>(&self, work: impl FnOnce(&mut Try) -> T) -> T {
        work(&mut self.timeline.tries.borrow_mut()[self.index])
    }

    pub fn connecting(&'a self) -> Connecting<'a> {
        Connecting(self, clock::now())
    }

    /// Makes this try's span the parent of the server's, unless the config has removed or replaced `traceparent`.
    pub fn pass_on_span(&self, headers: &mut HeaderMap) {
        if let Some(context) = self.timeline.sampled_context()
            && let Some(span_id) = self.with(|open| open.span.as_ref().map(|span| span.id))
            && let Some(value) = headers.get_mut(&TRACEPARENT).filter(|value| **value == context.traceparent()[..])
        {
            *value = headers::value(|text| text.extend_from_slice(&TraceContext { span_id, ..context }.traceparent()));
        }
    }

    pub fn is_sampled(&self) -> bool {
        self.timeline.sampled_context().is_some()
    }

    pub fn finish(&self, answer: &Answer, now: Micros) {
        let result = answer.as_ref().map(|response| response.status()).map_err(|refusal| refusal.cause);
        self.with(|open| (open.result, open.end) = (Some(result), now));
    }
}

impl Drop for OpenTry<'_> {
    fn drop(&mut self) {
        self.with(|open| {
            if open.result.is_none() {
                open.end = clock::now();
            }
        });
    }
}

impl Drop for Connecting<'_> {
    fn drop(&mut self) {
        self.0.with(|open| open.connecting += clock::now() - self.1);
    }
}
