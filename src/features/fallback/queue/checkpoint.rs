//! A small file that records the database's latest commit. Comparing the two shows whether the database has been
//! emptied or has lost commits.
//!
//! It is written after each commit and not synced, so it may be behind the database but is never ahead of it.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;

use bytes::Buf;

use super::frame::checksum;
use crate::base::state;
use crate::policy::Micros;

pub const FILE: &str = "queue-keys/checkpoint";

#[derive(Clone, Copy)]
pub struct Checkpoint {
    /// Tickets are made from this and `mask`.
    pub id: u64,
    pub mask: u64,
    /// The number of the latest request.
    pub last: u64,
    pub committed: Micros,
}

impl Checkpoint {
    /// `None` if it is missing or damaged.
    pub fn load(folder: &Path) -> Option<Self> {
        let bytes: [u8; 40] = std::fs::read(folder.join(FILE)).ok()?.try_into().ok()?;
        let mut fields = &bytes[..];
        let [id, mask, last, committed, _] = [(); 5].map(|()| fields.get_u64());
        Some(Self { id, mask, last, committed }).filter(|checkpoint| checkpoint.encode() == bytes)
    }

    /// Errors are ignored, because a checkpoint is allowed to be out of date.
    pub fn save(&self, folder: &Path) {
        let (path, bytes) = (folder.join(FILE), self.encode());
        _ = match OpenOptions::new().write(true).open(&path) {
            Ok(mut file) => file.write_all(&bytes),
            Err(_) => state::write(&path, &bytes),
        };
    }

    fn encode(&self) -> Vec<u8> {
        let fields = [self.id, self.mask, self.last, self.committed].map(u64::to_be_bytes).concat();
        [&fields[..], &checksum(&fields).to_be_bytes()].concat()
    }
}
