//! What has been read for a waiting task, before the task runs.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, recv};
use tokio::io::{AsyncRead, Interest, ReadBuf};

use super::spare;
use super::stream::Stream;

#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    /// The stream's end or failure. The kernel reports a reset once, and after that it looks like an orderly end.
    ending: Option<io::Result<()>>,
    /// Set only while there is nothing to give, and the runtime has the relay.
    reader: Option<Waker>,
    /// The last read was large, so the next is better made straight into the reader's buffer.
    is_bulky: bool,
    has_been_read: bool,
}

impl Inbox {
    pub fn poll_read(
        &mut self,
        stream: &mut Stream,
        relay: &Waker,
        cx: &Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(reader) = &mut self.reader {
            reader.clone_from(cx.waker());
            return Poll::Pending;
        }
        // A client sends as soon as it has connected, so its first bytes are often there before anyone waits.
        if !std::mem::replace(&mut self.has_been_read, true) {
            self.read_ahead(stream);
        }
        if !self.bytes.is_empty() {
            let length = self.bytes.len().min(buffer.remaining());
            buffer.put_slice(self.bytes.drain(..length).as_slice());
            if self.bytes.is_empty() {
                spare::give_back(&mut self.bytes);
            }
            return Poll::Ready(Ok(()));
        }
        if let Some(ending) = self.ending.take() {
            return Poll::Ready(ending);
        }
        let before = buffer.filled().len();
        let polled = Pin::new(stream.registered()?).poll_read(&mut Context::from_waker(relay), buffer);
        match polled {
            Poll::Ready(_) => self.is_bulky = buffer.filled().len() - before >= spare::LEAST_CAPACITY,
            Poll::Pending => self.reader = Some(cx.waker().clone()),
        }
        polled
    }

    /// Nothing has been read ahead, and nobody waits.
    pub fn is_idle(&self) -> bool {
        self.bytes.is_empty() && self.ending.is_none() && self.reader.is_none()
    }

    /// Lets `read` take from the socket itself. The inbox must be idle.
    pub fn poll_directly<T>(
        &mut self,
        stream: &mut Stream,
        relay: &Waker,
        cx: &Context<'_>,
        read: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        self.is_bulky = true;
        let polled = stream.poll_io(Interest::READABLE, relay, read);
        if polled.is_pending() {
            self.reader = Some(cx.waker().clone());
        }
        polled
    }

    /// Reads what has arrived, unless something is already waiting to be taken. True if that was the stream's end.
    pub fn read_ahead(&mut self, stream: &Stream) -> bool {
        if self.is_idle() {
            self.fill(stream);
        }
        self.ending.is_some()
    }

    /// Ready once the stream has ended or failed with nothing left to read. Call it from the task that reads.
    pub fn poll_closed(&mut self, stream: &mut Stream, relay: &Waker, cx: &Context<'_>) -> Poll<()> {
        while self.is_idle() {
            match stream.poll_ready(Interest::READABLE, relay) {
                Poll::Ready(Ok(())) => self.fill(stream),
                Poll::Ready(failure) => self.ending = Some(failure),
                Poll::Pending => self.reader = Some(cx.waker().clone()),
            }
        }
        if self.ending.is_some() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Reads for the task that waits, if one does, and wakes it.
    pub fn receive(&mut self, stream: &Stream) {
        let Some(reader) = self.reader.take() else { return };
        reader.wake();
        if !self.is_bulky {
            self.fill(stream);
        }
    }

    fn fill(&mut self, stream: &Stream) {
        self.bytes = spare::take();
        let room = self.bytes.capacity();
        let read = stream.try_io(Interest::READABLE, |socket| {
            match recv(socket, spare_capacity(&mut self.bytes), RecvFlags::empty())?.0 {
                // A short read has emptied the socket. Saying so spares the call that would find that out.
                length if (1..room).contains(&length) => Err(ErrorKind::WouldBlock.into()),
                _ => Ok(()),
            }
        });
        if self.bytes.is_empty() {
            spare::give_back(&mut self.bytes);
            self.ending = Some(read).filter(|read| !read.as_ref().is_err_and(|e| e.kind() == ErrorKind::WouldBlock));
        }
    }
}
