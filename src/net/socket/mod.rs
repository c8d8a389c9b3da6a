//! A TCP stream whose small reads and writes are made together with those of the thread's other streams.
//!
//! The system calls of a batch come back to back. The gateway's code and the kernel's then each stay in the processor's
//! caches, and a peer on the same machine is woken once. Nothing waits for a batch to fill.

mod inbox;
mod outbox;
mod paced;
pub mod spare;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

pub use paced::{Pace, Paced};

use crate::base::system::budget::{self, Purpose};
use inbox::Inbox;
use outbox::Outbox;

/// A stream in the clear, or under TLS.
pub type Transport<T> = Either<T, Box<TlsStream<T>>>;

/// Use it on a local runtime. A flush does not wait for held bytes; a shutdown and [`Self::poll_sent`] do.
pub struct Socket {
    shared: Arc<Shared>,
    /// The runtime wakes this, and it wakes the task.
    relay: Waker,
}

/// Emptied when the socket is dropped, because the stream's registration refers back to it.
struct Shared(Mutex<Option<Open>>);

struct Open {
    stream: TcpStream,
    inbox: Inbox,
    outbox: Outbox,
}

static OPEN: AtomicUsize = AtomicUsize::new(0);

/// In the whole process.
pub fn open_count() -> usize {
    OPEN.load(Relaxed)
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        OPEN.fetch_add(1, Relaxed);
        let open = Open { stream, inbox: Inbox::default(), outbox: Outbox::default() };
        let shared = Arc::new(Shared(Mutex::new(Some(open))));
        Self { relay: shared.clone().into(), shared }
    }

    /// Ready when the kernel has everything that was written.
    pub fn poll_sent(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|open| open.outbox.poll_sent(&open.stream, &self.relay, cx))
    }

    pub fn reset_on_drop(&self) {
        _ = self.with(|open| SockRef::from(&open.stream).set_linger(Some(Duration::ZERO)));
    }

    fn with<T>(&self, work: impl FnOnce(&mut Open) -> T) -> T {
        work(self.shared.0.lock().as_mut().expect("only a drop empties it"))
    }
}

/// The runtime wakes every stream that is ready before it runs any task, which makes a batch of these reads.
impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        let Some(Open { stream, inbox, outbox }) = &mut *self.0.lock() else { return };
        inbox.receive(stream);
        if outbox.is_blocked() {
            outbox.send(stream, || self.clone().into());
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
        let open = self.shared.0.lock().take();
        if let Some(Open { stream, mut outbox, .. }) = open {
            outbox.send(&stream, || Waker::noop().clone());
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(self.with(|open| open.inbox.poll_read(&mut open.stream, &self.relay, cx, buffer)))?;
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
        self.with(|Open { stream, outbox, .. }| {
            let length = slices.iter().map(|slice| slice.len()).sum();
            outbox.limit_unsent(length, stream);
            if outbox.hold(slices, length, &self.shared) {
                return Poll::Ready(Ok(length));
            }
            ready!(outbox.poll_sent(stream, &self.relay, cx))?;
            loop {
                ready!(stream.poll_write_ready(cx))?;
                match stream.try_write_vectored(slices) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    written => return Poll::Ready(written),
                }
            }
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_sent(cx))?;
        Poll::Ready(self.with(|open| SockRef::from(&open.stream).shutdown(Shutdown::Write)))
    }
}
