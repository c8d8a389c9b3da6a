//! Never more than the count in any span of the window's length, from a log of admissions.
//!
//! Above [`EXACT_UP_TO`], admissions in the same sixtieth of the window share one entry that carries the latest of
//! their times. That bounds the log, and errs only towards refusing.

use std::collections::VecDeque;

use super::{LONGEST_DEBT, Meter, Rule, Usage, Verdict};
use crate::policy::Micros;

const EXACT_UP_TO: u64 = 1_000;

#[derive(Clone, Copy, Debug)]
pub struct SlidingWindow {
    pub count: u64,
    pub length: Micros,
    /// Admissions whose times are equal when divided by this share an entry.
    pub grain: Micros,
    pub max_wait: Micros,
}

/// Turns and their costs, oldest first. Requests go in order, so none is given a turn before the last entry's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Log {
    entries: VecDeque<(Micros, u64)>,
    total: u64,
}

impl Log {
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn entries(&self) -> impl Iterator<Item = (Micros, u64)> {
        self.entries.iter().copied()
    }

    fn first_free_turn(&self, now: Micros) -> Micros {
        self.entries.back().map_or(now, |(last, _)| now.max(*last))
    }

    fn forget_until(&mut self, time: Micros) {
        while let Some((_, cost)) = self.entries.pop_front_if(|(turn, _)| *turn <= time) {
            self.total -= cost;
        }
    }
}

impl From<Vec<(Micros, u64)>> for Log {
    fn from(entries: Vec<(Micros, u64)>) -> Self {
        Self { total: entries.iter().map(|(_, cost)| cost).sum(), entries: entries.into() }
    }
}

impl SlidingWindow {
    pub fn new(rule: &Rule) -> Self {
        let (count, length) = (rule.rate.count, rule.rate.period.length());
        let grain = if count <= EXACT_UP_TO { 1 } else { (length / 60).max(1) };
        Self { count, length, grain, max_wait: rule.max_wait.unwrap_or(0) }
    }
}

impl Meter for SlidingWindow {
    type State = Log;

    fn fresh(&self, _now: Micros) -> Log {
        Log::default()
    }

    fn judge(&self, log: &mut Log, now: Micros, cost: u64) -> Verdict {
        let mut turn = log.first_free_turn(now);
        log.forget_until(turn.saturating_sub(self.length));
        let mut held = log.total + cost.min(self.count);
        for (earlier, cost) in &log.entries {
            if held <= self.count {
                break;
            }
            held -= cost;
            turn = earlier + self.length;
        }
        let wait = turn - now;
        if wait > self.max_wait {
            return Verdict::refused(wait - self.max_wait);
        }
        let oldest = log.entries.front().map_or(turn, |(oldest, _)| *oldest);
        let remaining = if wait == 0 { self.count - held } else { 0 };
        Verdict { admitted: true, wait, remaining, reset: oldest + self.length - now }
    }

    fn charge(&self, log: &mut Log, now: Micros, wait: Micros, cost: u64) {
        let (turn, cost) = (now + wait, cost.min(self.count));
        log.total += cost;
        match log.entries.back_mut() {
            Some(last) if last.0 / self.grain == turn / self.grain => *last = (turn, last.1 + cost),
            _ => log.entries.push_back((turn, cost)),
        }
    }

    /// The entry is put off by as long as the rate takes to give what does not fit.
    fn overdraw(&self, log: &mut Log, now: Micros, cost: u64) {
        let turn = log.first_free_turn(now);
        log.forget_until(turn.saturating_sub(self.length));
        let debt = cost.saturating_sub(self.count.saturating_sub(log.total));
        let delay = (debt as f64 * self.length as f64 / self.count as f64).ceil() as Micros;
        self.charge(log, now, (turn - now).saturating_add(delay).min(LONGEST_DEBT.max(turn - now)), cost);
    }

    fn refund(&self, log: &mut Log, now: Micros, turn: Micros, cost: u64) {
        let index = log.entries.partition_point(|(earlier, _)| *earlier < turn);
        let still_counts = turn + self.length > log.first_free_turn(now);
        let Some(entry) = log.entries.get_mut(index).filter(|_| still_counts) else {
            return;
        };
        let cost = cost.min(self.count).min(entry.1);
        entry.1 -= cost;
        log.total -= cost;
        // An empty entry in the future stays: older entries were forgotten on the strength of its turn.
        if entry.1 == 0 && entry.0 <= now {
            log.entries.remove(index);
        }
    }

    fn refund_latest(&self, log: &mut Log, now: Micros, mut cost: u64) {
        for (_, held) in log.entries.iter_mut().rev() {
            let part = cost.min(*held);
            (*held, log.total, cost) = (*held - part, log.total - part, cost - part);
        }
        log.entries.retain(|(turn, held)| *held > 0 || *turn > now);
    }

    fn idle_in(&self, log: &Log, now: Micros) -> Micros {
        log.entries.back().map_or(0, |(last, _)| (last + self.length).saturating_sub(now))
    }

    fn export(&self, mut log: Log, now: Micros) -> Usage {
        log.forget_until(now.saturating_sub(self.length));
        Usage::Log(log)
    }

    fn import(&self, usage: Usage, now: Micros) -> Log {
        if let Usage::Log(log) = usage {
            return log;
        }
        let (units, overdraft, _) = usage.into_units(now);
        let total = units.ceil() as u64;
        let mut log = Log { entries: (total > 0).then_some((now, total)).into_iter().collect(), total };
        if overdraft > 0.0 {
            self.overdraw(&mut log, now, overdraft.ceil() as u64);
        }
        log
    }

    fn heap_bytes(log: &Log) -> usize {
        log.entries.capacity() * size_of::<(Micros, u64)>()
    }
}
