//! Tells the other gateways which counters an operator has reset. Each remembers the levels that it last saw, and would
//! bring an old one back if the store then failed or lost the counter.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use foldhash::HashMap;

use super::request::{Fingerprint, SharedMap};
use crate::policy::Micros;

/// Each reset is in this many heartbeats, so that every gateway hears of it.
const REPEATS: u8 = 8;
/// In one heartbeat. Any more wait for their turn.
const MOST_ANNOUNCED: usize = 4_096;
/// A fingerprint and a big-endian time. Part of the stored format.
const RESET_BYTES: usize = 24;

/// When each counter was last reset, on the store's clock.
pub type ResetTimes = HashMap<Fingerprint, Micros>;

#[derive(Default)]
pub(super) struct Resets {
    /// Oldest first.
    own: VecDeque<Reset>,
    pub heard: Arc<ResetTimes>,
}

struct Reset {
    counter: Fingerprint,
    at: Micros,
    repeats_left: u8,
}

impl Resets {
    pub fn add(&mut self, counter: Fingerprint, at: Micros) {
        self.own.push_back(Reset { counter, at, repeats_left: REPEATS });
    }

    /// The value of this gateway's heartbeat.
    pub fn announcement(&self) -> Vec<u8> {
        let mut announcement = Vec::new();
        for reset in self.own.iter().take(MOST_ANNOUNCED) {
            announcement.put_slice(&reset.counter.0);
            announcement.put_u64(reset.at);
        }
        announcement
    }

    /// Call this with all gateways' heartbeats, after this one's has reached the store.
    pub fn note_heartbeats(&mut self, heartbeats: &SharedMap) {
        for reset in self.own.iter_mut().take(MOST_ANNOUNCED) {
            reset.repeats_left -= 1;
        }
        self.own.retain(|reset| reset.repeats_left > 0);

        let mut heard = ResetTimes::default();
        for mut reset in heartbeats.values().flat_map(|announcement| announcement.chunks_exact(RESET_BYTES)) {
            let latest = heard.entry(Fingerprint(reset.get_u128().to_be_bytes())).or_default();
            *latest = reset.get_u64().max(*latest);
        }
        self.heard = Arc::new(heard);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reset_is_repeated_however_many_there_are_and_a_counters_latest_counts() {
        let (mut resets, counter) = (Resets::default(), |number: usize| Fingerprint::of(&[&number.to_le_bytes()]));
        for number in 0..MOST_ANNOUNCED {
            resets.add(counter(number), 1);
        }
        resets.add(counter(0), 9);
        resets.add(counter(0), 7);
        let mut beat = || {
            resets.note_heartbeats(&SharedMap::from([("a".to_owned(), resets.announcement())]));
            (resets.heard.len(), resets.heard.get(&counter(0)).copied())
        };
        for expected in [(MOST_ANNOUNCED, Some(1)), (1, Some(9)), (0, None)] {
            for _ in 0..REPEATS {
                assert_eq!(beat(), expected);
            }
        }
    }
}
