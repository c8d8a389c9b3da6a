//! Each algorithm's promise, written as naively as possible: whole histories, exact fractions, and linear searches.

use tidegate::policy::Micros;
use tidegate::policy::limiter::{Algorithm, Rule};

pub struct Model {
    rule: Rule,
    /// Every charge: when it was asked for, its turn and its cost.
    history: Vec<(Micros, Micros, u64)>,
    /// What overdrafts have put into fixed windows, by the start of the window.
    debts: Vec<(Micros, u64)>,
}

impl Model {
    pub fn new(rule: Rule) -> Self {
        Self { rule, history: Vec::new(), debts: Vec::new() }
    }

    /// Charges the request and gives its wait, or refuses it.
    pub fn ask(&mut self, now: Micros, cost: u64) -> Option<Micros> {
        let wait = self.wait(now, cost)?;
        self.history.push((now, now + wait, cost));
        Some(wait)
    }

    /// Charges a cost that cannot be refused.
    pub fn overdraw(&mut self, now: Micros, mut cost: u64) {
        let (count, period) = (self.rule.rate.count, self.rule.rate.period.length());
        let first_turn = self.first_turn(now);
        match self.rule.algorithm {
            Algorithm::TokenBucket | Algorithm::LeakyBucket => self.history.push((now, now, cost)),
            // It fills this window and then as many more as it needs.
            Algorithm::FixedWindow => {
                for window in first_turn / period.. {
                    let part = cost.min(count - self.used(|turn| turn / period == window));
                    self.debts.push((window * period, part));
                    cost -= part;
                    if cost == 0 {
                        break;
                    }
                }
            }
            // Nobody passes for as long as the rate takes to give what did not fit. Then it counts as one request.
            Algorithm::SlidingWindow => {
                let room = count.saturating_sub(self.used(|turn| turn + period > first_turn));
                let delay = (cost.saturating_sub(room) * period).div_ceil(count);
                self.history.push((now, first_turn + delay, cost.min(count)));
            }
        }
    }

    fn first_turn(&self, now: Micros) -> Micros {
        self.history.last().map_or(now, |(_, turn, _)| now.max(*turn))
    }

    fn used(&self, within: impl Fn(Micros) -> bool) -> u64 {
        let charges = self.history.iter().map(|(_, turn, cost)| (*turn, *cost)).chain(self.debts.iter().copied());
        charges.filter(|(turn, _)| within(*turn)).map(|(_, cost)| cost).sum()
    }

    pub fn wait(&self, now: Micros, cost: u64) -> Option<Micros> {
        let (count, period) = (self.rule.rate.count, self.rule.rate.period.length());
        // Buckets are measured in units of which a token is `period` and a microsecond is `count`.
        let (need, depth) =
            (u128::from(cost) * u128::from(period), u128::from(self.rule.capacity()) * u128::from(period));
        let time_for = |units: u128| units.div_ceil(count.into()) as Micros;
        let first_turn = self.first_turn(now);
        let wait = match self.rule.algorithm {
            Algorithm::TokenBucket => time_for((self.level(now) + need).saturating_sub(depth)),
            Algorithm::LeakyBucket if self.level(now) + need > depth => return None,
            Algorithm::LeakyBucket if self.rule.max_wait.is_none() => return Some(time_for(self.level(now))),
            Algorithm::LeakyBucket => time_for(self.level(now)),
            Algorithm::FixedWindow => {
                let window = (first_turn / period..)
                    .find(|window| self.used(|turn| turn / period == *window) + cost <= count)?;
                (window * period).saturating_sub(now)
            }
            Algorithm::SlidingWindow => {
                let expiries =
                    self.history.iter().map(|(_, turn, _)| turn + period).filter(|expiry| *expiry > first_turn);
                std::iter::once(first_turn)
                    .chain(expiries)
                    .find(|at| self.used(|turn| turn + period > *at) + cost <= count)?
                    - now
            }
        };
        (wait <= self.rule.max_wait.unwrap_or(0)).then_some(wait)
    }

    /// What has been taken from a bucket and not yet made good.
    fn level(&self, now: Micros) -> u128 {
        let (count, period) = (u128::from(self.rule.rate.count), u128::from(self.rule.rate.period.length()));
        let (mut level, mut time) = (0u128, 0);
        for (asked, _, cost) in self.history.iter().chain(&[(now, now, 0)]) {
            level = level.saturating_sub(u128::from(asked - time) * count) + u128::from(*cost) * period;
            time = *asked;
        }
        level
    }
}
