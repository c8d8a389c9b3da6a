//! Keeps the reads of a slow transfer small, since a transfer that stalls holds what it has read. hyper grows a
//! connection's buffer for as long as reads fill it, up to 400 kB, and holds two of those.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use crate::base::clock;
use crate::base::system::budget::{self, Purpose};
use crate::policy::{Micros, SECOND};

/// Just under hyper's first buffer, which it would double if a read filled it.
const SMALL_READ: usize = (8 << 10) - 1;
/// What a quick transfer may hold. Each write wakes the peer, so fewer and larger ones cost much less.
pub const LARGE_BUFFERS: usize = 1 << 20;
/// More than the sockets on the way to a slow reader can take in.
const QUICK_BYTES_PER_SECOND: usize = 512 << 10;

/// Buffers are small, except while the stream is quick and memory is plentiful.
#[derive(Debug, Default)]
pub struct Pace {
    is_quick: bool,
    counted: usize,
    counting_until: Micros,
    /// The other side has had its turn. A pause around that lies between two messages, and does not mean that anyone
    /// is slow.
    has_turned: bool,
}

/// A stream that holds hyper's reads to its pace.
pub struct Paced<T> {
    pub inner: T,
    pace: Pace,
}

impl<T> Paced<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, pace: Pace::default() }
    }
}

impl Pace {
    pub fn is_quick(&self) -> bool {
        self.is_quick
    }

    pub fn note_piece(&mut self, length: usize) {
        if length >= SMALL_READ {
            self.count(length, clock::now());
        }
    }

    pub fn note_turn(&mut self) {
        self.has_turned = true;
    }

    fn count(&mut self, length: usize, now: Micros) {
        if now >= self.counting_until {
            self.is_quick &=
                self.has_turned || (self.counted >= QUICK_BYTES_PER_SECOND && now < self.counting_until + SECOND);
            (self.counted, self.counting_until, self.has_turned) = (0, now + SECOND, false);
        }
        self.counted += length;
        self.is_quick |= self.counted >= QUICK_BYTES_PER_SECOND;
        self.is_quick &= budget::has_room(Purpose::Speed, LARGE_BUFFERS);
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Paced<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (before, most) = (buffer.filled().len(), if self.pace.is_quick { u64::MAX } else { SMALL_READ as u64 });
        ready!(Pin::new(&mut (&mut self.inner).take(most)).poll_read(cx, buffer))?;
        self.pace.note_piece(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Paced<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.pace.note_turn();
        Pin::new(&mut self.inner).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.pace.note_turn();
        Pin::new(&mut self.inner).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_are_large_from_a_quick_second_until_a_slow_one_within_a_message() {
        let mut pace = Pace::default();
        for (second, kilobytes, has_turned, is_quick) in [
            (1, 300, true, false),
            (2, 300, false, false),
            (2, 300, false, true),
            (3, 8, false, true),
            (60, 8, true, true),
            (61, 600, false, true),
            (70, 8, false, false),
        ] {
            pace.has_turned = has_turned;
            pace.count(kilobytes << 10, second * SECOND);
            assert_eq!(pace.is_quick, is_quick, "at {second} s");
        }
    }
}
