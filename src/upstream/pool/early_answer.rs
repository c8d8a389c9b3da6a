//! A server may answer an upload before it has read it, and close. The next write then fails, and hyper would report
//! that failure while the answer lies unread in the socket. So such a failure is kept back until all has been read.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub struct ReadsAfterReset<T> {
    inner: T,
    /// Once this is set, writes are discarded.
    write_failure: Option<ErrorKind>,
}

impl<T: Unpin> ReadsAfterReset<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, write_failure: None }
    }

    /// Gives `discarded` in place of the result once the server has closed.
    fn write<R>(
        &mut self,
        discarded: R,
        write: impl FnOnce(Pin<&mut T>) -> Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        if self.write_failure.is_none() {
            match ready!(write(Pin::new(&mut self.inner))) {
                Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                    self.write_failure = Some(error.kind());
                }
                result => return Poll::Ready(result),
            }
        }
        Poll::Ready(Ok(discarded))
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for ReadsAfterReset<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.inner).poll_read(cx, buffer))?;
        // The kernel reports a reset only once, and it must not pass for an orderly end.
        Poll::Ready(match self.write_failure {
            Some(kind) if buffer.filled().len() == before => Err(kind.into()),
            _ => Ok(()),
        })
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for ReadsAfterReset<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.write(bytes.len(), |inner| inner.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(slices.iter().map(|slice| slice.len()).sum(), |inner| inner.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write((), |inner| inner.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write((), |inner| inner.poll_shutdown(cx))
    }
}
