//! Keeps streams from queueing inside the upstream, where no priority and no `max_wait` applies to them.

use super::{Gate, Pass};
use crate::policy::Micros;
use crate::policy::concurrency::classifier::CLASSES;
use crate::policy::concurrency::places::Place;
use crate::policy::concurrency::slots::{MOST_REQUESTS, Start};
use crate::policy::endpoint::Endpoint;

impl<W> Gate<W> {
    /// The first event of an event stream has come, such as a model's first token. Call it at most once.
    pub fn start_output(&mut self, now: Micros, pass: Pass) {
        let is_adaptive = self.is_adaptive();
        let place = self.places.get(pass.0);
        if !is_adaptive || place.class.is_none() {
            return;
        }
        place.output_since = Some(now);
        let (endpoint, admitted_at, load) = (place.flow.endpoint, place.admitted_at, place.stream_load);
        self.slots.add_endpoint(endpoint);
        // An older request with no output has a slot too: it wants a whole answer, or has a longer prompt.
        let is_working = |place: &Place| place.output_since.is_some() || place.admitted_at < admitted_at;
        if let Some((working, in_flight)) = self.count_streams(is_working).zip(self.count_streams(|_| true)) {
            self.slots.note_start(now, Start { wait: now.saturating_sub(admitted_at), load, working, in_flight });
        }
    }

    /// The load that a request which is admitted now will meet, itself included.
    pub(super) fn stream_load(&self, endpoint: Endpoint) -> u32 {
        let streams = if self.slots.counts(endpoint) { self.count_streams(|_| true) } else { None };
        streams.unwrap_or(self.places.len()) + 1
    }

    pub(super) fn are_slots_full(&self) -> bool {
        self.cap_and_streams().is_some_and(|(cap, streams)| streams >= cap)
    }

    /// The cap on streams, and the requests that count toward it.
    pub(super) fn cap_and_streams(&self) -> Option<(u32, u32)> {
        let cap = self.slots.cap().filter(|_| self.is_adaptive())?;
        Some((cap, self.count_streams(|_| true)?))
    }

    /// Counts among the requests to the endpoints that stream. `None` if there are too many requests to look at.
    fn count_streams(&self, is_wanted: impl Fn(&Place) -> bool) -> Option<u32> {
        if self.places.len() as usize > MOST_REQUESTS {
            return None;
        }
        let in_class = |index| self.places.oldest_first(index).chain(self.places.stragglers_oldest_first(index));
        let places = (0..CLASSES).flat_map(in_class).map(|(_, place)| place);
        Some(places.filter(|place| self.slots.counts(place.flow.endpoint) && is_wanted(place)).count() as u32)
    }
}
