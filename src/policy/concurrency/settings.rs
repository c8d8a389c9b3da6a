//! What an operator can say about a gate. Every value is safe: a contradictory one is bent into range.

use crate::policy::Micros;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// This many permits, each held until its response body ends.
    Fixed(u32),
    /// Follows the upstream's latency. `max` also bounds the bodies still being sent, and wins over a larger `min`.
    Adaptive { min: u32, max: u32 },
}

impl Limit {
    /// The bounds of `concurrency: adaptive`. Idle streams count toward `max`, so it is higher than any real number of them.
    pub const ADAPTIVE: Self = Self::Adaptive { min: 3, max: 1_000_000 };

    /// The most permits that there can ever be.
    pub fn most(self) -> u32 {
        let (Self::Fixed(most) | Self::Adaptive { max: most, .. }) = self;
        most
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub limit: Limit,
    /// `None` derives the wait from measured latency; `Some(0)` refuses instead of queueing.
    pub max_wait: Option<Micros>,
    /// At this many waiters, each arrival costs the least deserving request its place.
    pub max_waiters: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { limit: Limit::ADAPTIVE, max_wait: None, max_waiters: 4_096 }
    }
}
