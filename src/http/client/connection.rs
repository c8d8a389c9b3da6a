//! One connection to a server, and the exchange that is under way on it.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use http::{Response, StatusCode};
use http_body::Frame;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::either::Either;
use tokio_util::io::{poll_read_buf, poll_write_buf};
use tokio_util::task::AbortOnDropHandle;

use super::request::Encoder;
use super::response::{Decoder, Head, HeadParser, Step};
use super::{Error, header_case};
use crate::net::socket::{LARGE_BUFFERS, Socket, SocketKey, Transport};

const HEAD_READ: usize = 4 << 10;
/// What a slow reader of a large answer costs.
const SMALL_READ: usize = 16 << 10;
/// The rest of a body is read at once if it is shorter than this.
const LAST_READ: usize = 48 << 10;
/// Less than this is copied more cheaply than it is spliced.
const LEAST_SPLICE: u64 = 16 << 10;

thread_local! {
    /// The rest of the last buffer for a head. Most answers have been passed on before the next is read, on whichever
    /// connection, so the whole buffer can be used again while it is still in the CPU's cache.
    static HEAD_BUFFER: Cell<BytesMut> = Cell::default();
    /// Left by a read of a body that found nothing, for the next such read on any connection.
    static UNUSED_BUFFER: Cell<BytesMut> = Cell::default();
}

/// It closes when the last of its handles is dropped. An answer's future and its body each hold one.
#[derive(Clone)]
pub struct Connection(Rc<RefCell<State>>);

struct State {
    /// `None` once the request's body has failed, or an upgrade has taken the stream.
    stream: Option<Transport<Socket>>,
    received: Bytes,
    reads: Reads,
    /// What is still to be written.
    request: Option<Encoder>,
    /// Writes the rest of a request that was answered early, whether or not the answer is being read.
    upload: Option<AbortOnDropHandle<()>>,
    /// The kernel reports a reset only once, and it must not pass for an orderly end.
    write_failure: Option<ErrorKind>,
    body: Decoder,
    body_reader: Option<Waker>,
    /// Why the body broke off, until its reader has been told.
    body_failure: Option<Error>,
    /// False from the start of a request until a head that allows another.
    keeps_alive: bool,
}

/// How a body is read. A transfer that stalls holds what it has read, so reads are small unless its client has proved
/// to be quick.
#[derive(Clone, Copy)]
pub enum Reads {
    Small,
    Large,
    /// Large, and where possible passed to this socket without a copy. Such a piece is given as its placeholder.
    Spliced(SocketKey),
}

pub struct Options {
    /// The answer is to carry the spelling of its headers' names.
    pub preserves_header_case: bool,
    /// Called for `100 Continue`.
    pub on_continue: Option<Box<dyn FnOnce()>>,
}

/// Sends a request, and gives the head of its final answer.
pub struct ResponseFuture {
    connection: Connection,
    parser: HeadParser,
    is_head_request: bool,
    options: Options,
}

/// An answer's body. It lets go of the connection at its end, so that it can never read the next answer.
pub struct Incoming(Option<Connection>);

impl Connection {
    pub fn new(stream: Transport<Socket>) -> Self {
        Self(Rc::new(RefCell::new(State {
            stream: Some(stream),
            received: Bytes::new(),
            reads: Reads::Small,
            request: None,
            upload: None,
            write_failure: None,
            body: Decoder::Length(0),
            body_reader: None,
            body_failure: None,
            keeps_alive: true,
        })))
    }

    pub fn send(&self, request: Encoder, options: Options) -> ResponseFuture {
        let (is_head_request, mut state) = (request.is_head_request, self.0.borrow_mut());
        state.request = Some(request);
        (state.keeps_alive, state.reads) = (false, Reads::Small);
        ResponseFuture { connection: self.clone(), parser: HeadParser::default(), is_head_request, options }
    }

    /// The answer has been read to its end, nothing follows it, and it allows another request.
    pub fn is_reusable(&self) -> bool {
        let state = self.0.borrow();
        state.keeps_alive && state.body.bytes_left() == Some(0) && state.received.is_empty()
    }

    /// The server answered before it had the whole request, and the rest is on its way.
    pub fn is_uploading(&self) -> bool {
        self.0.borrow().upload.is_some()
    }

    pub async fn finish_upload(&self) {
        let upload = self.0.borrow_mut().upload.take();
        if let Some(upload) = upload {
            _ = upload.await;
        }
    }

    /// For an idle connection: the server has not closed it, and has sent nothing unasked.
    pub fn is_open(&self) -> bool {
        let (mut state, mut byte) = (self.0.borrow_mut(), [0]);
        let Some(stream) = &mut state.stream else { return false };
        Pin::new(stream).poll_read(&mut Context::from_waker(Waker::noop()), &mut ReadBuf::new(&mut byte)).is_pending()
    }

