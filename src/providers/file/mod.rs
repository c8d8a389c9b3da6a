//! Reloads when the config, or a file that it names, has changed and is whole.
//!
//! Changes are found by looking at what each path leads to, which no rename, symbolic link or network file system
//! can hide. File events serve only to learn that a writer has not finished.

mod writers;

use std::sync::Arc;

use crate::base::clock;
use crate::config::files::Stamp;
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::runtime::Gateway;
use writers::Writers;

/// A file must look the same twice in a row, this far apart.
const LOOK_EVERY: Micros = 100 * MILLISECOND;
/// A writer that keeps the file open is taken to be done after this much silence.
const LONGEST_PAUSE: Micros = 10 * SECOND;

pub(crate) async fn reload_on_change(gateway: Arc<Gateway>) {
    let mut writers = Writers::new();
    let (mut last_seen, mut same_since) = (Vec::new(), 0);
    loop {
        let files = gateway.files.lock().clone();
        let seen: Vec<Stamp> = files.iter().map(|(path, _)| Stamp::of(path)).collect();
        writers.iter_mut().for_each(Writers::catch_up);
        let is_being_written = || writers.as_ref().is_some_and(|writers| writers.are_busy_with(&files));
        if seen != last_seen {
            if let Some(writers) = &mut writers {
                writers.follow(&files);
            }
            (last_seen, same_since) = (seen, clock::now());
        } else if let Some((path, _)) =
            files.iter().zip(&seen).find(|((_, loaded), seen)| loaded != *seen).map(|(file, _)| file)
            && (!is_being_written() || clock::now() > same_since + LONGEST_PAUSE)
        {
            _ = gateway.reload(&format!("{} changed", path.display())).await;
        }
        clock::sleep(LOOK_EVERY).await;
    }
}
