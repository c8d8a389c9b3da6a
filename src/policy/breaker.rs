//! The circuit breaker. Every admission gets a [`Ticket`] that names the phase in which it was issued, so an answer
//! from before a change of phase can neither close the breaker nor reopen it.

use super::rolling::{Counts, Rolling};
use super::{Micros, SECOND};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub failure_threshold: Option<u32>,
    pub error_count_threshold: Option<u32>,
    pub error_rate_threshold: Option<f64>,
    pub window: Micros,
    pub min_requests: u64,
    pub timeout: Micros,
    pub half_open_probes: u32,
    pub success_threshold: u32,
    /// Probes need [`Breaker::grant_probing`].
    pub single_probe: bool,
    /// A state that an operator holds it in.
    pub forced: Option<State>,
}

/// Ordered from healthy to broken; the numbers are those of the state metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Closed = 0,
    HalfOpen = 1,
    Open = 2,
}

impl State {
    pub const ALL: [Self; 3] = [Self::Closed, Self::HalfOpen, Self::Open];

    pub fn name(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::HalfOpen => "half_open",
            Self::Open => "open",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success,
    Failure,
    /// The request ended without showing how the upstream is: it was refused later on, or its client gave up.
    Unknown,
}

/// Hand each one back to [`Breaker::settle`] exactly once.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    phase: u32,
    pub is_probe: bool,
}

#[derive(Debug)]
pub struct Breaker {
    settings: Settings,
    state: State,
    phase: u32,
    since: Micros,
    /// Failures in a row while closed; successful probes while half-open.
    streak: u32,
    probes_out: u32,
    may_probe_until: Micros,
    wants_to_probe: bool,
    recent: Rolling,
}

