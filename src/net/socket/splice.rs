//! Moves a large body from one socket to another through a pipe, so that its bytes are never copied.
//!
//! hyper owns the client's socket, and has to count the body's bytes. So it is given a placeholder for each piece, as
//! long as the piece. When it writes the placeholder, the socket sends what the pipe holds instead.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{LARGE_BUFFERS, OPEN};
use crate::base::{clock, os};
use crate::net::pressure;
use crate::policy::SECOND;

/// Half of what Linux allows all of one user's pipes by default (`pipe-user-pages-soft`).
const MAX_PIPES: usize = 32;
const MAX_IDLE_PIPES: usize = 4;

/// Nothing reads or writes it, so its pages take no memory.
static PLACEHOLDER: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; LARGE_BUFFERS]);
static IDLE: Mutex<Vec<Pipe>> = Mutex::new(Vec::new());
static PIPES: AtomicUsize = AtomicUsize::new(0);
/// Where the system refuses a pipe, it is not asked again for every piece.
static RETRY_AT: AtomicU64 = AtomicU64::new(0);

pub struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    held: usize,
}

pub fn is_placeholder(bytes: &[u8]) -> bool {
    PLACEHOLDER.as_ptr_range().contains(&bytes.as_ptr())
}

impl Pipe {
    /// An empty pipe. `None` if there is none to spare, or the system has no `splice`.
    pub fn take() -> Option<Self> {
        let idle = IDLE.lock().pop();
        idle.or_else(Self::open)
    }

    fn open() -> Option<Self> {
        if PIPES.load(Relaxed) >= MAX_PIPES || !pressure::has_spare_files() || clock::now() < RETRY_AT.load(Relaxed) {
            return None;
        }
        let Ok((reader, writer)) = os::open_splice_pipe(LARGE_BUFFERS) else {
            RETRY_AT.store(clock::now() + SECOND, Relaxed);
            return None;
        };
        PIPES.fetch_add(1, Relaxed);
        OPEN.fetch_add(2, Relaxed);
        Some(Self { reader, writer, held: 0 })
    }

    /// Keeps the pipe for another transfer, if it is empty.
    pub fn give_back(self) {
        let mut idle = IDLE.lock();
        if self.is_empty() && idle.len() < MAX_IDLE_PIPES {
            idle.push(self);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// Returns the placeholder, which is empty at the stream's end. Call it on an empty pipe only: a full one would
    /// block, and that would pass for an empty socket.
    pub fn fill(&mut self, from: BorrowedFd<'_>, most: u64) -> io::Result<Bytes> {
        self.held = os::splice(from, &self.writer, most.min(LARGE_BUFFERS as u64) as usize)?;
        Ok(Bytes::from_static(&PLACEHOLDER[..self.held]))
    }

    pub fn drain(&mut self, to: BorrowedFd<'_>, most: usize) -> io::Result<usize> {
        let sent = os::splice(&self.reader, to, most.min(self.held))?;
        self.held -= sent;
        Ok(sent)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        PIPES.fetch_sub(1, Relaxed);
        OPEN.fetch_sub(2, Relaxed);
    }
}
