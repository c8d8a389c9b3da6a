//! Unix systems other than Linux.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::net::SendFlags;

use crate::policy::{Micros, SECOND};

/// `OPEN_MAX` on macOS, which may refuse a higher limit even when the hard limit is unlimited.
const MAX_OPEN_FILES: u64 = 10_240;

/// There is no portable flag for this, so what follows takes a packet of its own.
pub const SEND_WITH_NEXT: SendFlags = SendFlags::empty();

/// The highest limit on open files that the process can set, given its hard limit. `None` is unlimited.
pub fn highest_file_limit(hard_limit: Option<u64>) -> Option<u64> {
    Some(hard_limit.unwrap_or(u64::MAX).min(MAX_OPEN_FILES))
}

/// Does nothing, because `nice` would slow down the whole process here.
pub fn lower_thread_priority() {}

/// Accepts a stream that does not block.
pub fn accept(listener: &TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
    let (stream, peer) = listener.accept()?;
    stream.set_nonblocking(true)?;
    Ok((stream, peer))
}

/// Does nothing, so a connection is accepted as soon as it is made.
pub fn defer_accepts(_listener: &TcpListener, _is_on: bool) {}

/// Does nothing, so the size of the socket's send buffer is the only limit.
pub fn limit_unsent_bytes(_socket: BorrowedFd<'_>, _bytes: u32) {}

/// Fails, because there is no `splice` here. Bodies are copied instead.
pub fn open_splice_pipe(_bytes: usize) -> io::Result<(OwnedFd, OwnedFd)> {
    Err(ErrorKind::Unsupported.into())
}

pub fn splice(_from: impl AsFd, _to: impl AsFd, _most: usize) -> io::Result<usize> {
    Err(ErrorKind::Unsupported.into())
}

/// There is no portable event for a file being closed, so any file that has just changed may still be being written.
pub struct FileWriters;

impl FileWriters {
    /// A file that has not changed for this long counts as complete.
    pub const LONGEST_PAUSE: Micros = SECOND;

    pub fn new() -> Option<Self> {
        Some(Self)
    }

    pub fn watch(&mut self, _files: &[&Path]) {}

    pub fn read_events(&mut self) {}

    pub fn may_be_writing(&self, _files: &[&Path]) -> bool {
        true
    }
}
