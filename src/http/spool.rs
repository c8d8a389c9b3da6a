//! A request body that is too large for memory, in a file that has no name and so cannot outlast the gateway.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::base::state;

/// How much is written or read at a time.
pub const CHUNK_BYTES: usize = 128 << 10;

/// In all spools together.
static SPOOLED_BYTES: AtomicU64 = AtomicU64::new(0);

pub struct Spool {
    file: Arc<File>,
    length: u64,
}

impl Spool {
    pub async fn create(folder: &Path) -> io::Result<Self> {
        let folder = folder.to_owned();
        let file = spawn_blocking(move || state::make_folder(&folder).and_then(|()| tempfile::tempfile_in(&folder)));
        Ok(Self { file: Arc::new(file.await??), length: 0 })
    }

    /// Spools together may take half of the disk's free space, so that the queue still has room.
    pub async fn append(&mut self, data: Vec<u8>) -> io::Result<()> {
        let (file, added) = (self.file.clone(), data.len() as u64);
        self.length += added;
        let spooled = SPOOLED_BYTES.fetch_add(added, Relaxed) + added;
        let write = move || {
            let disk = rustix::fs::fstatvfs(&*file)?;
            if spooled > disk.f_bavail.saturating_mul(disk.f_frsize) {
                return Err(io::Error::other("buffered requests already take half of the free space"));
            }
            (&*file).write_all(&data)
        };
        spawn_blocking(write).await?
    }

    pub fn read_chunk(&self, position: u64) -> JoinHandle<io::Result<Bytes>> {
        let (file, length) = (self.file.clone(), (self.length - position).min(CHUNK_BYTES as u64) as usize);
        spawn_blocking(move || {
            let mut chunk = vec![0; length];
            file.read_exact_at(&mut chunk, position)?;
            Ok(chunk.into())
        })
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        SPOOLED_BYTES.fetch_sub(self.length, Relaxed);
    }
}
