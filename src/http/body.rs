//! A response's body. Anything that must last as long as the body, such as a pooled connection or a permit, is
//! attached to it as a [`Watcher`]. Each watcher is told exactly once how the body ended.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::StatusCode;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use smallvec::SmallVec;

use super::client::Reads;
use super::request_body::RequestBody;
use super::source::Source;
use super::{Cause, grpc};
use crate::base::clock::{self, Alarm};
use crate::base::system::budget::{self, Purpose, Reservation};
use crate::net::socket::{Socket, Transport};
use crate::policy::{Micros, SECOND};

/// If the client stops reading for this long, the upstream may give up sending. That is not the upstream's fault.
const SLOW_READ: Micros = SECOND;
/// What a request reserves covers a body of this size.
pub const SMALL_BODY: usize = 16 << 10;
/// The pieces that a larger one has on their way to a slow client.
const TRANSFER_BYTES: usize = 80 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With the HTTP equivalent of a gRPC status in the trailers.
    Complete(Option<StatusCode>),
    /// The upstream broke off or fell silent.
    Broken,
    /// The client left, failed or made the upstream give up, or the answer was not used.
    Abandoned,
}

pub trait Watcher {
    /// The client has this to take before it is ready for more. It may be empty.
    fn data(&mut self, _data: &Bytes) {}

    /// False if only the length of the data matters. Then it may be shown the placeholder of a spliced piece.
    fn needs_bytes(&self) -> bool {
        true
    }

    /// The client is ready for more, and the upstream has sent none yet.
    fn waiting(&mut self) {}

    fn end(self: Box<Self>, ending: Ending);
}

impl<F: FnOnce(Ending)> Watcher for F {
    fn needs_bytes(&self) -> bool {
        false
    }

    fn end(self: Box<Self>, ending: Ending) {
        self(ending);
    }
}

#[derive(Default)]
pub struct Body {
    /// Sent before anything from the stream.
    ready: Option<Bytes>,
    stream: Option<Box<Stream>>,
    is_from_upstream: bool,
}

struct Stream {
    source: Source,
    upload: RequestBody,
    idle_timeout: Micros,
    silent_since: Option<Micros>,
    /// When the client was handed a piece that was not the last, until it asks for the next.
    handed_over_at: Option<Micros>,
    /// From this time on, a failure is blamed on the client.
    excused_from: Micros,
    /// The answer refuses an upload, so the upstream may reset the connection where it would have closed it.
    refuses_upload: bool,
    is_framed: bool,
    alarm: Alarm,
    reservation: Option<Reservation>,
    watchers: SmallVec<[Box<dyn Watcher>; 3]>,
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self { ready: Some(bytes).filter(|bytes| !bytes.is_empty()), ..Self::default() }
    }
}

impl Body {
    /// `upload` is the request's body, which may still be flowing.
    pub fn from_upstream(mut source: Source, is_upgrade: bool, upload: &RequestBody, idle_timeout: Micros) -> Self {
        let (whole, is_framed) = match &mut source {
            Source::Http1(incoming) if !is_upgrade => (incoming.take_whole(), incoming.is_framed()),
            _ => (None, true),
        };
        let body = whole.map_or_else(|| Self::streamed(source, is_framed, upload, idle_timeout), Self::from);
        Self { is_from_upstream: true, ..body }
    }

    fn streamed(source: Source, is_framed: bool, upload: &RequestBody, idle_timeout: Micros) -> Self {
        let (upload, alarm) = (upload.clone(), Alarm::default());
        let stream = Stream {
            source,
            upload,
            idle_timeout,
            silent_since: None,
            handed_over_at: None,
            excused_from: Micros::MAX,
            refuses_upload: false,
            is_framed,
            alarm,
            reservation: None,
            watchers: SmallVec::new(),
        };
        Self { stream: Some(Box::new(stream)), ..Self::default() }
    }

    /// Replaces the body with one that reads from it, such as a compressor. Watchers that were added before still see
    /// the original bytes. A wrapper that changes the length must also remove the response's `Content-Length`.
    pub fn wrap<B>(&mut self, wrapper: impl FnOnce(Self) -> B)
    where
        B: http_body::Body<Data = Bytes, Error = Cause> + 'static,
    {
        let (is_framed, idle_timeout) = (self.is_framed(), self.idle_timeout().unwrap_or_default());
        let source = Source::Custom(Box::pin(wrapper(std::mem::take(self))));
        *self = Self::streamed(source, is_framed, &RequestBody::default(), idle_timeout);
    }

    /// Shows `watcher` each piece as it is sent, which is how a body is copied without delaying it.
    pub fn watch(&mut self, mut watcher: impl Watcher + 'static) {
        if let Some(data) = &self.ready {
            watcher.data(data);
        }
        match &mut self.stream {
            Some(stream) => stream.watchers.push(Box::new(watcher)),
            None => Box::new(watcher).end(Ending::Complete(None)),
        }
    }

