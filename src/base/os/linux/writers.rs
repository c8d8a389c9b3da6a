//! Uses inotify to learn which files have been written to and not closed since.
//!
//! Events are polled, and no thread waits for them. The kernel merges repeated events between two polls, so a busy log
//! in the config's folder costs nothing.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::policy::{Micros, SECOND};

const WATCHED: WatchFlags =
    WatchFlags::MODIFY.union(WatchFlags::CLOSE_WRITE).union(WatchFlags::DELETE).union(WatchFlags::MOVE);
/// The default length of the kernel's queue. Without a limit, a fast writer could keep `read_events` from returning.
const EVENTS_AT_ONCE: usize = 16_384;

pub struct FileWriters {
    events: OwnedFd,
    folders: HashMap<i32, PathBuf>,
    open: HashSet<PathBuf>,
}

impl FileWriters {
    /// A file that is still open counts as complete once it has not changed for this long.
    pub const LONGEST_PAUSE: Micros = 10 * SECOND;

    pub fn new() -> Option<Self> {
        let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()?;
        Some(Self { events, folders: HashMap::new(), open: HashSet::new() })
    }

    /// Watches the files' folders, because a file may be replaced by a new one.
    pub fn watch(&mut self, files: &[&Path]) {
        let watch = |file: PathBuf| {
            let folder = file.parent()?;
            Some((inotify::add_watch(&self.events, folder, WATCHED).ok()?, folder.to_owned()))
        };
        let before = std::mem::replace(&mut self.folders, real_paths(files).filter_map(watch).collect());
        for unwanted in before.into_keys().filter(|watch| !self.folders.contains_key(watch)) {
            _ = inotify::remove_watch(&self.events, unwanted);
        }
    }

    pub fn read_events(&mut self) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.events, &mut buffer);
        let mut count = 0;
        while (count < EVENTS_AT_ONCE || !reader.is_buffer_empty())
            && let Ok(event) = reader.next()
        {
            count += 1;
            let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name()) else { continue };
            let path = folder.join(OsStr::from_bytes(name.to_bytes()));
            if event.events().contains(ReadFlags::MODIFY) {
                self.open.insert(path);
            } else {
                self.open.remove(&path);
            }
        }
    }

    pub fn may_be_writing(&self, files: &[&Path]) -> bool {
        real_paths(files).any(|path| self.open.contains(&path))
    }
}

fn real_paths(files: &[&Path]) -> impl Iterator<Item = PathBuf> {
    files.iter().filter_map(|path| path.canonicalize().ok())
}
