//! One counter as it is stored in Consul. Decisions on it use the same algorithms as counters in memory.

use serde::{Deserialize, Serialize};

use super::shared_clock::TOLERANCE;
use crate::policy::Micros;
use crate::policy::limiter::{Algorithm, Meter, Rule, Usage, UsesMeter, Verdict};
use crate::policy::rate::{Period, Rate};

/// The stored format.
#[derive(Serialize, Deserialize)]
struct Stored {
    algorithm: String,
    count: u64,
    /// `None` is the calendar month.
    period_us: Option<Micros>,
    burst: Option<u64>,
    max_wait_us: Option<Micros>,
    at: Micros,
    used: Used,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    overdraft: Option<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Used {
    Units(f64, Micros),
    Log(Vec<(Micros, u64)>),
}

pub struct Account {
    rule: Rule,
    /// Never before the time of the last write, which another gateway may have made.
    pub now: Micros,
    pub tally: Box<dyn Tally>,
    pub is_changed: bool,
    pub was_restored: bool,
}

/// An algorithm together with one counter's state.
pub trait Tally {
    fn judge(&mut self, now: Micros, cost: u64) -> Verdict;
    fn charge(&mut self, now: Micros, wait: Micros, cost: u64);
    fn charge_on_credit(&mut self, now: Micros, wait: Micros, cost: u64);
    fn overdraw(&mut self, now: Micros, cost: u64);
    fn refund(&mut self, now: Micros, turn: Micros, cost: u64);
    fn refund_latest(&mut self, now: Micros, cost: u64);
    fn idle_in(&self, now: Micros) -> Micros;
    fn export(&mut self, now: Micros) -> Usage;
}

impl<M: Meter> Tally for (M, M::State) {
    fn judge(&mut self, now: Micros, cost: u64) -> Verdict {
        self.0.judge(&mut self.1, now, cost)
    }

    fn charge(&mut self, now: Micros, wait: Micros, cost: u64) {
        self.0.charge(&mut self.1, now, wait, cost);
    }

    fn charge_on_credit(&mut self, now: Micros, wait: Micros, cost: u64) {
        self.0.charge_on_credit(&mut self.1, now, wait, cost);
    }

    fn overdraw(&mut self, now: Micros, cost: u64) {
        self.0.overdraw(&mut self.1, now, cost);
    }

    fn refund(&mut self, now: Micros, turn: Micros, cost: u64) {
        self.0.refund(&mut self.1, now, turn, cost);
    }

    fn refund_latest(&mut self, now: Micros, cost: u64) {
        self.0.refund_latest(&mut self.1, now, cost);
    }

    fn idle_in(&self, now: Micros) -> Micros {
        self.0.idle_in(&self.1, now)
    }

    fn export(&mut self, now: Micros) -> Usage {
        self.0.export(std::mem::replace(&mut self.1, self.0.fresh(now)), now)
    }
}

fn tally(rule: &Rule, usage: Usage, now: Micros) -> Box<dyn Tally> {
    struct Import(Usage, Micros);
    impl UsesMeter for Import {
        type Output = Box<dyn Tally>;

        fn using<M: Meter>(self, meter: M) -> Box<dyn Tally> {
            let state = meter.import(self.0, self.1);
            Box::new((meter, state))
        }
    }
    rule.with_meter(Import(usage, now))
}

impl Account {
    /// For a counter that is not in the store. A `used` above zero restores a counter that the store has lost.
    pub fn new(rule: Rule, used: u64, now: Micros) -> Self {
        let tally = tally(&rule, Usage::of(used as f64, now), now);
        Self { rule, now, tally, is_changed: used > 0, was_restored: used > 0 }
    }

    pub fn decode(bytes: &[u8], now: Micros) -> Option<Self> {
        let stored: Stored = serde_json::from_slice(bytes).ok()?;
        let rule = Rule {
            algorithm: Algorithm::ALL.into_iter().find(|algorithm| algorithm.name() == stored.algorithm)?,
            rate: Rate { count: stored.count, period: stored.period_us.map_or(Period::Month, Period::Span) },
            burst: stored.burst,
            max_wait: stored.max_wait_us,
        };
        let usage = match stored.used {
            Used::Units(units, at) => Usage::Units { units, overdraft: stored.overdraft.unwrap_or(0.0), at },
            Used::Log(entries) => Usage::Log(entries.into()),
        };
        let is_sound = rule.rate.count > 0 && rule.rate.period.length() > 0 && rule.capacity() > 0;
        if !is_sound {
            return None;
        }
        // What was used is carried over to the present when the clock was set back.
        let is_set_back = stored.at > now + TOLERANCE;
        let (tally, now) = if is_set_back {
            let (units, overdraft, _) = usage.into_units(now);
            (tally(&rule, Usage::Units { units, overdraft, at: now }, now), now)
        } else {
            (tally(&rule, usage, stored.at), now.max(stored.at))
        };
        Some(Self { rule, now, tally, is_changed: is_set_back, was_restored: false })
    }

    /// How long to keep the key. A quota that was reset is kept as long as a used one. Otherwise a gateway would think
    /// that the store had lost it, and restore it.
    pub fn life(&self) -> Micros {
        match self.tally.idle_in(self.now) {
            0 if self.rule.rate.is_quota() => Self::new(self.rule, 1, self.now).tally.idle_in(self.now),
            idle_in => idle_in,
        }
    }

    pub fn encode(mut self) -> Vec<u8> {
        let Rule { algorithm, rate, burst, max_wait } = self.rule;
        let (used, overdraft) = match self.tally.export(self.now) {
            Usage::Units { units, overdraft, at } => (Used::Units(units, at), (overdraft > 0.0).then_some(overdraft)),
            Usage::Log(log) => (Used::Log(log.entries().collect()), None),
        };
        let stored = Stored {
            algorithm: algorithm.name().to_owned(),
            count: rate.count,
            period_us: if let Period::Span(length) = rate.period { Some(length) } else { None },
            burst,
            max_wait_us: max_wait,
            at: self.now,
            used,
            overdraft,
        };
        serde_json::to_vec(&stored).unwrap_or_default()
    }

    /// Carries what has been used over to `rule`.
    pub fn put_under(&mut self, rule: Rule) {
        if rule != self.rule {
            (self.rule, self.tally, self.is_changed) =
                (rule, tally(&rule, self.tally.export(self.now), self.now), true);
        }
    }

    pub fn reset(&mut self) {
        *self = Self { is_changed: true, ..Self::new(self.rule, 0, self.now) };
    }
}
