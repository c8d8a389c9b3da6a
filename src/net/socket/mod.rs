//! A TCP stream whose small reads and writes are made together with those of the thread's other streams.
//!
//! The system calls of a batch come back to back. The gateway's code and the kernel's then each stay in the processor's
//! caches, and a peer on the same machine is woken once. Nothing waits for a batch to fill.

mod inbox;
mod outbox;
mod paced;
pub mod spare;
mod splice;
mod stream;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use slab::Slab;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

pub use paced::{LARGE_BUFFERS, Pace, Paced};

use crate::base::system::budget::{self, Purpose};
use inbox::Inbox;
use outbox::Outbox;
use splice::Pipe;
use stream::Stream;

/// A stream in the clear, or under TLS.
pub type Transport<T> = Either<T, Box<TlsStream<T>>>;

/// Use it on a local runtime. A flush does not wait for held bytes; a shutdown does.
pub struct Socket {
    key: usize,
    _stays_on_its_thread: PhantomData<Rc<()>>,
}

/// Names a socket that hyper owns. Use it only while that socket is open.
#[derive(Clone, Copy, Debug)]
pub struct SocketKey(u32);

struct Open {
    stream: Stream,
    inbox: Inbox,
    outbox: Outbox,
    /// The runtime wakes this, and it wakes the task.
    relay: Waker,
}

/// A waker has to be fit for any thread, so it names its socket by key. The socket itself then needs no lock.
struct Relay(usize);

thread_local!(static SOCKETS: RefCell<Slab<Open>> = const { RefCell::new(Slab::new()) });

static OPEN: AtomicUsize = AtomicUsize::new(0);

/// In the whole process, with the ends of pipes.
pub fn open_count() -> usize {
    OPEN.load(Relaxed)
}

impl SocketKey {
    pub fn is_registered(self) -> bool {
        with_open(self.0 as usize, |open| open.stream.is_registered())
    }

    /// Lets the kernel queue more, which spares wake-ups. Not for HTTP/2: a window update that arrived after the close
    /// would make the kernel discard that queue.
    pub fn set_long_queue(self, is_long: bool) {
        with_open(self.0 as usize, |open| open.outbox.set_long_queue(is_long, &open.stream));
    }

    /// Lets HTTP/2 frames share their system calls, at the price of a larger buffer.
    pub fn set_gathering(self, gathers_frames: bool) {
        with_open(self.0 as usize, |open| open.outbox.gathers_frames = gathers_frames);
    }

    /// Whether the kernel has yet to take some of what was written. Closing the socket would lose that.
    pub fn holds_bytes(self) -> bool {
        with_open(self.0 as usize, |open| open.outbox.held() > 0)
    }

    /// Whether the peer has closed, and all that it sent has been read.
    pub fn has_closed(self) -> bool {
        with_open(self.0 as usize, |open| open.inbox.read_ahead(&open.stream))
    }

    /// Waits for [`Self::has_closed`], which registers the socket. Call it from the task that reads.
    pub fn poll_closed(self, cx: &Context<'_>) -> Poll<()> {
        with_open(self.0 as usize, |open| open.inbox.poll_closed(&mut open.stream, &open.relay, cx))
    }
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        Self::of(Stream::Registered(stream))
    }

    /// The stream must not block.
    pub fn accepted(stream: std::net::TcpStream) -> Self {
        Self::of(Stream::Unregistered(stream))
    }

    fn of(stream: Stream) -> Self {
        OPEN.fetch_add(1, Relaxed);
        let key = SOCKETS.with_borrow_mut(|sockets| {
            let relay = Arc::new(Relay(sockets.vacant_key())).into();
            sockets.insert(Open { stream, inbox: Inbox::default(), outbox: Outbox::default(), relay })
        });
        Self { key, _stays_on_its_thread: PhantomData }
    }

    pub fn reset_on_drop(&self) {
        _ = self.with(|open| SockRef::from(&open.stream.fd()?).set_linger(Some(Duration::ZERO)));
    }

    pub fn key(&self) -> SocketKey {
        SocketKey(self.key as u32)
    }

    /// Takes up to `most` bytes for `target` without copying them, and returns their placeholder, which must be written
    /// to `target` unchanged. It is empty at the stream's end. `None` if these bytes have to be read as usual.
    pub fn poll_splice(&self, target: SocketKey, most: u64, cx: &Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        SOCKETS.with_borrow_mut(|sockets| {
            let Some((Open { stream, inbox, relay, .. }, target)) = sockets.get2_mut(self.key, target.0 as usize)
            else {
                return Poll::Ready(Ok(None));
            };
            let Some(mut pipe) = (inbox.is_idle() && target.outbox.takes_pipe()).then(Pipe::take).flatten() else {
                return Poll::Ready(Ok(None));
            };
            let polled = inbox.poll_directly(stream, relay, cx, |socket| pipe.fill(socket, most));
            if pipe.is_empty() {
                pipe.give_back()
            } else {
                target.outbox.queue_pipe(pipe)
            }
            polled.map_ok(Some)
        })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Open) -> T) -> T {
        with_open(self.key, work)
    }
}

fn with_open<T>(key: usize, work: impl FnOnce(&mut Open) -> T) -> T {
    SOCKETS.with_borrow_mut(|sockets| work(&mut sockets[key]))
}

/// Does nothing if the socket has closed. If another has its key by now, that one is only looked at needlessly.
fn visit(key: usize, work: impl FnOnce(&mut Open)) {
    _ = SOCKETS.try_with(|sockets| sockets.borrow_mut().get_mut(key).map(work));
}

/// The runtime wakes every stream that is ready before it runs any task, which makes a batch of these reads.
impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        visit(self.0, |Open { stream, inbox, outbox, relay }| {
            inbox.receive(stream);
            if outbox.is_blocked() {
                outbox.send(stream, relay);
            }
        });
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
        // This fails only while the thread is ending, and then the stream has been closed already.
        if let Ok(Open { mut stream, mut outbox, .. }) =
            SOCKETS.try_with(|sockets| sockets.borrow_mut().remove(self.key))
        {
            outbox.send(&mut stream, Waker::noop());
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(self.with(|open| open.inbox.poll_read(&mut open.stream, &open.relay, cx, buffer)))?;
        // Every buffer is filled from a socket, so this stops whatever growth no reservation foresaw.
        if budget::is_used_up(Purpose::Reading) {
            buffer.set_filled(before);
            return Poll::Ready(Err(ErrorKind::OutOfMemory.into()));
        }
        budget::charge(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.with(|open| open.outbox.poll_write(&mut open.stream, self.key, &open.relay, cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|Open { stream, inbox, outbox, relay }| {
            // Some clients send a line break after a body. Left unread, it would turn the close into a reset.
            inbox.read_ahead(stream);
            outbox.poll_shutdown(stream, relay, cx)
        })
    }
}