    /// As [`Self::watch`], but a body that has already arrived is shown only if it is sent.
    pub fn watch_as_sent(&mut self, watcher: impl Watcher + 'static) {
        if self.stream.is_none() {
            let is_from_upstream = self.is_from_upstream;
            self.wrap(|whole| whole);
            self.is_from_upstream = is_from_upstream;
        }
        self.watch(watcher);
    }

    /// From `time` on, a failure does not count against the upstream.
    pub fn excuse_from(&mut self, time: Micros) {
        if let Some(stream) = &mut self.stream {
            stream.excused_from = time;
        }
    }

    pub fn mark_as_refusing_upload(&mut self) {
        if let Some(stream) = &mut self.stream {
            (stream.refuses_upload, stream.excused_from) = (true, 0);
        }
    }

    /// The client had asked for more, but has turned out unable to take it. The wait is its own from here on.
    pub fn note_client_blocked(&mut self) {
        let Some(stream) = self.stream.as_mut().filter(|stream| stream.handed_over_at.is_none()) else { return };
        (stream.handed_over_at, stream.silent_since) = (Some(clock::now()), None);
        for watcher in &mut stream.watchers {
            watcher.data(&Bytes::new());
        }
    }

    /// Only whoever writes the body to its client may allow splicing.
    pub fn allow(&mut self, reads: Reads) {
        if let Some(Stream { source: Source::Http1(incoming), watchers, .. }) = self.stream.as_deref_mut() {
            let needs_bytes = matches!(reads, Reads::Spliced(_)) && watchers.iter().any(|each| each.needs_bytes());
            incoming.allow(if needs_bytes { Reads::Large } else { reads });
        }
    }

    /// False if the body ends only when the connection closes. Then a cut-off body looks like a complete one.
    pub fn is_framed(&self) -> bool {
        self.stream.as_ref().is_none_or(|stream| stream.is_framed)
    }

    /// Reserves the buffers that it takes to pass the body on. False if there is no room for them.
    pub fn reserve(&mut self, purpose: Purpose) -> bool {
        let Some(stream) = &mut self.stream else { return true };
        if http_body::Body::size_hint(&stream.source).exact().is_some_and(|length| length <= SMALL_BODY as u64) {
            return true;
        }
        stream.reservation = budget::reserve_transfer(purpose, TRANSFER_BYTES);
        stream.reservation.is_some()
    }

    /// The whole body, unless it is longer than `max_bytes`. Either way it can still be sent on.
    pub async fn gather(&mut self, max_bytes: usize) -> Result<Option<Bytes>, Cause> {
        self.gather_for(Purpose::CriticalRequest, max_bytes).await
    }

    /// Fails as overloaded when the memory for `purpose` runs out.
    pub async fn gather_for(&mut self, purpose: Purpose, max_bytes: usize) -> Result<Option<Bytes>, Cause> {
        if http_body::Body::size_hint(self).lower() > max_bytes as u64 {
            return Ok(None);
        }
        let mut gathered = Vec::new();
        while gathered.len() <= max_bytes {
            match self.frame().await.transpose()? {
                Some(frame) => {
                    let Some(data) = frame.data_ref() else { continue };
                    if !append(purpose, &mut gathered, data) {
                        return Err(Cause::Overloaded);
                    }
                }
                None => {
                    *self = Bytes::from(gathered).into();
                    return Ok(Some(self.ready.clone().unwrap_or_default()));
                }
            }
        }
        self.ready = Some(gathered.into());
        Ok(None)
    }

    /// False once the body has been gathered or wrapped.
    pub fn is_from_upstream(&self) -> bool {
        self.is_from_upstream
    }

    /// For `101 Switching Protocols`: the upstream's stream, and what has already been read from it.
    pub async fn upgrade(&self) -> Option<(Transport<Socket>, Bytes)> {
        let Source::Http1(incoming) = &self.stream.as_ref()?.source else { return None };
        incoming.upgrade().await
    }

    pub fn idle_timeout(&self) -> Option<Micros> {
        self.stream.as_ref().map(|stream| stream.idle_timeout)
    }
}

/// False if the body has outgrown what its request reserved, and there is no room for more.
pub fn append(purpose: Purpose, body: &mut Vec<u8>, data: &[u8]) -> bool {
    let is_small = body.len() + data.len() <= SMALL_BODY;
    // A buffer that is full is copied as it grows.
    let copied = if body.len() + data.len() > body.capacity() { body.len() } else { 0 };
    let fits = is_small || budget::try_charge(purpose, copied + data.len());
    if fits {
        body.extend_from_slice(data);
    }
    fits
}

impl Stream {
    fn end(&mut self, ending: Ending) {
        for watcher in self.watchers.drain(..) {
            watcher.end(ending);
        }
    }

    fn fail(&mut self, cause: Cause) -> Cause {
        let both_are_silent = cause == Cause::Timeout && self.upload.is_awaited();
        let blames_client = self.upload.fault().is_some() || both_are_silent || self.is_excused();
        let is_excused = blames_client || budget::is_used_up(Purpose::CriticalRequest);
        self.end(if is_excused { Ending::Abandoned } else { Ending::Broken });
        cause
    }