impl Breaker {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            state: settings.forced.unwrap_or(State::Closed),
            phase: 0,
            since: 0,
            streak: 0,
            probes_out: 0,
            may_probe_until: 0,
            wants_to_probe: false,
            recent: Rolling::new(settings.window),
        }
    }

    pub fn reconfigure(&mut self, settings: Settings, now: Micros) {
        self.recent.set_window(settings.window);
        if std::mem::replace(&mut self.settings, settings).forced != settings.forced {
            self.reset(now);
        }
    }

    pub fn grant_probing(&mut self, until: Micros) {
        self.may_probe_until = until;
    }

    /// Whether a request has come that could have been a probe, since this was last asked.
    pub fn take_wish_to_probe(&mut self) -> bool {
        std::mem::take(&mut self.wants_to_probe)
    }

    /// The state as of the last call that was given the time.
    pub fn state(&self) -> State {
        self.state
    }

    /// When the state was entered; 0 if it never changed.
    pub fn since(&self) -> Micros {
        self.since
    }

    pub fn advance(&mut self, now: Micros) {
        if self.state == State::Open && self.settings.forced.is_none() && now >= self.since + self.settings.timeout {
            self.enter(State::HalfOpen, now);
        }
    }

    /// Lets a request through, or says how long until one may pass.
    pub fn admit(&mut self, now: Micros) -> Result<Ticket, Micros> {
        self.advance(now);
        match self.state {
            State::Closed => Ok(Ticket { phase: self.phase, is_probe: false }),
            State::HalfOpen if self.settings.single_probe && now >= self.may_probe_until => {
                self.wants_to_probe = true;
                Err(SECOND)
            }
            State::HalfOpen if self.probes_out < self.settings.half_open_probes => {
                self.wants_to_probe = true;
                self.probes_out += 1;
                Ok(Ticket { phase: self.phase, is_probe: true })
            }
            State::HalfOpen => Err(SECOND),
            State::Open if self.settings.forced.is_some() => Err(self.settings.timeout),
            State::Open => Err(self.since + self.settings.timeout - now),
        }
    }

    pub fn settle(&mut self, ticket: Ticket, outcome: Outcome, now: Micros) {
        self.settle_unless_explained(ticket, outcome, now, |_| false);
    }

    /// Before a closed breaker opens, `is_explained` is given the number of failures that would open it. If something else
    /// deals with those, the breaker forgets them and stays closed.
    pub fn settle_unless_explained(
        &mut self,
        ticket: Ticket,
        outcome: Outcome,
        now: Micros,
        is_explained: impl FnOnce(usize) -> bool,
    ) {
        if ticket.phase != self.phase || self.settings.forced.is_some() {
            return;
        }
        self.probes_out -= u32::from(ticket.is_probe);
        match (ticket.is_probe, outcome) {
            (_, Outcome::Unknown) => {}
            (true, Outcome::Failure) => self.enter(State::Open, now),
            (true, Outcome::Success) => {
                self.streak += 1;
                if self.streak >= self.settings.success_threshold {
                    self.enter(State::Closed, now);
                }
            }
            (false, _) => match self.count(outcome == Outcome::Failure, now).map(is_explained) {
                Some(true) => {
                    self.streak = 0;
                    self.recent.clear();
                }
                Some(false) => self.open(now),
                None => {}
            },
        }
    }

    pub fn open(&mut self, now: Micros) {
        self.enter(State::Open, now);
    }

    pub fn settings(&self) -> Settings {
        self.settings
    }

    pub fn reset(&mut self, now: Micros) {
        self.enter(self.settings.forced.unwrap_or(State::Closed), now);
    }

    /// Gives the number of failures behind it, if a threshold is reached.
    fn count(&mut self, failed: bool, now: Micros) -> Option<usize> {
        self.streak = if failed { self.streak.saturating_add(1) } else { 0 };
        let Counts { all, marked: failures } = self.recent.add(now, Counts { all: 1, marked: failed.into() });
        let Settings { failure_threshold, error_count_threshold, error_rate_threshold, min_requests, .. } =
            self.settings;
        let are_too_many = || {
            error_rate_threshold.is_some_and(|share| failures as f64 / all as f64 >= share)
                || error_count_threshold.is_some_and(|most| failures >= most.into())
        };
        if failure_threshold.is_some_and(|most| self.streak >= most) {
            return Some(self.streak as usize);
        }
        (failures > 0 && all >= min_requests && are_too_many()).then_some(failures as usize)
    }

    fn enter(&mut self, state: State, now: Micros) {
        (self.state, self.since, self.streak, self.probes_out) = (state, now, 0, 0);
        self.phase = self.phase.wrapping_add(1);
        self.recent.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;
    use super::*;

    const IN_A_ROW: Settings = Settings {
        failure_threshold: Some(3),
        error_count_threshold: None,
        single_probe: false,
        forced: None,
        error_rate_threshold: None,
        window: 10 * SECOND,
        min_requests: 4,
        timeout: 30 * SECOND,
        half_open_probes: 1,
        success_threshold: 2,
    };
    const BY_RATE: Settings = Settings { failure_threshold: None, error_rate_threshold: Some(0.5), ..IN_A_ROW };

    fn after(breaker: &mut Breaker, second: u64, outcomes: &[Outcome]) -> State {
        for outcome in outcomes {
            let ticket = breaker.admit(second * SECOND).unwrap();
            breaker.settle(ticket, *outcome, second * SECOND);
        }
        breaker.state()
    }

    #[test]
    fn a_success_ends_a_streak_and_an_unknown_outcome_does_not() {
        let mut breaker = Breaker::new(IN_A_ROW);
        assert_eq!(after(&mut breaker, 0, &[Failure, Failure, Success, Failure, Failure, Unknown]), State::Closed);
        assert_eq!(after(&mut breaker, 0, &[Failure]), State::Open);
        assert_eq!(breaker.admit(10 * SECOND).unwrap_err(), 20 * SECOND);
    }

    #[test]
    fn the_error_rate_needs_enough_requests_and_forgets_old_ones() {
        let mut breaker = Breaker::new(BY_RATE);
        assert_eq!(after(&mut breaker, 0, &[Failure, Failure, Failure]), State::Closed);
        assert_eq!(after(&mut breaker, 10, &[Success, Success, Success, Failure]), State::Closed);
        assert_eq!(after(&mut breaker, 19, &[Failure]), State::Closed);
        assert_eq!(after(&mut breaker, 19, &[Failure]), State::Open);
    }

    #[test]
    fn probes_close_it_and_one_failed_probe_reopens_it() {
        let mut breaker = Breaker::new(IN_A_ROW);
        after(&mut breaker, 0, &[Failure; 3]);
        assert_eq!(after(&mut breaker, 30, &[Success]), State::HalfOpen);
        assert_eq!(after(&mut breaker, 30, &[Failure]), State::Open);
        assert_eq!(after(&mut breaker, 60, &[Success]), State::HalfOpen);
        assert_eq!(after(&mut breaker, 60, &[Success]), State::Closed);
    }

    #[test]
    fn an_abandoned_probe_makes_room_and_an_old_answer_decides_nothing() {
        let mut breaker = Breaker::new(Settings { success_threshold: 1, ..IN_A_ROW });
        let early = breaker.admit(0).unwrap();
        after(&mut breaker, 0, &[Failure; 3]);
        let probe = breaker.admit(30 * SECOND).unwrap();
        breaker.settle(early, Success, 30 * SECOND);
        assert!(breaker.admit(30 * SECOND).is_err());
        breaker.settle(probe, Unknown, 30 * SECOND);
        assert_eq!(after(&mut breaker, 30, &[Success]), State::Closed);
    }
}
