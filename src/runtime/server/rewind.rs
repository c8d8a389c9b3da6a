//! A client's byte stream: bytes can be put back after a look at them, and what passes is noted for the watchdog.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::either::Either;

use crate::http::activity::Activity;
use crate::net::socket::{Socket, Transport};

pub type ClientStream = RewindStream<Transport<RewindStream<Socket>>>;

pub struct RewindStream<T> {
    pub inner: T,
    /// Read first.
    pub unread: Bytes,
    activity: Option<Rc<Activity>>,
}

impl ClientStream {
    pub fn socket(&self) -> &Socket {
        match &self.inner {
            Either::Left(plain) => &plain.inner,
            Either::Right(tls) => &tls.get_ref().0.inner,
        }
    }
}

impl<T: AsyncRead + Unpin> RewindStream<T> {
    pub fn new(inner: T, activity: Option<Rc<Activity>>) -> Self {
        Self { inner, unread: Bytes::new(), activity }
    }

    /// Adds to `unread`, and fails at the stream's end. It holds no buffer while it waits.
    pub fn read_more(&mut self) -> impl Future<Output = io::Result<()>> {
        poll_fn(|cx| {
            let mut space = [MaybeUninit::uninit(); 8192];
            let mut buffer = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut self.inner).poll_read(cx, &mut buffer))?;
            if buffer.filled().is_empty() {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            self.note_read(buffer.filled().len());
            self.unread = [&self.unread, buffer.filled()].concat().into();
            Poll::Ready(Ok(()))
        })
    }

    /// Copies them, so that the buffer they came from can be freed.
    pub fn put_back(&mut self, bytes: &[u8]) {
        self.unread = [bytes, &self.unread].concat().into();
    }
}

impl<T> RewindStream<T> {
    fn note_read(&self, length: usize) {
        if let Some(activity) = &self.activity {
            activity.note_read(length);
        }
    }

    fn note_write<R>(&self, polled: Poll<R>, is_progress: bool) -> Poll<R> {
        if let Some(activity) = &self.activity {
            activity.is_write_blocked.set(polled.is_pending());
            if is_progress && polled.is_ready() {
                activity.note_progress();
            }
        }
        polled
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for RewindStream<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            let before = buffer.filled().len();
            ready!(Pin::new(&mut self.inner).poll_read(cx, buffer))?;
            self.note_read(buffer.filled().len() - before);
            return Poll::Ready(Ok(()));
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..length]);
        if length == self.unread.len() {
            self.unread = Bytes::new()
        } else {
            self.unread.advance(length)
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for RewindStream<T> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // TLS would take in 64 kB more for a client that has stopped reading.
        if self.activity.as_ref().is_some_and(|activity| activity.is_write_blocked.get()) {
            ready!(Pin::new(&mut self.inner).poll_flush(cx))?;
        }
        let polled = Pin::new(&mut self.inner).poll_write_vectored(cx, slices);
        self.note_write(polled, true)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.inner).poll_flush(cx);
        self.note_write(polled, false)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
