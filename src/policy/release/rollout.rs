//! How far a canary has come, and what moves it on: the time, the evidence or an operator.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::evidence::Evidence;
use crate::policy::Micros;

/// The canary must have had this many requests at a step before it leaves it.
const REQUESTS_PER_STEP: u64 = 50;
/// A new process is slow at first. Its latency is not judged for a step's time divided by this.
const WARM_UP_DIVISOR: Micros = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    /// The canary's shares of the traffic. There is at least one, they rise, and each is below 1.
    pub steps: Vec<f64>,
    /// The least time at each step.
    pub every: Micros,
}

impl Schedule {
    pub fn warm_up(&self) -> Micros {
        self.every / WARM_UP_DIVISOR
    }
}

/// When gateways decide differently at the same time, the state that comes later here wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Running,
    Paused,
    Promoted,
    RolledBack,
}

impl State {
    pub const ALL: [Self; 4] = [Self::Running, Self::Paused, Self::Promoted, Self::RolledBack];

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Promoted => "promoted",
            Self::RolledBack => "rolled_back",
        }
    }

    pub fn is_finished(self) -> bool {
        matches!(self, Self::Promoted | Self::RolledBack)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// How many times the route's canary has started afresh. Evidence belongs to one run.
    pub run: u64,
    pub state: State,
    pub step: usize,
    /// When the state or the step last changed.
    pub since: Micros,
    /// The evidence on which it rolled itself back.
    pub fault: Option<String>,
    /// The operator who set this state.
    pub set_by: Option<String>,
    /// When an operator last changed it in this run, or 0.
    commanded_at: Micros,
}

impl Progress {
    pub fn start(run: u64, now: Micros) -> Self {
        Self { run, state: State::Running, step: 0, since: now, fault: None, set_by: None, commanded_at: 0 }
    }

    /// The canary's share of the traffic.
    pub fn share(&self, schedule: &Schedule) -> f64 {
        match self.state {
            State::Running | State::Paused => schedule.steps[self.step_in(schedule)],
            State::Promoted => 1.0,
            State::RolledBack => 0.0,
        }
    }

    /// A reload may have shortened the schedule.
    pub fn step_in(&self, schedule: &Schedule) -> usize {
        self.step.min(schedule.steps.len() - 1)
    }

    /// The earliest time at which it moves on.
    pub fn due(&self, schedule: &Schedule) -> Option<Micros> {
        (self.state == State::Running).then(|| self.since.saturating_add(schedule.every))
    }

    /// Why it has not moved on, although its time at this step is up.
    pub fn waiting(&self, schedule: &Schedule, evidence: &Evidence, now: Micros) -> Option<String> {
        self.due(schedule).filter(|due| now >= *due)?;
        let requests = evidence.requests_at(self.step);
        if requests < REQUESTS_PER_STEP {
            return Some(format!(
                "too little traffic to tell: it has had {requests} of the {REQUESTS_PER_STEP} requests that a step needs"
            ));
        }
        let unproven = evidence.unproven().filter(|_| self.is_at_last_step(schedule))?;
        Some(format!(
            "too little traffic to tell: its {} requests and the stable side's {} are not enough to judge its {unproven}",
            evidence.canary.requests, evidence.stable.requests
        ))
    }

    /// What it changes to by itself now, if anything. A paused canary does not climb, but it is still rolled back.
    pub fn advanced(&self, schedule: &Schedule, evidence: &Evidence, now: Micros) -> Option<Self> {
        if self.state.is_finished() {
            return None;
        }
        let next = |state, step, fault| Some(Self { state, step, since: now, fault, set_by: None, ..*self });
        if let Some(fault) = evidence.fault() {
            return next(State::RolledBack, self.step, Some(fault));
        }
        if self.due(schedule).is_none_or(|due| now < due) || self.waiting(schedule, evidence, now).is_some() {
            return None;
        }
        if self.is_at_last_step(schedule) {
            next(State::Promoted, self.step, None)
        } else {
            next(State::Running, self.step + 1, None)
        }
    }

    /// What it changes to when `operator` asks for `state`. A finished canary that is set running starts afresh. `None`
    /// for one that is finished and so cannot be paused.
    pub fn commanded(&self, state: State, operator: &str, now: Micros) -> Option<Self> {
        let (run, step) = match state {
            _ if state == self.state => return Some(self.clone()),
            State::Paused if self.state.is_finished() => return None,
            State::Running if self.state.is_finished() => (self.run.saturating_add(1), 0),
            _ => (self.run, self.step),
        };
        // Later than the command that it replaces, even if that came from a gateway whose clock is ahead.
        let commanded_at = now.max(self.commanded_at.saturating_add(1));
        Some(Self { run, state, step, since: now, fault: None, set_by: Some(operator.to_owned()), commanded_at })
    }

    /// Gateways agree by each taking the progress that supersedes all others.
    pub fn supersedes(&self, other: &Self) -> bool {
        let order = |each: &Self| (each.run, each.commanded_at, each.state, each.step, Reverse(each.since));
        order(self) > order(other)
    }

    fn is_at_last_step(&self, schedule: &Schedule) -> bool {
        self.step_in(schedule) + 1 == schedule.steps.len()
    }
}
