//! Reads the files that a config is made of, and remembers how each looked so that a change can be noticed.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::wildcard::Wildcard;

pub const MAX_FILE_BYTES: u64 = 16 << 20;

/// Changes when the file is written or replaced. Symbolic links are followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(Option<(u64, u64, u64, i64, i64)>);

impl Stamp {
    pub fn of(path: &Path) -> Self {
        Self(path.metadata().ok().map(|file| (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
    }
}

/// Every file that a load looked at, whether or not it could be read.
#[derive(Clone, Debug, Default)]
pub struct Files {
    stamps: Vec<(PathBuf, Stamp)>,
    wildcards: Vec<Wildcard>,
}

impl Files {
    pub fn note(&mut self, path: &Path) -> Stamp {
        let stamp = Stamp::of(path);
        self.stamps.push((path.to_owned(), stamp));
        stamp
    }

    /// For the config itself, which may come through a pipe.
    pub fn read(&mut self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        self.note(path);
        read_whole(open_without_waiting(path, OFlags::RDONLY)?, max_bytes)
    }

    /// For a file that the config names. A pipe or a device may never end, and cannot be read again at a reload.
    pub fn read_regular(&mut self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        self.note(path);
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        read_whole(open_without_waiting(path, OFlags::RDONLY)?, max_bytes)
    }

    /// The files that `wildcard` matches now. One that matches later counts as a change.
    pub(super) fn find(&mut self, wildcard: Wildcard) -> Result<Vec<PathBuf>, String> {
        let paths = wildcard.paths();
        self.wildcards.push(wildcard);
        for path in paths.iter().flatten() {
            self.note(path);
        }
        paths
    }

    pub fn merge(&mut self, other: Self) {
        self.stamps.extend(other.stamps);
        self.wildcards.extend(other.wildcards);
    }

    /// Each file to watch, and how it first looked to the load. A new match of a wildcard counts as missing then.
    pub fn watched(&self) -> Vec<(PathBuf, Stamp)> {
        let matches = self.wildcards.iter().flat_map(|wildcard| wildcard.paths().unwrap_or_default());
        let all = self.stamps.iter().cloned().chain(matches.map(|path| (path, Stamp(None))));
        let mut seen = HashSet::new();
        all.filter(|(path, _)| seen.insert(path.clone())).collect()
    }
}

/// A plain `open` of a named pipe waits until its other end is opened, which may be never.
pub fn open_without_waiting(path: &Path, flags: OFlags) -> io::Result<File> {
    let file = rustix::fs::open(path, flags | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::from_raw_mode(0o640))?;
    rustix::fs::fcntl_setfl(&file, flags)?;
    Ok(file.into())
}

fn read_whole(file: File, max_bytes: u64) -> io::Result<Vec<u8>> {
    let (stated_length, mut bytes) = (file.metadata()?.len(), Vec::new());
    // A pipe states no length, and a file can grow.
    if stated_length > max_bytes || file.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(io::Error::other(format!("it is larger than {} MiB", max_bytes >> 20)));
    }
    Ok(bytes)
}

/// UTF-8, or whatever a byte order mark says.
pub fn text_of(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}
