//! How many requests one caller may have under way. A key is held only while it has some, so the table is as bounded
//! as the connections are.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::in_flight as config;
use crate::features::store::memory::KeyHash;

type Counts = Arc<Mutex<foldhash::HashMap<u64, u32>>>;

pub struct InFlightLimit {
    pub name: String,
    pub config: config::InFlightLimit,
    counts: Counts,
}

/// Counts as one of its caller's requests for as long as it lives.
pub struct Slot {
    counts: Counts,
    key: u64,
}

impl InFlightLimit {
    pub fn new(name: &str, config: &config::InFlightLimit, previous: Option<&Self>) -> Self {
        Self {
            name: name.to_owned(),
            config: config.clone(),
            counts: previous.map(|previous| previous.counts.clone()).unwrap_or_default(),
        }
    }

    pub fn enter(&self, key: &[u8]) -> Option<Slot> {
        let KeyHash(key) = KeyHash::of(key);
        let mut counts = self.counts.lock();
        let count = counts.entry(key).or_default();
        (*count < self.config.limit).then(|| {
            *count += 1;
            Slot { counts: self.counts.clone(), key }
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.counts.lock().entry(self.key) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
