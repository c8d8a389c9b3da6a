//! A sequential test of whether bad results fall to the canary more often than chance would have it.
//!
//! Requests come in small windows. The test takes the number of bad results in a window as given, and asks only how
//! they fell between the two sides, as Fisher's exact test does. So a failure that hits both sides proves nothing.
//!
//! The windows' likelihood ratios are multiplied. If the sides are equal, the chance that the product ever reaches
//! `n` is at most `1 / n` (Ville's inequality). That holds however often and however long it is watched.

use std::f64::consts::E;

use serde::{Deserialize, Serialize};

/// How much likelier "worse" must be than "equal". A canary has four ways to reach this, two for errors and two for
/// latency, so an equal one is rolled back in at most 0.4% of releases.
const TO_ROLL_BACK: f64 = 1_000.0;
/// The same the other way round. It is higher, because a promoted canary is no longer watched.
pub const TO_PROMOTE: f64 = 10_000.0;
/// The odds ratios that the change detector looks for: from twice as bad to failing every time.
const CHANGES: [f64; 3] = [2.0, 6.0, 1_000.0];
/// Keeps a change detector's value finite, so that it can be stored as JSON.
const CEILING: f64 = 1e100;

/// One window's requests on each side, and how many of them were bad.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub canary: u32,
    pub canary_bad: u32,
    pub stable: u32,
    pub stable_bad: u32,
}

impl Table {
    pub fn add(&mut self, is_canary: bool, is_bad: bool) {
        let (all, bad) =
            if is_canary { (&mut self.canary, &mut self.canary_bad) } else { (&mut self.stable, &mut self.stable_bad) };
        *all += 1;
        *bad += u32::from(is_bad);
    }

    /// The fewest and the most of the bad results that could have been the canary's.
    fn range(self) -> (u32, u32) {
        let bad = self.canary_bad + self.stable_bad;
        (bad.saturating_sub(self.stable), bad.min(self.canary))
    }

    /// The chance of this table, given its totals, if the canary's odds of a bad result are `odds_ratio` times the
    /// stable side's. This is the noncentral form of the distribution in Fisher's exact test.
    fn likelihood(self, odds_ratio: f64) -> f64 {
        let ((fewest, most), bad) = (self.range(), self.canary_bad + self.stable_bad);
        let (mut term, mut sum, mut observed) = (1.0, 0.0, 0.0);
        for count in fewest..=most {
            sum += term;
            if count == self.canary_bad {
                observed = term;
            }
            term *= odds_ratio * f64::from(self.canary - count) * f64::from(bad - count);
            term /= f64::from(count + 1) * f64::from(self.stable + count + 1 - bad);
        }
        observed / sum
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Test {
    /// The logarithm of the likelihood ratio of "worse" to "equal", over the whole release.
    log_ratio: f64,
    /// A long good record would hide a canary that breaks late. So a new ratio also starts at every window, for each
    /// of `CHANGES`, and these are their weighted sums.
    changes: [f64; CHANGES.len()],
    windows: u64,
    /// How many gateways' windows it has.
    gateways: u32,
}

impl Test {
    /// `worse` is the odds ratio that must be ruled out before the canary is promoted.
    pub fn update(&mut self, table: Table, worse: f64) {
        let (fewest, most) = table.range();
        if fewest == most {
            return;
        }
        let if_equal = table.likelihood(1.0);
        self.log_ratio += (table.likelihood(worse) / if_equal).ln();
        // The weights of all windows add up to 1, and they fall slowly.
        let weight_from = |window: u64| 1.0 / (window as f64 + E).ln();
        let weight = (weight_from(self.windows) - weight_from(self.windows + 1)) / CHANGES.len() as f64;
        for (sum, odds_ratio) in self.changes.iter_mut().zip(CHANGES) {
            *sum = ((*sum + weight) * table.likelihood(odds_ratio) / if_equal).min(CEILING);
        }
        self.windows += 1;
        self.gateways = 1;
    }

    /// Adds another gateway's windows.
    pub fn pool(&mut self, other: &Self) {
        self.log_ratio += other.log_ratio;
        for (sum, more) in self.changes.iter_mut().zip(other.changes) {
            *sum += more;
        }
        self.gateways = self.gateways.saturating_add(other.gateways);
    }

    pub fn shows_worse(&self) -> bool {
        // Taking the mean keeps a large fleet from raising more false alarms than one gateway.
        let change = self.changes.iter().sum::<f64>() / f64::from(self.gateways.max(1));
        self.log_ratio >= TO_ROLL_BACK.ln() || change >= TO_ROLL_BACK
    }

    pub fn shows_no_worse(&self) -> bool {
        self.log_ratio <= -TO_PROMOTE.ln()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn likelihoods_match_those_worked_out_by_hand() {
        // Two bad results among 2 + 3 requests fall 0, 1 or 2 to the canary in 3, 6 and 1 ways.
        let table = |canary_bad| Table { canary: 2, canary_bad, stable: 3, stable_bad: 2 - canary_bad };
        for (canary_bad, if_equal, if_doubled) in [(0, 0.3, 3.0 / 19.0), (1, 0.6, 12.0 / 19.0), (2, 0.1, 4.0 / 19.0)] {
            assert!((table(canary_bad).likelihood(1.0) - if_equal).abs() < 1e-12);
            assert!((table(canary_bad).likelihood(2.0) - if_doubled).abs() < 1e-12);
        }
    }
}
