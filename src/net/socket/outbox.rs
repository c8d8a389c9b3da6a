//! Small writes are copied aside, and a task that runs after those already waiting sends them all. A lone write still
//! leaves before the thread sleeps.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::net::TcpStream;

use super::{Open, Shared, spare};

/// More than this is not worth copying, and is written at once.
const MAX_HELD_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    /// The kernel has no room for them, and the runtime has the relay.
    is_blocked: bool,
    /// The task that waits for them to leave.
    writer: Option<Waker>,
    failure: Option<ErrorKind>,
}

/// The sockets of this thread that hold bytes.
#[derive(Default)]
struct Batch {
    sockets: Vec<Arc<Shared>>,
    sender: Option<Waker>,
    has_task: bool,
}

thread_local!(static BATCH: RefCell<Batch> = RefCell::default());

impl Outbox {
    /// Their length, or `None` if `slices` must be written at once.
    pub fn hold(&mut self, slices: &[IoSlice<'_>], socket: &Arc<Shared>) -> Option<usize> {
        let length = slices.iter().map(|slice| slice.len()).sum();
        if self.bytes.len() + length > MAX_HELD_BYTES || self.is_blocked || self.failure.is_some() {
            return None;
        }
        if self.bytes.is_empty() {
            self.bytes = spare::take();
            BATCH.with_borrow_mut(|batch| batch.add(socket));
        }
        slices.iter().for_each(|slice| self.bytes.extend_from_slice(slice));
        Some(length)
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    pub fn poll_sent(&mut self, stream: &TcpStream, relay: &Waker, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.send(stream, || relay.clone());
        if self.is_blocked {
            self.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(self.failure.map_or(Ok(()), |kind| Err(kind.into())))
    }

    /// Sends what the kernel takes. If that is not all, `relay` is woken once there is room.
    pub fn send(&mut self, stream: &TcpStream, relay: impl Fn() -> Waker) {
        while !self.bytes.is_empty() {
            let error = match stream.try_write(&self.bytes) {
                Ok(sent) => {
                    self.bytes.drain(..sent);
                    continue;
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => error,
                Err(_) => match stream.poll_write_ready(&mut Context::from_waker(&relay())) {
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
        self.writer.take().into_iter().for_each(Waker::wake);
    }
}

impl Batch {
    fn add(&mut self, socket: &Arc<Shared>) {
        self.sockets.push(socket.clone());
        self.sender.take().into_iter().for_each(Waker::wake);
        if !std::mem::replace(&mut self.has_task, true) {
            tokio::task::spawn_local(poll_fn(|cx| BATCH.with_borrow_mut(|batch| batch.send(cx))));
        }
    }

    fn send(&mut self, cx: &Context<'_>) -> Poll<()> {
        for socket in self.sockets.drain(..) {
            if let Some(Open { stream, outbox, .. }) = &mut *socket.0.lock() {
                outbox.send(stream, || socket.clone().into());
            }
        }
        self.sender = Some(cx.waker().clone());
        Poll::Pending
    }
}