    /// Ends an idle connection with TLS's closing message, whose absence some servers log as an error.
    pub fn close(self) {
        if let Some(stream) = &mut self.0.borrow_mut().stream {
            _ = Pin::new(stream).poll_shutdown(&mut Context::from_waker(Waker::noop()));
        }
    }

    fn spawn_upload(&self) -> AbortOnDropHandle<()> {
        let connection = Rc::downgrade(&self.0);
        AbortOnDropHandle::new(tokio::task::spawn_local(poll_fn(move |cx| {
            let Some(connection) = connection.upgrade() else { return Poll::Ready(()) };
            let mut state = connection.borrow_mut();
            if ready!(state.poll_request(cx)).is_err()
                && let Some(reader) = state.body_reader.take()
            {
                reader.wake();
            }
            Poll::Ready(())
        })))
    }
}

impl State {
    /// Writes until the request has ended, or the server has stopped listening.
    fn poll_request(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let (Some(request), Some(stream)) = (&mut self.request, &mut self.stream) else { return Poll::Ready(Ok(())) };
        let written = ready!(poll_write(request, stream, cx));
        self.request = None;
        Poll::Ready(match written {
            Ok(()) => Ok(()),
            // A server may answer an upload without reading it, and close. That answer can still be read.
            Err(Error::Io(error)) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                (self.write_failure, self.keeps_alive) = (Some(error.kind()), false);
                Ok(())
            }
            Err(error) => {
                (self.stream, self.keeps_alive) = (None, false);
                Err(error)
            }
        })
    }

    /// It yields before it fails, because a listener drops what it has not flushed. A client that got nothing at all
    /// would take its request for lost, and might send it again.
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        if let Some(error) = self.body_failure.take() {
            return Poll::Ready(Err(error));
        }
        match ready!(self.poll_decode(cx)) {
            Ok(frame) => Poll::Ready(Ok(frame)),
            Err(error) => {
                self.body_failure = Some(error);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn poll_decode(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        loop {
            match self.body.next(&mut self.received)? {
                Step::Data(data) => return Poll::Ready(Ok(Some(Frame::data(data)))),
                Step::Trailers(trailers) => return Poll::Ready(Ok(Some(Frame::trailers(trailers)))),
                Step::End => return Poll::Ready(Ok(None)),
                Step::NeedsMore => {}
            }
            if self.request.is_some() {
                self.body_reader = Some(cx.waker().clone());
            }
            if let Some(placeholder) = ready!(self.poll_splice(cx))? {
                return Poll::Ready(Ok(Some(Frame::data(placeholder))));
            }
            let usual = if matches!(self.reads, Reads::Small) { SMALL_READ } else { LARGE_BUFFERS };
            let most = match self.body.bytes_left() {
                // One byte more than the body shows whether the server has sent too much.
                Some(left) if left < usual.max(LAST_READ) as u64 => left as usize + 1,
                _ => usual,
            };
            if !ready!(self.poll_receive(most, cx))? {
                self.body.close()?;
            }
        }
    }

    /// `None` if the next bytes have to be read as usual. Call this only while nothing has been received.
    fn poll_splice(&mut self, cx: &Context<'_>) -> Poll<Result<Option<Bytes>, Error>> {
        let (Reads::Spliced(target), Some(Either::Left(socket)), Decoder::Length(left @ LEAST_SPLICE..)) =
            (self.reads, &self.stream, &mut self.body)
        else {
            return Poll::Ready(Ok(None));
        };
        let Some(placeholder) = ready!(socket.poll_splice(target, *left, cx)).map_err(Error::Io)? else {
            return Poll::Ready(Ok(None));
        };
        *left -= placeholder.len() as u64;
        Poll::Ready(if placeholder.is_empty() { Err(Error::Closed) } else { Ok(Some(placeholder)) })
    }

    /// Adds about `most` bytes at most to `received`. False at the stream's end. It holds no buffer while it waits.
    fn poll_receive(&mut self, most: usize, cx: &mut Context<'_>) -> Poll<Result<bool, Error>> {
        let stream = self.stream.as_mut().ok_or(Error::RequestBody)?;
        // An empty rest would keep its old buffer alive.
        let started = std::mem::take(&mut self.received);
        let is_new_head = started.is_empty() && most == HEAD_READ;
        let mut buffer = if started.is_empty() {
            let mut spare = if is_new_head { HEAD_BUFFER.take() } else { UNUSED_BUFFER.take() };
            if spare.try_reclaim(most) && spare.capacity() < 2 * most { spare } else { BytesMut::with_capacity(most) }
        } else {
            let mut started = BytesMut::from(started);
            started.reserve(most);
            started
        };
        let read = poll_read_buf(Pin::new(stream), cx, &mut buffer);
        if is_new_head {
            if !buffer.is_empty() {
                self.received = buffer.split().freeze();
            }
            HEAD_BUFFER.set(buffer);
        } else if buffer.is_empty() {
            UNUSED_BUFFER.set(buffer);
        } else {
            self.received = buffer.freeze();
        }
        let length = ready!(read).map_err(Error::Io)?;
        Poll::Ready(match self.write_failure {
            Some(kind) if length == 0 => Err(Error::Io(kind.into())),
            _ => Ok(length > 0),
        })
    }
}

fn poll_write(request: &mut Encoder, stream: &mut Transport<Socket>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
    loop {
        while request.unsent.has_remaining() {
            if ready!(poll_write_buf(Pin::new(stream), cx, &mut request.unsent)).map_err(Error::Io)? == 0 {
                return Poll::Ready(Err(Error::Io(io::Error::from(ErrorKind::WriteZero))));
            }
        }
        // This keeps TLS from taking in more for a server that has stopped reading.
        ready!(Pin::new(&mut *stream).poll_flush(cx)).map_err(Error::Io)?;
        if !ready!(request.poll_refill(cx))? {
            return Poll::Ready(Ok(()));
        }
    }
}

impl Future for ResponseFuture {
    type Output = Result<Response<Incoming>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let mut state = this.connection.0.borrow_mut();
        _ = state.poll_request(cx)?;
        loop {
            let spelled = this.options.preserves_header_case.then(|| state.received.clone());
            let head = if state.received.is_empty() {
                None
            } else {
                this.parser.parse(&mut state.received, this.is_head_request)?
            };
            let Some(head) = head else {
                drop(spelled);
                if !ready!(state.poll_receive(HEAD_READ, cx))? {
                    return Poll::Ready(Err(Error::Closed));
                }
                continue;
            };
            if head.is_interim() {
                if let Some(on_continue) =
                    this.options.on_continue.take_if(|_| head.response.status() == StatusCode::CONTINUE)
                {
                    on_continue();
                }
                continue;
            }
            let Head { mut response, body, keeps_alive } = head;
            if let Some(spelled) = spelled
                && let Some(record) = header_case::record_of(&spelled[..spelled.len() - state.received.len()])
            {
                *response.extensions_mut() = record;
            }
            (state.body, state.keeps_alive) = (body, keeps_alive && state.write_failure.is_none());
            if state.request.is_some() {
                state.upload = Some(this.connection.spawn_upload());
            }
            return Poll::Ready(Ok(response.map(|()| Incoming(Some(this.connection.clone())))));
        }
    }
}

