//! Follows a request for as long as an upstream works on it, and tells the concurrency limits and the outlier detection
//! how it goes. The work may outlast the response head, as a stream's does, and the client too.

mod abandoned;
mod stream;

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use smallvec::SmallVec;

pub use abandoned::Abandoned;

use super::outliers::Trial;
use crate::http::{Answer, Cause, Response};
use crate::policy::Micros;
use crate::policy::concurrency::Outcome;
use crate::policy::outlier::{Ending, Try};
use crate::upstream::breaker::{effective_status, is_failure};
use crate::upstream::bulkhead::Permit;

/// It is empty, and costs nothing, if the upstream has one server and no concurrency limit.
#[derive(Clone, Default)]
pub struct Work(Option<Rc<RefCell<State>>>);

#[derive(Default)]
struct State {
    permits: SmallVec<[Permit; 1]>,
    /// The latest try.
    trial: Option<Trial>,
    /// The permits no longer count toward an adaptive limit.
    is_answered: bool,
    has_waited: bool,
}

impl Work {
    pub fn hold(&mut self, permit: Permit, has_waited: bool) {
        let mut state = self.0.get_or_insert_default().borrow_mut();
        state.permits.push(permit);
        state.has_waited |= has_waited;
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn holds_permits(&self) -> bool {
        self.state().is_some_and(|state| !state.permits.is_empty())
    }

    pub fn has_waited(&self) -> bool {
        self.state().is_some_and(|state| state.has_waited)
    }

    pub fn is_on_sick_server(&self) -> bool {
        self.state().is_some_and(|state| state.trial.as_ref().is_some_and(Trial::is_on_sick_server))
    }

    pub(super) fn tried(&self) -> Option<Try> {
        self.state()?.trial.as_ref()?.tried().copied()
    }

    pub(super) fn begin_try(&mut self, trial: Trial, now: Micros) {
        let mut state = self.0.get_or_insert_default().borrow_mut();
        state.trial = Some(trial);
        state.excuse_if_on_sick_server(now);
    }

    /// Goes on with the try of a second request, which was answered first.
    pub(super) fn adopt_try(&mut self, winner: &Self) {
        if let Some(mut state) = self.state() {
            state.trial = winner.state().and_then(|mut winner| winner.trial.take());
        }
    }

    /// Ends the try, unless `answer` is a success, whose body may still break.
    pub(super) fn judge_try(&self, answer: &Answer, now: Micros) {
        let ending = match answer {
            Ok(response) if is_failure(None, response) => Ending::Failed,
            Ok(response) if !is_work(response) => Ending::Excused,
            Ok(_) => return,
            Err(refusal) if refusal.cause == Cause::Timeout => Ending::TimedOut,
            Err(refusal) if refusal.cause.blames_upstream() => Ending::Failed,
            Err(refusal) if refusal.cause == Cause::DeadlinePassed => Ending::Cancelled,
            Err(_) => Ending::Excused,
        };
        if let Some(mut state) = self.state() {
            state.end_try(now, ending);
        }
    }

    /// Looks at the try's age, and gives the time at which to look again.
    pub(super) fn check(&self, now: Micros) -> Option<Micros> {
        let mut state = self.state()?;
        state.trial.as_mut()?.check(now);
        state.excuse_if_on_sick_server(now);
        Some(state.trial.as_ref()?.tried()?.next_check(now))
    }

    /// The client sets the pace from here on, so the time that the request takes says nothing about the upstream.
    pub(super) fn excuse(&self, now: Micros) {
        self.end(now, Outcome::Excused, Ending::Excused);
    }

    fn leave(&self, now: Micros) {
        let Some(mut state) = self.state() else { return };
        for permit in &state.permits {
            permit.leave(now);
        }
        if let Some(trial) = &mut state.trial {
            trial.leave(now);
        }
    }

    fn start_stream(&self, now: Micros) {
        let Some(mut state) = self.state() else { return };
        for permit in &state.permits {
            permit.start_stream();
        }
        if let Some(trial) = &mut state.trial {
            trial.start_stream(now);
        }
    }

    fn start_output(&self, now: Micros) {
        let Some(state) = self.state() else { return };
        for permit in &state.permits {
            permit.start_output(now);
        }
    }

    /// The permits are given back only when the last clone is dropped.
    fn end(&self, now: Micros, outcome: Outcome, ending: Ending) {
        if let Some(mut state) = self.state() {
            state.end_try(now, ending);
            state.answer(now, outcome);
        }
    }

    fn state(&self) -> Option<RefMut<'_, State>> {
        self.0.as_ref().map(|state| state.borrow_mut())
    }
}

impl State {
    fn end_try(&mut self, now: Micros, ending: Ending) {
        if let Some(trial) = &mut self.trial {
            trial.end(now, ending);
        }
        self.excuse_if_on_sick_server(now);
    }

    /// A request that is stuck on a sick server must not hold a place that a healthy one could use.
    fn excuse_if_on_sick_server(&mut self, now: Micros) {
        if self.trial.as_ref().is_some_and(Trial::is_on_sick_server) {
            self.answer(now, Outcome::Excused);
        }
    }

    fn answer(&mut self, now: Micros, outcome: Outcome) {
        if !std::mem::replace(&mut self.is_answered, true) {
            for permit in &self.permits {
                permit.answer(now, outcome);
            }
        }
    }
}

/// A server that is broken may well refuse everything quickly, so a 4xx is no sign of health.
fn is_work(response: &Response) -> bool {
    effective_status(response).as_u16() < 400
}