    fn is_excused(&self) -> bool {
        clock::now() >= self.excused_from
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Cause>>> {
        if self.handed_over_at.take().is_some_and(|time| clock::now() >= time + SLOW_READ) {
            self.excused_from = 0;
        }
        let Poll::Ready(frame) = http_body::Body::poll_frame(Pin::new(&mut self.source), cx) else {
            for watcher in &mut self.watchers {
                watcher.waiting();
            }
            // The body inside a wrapper has its own timeout.
            if matches!(self.source, Source::Custom(_)) {
                return Poll::Pending;
            }
            let since = self.upload.latest_traffic(*self.silent_since.get_or_insert_with(clock::now));
            ready!(self.alarm.poll_until(since + self.idle_timeout, cx));
            return Poll::Ready(Some(Err(self.fail(Cause::Timeout))));
        };
        self.silent_since = None;
        match &frame {
            None => self.end(Ending::Complete(None)),
            Some(Ok(frame)) => {
                if let Some(data) = frame.data_ref() {
                    for watcher in &mut self.watchers {
                        watcher.data(data);
                    }
                    self.handed_over_at = (!http_body::Body::is_end_stream(&self.source)).then(clock::now);
                }
                if let Some(trailers) = frame.trailers_ref() {
                    let is_out_of_time = |status: &_| *status == StatusCode::GATEWAY_TIMEOUT && self.is_excused();
                    let status = grpc::http_status(trailers).filter(|status| !is_out_of_time(status));
                    self.end(Ending::Complete(status));
                }
            }
            Some(Err(_)) if self.refuses_upload && !self.is_framed => {
                self.end(Ending::Abandoned);
                return Poll::Ready(None);
            }
            Some(Err(_)) => {}
        }
        Poll::Ready(frame.map(|frame| frame.map_err(|cause| self.fail(cause))))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // hyper drops a body of known length after its last byte, without asking for more.
        self.end(if http_body::Body::is_end_stream(&self.source) { Ending::Complete(None) } else { Ending::Abandoned });
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Cause;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Cause>>> {
        if let Some(bytes) = self.ready.take() {
            return Poll::Ready(Some(Ok(Frame::data(bytes))));
        }
        self.stream.as_mut().map_or(Poll::Ready(None), |stream| stream.poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.ready.is_none() && self.stream.as_ref().is_none_or(|stream| stream.source.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let streamed = self.stream.as_ref().map_or(Some(0), |stream| stream.source.size_hint().exact());
        let ready = self.ready.as_ref().map_or(0, |bytes| bytes.len() as u64);
        streamed.map_or_else(SizeHint::default, |streamed| SizeHint::with_exact(ready + streamed))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use super::*;

    #[derive(Clone, Default)]
    struct Copier(Rc<RefCell<(Vec<u8>, Option<Ending>)>>);

    impl Watcher for Copier {
        fn data(&mut self, data: &Bytes) {
            self.0.borrow_mut().0.extend_from_slice(data);
        }

        fn end(self: Box<Self>, ending: Ending) {
            self.0.borrow_mut().1 = Some(ending);
        }
    }

    /// A body that is pending before each piece, as a connection may be.
    fn streaming(pieces: Vec<Result<&'static str, Cause>>) -> Body {
        let frames = futures_util::StreamExt::then(futures_util::stream::iter(pieces), async |piece| {
            tokio::task::yield_now().await;
            piece.map(|text| Frame::data(Bytes::from(text)))
        });
        let mut body = Body::default();
        body.wrap(|_| http_body_util::StreamBody::new(frames));
        body
    }

    fn in_capitals(body: Body) -> impl http_body::Body<Data = Bytes, Error = Cause> {
        body.map_frame(|frame| frame.map_data(|data| Bytes::from(data.to_ascii_uppercase())))
    }

    #[tokio::test]
    async fn a_body_can_be_copied_on_both_sides_of_a_wrapper() {
        let (mut body, inner, outer) = (streaming(vec![Ok("ab"), Ok("cd")]), Copier::default(), Copier::default());
        body.watch(inner.clone());
        body.wrap(in_capitals);
        body.watch(outer.clone());

        assert_eq!(body.collect().await.unwrap().to_bytes(), "ABCD");
        assert_eq!(inner.0.take(), (b"abcd".to_vec(), Some(Ending::Complete(None))));
        assert_eq!(outer.0.take(), (b"ABCD".to_vec(), Some(Ending::Complete(None))));
    }

    #[tokio::test]
    async fn a_failure_passes_through_a_wrapper_with_its_cause() {
        let (mut body, copy) = (streaming(vec![Ok("ab"), Err(Cause::Timeout)]), Copier::default());
        body.wrap(in_capitals);
        body.watch(copy.clone());

        assert_eq!(body.collect().await.err(), Some(Cause::Timeout));
        assert_eq!(copy.0.take(), (b"AB".to_vec(), Some(Ending::Broken)));
    }
}
