//! A server with a number of workers and an unbounded queue. It never learns that a client left.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use tidegate::policy::Micros;

use crate::scenario::Phase;

/// Progress is counted in billionths of a mean request, so a change of speed also applies to work under way.
const MEAN_REQUEST: f64 = 1e9;

pub struct Upstream {
    phase: Phase,
    processor_sharing: bool,
    backlog: VecDeque<(usize, f64)>,
    /// Requests by the value of `progress` at which they finish.
    running: BinaryHeap<Reverse<(u64, usize)>>,
    /// The requests that have got a worker since this was last emptied.
    pub started: Vec<usize>,
    progress: f64,
    clock: Micros,
}

impl Upstream {
    pub fn new(phase: Phase, processor_sharing: bool) -> Self {
        let (backlog, running, started) = (VecDeque::new(), BinaryHeap::new(), Vec::new());
        Self { phase, processor_sharing, backlog, running, started, progress: 0.0, clock: 0 }
    }

    pub fn advance(&mut self, now: Micros) {
        self.progress += (now - self.clock) as f64 * self.speed();
        self.clock = now;
    }

    pub fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.start_work();
    }

    pub fn submit(&mut self, request: usize, work: f64) {
        self.backlog.push_back((request, work));
        self.start_work();
    }

    pub fn next_finish(&self) -> Option<Micros> {
        let Reverse((goal, _)) = self.running.peek()?;
        Some(self.clock + ((*goal as f64 - self.progress) / self.speed()).ceil() as Micros)
    }

    pub fn finish(&mut self) -> usize {
        let Reverse((_, request)) = self.running.pop().unwrap();
        self.start_work();
        request
    }

    fn speed(&self) -> f64 {
        let share = (f64::from(self.phase.workers) / self.running.len() as f64).min(1.0);
        MEAN_REQUEST / self.phase.service as f64 * share
    }

    fn start_work(&mut self) {
        while (self.processor_sharing || self.running.len() < self.phase.workers as usize)
            && let Some((request, work)) = self.backlog.pop_front()
        {
            self.running.push(Reverse(((self.progress + work * MEAN_REQUEST) as u64, request)));
            self.started.push(request);
        }
    }
}