impl Incoming {
    /// The whole body, if it has come with the head and the request has been sent in full.
    pub fn take_whole(&mut self) -> Option<Bytes> {
        let mut state = self.0.as_ref()?.0.borrow_mut();
        let State { upload, body, received, .. } = &mut *state;
        if upload.is_some() || body.bytes_left()? > received.len() as u64 {
            return None;
        }
        let whole = if let Ok(Step::Data(data)) = body.next(received) { data } else { Bytes::new() };
        drop(state);
        self.0 = None;
        Some(whole)
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Some(connection) = &self.0 else { return Poll::Ready(None) };
        let frame = ready!(connection.0.borrow_mut().poll_frame(cx))?;
        if frame.as_ref().is_none_or(Frame::is_trailers) {
            self.0 = None;
        }
        Poll::Ready(frame.map(Ok))
    }

    pub fn allow(&mut self, reads: Reads) {
        if let Some(connection) = &self.0 {
            connection.0.borrow_mut().reads = reads;
        }
    }

    pub fn bytes_left(&self) -> Option<u64> {
        self.0.as_ref().map_or(Some(0), |connection| connection.0.borrow().body.bytes_left())
    }

    /// False if the body ends only when the connection closes.
    pub fn is_framed(&self) -> bool {
        self.0.as_ref().is_none_or(|connection| !matches!(connection.0.borrow().body, Decoder::UntilClose))
    }

    /// After `101 Switching Protocols`: the stream, and what has already been read from it.
    pub async fn upgrade(&self) -> Option<(Transport<Socket>, Bytes)> {
        let connection = self.0.as_ref()?;
        connection.finish_upload().await;
        let mut state = connection.0.borrow_mut();
        Some((state.stream.take()?, std::mem::take(&mut state.received)))
    }
}
