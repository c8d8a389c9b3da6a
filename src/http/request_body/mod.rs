//! A request's body. It streams through with backpressure while a bounded copy is kept, so a second attempt either
//! sends all of it again or is not made. It also records how long the gateway waited for the client, and
//! whether a failure was the client's fault.

mod buffering;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use tokio::task::JoinHandle;

use super::Cause;
use super::activity::Activity;
use super::body::{SMALL_BODY, append};
use super::claims::without_claims;
use super::source::Source;
use super::spool::Spool;
use crate::base::clock::{self, Alarm};
use crate::base::system::budget::{self, Purpose};
use crate::policy::concurrency::Priority;
use crate::policy::{Micros, SECOND};

/// A client that sends more slowly than this times out in the end, even if it never pauses for long.
const MIN_BYTES_PER_SECOND: u64 = 500;
/// A body that is taken over is copied, encoded and encrypted.
const COPIES_TO_STORE: usize = 3;

#[derive(Clone, Copy)]
pub struct Rules {
    pub max_size: Option<u64>,
    pub keep: usize,
    pub timeout: Micros,
}

/// The default has no body.
#[derive(Clone, Default)]
pub struct RequestBody(Option<Rc<RefCell<State>>>);

#[derive(Default)]
struct State {
    client: Option<Client>,
    length: Option<u64>,
    received: u64,
    /// Everything received, unless that is more than `keep` or than memory allows.
    kept: Vec<u8>,
    keep: usize,
    /// The whole body, in place of `kept`.
    spool: Option<Spool>,
    priority: Priority,
    trailers: Option<HeaderMap>,
    /// The one reader that may go on; earlier ones belong to attempts that were given up.
    reader: u32,
    reader_waker: Option<Waker>,
    time_on_client: Micros,
    waiting_since: Option<Micros>,
    last_traffic: Micros,
    fault: Option<Cause>,
}

/// What is needed only until the body has arrived.
struct Client {
    source: Source,
    activity: Rc<Activity>,
    rules: Rules,
    /// How much longer the gateway will wait. Waiting lowers it, and data that arrives raises it.
    time_left: Micros,
    /// In a two-way stream only silence in both directions counts, up to this long.
    stream_timeout: Option<Micros>,
    alarm: Alarm,
    /// Reading has begun. hyper sends `100 Continue` at the first read.
    is_asked: bool,
    finished: bool,
}

impl RequestBody {
    pub fn from_client(source: Source, activity: &Rc<Activity>, rules: Rules) -> Result<Self, Cause> {
        if source.is_end_stream() {
            return Ok(Self(None));
        }
        let length = source.size_hint().exact();
        activity.uploads.update(|count| count + 1);
        let (activity, alarm) = (activity.clone(), Alarm::default());
        let client = Client {
            source,
            activity,
            rules,
            time_left: rules.timeout,
            stream_timeout: None,
            alarm,
            is_asked: false,
            finished: false,
        };
        if length.zip(rules.max_size).is_some_and(|(length, most)| length > most) {
            return Err(Cause::BodyTooLarge);
        }
        let keep = if length.is_some_and(|length| length > rules.keep as u64) { 0 } else { rules.keep };
        Ok(Self::of(State { client: Some(client), length, keep, ..State::default() }))
    }

    pub fn whole(bytes: Vec<u8>) -> Self {
        match bytes.len() as u64 {
            0 => Self(None),
            length => Self::of(State { length: Some(length), received: length, kept: bytes, ..State::default() }),
        }
    }

    fn of(state: State) -> Self {
        Self(Some(Rc::new(RefCell::new(state))))
    }

