//! Reloads when the config, or a file that it names, has changed and is completely written.
//!
//! Changes are found by polling each path's metadata. That works on every system, and also with renames, symbolic
//! links and network file systems. File events, where there are any, only tell whether a writer has finished.

use std::path::Path;
use std::sync::Arc;

use crate::base::clock;
use crate::base::os::FileWriters;
use crate::config::files::Stamp;
use crate::policy::{MILLISECOND, Micros};
use crate::runtime::Gateway;

/// A file is loaded only when two polls in a row find it the same.
const POLL_INTERVAL: Micros = 100 * MILLISECOND;

pub(crate) async fn reload_on_change(gateway: Arc<Gateway>) {
    let mut writers = FileWriters::new();
    let (mut last_seen, mut same_since) = (Vec::new(), 0);
    loop {
        let files = gateway.files.lock().watched();
        let paths: Vec<&Path> = files.iter().map(|(path, _)| path.as_path()).collect();
        let seen: Vec<Stamp> = paths.iter().map(|path| Stamp::of(path)).collect();
        if let Some(writers) = &mut writers {
            writers.read_events();
        }
        let may_be_incomplete = || writers.as_ref().is_some_and(|writers| writers.may_be_writing(&paths));
        if seen != last_seen {
            if let Some(writers) = &mut writers {
                writers.watch(&paths);
            }
            (last_seen, same_since) = (seen, clock::now());
        } else if let Some(((path, _), _)) = files.iter().zip(&seen).find(|((_, loaded), seen)| loaded != *seen)
            && (!may_be_incomplete() || clock::now() > same_since + FileWriters::LONGEST_PAUSE)
        {
            _ = gateway.reload(&format!("{} changed", path.display())).await;
        }
        clock::sleep(POLL_INTERVAL).await;
    }
}
