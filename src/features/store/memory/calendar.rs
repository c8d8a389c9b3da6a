//! Fixed windows that follow the wall clock, so that a daily quota still resets at midnight after the system's time is
//! corrected.

use crate::base::clock::{from_wall_time, wall_time};
use crate::policy::Micros;
use crate::policy::limiter::{FixedWindow, Meter, Usage, Verdict};

pub struct CalendarWindow(pub FixedWindow);

impl Meter for CalendarWindow {
    type State = <FixedWindow as Meter>::State;

    fn fresh(&self, now: Micros) -> Self::State {
        self.0.fresh(wall_time(now))
    }

    fn judge(&self, tally: &mut Self::State, now: Micros, cost: u64) -> Verdict {
        let now = wall_time(now);
        let verdict = self.0.judge(tally, now, cost);
        if verdict.admitted {
            return verdict;
        }
        // After the clock was set back, the count is in a future window. Move it to the current one.
        *tally = self.0.import(self.0.export(*tally, now), now);
        self.0.judge(tally, now, cost)
    }

    fn charge(&self, tally: &mut Self::State, now: Micros, wait: Micros, cost: u64) {
        self.0.charge(tally, wall_time(now), wait, cost);
    }

    fn charge_on_credit(&self, tally: &mut Self::State, now: Micros, wait: Micros, cost: u64) {
        self.0.charge_on_credit(tally, wall_time(now), wait, cost);
    }

    fn overdraw(&self, tally: &mut Self::State, now: Micros, cost: u64) {
        self.0.overdraw(tally, wall_time(now), cost);
    }

    fn refund(&self, tally: &mut Self::State, now: Micros, turn: Micros, cost: u64) {
        self.0.refund(tally, wall_time(now), wall_time(turn), cost);
    }

    fn idle_in(&self, tally: &Self::State, now: Micros) -> Micros {
        self.0.idle_in(tally, wall_time(now))
    }

    fn export(&self, tally: Self::State, now: Micros) -> Usage {
        shifted(self.0.export(tally, wall_time(now)), from_wall_time)
    }

    fn import(&self, usage: Usage, now: Micros) -> Self::State {
        self.0.import(shifted(usage, wall_time), wall_time(now))
    }
}

fn shifted(usage: Usage, shift: fn(Micros) -> Micros) -> Usage {
    match usage {
        Usage::Units { units, overdraft, at } => Usage::Units { units, overdraft, at: shift(at) },
        log => log,
    }
}
