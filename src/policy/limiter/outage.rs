//! What one gateway lets a key use while its counter's store is down: its part of what the key was last known to
//! have left, and of what the rate has given it since. All times are on the gateway's clock.

use super::{Algorithm, Rule, Verdict};
use crate::policy::{MINUTE, Micros, SECOND};

/// A key of which nothing is known gets what the rate gives in the outage so far, and in this much more.
const HEAD_START: Micros = MINUTE;

/// A shared counter as its store last described it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastKnown {
    pub used: u64,
    /// Before this, nothing that was used comes back.
    refills_from: Micros,
}

#[derive(Clone, Copy, Debug)]
pub struct Outage {
    pub began: Micros,
    pub gateways: usize,
}

impl LastKnown {
    /// `verdict` is on `cost`, and counts it if it admits it.
    pub fn new(rule: &Rule, verdict: Verdict, cost: u64, earlier: Option<Self>, asked_at: Micros) -> Self {
        let refills_from = asked_at + if rule.algorithm.is_bucket() { 0 } else { verdict.reset };
        if verdict.admitted {
            return Self { used: rule.capacity().saturating_sub(verdict.remaining), refills_from };
        }
        // A refusal says only that less than the cost is left.
        let still_used = earlier.filter(|earlier| asked_at < earlier.refills_from).map_or(0, |earlier| earlier.used);
        Self { used: still_used.max((rule.capacity() + 1).saturating_sub(cost)), refills_from }
    }

    /// When the counter is empty again if nobody uses it.
    pub fn lapses_at(&self, rule: &Rule) -> Micros {
        self.refills_from
            + match rule.algorithm {
                Algorithm::FixedWindow => 0,
                Algorithm::SlidingWindow => rule.rate.period.length(),
                Algorithm::TokenBucket | Algorithm::LeakyBucket => time_for(rule, self.used as f64),
            }
    }

    /// What a quota's counter holds at least, should its store have lost it. Near a window's end it is 0, since the
    /// store's clock may be in the next one.
    pub fn to_restore(&self, now: Micros) -> u64 {
        if now + MINUTE < self.refills_from { self.used } else { 0 }
    }
}

impl Outage {
    /// Whether a key may take `cost` on top of the `spent` that its store has not been told of. `Ok` is what it then
    /// has left, and `Err` the time to wait.
    pub fn judge(
        self,
        rule: &Rule,
        known: Option<LastKnown>,
        spent: u64,
        cost: u64,
        now: Micros,
    ) -> Result<u64, Micros> {
        let gateways = self.gateways as f64;
        let (left, refills_from) = match known {
            Some(known) if !rule.algorithm.is_bucket() && now >= known.lapses_at(rule) => return Ok(u64::MAX),
            Some(known) => ((rule.capacity().saturating_sub(known.used) as f64 / gateways).ceil(), known.refills_from),
            None => (0.0, self.began.saturating_sub(HEAD_START)),
        };
        let turn = now + rule.max_wait.unwrap_or(0);
        let share = left + rule.rate.count_in(turn.saturating_sub(refills_from)) as f64 / gateways;
        let needed = (spent + cost) as f64;
        // However slow the rate, a stranger's first request passes.
        if needed <= share || (known.is_none() && spent == 0) {
            return Ok((share - needed) as u64);
        }
        let ready_at = match known {
            Some(_) if rule.algorithm == Algorithm::FixedWindow => refills_from,
            _ => refills_from.saturating_add(time_for(rule, (needed - left) * gateways)),
        };
        let wait = ready_at.saturating_sub(now).max(1);
        if known.is_some_and(|known| known.used + spent + cost > rule.capacity()) {
            return Err(wait);
        }
        // Only this gateway's share is used up, and that ends with the outage. A short one is likely to end soon.
        Err(wait.min(now.saturating_sub(self.began).max(SECOND)))
    }
}

/// How long the rate takes to give `tokens`.
fn time_for(rule: &Rule, tokens: f64) -> Micros {
    (tokens / rule.rate.per_second() * SECOND as f64).ceil() as Micros
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{DAY, HOUR};

    const BEGAN: Micros = 100 * DAY;

    /// What one of two gateways admits by `after` the outage's start, for a key that had `remaining` then.
    fn admitted(algorithm: Algorithm, rate: &str, remaining: Option<u64>, after: Micros) -> u64 {
        let rule = Rule { algorithm, rate: rate.parse().unwrap(), burst: None, max_wait: None };
        let verdict = |remaining| Verdict { admitted: true, wait: 0, remaining, reset: HOUR };
        let known = remaining.map(|remaining| LastKnown::new(&rule, verdict(remaining), 1, None, BEGAN));
        let outage = Outage { began: BEGAN, gateways: 2 };
        (0..9_999).take_while(|spent| outage.judge(&rule, known, *spent, 1, BEGAN + after).is_ok()).count() as u64
    }

    #[test]
    fn a_known_key_gets_its_part_of_what_was_left_and_of_what_comes_back() {
        let window = |remaining, after| admitted(Algorithm::FixedWindow, "100/month", Some(remaining), after);
        assert_eq!([window(0, 0), window(40, 0), window(40, HOUR - 1), window(0, HOUR)], [0, 20, 20, 9_999]);
        let bucket = |after| admitted(Algorithm::TokenBucket, "60/h", Some(10), after);
        assert_eq!([bucket(0), bucket(10 * MINUTE)], [5, 10]);
    }

    #[test]
    fn a_key_that_may_have_more_left_is_told_to_wait_no_longer_than_the_outage_has_lasted() {
        let rule =
            Rule { algorithm: Algorithm::FixedWindow, rate: "100/month".parse().unwrap(), burst: None, max_wait: None };
        let wait = |used: Option<u64>, after| {
            let known = used.map(|used| LastKnown { used, refills_from: BEGAN + DAY });
            Outage { began: BEGAN, gateways: 2 }.judge(&rule, known, 20, 1, BEGAN + after).unwrap_err()
        };
        assert_eq!(
            [wait(None, 0), wait(None, MINUTE), wait(Some(60), 0), wait(Some(80), 0)],
            [SECOND, MINUTE, SECOND, DAY]
        );
    }

    #[test]
    fn an_unknown_keys_share_grows_with_the_outage() {
        let share = |rate, after| admitted(Algorithm::FixedWindow, rate, None, after);
        assert_eq!([share("100/month", 0), share("100/month", 3 * DAY)], [1, 5]);
        assert_eq!([share("14400/day", 0), share("14400/day", 9 * MINUTE), share("600/min", 0)], [5, 50, 300]);
    }
}
