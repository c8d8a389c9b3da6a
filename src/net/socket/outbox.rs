//! Small writes are copied aside, and a task that runs after those already waiting sends them all. A lone write still
//! leaves before the thread sleeps.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::task::{Context, Poll, Waker, ready};

use rustix::net::SendFlags;
use socket2::SockRef;
use tokio::io::Interest;

use super::splice::{self, Pipe};
use super::stream::Stream;
use super::{LARGE_BUFFERS, spare, visit};
use crate::base::os;

/// More than this is not worth copying, and is written at once.
const MAX_HELD_BYTES: usize = 16 << 10;
/// A whole HTTP/2 frame, with its head and what TLS adds. Each is written by itself.
const MAX_FRAME_BYTES: usize = 17 << 10;
/// For a quick reader, frames are gathered up to this much. Copying them costs less than a system call for each.
const MAX_GATHERED_BYTES: usize = 256 << 10;
/// Left alone, the kernel queues megabytes for a peer that reads nothing. Bytes in flight do not count against this.
const MAX_UNSENT_BYTES: u32 = 128 << 10;

#[derive(Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    /// The kernel has no room for them, and the runtime has the relay.
    is_blocked: bool,
    pub gathers_frames: bool,
    has_long_queue: bool,
    /// The task that waits for them to leave.
    writer: Option<Waker>,
    failure: Option<ErrorKind>,
    /// Counted until the kernel has been given its limit.
    offered: u32,
    /// Holds the bytes that the next placeholder stands for.
    pipe: Option<Box<Pipe>>,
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
    pub fn poll_write(
        &mut self,
        stream: &mut Stream,
        key: usize,
        relay: &Waker,
        cx: &Context<'_>,
        mut slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.pipe.is_some() {
            match slices.iter().position(|slice| splice::is_placeholder(slice)) {
                Some(0) => return self.poll_write_from_pipe(stream, relay, cx, slices[0].len()),
                Some(placeholder) => slices = &slices[..placeholder],
                None => {}
            }
        }
        let length = slices.iter().map(|slice| slice.len()).sum();
        self.limit_unsent(length, stream)?;
        if self.hold(slices, length, key) {
            return Poll::Ready(Ok(length));
        }
        ready!(self.poll_sent(stream, relay, cx))?;
        if self.hold(slices, length, key) {
            return Poll::Ready(Ok(length));
        }
        let write = |socket: BorrowedFd<'_>| Ok(rustix::io::writev(socket, slices)?);
        stream.poll_io(Interest::WRITABLE, cx.waker(), write)
    }

    pub fn set_long_queue(&mut self, is_long: bool, stream: &Stream) {
        if std::mem::replace(&mut self.has_long_queue, is_long) != is_long
            && let Ok(socket) = stream.fd()
        {
            self.offered = MAX_UNSENT_BYTES;
            os::limit_unsent_bytes(socket, if is_long { LARGE_BUFFERS as u32 } else { MAX_UNSENT_BYTES });
        }
    }

    /// True if a pipe can be queued, to be sent in the place of its placeholder.
    pub fn takes_pipe(&self) -> bool {
        self.pipe.is_none() && self.offered >= MAX_UNSENT_BYTES
    }

    pub fn queue_pipe(&mut self, pipe: Pipe) {
        self.pipe = Some(Box::new(pipe));
    }

    fn poll_write_from_pipe(
        &mut self,
        stream: &mut Stream,
        relay: &Waker,
        cx: &Context<'_>,
        most: usize,
    ) -> Poll<io::Result<usize>> {
        self.send_with(os::SEND_WITH_NEXT, stream, relay);
        ready!(self.poll_sent(stream, relay, cx))?;
        let pipe = self.pipe.as_mut().ok_or(ErrorKind::BrokenPipe)?;
        let written = ready!(stream.poll_io(Interest::WRITABLE, cx.waker(), |socket| pipe.drain(socket, most)))?;
        if let Some(empty) = self.pipe.take_if(|pipe| pipe.is_empty()) {
            empty.give_back();
        }
        Poll::Ready(Ok(written))
    }

    /// A connection that carries little is spared the system call.
    fn limit_unsent(&mut self, length: usize, stream: &Stream) -> io::Result<()> {
        if self.offered < MAX_UNSENT_BYTES {
            self.offered += length.min(MAX_UNSENT_BYTES as usize) as u32;
            if self.offered >= MAX_UNSENT_BYTES {
                os::limit_unsent_bytes(stream.fd()?, MAX_UNSENT_BYTES);
            }
        }
        Ok(())
    }

    /// False if `slices`, of this `length` together, must be written at once.
    fn hold(&mut self, slices: &[IoSlice<'_>], length: usize, key: usize) -> bool {
        let most = if self.gathers_frames && length <= MAX_FRAME_BYTES { MAX_GATHERED_BYTES } else { MAX_HELD_BYTES };
        if self.bytes.len() + length > most || self.is_blocked || self.failure.is_some() {
            return false;
        }
        if self.bytes.is_empty() {
            self.bytes = spare::take();
            BATCH.with_borrow_mut(|batch| batch.add(key));
        }
        if self.bytes.len() + length > MAX_HELD_BYTES {
            self.bytes.reserve_exact(most - self.bytes.len());
        }
        for slice in slices {
            self.bytes.extend_from_slice(slice);
        }
        true
    }

    pub fn held(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    fn poll_sent(&mut self, stream: &mut Stream, relay: &Waker, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.send(stream, relay);
        if self.is_blocked {
            self.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(self.failure.map_or(Ok(()), |kind| Err(kind.into())))
    }

    pub fn poll_shutdown(&mut self, stream: &mut Stream, relay: &Waker, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.send_with(os::SEND_WITH_NEXT, stream, relay);
        ready!(self.poll_sent(stream, relay, cx))?;
        Poll::Ready(SockRef::from(&stream.fd()?).shutdown(Shutdown::Write))
    }

    /// Sends what the kernel takes. If that is not all, `relay` is woken once there is room.
    pub fn send(&mut self, stream: &mut Stream, relay: &Waker) {
        self.send_with(SendFlags::empty(), stream, relay);
    }

    fn send_with(&mut self, flags: SendFlags, stream: &mut Stream, relay: &Waker) {
        while !self.bytes.is_empty() {
            // This goes straight to the kernel. The C library's call would also guard against thread cancellation.
            let send = |socket: BorrowedFd<'_>| Ok(rustix::net::send(socket, &self.bytes, flags)?);
            match stream.poll_io(Interest::WRITABLE, relay, send) {
                Poll::Ready(Ok(sent)) => drop(self.bytes.drain(..sent)),
                Poll::Ready(Err(error)) => {
                    self.failure = Some(error.kind());
                    break;
                }
                Poll::Pending => return self.is_blocked = true,
            }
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
            visit(key, |open| open.outbox.send(&mut open.stream, &open.relay));
        }
        self.sender = Some(cx.waker().clone());
        Poll::Pending
    }
}
