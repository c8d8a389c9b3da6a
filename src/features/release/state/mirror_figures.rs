//! What a mirror has done so far, and the copies that it has under way.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use prometheus::IntCounter;

use super::Figures;
use crate::base::system::budget::Reservation;
use crate::telemetry::metrics::METRICS;

/// `real` and `mirror` count the same requests.
pub struct MirrorFigures {
    pub upstream: String,
    pub real: Figures,
    pub mirror: Figures,
    /// Copies whose status was not that of the real request.
    pub mismatches: IntCounter,
    dropped: [IntCounter; DROP_REASONS.len()],
    in_flight: AtomicU32,
}

#[derive(Clone, Copy)]
pub enum Dropped {
    /// The gateway is short of time, memory or files.
    Overloaded,
    MaxInFlight,
    /// It was too large to keep, or had not all arrived.
    Body,
    /// By the mirror's own limits, breaker or `concurrency`.
    Refused,
}

const DROP_REASONS: [&str; 4] = ["overloaded", "max_in_flight", "body", "refused"];

/// One of the `max_in_flight` places, with the memory for a copy.
pub struct Place {
    figures: Arc<MirrorFigures>,
    pub memory: Option<Reservation>,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.figures.in_flight.fetch_sub(1, Relaxed);
    }
}

impl MirrorFigures {
    pub(super) fn new(route: &str, upstream: &str) -> Self {
        Self {
            upstream: upstream.to_owned(),
            real: Figures::of_mirror(route, upstream, "real"),
            mirror: Figures::of_mirror(route, upstream, "mirror"),
            mismatches: METRICS.mirror_mismatches.with_label_values(&[route, upstream]),
            dropped: DROP_REASONS.map(|reason| METRICS.mirror_dropped.with_label_values(&[route, upstream, reason])),
            in_flight: 0.into(),
        }
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight.load(Relaxed)
    }

    /// By reason.
    pub fn dropped(&self) -> impl Iterator<Item = (&'static str, u64)> {
        DROP_REASONS.into_iter().zip(self.dropped.iter().map(IntCounter::get))
    }

    /// `None` if `max_in_flight` copies are under way.
    pub fn take_place(self: &Arc<Self>, max_in_flight: u32) -> Option<Place> {
        let in_flight = self.in_flight.fetch_add(1, Relaxed);
        let place = Place { figures: self.clone(), memory: None };
        (in_flight < max_in_flight).then_some(place)
    }

    pub fn note_dropped(&self, reason: Dropped) {
        self.dropped[reason as usize].inc();
    }
}
