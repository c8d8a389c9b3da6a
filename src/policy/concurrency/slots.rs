//! Finds how many streams an upstream produces at once, from the time to their first output.
//!
//! A model server has a few slots and queues the rest. Its answers are so few, and so uneven in length, that the
//! controller's rounds take minutes. But a stream shows when it got its slot, and how many others had one at that time.

use std::collections::VecDeque;

use crate::policy::endpoint::Endpoint;
use crate::policy::{MILLISECOND, Micros, SECOND};

/// With more requests in flight than this, answers are frequent enough for the controller.
pub(super) const MOST_REQUESTS: usize = 256;
const MOST_ENDPOINTS: usize = 8;
const STARTS_REMEMBERED: usize = 8;
const LATE_STREAK: u32 = 3;
/// After this many prompt starts at the cap, one more request is sent, to see whether there are more slots.
const PROMPT_STREAK: u32 = 4;
/// A queue of one request for each slot and this many more may be a burst, which passes by itself.
const BURST: u32 = 4;
/// A cap lasts for this long and for this many streams' lengths. It is renewed only if requests are shed.
const SHORTEST_CAP: Micros = 20 * SECOND;
const LENGTHS_CAPPED: f64 = 4.0;
/// A stream that ends sooner than this after its first output is one answer, and its start is not the start of its work.
const SHORTEST_STREAM: f64 = (250 * MILLISECOND) as f64;
/// A delay under this share of a stream's length is not worth holding requests back for.
const BEARABLE_DELAY: f64 = 1.0 / 8.0;
const SMOOTHING: f64 = 1.0 / 8.0;

/// A stream's first output.
#[derive(Clone, Copy, Debug)]
pub(super) struct Start {
    /// The time since it was admitted.
    pub wait: Micros,
    /// The requests in flight when it was admitted, itself included.
    pub load: u32,
    /// The requests that the upstream is working on now, itself included.
    pub working: u32,
    /// The requests in flight now.
    pub in_flight: u32,
}

#[derive(Debug, Default)]
pub(super) struct Slots {
    /// Their other requests count too, since a model's whole answers take the same slots as its streams.
    endpoints: VecDeque<u64>,
    working: VecDeque<u32>,
    /// The time to the first output when a slot is free, and its mean deviation.
    usual_wait: Option<(f64, f64)>,
    /// The mean time from the first output to the end.
    usual_length: Option<f64>,
    late_streak: u32,
    prompt_streak: u32,
    cap: Option<u32>,
    capped_until: Micros,
    has_shed: bool,
}

impl Slots {
    pub fn counts(&self, endpoint: Endpoint) -> bool {
        self.endpoints.contains(&endpoint.id())
    }

    pub fn add_endpoint(&mut self, endpoint: Endpoint) {
        if !self.counts(endpoint) {
            self.endpoints.truncate(MOST_ENDPOINTS - 1);
            self.endpoints.push_front(endpoint.id());
        }
    }

    /// The most requests that its endpoints may have in flight. `None` unless the upstream has lately queued streams.
    pub fn cap(&self) -> Option<u32> {
        self.cap
    }

    pub fn review(&mut self, now: Micros) {
        self.cap.take_if(|_| now >= self.capped_until);
    }

    pub fn note_start(&mut self, now: Micros, start: Start) {
        self.working.truncate(STARTS_REMEMBERED - 1);
        self.working.push_front(start.working);
        let slots = self.slots();
        let wait = start.wait as f64;
        // It had a slot from the start, so its wait shows what is usual. If that is long, there is no queue to cut.
        let had_slot = start.load <= slots.max(start.working);
        if had_slot || self.usual_wait.is_none() {
            let (mean, deviation) = self.usual_wait.get_or_insert((wait, wait / 4.0));
            *deviation += ((wait - *mean).abs() - *deviation) * SMOOTHING;
            *mean += (wait - *mean) * SMOOTHING;
        }
        if self.has_shed && self.cap.is_some() {
            self.renew_cap(now);
        }
        if !had_slot && self.is_late(wait) {
            (self.late_streak, self.prompt_streak) = (self.late_streak + 1, 0);
            let is_queue_long = self.late_streak >= LATE_STREAK && start.in_flight > 2 * slots + BURST;
            if is_queue_long {
                self.renew_cap(now);
            }
            if is_queue_long || self.cap.is_some() {
                self.cap = Some(slots);
            }
            return;
        }
        self.late_streak = 0;
        if let Some(cap) = self.cap.as_mut().filter(|cap| start.load >= **cap) {
            // The steps grow, so that a server that has become much larger is soon filled.
            self.prompt_streak += 1;
            *cap = cap.saturating_add(self.prompt_streak / PROMPT_STREAK);
        }
    }

    pub fn note_shed(&mut self) {
        self.has_shed = true;
    }

    /// `length` is the time since the stream's first output.
    pub fn note_end(&mut self, length: Micros) {
        let usual = self.usual_length.get_or_insert(length as f64);
        *usual += (length as f64 - *usual) * SMOOTHING;
    }

    /// The upper quartile of the recent counts. One request that jumps the queue counts all of that queue as working.
    fn slots(&self) -> u32 {
        let mut counts: Vec<u32> = self.working.iter().copied().collect();
        counts.sort_unstable();
        counts[counts.len() - 1 - counts.len() / 4]
    }

    fn renew_cap(&mut self, now: Micros) {
        let lengths = (LENGTHS_CAPPED * self.usual_length.unwrap_or(0.0)) as Micros;
        (self.capped_until, self.has_shed) = (now.saturating_add(SHORTEST_CAP.max(lengths)), false);
    }

    fn is_late(&self, wait: f64) -> bool {
        let Some(((mean, deviation), length)) = self.usual_wait.zip(self.usual_length) else { return false };
        length >= SHORTEST_STREAM.max(mean) && wait > mean + 4.0 * deviation + BEARABLE_DELAY * length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_jumps_the_queue_does_not_hide_it() {
        let mut slots = Slots::default();
        let prompt = |working| Start { wait: 100 * MILLISECOND, load: working, working, in_flight: 20 };
        for working in [1, 2, 2, 20] {
            slots.note_start(0, prompt(working));
        }
        slots.note_end(2 * SECOND);
        for _ in 0..LATE_STREAK {
            slots.note_start(0, Start { wait: 5 * SECOND, load: 12, ..prompt(2) });
        }
        assert_eq!(slots.cap(), Some(2));
        slots.review(SHORTEST_CAP);
        assert_eq!(slots.cap(), None);
    }
}
