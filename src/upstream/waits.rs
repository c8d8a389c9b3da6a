//! The requests that are waiting for a server to connect or to begin its answer. Metrics count a request only when it
//! ends, so without this list a hung server would look like no traffic at all.

use parking_lot::Mutex;
use slab::Slab;

use crate::policy::{Micros, SECOND};

/// A request that is answered sooner is never listed, and so pays nothing.
pub const LISTED_AFTER: Micros = SECOND;

#[derive(Default)]
pub struct Waits(Mutex<Slab<Wait>>);

#[derive(Clone, Copy)]
pub struct Wait {
    /// The hash of its route's name.
    pub route: u64,
    pub since: Micros,
    pub timeout: Micros,
}

/// Takes its request off the list when it is dropped.
pub(super) struct Listed<'a> {
    waits: &'a Waits,
    key: usize,
}

impl Waits {
    pub(super) fn list(&self, wait: Wait) -> Listed<'_> {
        Listed { waits: self, key: self.0.lock().insert(wait) }
    }

    /// Those that have lasted for [`LISTED_AFTER`].
    pub fn long(&self, now: Micros) -> Vec<Wait> {
        self.0.lock().iter().map(|(_, wait)| *wait).filter(|wait| now >= wait.since + LISTED_AFTER).collect()
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        let mut waits = self.waits.0.lock();
        waits.remove(self.key);
        if waits.is_empty() {
            waits.shrink_to_fit();
        }
    }
}