    /// It decides how long the body gets memory when that is short.
    pub fn with_priority(self, priority: Priority) -> Self {
        if let Some(state) = &self.0 {
            state.borrow_mut().priority = priority;
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn received(&self) -> u64 {
        self.0.as_ref().map_or(0, |state| state.borrow().received)
    }

    /// Its stated length, or else what has arrived so far.
    pub fn size(&self) -> u64 {
        self.0.as_ref().and_then(|state| state.borrow().length).unwrap_or_else(|| self.received())
    }

    /// Call this only after [`Self::inspect`] has shown the whole body.
    pub fn replace(&self, bytes: Vec<u8>) {
        if let Some(state) = &self.0 {
            let (mut state, length) = (state.borrow_mut(), bytes.len() as u64);
            (state.length, state.received, state.kept) = (Some(length), length, bytes);
        }
    }

    pub fn is_arriving(&self) -> bool {
        self.0.as_ref().is_some_and(|state| state.borrow().client.is_some())
    }

    /// There is a body, and none of it has been asked of the client yet.
    pub fn is_unasked(&self) -> bool {
        self.0.as_ref().is_some_and(|state| state.borrow().client.as_ref().is_some_and(|client| !client.is_asked))
    }

    /// All that has arrived is sent on, and the rest is being waited for.
    pub fn is_awaited(&self) -> bool {
        self.0.as_ref().is_some_and(|state| state.borrow().waiting_since.is_some())
    }

    pub fn can_send(&self) -> bool {
        self.0.as_ref().is_none_or(|state| state.borrow().is_intact())
    }

    /// The body from its first byte, if none of it is lost.
    pub fn open(&self) -> Option<Reader> {
        let Some(shared) = &self.0 else {
            return Some(Reader {
                upload: Self(None),
                number: 0,
                position: 0,
                ended: true,
                permission: None,
                next_chunk: None,
            });
        };
        let mut state = shared.borrow_mut();
        if !state.is_intact() {
            return None;
        }
        state.reader += 1;
        state.stop_waiting();
        if let Some(waker) = state.reader_waker.take() {
            waker.wake();
        }
        Some(Reader {
            upload: self.clone(),
            number: state.reader,
            position: 0,
            ended: false,
            permission: None,
            next_chunk: None,
        })
    }

    /// Receives the whole body and shows it to `look`, unless it is larger than what is kept. It can still be sent.
    pub async fn inspect<T>(&self, look: impl FnOnce(&[u8]) -> T) -> Result<Option<T>, Cause> {
        let Some(shared) = &self.0 else { return Ok(Some(look(&[]))) };
        poll_fn(|cx| {
            let mut state = shared.borrow_mut();
            while state.client.is_some() && state.is_intact() && state.kept.len() <= state.keep && state.keep > 0 {
                if let Some(data) = ready!(state.poll_client(cx))?
                    && !append(state.priority.into(), &mut state.kept, &data)
                {
                    // Treating the body as too large to read would let it past the limits whose key is in it.
                    (state.fault, state.client, state.kept) = (Some(Cause::Overloaded), None, Vec::new());
                    return Poll::Ready(Err(Cause::Overloaded));
                }
            }
            Poll::Ready(Ok(()))
        })
        .await?;
        let state = shared.borrow();
        Ok((state.client.is_none() && state.spool.is_none() && state.is_intact()).then(|| look(&state.kept)))
    }

    /// The whole body, unless it is larger than what is kept. Attempts that are still sending it are cut off.
    pub async fn take_over(&self) -> Result<Option<Vec<u8>>, Cause> {
        drop(self.open());
        let purpose = self.0.as_ref().map_or(Priority::default(), |state| state.borrow().priority).into();
        let copy = |body: &[u8]| {
            let fits = body.len() <= SMALL_BODY || budget::try_charge(purpose, COPIES_TO_STORE * body.len());
            if fits { Ok(body.to_vec()) } else { Err(Cause::Overloaded) }
        };
        self.inspect(copy).await?.transpose()
    }

    /// From here on the request is one half of a stream, which may be silent while the other half talks.
    pub fn treat_as_stream(&self, idle_timeout: Micros) {
        if let Some(state) = &self.0
            && let Some(client) = &mut state.borrow_mut().client
        {
            client.stream_timeout = Some(idle_timeout);
        }
    }

    /// No further attempt will be made, so no more needs to be kept.
    pub fn stop_keeping(&self) {
        if let Some(state) = &self.0 {
            state.borrow_mut().keep = 0;
        }
    }

    /// Records traffic on the response at `time`. Returns the time of the latest traffic in either direction.
    pub fn latest_traffic(&self, time: Micros) -> Micros {
        self.0.as_ref().map_or(time, |state| {
            let mut state = state.borrow_mut();
            state.last_traffic = state.last_traffic.max(time);
            state.last_traffic
        })
    }

    pub fn time_on_client(&self) -> Micros {
        self.0.as_ref().map_or(0, |state| {
            let state = state.borrow();
            state.time_on_client + state.waiting_since.map_or(0, |since| clock::now() - since)
        })
    }

    pub fn fault(&self) -> Option<Cause> {
        self.0.as_ref()?.borrow().fault
    }
}

impl State {
    fn is_intact(&self) -> bool {
        self.fault.is_none() && (self.kept.len() as u64 == self.received || self.spool.is_some())
    }

    fn keep_or_forget(&mut self, data: &[u8]) {
        // A critical request's retry is worth more than a low request.
        let purpose = if self.priority == Priority::Critical { Purpose::NormalRequest } else { Purpose::SpareCopy };
        if self.received > self.keep as u64 || !append(purpose, &mut self.kept, data) {
            (self.kept, self.keep) = (Vec::new(), 0);
        }
    }

    fn stop_waiting(&mut self) -> Micros {
        self.last_traffic = clock::now();
        let waited = self.waiting_since.take().map_or(0, |since| self.last_traffic - since);
        self.time_on_client += waited;
        waited
    }

    /// The next data from the client, or `None` at its end.
    fn poll_client(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Cause>> {
        let Some(mut client) = self.client.take() else { return Poll::Ready(self.fault.map_or(Ok(None), Err)) };
        let polled = self.receive(&mut client, cx);
        match &polled {
            Poll::Ready(Err(cause)) => self.fault = Some(*cause),
            Poll::Ready(Ok(data)) if data.is_none() || client.source.is_end_stream() => client.finished = true,
            _ => self.client = Some(client),
        }
        polled
    }

    fn receive(&mut self, client: &mut Client, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Cause>> {
        client.is_asked = true;
        let Poll::Ready(frame) = Pin::new(&mut client.source).poll_frame(cx) else {
            let since = *self.waiting_since.get_or_insert_with(clock::now);
            let deadline =
                client.stream_timeout.map_or(since + client.time_left, |idle| since.max(self.last_traffic) + idle);
            self.reader_waker = Some(cx.waker().clone());
            return client.alarm.poll_until(deadline, cx).map(|()| Err(Cause::ClientStalled));
        };
        let waited = self.stop_waiting();
        let data = match frame.transpose().map_err(|_| Cause::BadBody)?.map(Frame::into_data) {
            Some(Ok(data)) => data,
            end => {
                self.trailers = end.and_then(|frame| frame.err()?.into_trailers().ok()).map(without_claims);
                return Poll::Ready(Ok(None));
            }
        };
        let earned = data.len() as u64 * SECOND / MIN_BYTES_PER_SECOND;
        client.time_left = (client.time_left.saturating_sub(waited) + earned).min(client.rules.timeout);
        self.received += data.len() as u64;
        client.activity.note_taken(data.len());
        if self.received > SMALL_BODY as u64 && budget::is_used_up(Purpose::to_finish(self.priority)) {
            return Poll::Ready(Err(Cause::Overloaded));
        }
        let is_too_large = client.rules.max_size.is_some_and(|most| self.received > most);
        Poll::Ready(if is_too_large { Err(Cause::BodyTooLarge) } else { Ok(Some(data)) })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.activity.uploads.update(|count| count - 1);
        self.activity.settle_backlog();
        self.activity.left_unread.set(!self.finished);
    }
}

/// The body as one attempt sends it.
pub struct Reader {
    upload: RequestBody,
    number: u32,
    position: u64,
    ended: bool,
    permission: Option<LocalBoxFuture<'static, bool>>,
    /// A read from the spool that is under way.
    next_chunk: Option<JoinHandle<io::Result<Bytes>>>,
}

impl Reader {
    /// Reads nothing until `permission` gives true, and fails if it gives false.
    pub fn hold_until(&mut self, permission: impl Future<Output = bool> + 'static) {
        self.permission = Some(Box::pin(permission));
    }
}

impl Body for Reader {
    type Data = Bytes;
    type Error = Cause;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Cause>>> {
        let this = self.get_mut();
        let Some(shared) = this.upload.0.as_ref().filter(|_| !this.ended) else { return Poll::Ready(None) };
        let mut state = shared.borrow_mut();
        if state.reader != this.number {
            return Poll::Ready(Some(Err(Cause::ConnectionLost)));
        }
        if let Some(permission) = &mut this.permission {
            // The client asked for this wait, so it does not count as the upstream's time.
            state.waiting_since.get_or_insert_with(clock::now);
            state.reader_waker = Some(cx.waker().clone());
            let is_granted = ready!(permission.as_mut().poll(cx));
            this.permission = None;
            state.stop_waiting();
            if !is_granted {
                this.ended = true;
                return Poll::Ready(Some(Err(Cause::ConnectionLost)));
            }
        }
        if let Some(spool) = state.spool.as_ref().filter(|_| this.position < state.received) {
            let read =
                ready!(Pin::new(this.next_chunk.get_or_insert_with(|| spool.read_chunk(this.position))).poll(cx));
            this.next_chunk = None;
            let chunk =
                read.unwrap_or_else(|stopped| Err(stopped.into())).map_err(|error| state.fail_on_disk(&error))?;
            this.position += chunk.len() as u64;
            this.ended = this.position == state.received && state.trailers.is_none();
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }
        let data = if this.position < state.received {
            Bytes::copy_from_slice(&state.kept)
        } else if let Some(data) = ready!(state.poll_client(cx))? {
            state.keep_or_forget(&data);
            data
        } else {
            this.ended = true;
            return Poll::Ready(state.trailers.clone().map(|trailers| Ok(Frame::trailers(trailers))));
        };
        this.position = state.received;
        this.ended = state.client.is_none() && state.trailers.is_none();
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.ended
    }

    fn size_hint(&self) -> SizeHint {
        let length = self.upload.0.as_ref().map_or(Some(0), |state| state.borrow().length);
        length.map_or_else(SizeHint::default, |length| SizeHint::with_exact(length - self.position))
    }
}
