//! A TCP stream that is registered with the runtime only once something has to wait for it. A connection that brings one
//! request, and closes after its answer, is spared two system calls.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::task::{Context, Poll, Waker, ready};

use tokio::io::Interest;
use tokio::net::TcpStream;

pub enum Stream {
    Unregistered(std::net::TcpStream),
    Registered(TcpStream),
    /// The kernel refused to register it, which closed it.
    Closed,
}

impl Stream {
    pub fn is_registered(&self) -> bool {
        matches!(self, Self::Registered(_))
    }

    pub fn registered(&mut self) -> io::Result<&mut TcpStream> {
        if !self.is_registered()
            && let Self::Unregistered(stream) = std::mem::replace(self, Self::Closed)
        {
            *self = Self::Registered(TcpStream::from_std(stream)?);
        }
        match self {
            Self::Registered(stream) => Ok(stream),
            _ => Err(ErrorKind::NotConnected.into()),
        }
    }

    pub fn fd(&self) -> io::Result<BorrowedFd<'_>> {
        match self {
            Self::Unregistered(stream) => Ok(stream.as_fd()),
            Self::Registered(stream) => Ok(stream.as_fd()),
            Self::Closed => Err(ErrorKind::NotConnected.into()),
        }
    }

    /// Makes the call unless the stream is known not to be ready for it.
    pub fn try_io<T>(&self, interest: Interest, call: impl FnOnce(BorrowedFd<'_>) -> io::Result<T>) -> io::Result<T> {
        let fd = self.fd()?;
        match self {
            Self::Registered(stream) => stream.try_io(interest, || call(fd)),
            _ => call(fd),
        }
    }

    /// As [`Self::try_io`], but waits until the call does not block. `interest` is either reading or writing.
    pub fn poll_io<T>(
        &mut self,
        interest: Interest,
        waker: &Waker,
        mut call: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            match self.try_io(interest, &mut call) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                done => return Poll::Ready(done),
            }
            ready!(self.poll_ready(interest, waker))?;
        }
    }

    pub fn poll_ready(&mut self, interest: Interest, waker: &Waker) -> Poll<io::Result<()>> {
        let (stream, cx) = (self.registered()?, &mut Context::from_waker(waker));
        if interest.is_readable() { stream.poll_read_ready(cx) } else { stream.poll_write_ready(cx) }
    }
}
