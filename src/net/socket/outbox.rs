//! Small writes are copied aside, and a task that runs after those already waiting sends them all. A lone write still
//! leaves before the thread sleeps.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::task::{Context, Poll, Waker, ready};

use rustix::net::SendFlags;
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::{LARGE_BUFFERS, Pace, spare, visit};
use crate::base::os;

/// More than this is not worth copying, and is written at once.
const MAX_HELD_BYTES: usize = 16 << 10;
/// Left alone, the kernel queues megabytes for a peer that reads nothing. Bytes in flight do not count against this.
const MAX_UNSENT_BYTES: u32 = 128 << 10;

#[derive(Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    /// The kernel has no room for them, and the runtime has the relay.
    is_blocked: bool,
    /// The task that waits for them to leave.
    writer: Option<Waker>,
    failure: Option<ErrorKind>,
    /// Counted until the kernel has been given its limit.
    offered: u32,
    /// How quickly the peer takes large writes. `None` until the kernel has been given its limit.
    pace: Option<Box<Pace>>,
}

/// The keys of the sockets of this thread that hold bytes.
#[derive(Default)]
struct Batch {
    sockets: Vec<usize>,
    sender: Option<Waker>,
    has_task: bool,
}

thread_local!(static BATCH: RefCell<Batch> = RefCell::default());

impl Outbox {
    /// Call this before each write. A connection that carries little is spared the system call.
    pub fn limit_unsent(&mut self, length: usize, stream: &TcpStream) {
        if self.pace.is_none() {
            self.offered += length.min(MAX_UNSENT_BYTES as usize) as u32;
            if self.offered >= MAX_UNSENT_BYTES {
                os::limit_unsent_bytes(stream, MAX_UNSENT_BYTES);
                self.pace = Some(Box::default());
            }
        }
    }

    /// Call this after a write that was not held. While the peer is quick, the kernel takes a large write whole.
    pub fn note_written(&mut self, length: usize, stream: &TcpStream) {
        let Some(pace) = &mut self.pace else { return };
        let was_quick = pace.is_quick();
        pace.note_piece(length);
        if pace.is_quick() != was_quick {
            os::limit_unsent_bytes(stream, if was_quick { MAX_UNSENT_BYTES } else { LARGE_BUFFERS as u32 });
        }
    }

    /// False if `slices`, of this `length` together, must be written at once.
    pub fn hold(&mut self, slices: &[IoSlice<'_>], length: usize, key: usize) -> bool {
        if self.bytes.len() + length > MAX_HELD_BYTES || self.is_blocked || self.failure.is_some() {
            return false;
        }
        if self.bytes.is_empty() {
            self.bytes = spare::take();
            BATCH.with_borrow_mut(|batch| batch.add(key));
        }
        for slice in slices {
            self.bytes.extend_from_slice(slice);
        }
        true
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    pub fn poll_sent(&mut self, stream: &TcpStream, relay: &Waker, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.send(stream, relay);
        if self.is_blocked {
            self.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(self.failure.map_or(Ok(()), |kind| Err(kind.into())))
    }

    pub fn poll_shutdown(&mut self, stream: &TcpStream, relay: &Waker, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.send_with(os::SEND_WITH_SHUTDOWN, stream, relay);
        ready!(self.poll_sent(stream, relay, cx))?;
        Poll::Ready(SockRef::from(stream).shutdown(Shutdown::Write))
    }

    /// Sends what the kernel takes. If that is not all, `relay` is woken once there is room.
    pub fn send(&mut self, stream: &TcpStream, relay: &Waker) {
        self.send_with(SendFlags::empty(), stream, relay);
    }

    fn send_with(&mut self, flags: SendFlags, stream: &TcpStream, relay: &Waker) {
        while !self.bytes.is_empty() {
            // This goes straight to the kernel. The C library's call would also guard against thread cancellation.
            let send = || Ok(rustix::net::send(stream, &self.bytes, flags)?);
            let error = match stream.try_io(Interest::WRITABLE, send) {
                Ok(sent) => {
                    self.bytes.drain(..sent);
                    continue;
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => error,
                Err(_) => match stream.poll_write_ready(&mut Context::from_waker(relay)) {
                    Poll::Ready(Ok(())) => continue,
                    Poll::Ready(Err(error)) => error,
                    Poll::Pending => return self.is_blocked = true,
                },
            };
            self.failure = Some(error.kind());
            break;
        }
        spare::give_back(&mut self.bytes);
        self.is_blocked = false;
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }
}

impl Batch {
    fn add(&mut self, key: usize) {
        self.sockets.push(key);
        if let Some(sender) = self.sender.take() {
            sender.wake();
        }
        if !std::mem::replace(&mut self.has_task, true) {
            tokio::task::spawn_local(poll_fn(|cx| BATCH.with_borrow_mut(|batch| batch.send(cx))));
        }
    }

    fn send(&mut self, cx: &Context<'_>) -> Poll<()> {
        for key in self.sockets.drain(..) {
            visit(key, |open| open.outbox.send(&open.stream, &open.relay));
        }
        self.sender = Some(cx.waker().clone());
        Poll::Pending
    }
}
