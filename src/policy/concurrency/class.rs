//! Requests that take about equally long. Each class has its own limit and its own queue, so slow requests never hold
//! the places of quick ones.

use super::classifier::Flow;
use super::controller::Controller;
use super::gauge::Gauge;
use super::patience::Patience;
use super::queue::Queue;
use super::throttle::Throttle;
use crate::policy::Micros;

/// This many clients in a row that give up show that the class's answers come too late for anyone.
const FUTILE_STREAK: u32 = 2;
const HOPELESS_STREAK: u32 = 5;

#[derive(Clone, Copy, Debug)]
pub(super) struct Answered {
    pub flow: Flow,
    pub admitted_at: Micros,
    /// How long requests like it take.
    pub pace: f64,
}

#[derive(Debug)]
pub(super) struct Class<W> {
    pub queue: Queue<W>,
    pub controller: Controller,
    pub patience: Patience,
    pub gauge: Gauge,
    pub throttle: Throttle,
    /// Until then, the newest waiter goes first.
    pub overloaded_until: Micros,
    /// Until then, it counts as shedding or as too late for its clients.
    pub distressed_until: Micros,
    /// Until then, a request that needs one of the upstream's slots for streams may be in the queue.
    pub streams_wait_until: Micros,
    /// When each priority last had a request in the class.
    pub last_arrivals: [Micros; 3],
    pub newest_answered: Option<Answered>,
    pub last_admission: Micros,
    /// Clients that gave up since the last answer that found its client.
    pub given_up: u32,
}

impl<W> Class<W> {
    pub fn new(index: usize) -> Self {
        Self {
            queue: Queue::new(),
            controller: Controller::new(index == 0),
            patience: Patience::default(),
            gauge: Gauge::default(),
            throttle: Throttle::default(),
            overloaded_until: 0,
            distressed_until: 0,
            streams_wait_until: 0,
            last_arrivals: [0; 3],
            newest_answered: None,
            last_admission: 0,
            given_up: 0,
        }
    }

    /// The controller has found no queue, and clients wait for their answers.
    pub fn is_calm(&self) -> bool {
        self.controller.is_open() && self.given_up == 0
    }

    pub fn is_futile(&self) -> bool {
        self.given_up >= FUTILE_STREAK
    }

    pub fn is_hopeless(&self, now: Micros) -> bool {
        let is_answering = (now.saturating_sub(self.gauge.last_answer()) as f64) < 3.0 * self.gauge.usual();
        self.given_up >= HOPELESS_STREAK && is_answering
    }

    pub fn is_distressed(&self, now: Micros) -> bool {
        now < self.distressed_until
    }
}
