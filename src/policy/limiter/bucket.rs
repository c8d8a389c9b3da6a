//! The token bucket and the leaky bucket. Both keep one number per key, the moment at which its debt is paid off
//! (GCRA); they differ only in how long an admitted request waits.
//!
//! Time is counted in ticks, a whole fraction of a microsecond chosen so that a token is a whole number of them:
//! neither `1/day` nor `3000000/s` loses anything to rounding.

use super::{Algorithm, LONGEST_DEBT, Meter, Rule, Usage, Verdict};
use crate::policy::Micros;

/// The tick clock wraps. At this speed a paid-off state reads as paid off for 100 days; it is swept within seconds.
const MAX_TICKS_PER_MICRO: u64 = 1 << 20;
/// Debts within the rule stay exact in a double, which is all that Redis scripts have.
const MAX_DEBT: u64 = 1 << 52;
const MAX_OVERDRAFT: u64 = 1 << 62;

#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    pub ticks_per_micro: u64,
    pub ticks_per_token: u64,
    pub burst: u64,
    /// The ticks that a request may wait: beyond the burst in a token bucket, in all in a leaky one.
    pub patience: u64,
    pub leaky: bool,
}

impl Bucket {
    pub fn new(rule: &Rule) -> Self {
        let (count, period, burst) = (rule.rate.count, rule.rate.period.length(), rule.capacity());
        let leaky = rule.algorithm == Algorithm::LeakyBucket;
        let fill_time = (u128::from(burst) * u128::from(period)).div_ceil(count.into());
        let longest_debt = u64::try_from(fill_time).unwrap_or(u64::MAX).saturating_add(rule.max_wait.unwrap_or(0));
        let ticks_per_micro = (count / gcd(count, period)).min(MAX_TICKS_PER_MICRO).min(MAX_DEBT / longest_debt).max(1);
        let ticks_per_token = (u128::from(period) * u128::from(ticks_per_micro)).div_ceil(count.into());
        let patience = rule.max_wait.map_or(if leaky { MAX_DEBT } else { 0 }, |wait| wait * ticks_per_micro);
        Self { ticks_per_micro, ticks_per_token: ticks_per_token as u64, burst, patience, leaky }
    }

    /// The most debt that a key brings over from another rule: what was taken lawfully under a higher rate locks it
    /// out for no longer than the bucket takes to fill.
    pub fn deepest_debt(&self) -> u64 {
        2 * self.price(self.burst) + if self.leaky { 0 } else { self.patience }
    }

    fn debt(&self, paid_off: u64, now: Micros) -> u64 {
        paid_off.wrapping_sub(self.fresh(now)).cast_signed().max(0).cast_unsigned()
    }

    /// The state with `ticks` more debt.
    fn deepened(&self, state: u64, now: Micros, ticks: u64) -> u64 {
        let most = LONGEST_DEBT.saturating_mul(self.ticks_per_micro).min(MAX_OVERDRAFT).max(self.deepest_debt());
        self.fresh(now).wrapping_add(self.debt(state, now).saturating_add(ticks).min(most))
    }

    fn price(&self, cost: u64) -> u64 {
        cost.min(self.burst) * self.ticks_per_token
    }

    fn micros(&self, ticks: u64) -> Micros {
        ticks.div_ceil(self.ticks_per_micro)
    }
}

impl Meter for Bucket {
    type State = u64;

    fn fresh(&self, now: Micros) -> u64 {
        now.wrapping_mul(self.ticks_per_micro)
    }

    fn judge(&self, state: &mut u64, now: Micros, cost: u64) -> Verdict {
        let (debt, price, depth) = (self.debt(*state, now), self.price(cost), self.price(self.burst));
        let room = depth - price;
        let (highest_debt, wait) = if self.leaky {
            (room.min(self.patience), debt)
        } else {
            (room + self.patience, debt.saturating_sub(room))
        };
        if debt > highest_debt {
            return Verdict::refused(self.micros(debt - highest_debt));
        }
        Verdict {
            admitted: true,
            wait: if wait == 0 { 0 } else { self.micros(wait) },
            remaining: room.saturating_sub(debt) / self.ticks_per_token,
            reset: self.micros(debt + price),
        }
    }

    fn charge(&self, state: &mut u64, now: Micros, _wait: Micros, cost: u64) {
        *state = self.fresh(now).wrapping_add(self.debt(*state, now) + self.price(cost));
    }

    fn overdraw(&self, state: &mut u64, now: Micros, cost: u64) {
        *state = self.deepened(*state, now, cost.saturating_mul(self.ticks_per_token));
    }

    fn refund(&self, state: &mut u64, now: Micros, _turn: Micros, cost: u64) {
        *state = self.fresh(now).wrapping_add(self.debt(*state, now).saturating_sub(self.price(cost)));
    }

    fn idle_in(&self, state: &u64, now: Micros) -> Micros {
        self.micros(self.debt(*state, now))
    }

    fn export(&self, state: u64, now: Micros) -> Usage {
        let (debt, tokens) = (self.debt(state, now), |ticks| ticks as f64 / self.ticks_per_token as f64);
        let lawful = debt.min(self.deepest_debt());
        Usage::Units { units: tokens(lawful), overdraft: tokens(debt - lawful), at: now }
    }

    fn import(&self, usage: Usage, now: Micros) -> u64 {
        let (units, overdraft, _) = usage.into_units(now);
        let ticks = |tokens: f64| (tokens * self.ticks_per_token as f64).round() as u64;
        self.deepened(self.fresh(now), now, ticks(units).min(self.deepest_debt()).saturating_add(ticks(overdraft)))
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
