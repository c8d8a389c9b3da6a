//! One gateway's real policies, wired together as the real pipeline wires them.

use tidegate::policy::concurrency::{Gate, Limit, Outcome, Pass};
use tidegate::policy::endpoint::Endpoint;
use tidegate::policy::outlier::{Candidate, Detector, Ending, Try};
use tidegate::policy::{Micros, balance};

use crate::scenario::Scenario;

pub struct Gateway {
    pub gate: Gate<usize>,
    pub detector: Option<Detector>,
    is_limited: bool,
    schedule: Vec<u32>,
    turn: usize,
}

/// A request at a server.
pub struct Sent {
    pub server: usize,
    pub pass: Pass,
    pub tried: Option<Try>,
}

impl Gateway {
    pub fn new(scenario: &Scenario) -> Self {
        let detector = (scenario.detects_outliers && scenario.weights.len() > 1).then(|| {
            let mut detector = Detector::default();
            detector.set_servers((0..).zip(scenario.weights.iter().copied()));
            detector
        });
        let is_limited = scenario.settings.limit != Limit::Fixed(u32::MAX);
        let schedule = balance::schedule(&scenario.weights);
        Self { gate: Gate::new(scenario.settings), detector, is_limited, schedule, turn: 0 }
    }

    pub fn send(&mut self, now: Micros, pass: Pass, endpoint: Endpoint, has_waited: bool) -> Sent {
        let candidate = Candidate { is_precious: false, is_limited: self.is_limited, has_waited };
        let server = loop {
            self.turn += 1;
            let server = u64::from(self.schedule[self.turn % self.schedule.len()]);
            if self.detector.as_mut().is_none_or(|detector| detector.admits(now, server, candidate)) {
                break server;
            }
        };
        let tried = self.detector.as_mut().map(|detector| detector.start(now, server, endpoint));
        let sent = Sent { server: server as usize, pass, tried };
        self.excuse_if_ejected(now, &sent);
        sent
    }

    pub fn start_stream(&mut self, now: Micros, sent: &mut Sent) {
        self.gate.start_stream(sent.pass);
        if let Some((detector, tried)) = self.detector.as_mut().zip(sent.tried.as_mut()) {
            detector.start_stream(now, tried);
        }
    }

    pub fn check(&mut self, now: Micros, sent: &mut Sent) {
        if let Some((detector, tried)) = self.detector.as_mut().zip(sent.tried.as_mut()) {
            detector.check(now, tried);
        }
        self.excuse_if_ejected(now, sent);
    }

    pub fn leave(&mut self, now: Micros, sent: &Sent) {
        self.gate.leave(now, sent.pass);
        if let Some((detector, tried)) = self.detector.as_mut().zip(sent.tried.as_ref()) {
            detector.leave(tried);
        }
    }

    pub fn end(&mut self, now: Micros, sent: Sent, outcome: Outcome, ending: Ending) {
        if let Some((detector, tried)) = self.detector.as_mut().zip(sent.tried) {
            detector.end(now, tried, ending);
        }
        self.excuse_if_ejected(now, &sent);
        self.gate.answer(now, sent.pass, outcome);
        self.gate.release(sent.pass);
    }

    fn excuse_if_ejected(&mut self, now: Micros, sent: &Sent) {
        if self.detector.as_ref().is_some_and(|detector| detector.ejection(sent.server as u64).is_some()) {
            self.gate.answer(now, sent.pass, Outcome::Excused);
        }
    }
}
