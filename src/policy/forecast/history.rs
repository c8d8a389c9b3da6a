//! What the past says about a step to come. Everything kept for a step is worked out from that step and earlier ones,
//! so a forecast from any origin sees nothing of what follows it.

use super::series::{Seasons, Series, quantile};

const WEEKS_REMEMBERED: usize = 5;
const CYCLES_REMEMBERED: usize = 7;
/// The most steps on either side that smooth a cycle's profile.
const MAX_NEIGHBOURS: usize = 6;
const LEAST_LEVEL_STEPS: usize = 12;
pub const CLUES: usize = 10;

pub struct History<'a> {
    /// With gaps.
    pub actual: &'a [f64],
    /// With each gap filled from a cycle earlier.
    pub filled: Vec<f64>,
    pub seasons: Seasons,
    /// The one that the usual value follows: the week or the cycle.
    pub season: usize,
    /// The median at this point of the last cycles, and of the last seasons.
    by_cycle: Vec<f64>,
    by_season: Vec<f64>,
    /// Running sums of the values, and of what `by_season` had expected of them.
    sums: Vec<(f64, f64)>,
}

/// The usual value for a step, and the ways in which other evidence departs from that.
pub struct Evidence {
    pub usual: f64,
    pub clues: [f64; CLUES],
}

impl<'a> History<'a> {
    /// Its seasons are chosen on the first `fitted_steps` steps.
    pub fn new(series: &'a Series, fitted_steps: usize) -> Self {
        let seasons = series.seasons(fitted_steps);
        let mut filled: Vec<f64> = Vec::with_capacity(series.values.len());
        for (index, value) in series.values.iter().enumerate() {
            let earlier = index.checked_sub(seasons.cycle).or(index.checked_sub(1));
            filled.push(if value.is_finite() { *value } else { earlier.map_or(0.0, |earlier| filled[earlier]) });
        }
        let by_cycle = medians(&filled, seasons.cycle, CYCLES_REMEMBERED, (seasons.cycle / 49).min(MAX_NEIGHBOURS));
        // A few weeks make a noisy profile, which pays only where the days of the week really differ.
        let weekly =
            seasons.week.map(|week| (week, medians(&filled, week, WEEKS_REMEMBERED, 0))).filter(|(week, by_week)| {
                let error = |profile: &[f64], season: usize| {
                    (*week..fitted_steps).map(|at| (filled[at] - profile[at - season]).abs()).sum::<f64>()
                };
                error(by_week, *week) < error(&by_cycle, seasons.cycle)
            });
        let (season, by_season) = weekly.unwrap_or_else(|| (seasons.cycle, by_cycle.clone()));
        let sums = vec![(0.0, 0.0)];
        let mut history = Self { actual: &series.values, filled, seasons, season, by_cycle, by_season, sums };
        for (index, value) in history.filled.iter().enumerate() {
            let (values, expected) = history.sums[index];
            let usual = index.checked_sub(history.season).map_or(*value, |earlier| history.by_season[earlier]);
            history.sums.push((values + value, expected + usual));
        }
        history
    }

    /// The steps over which the recent level is taken.
    pub fn level_steps(&self) -> usize {
        self.seasons.cycle.max(LEAST_LEVEL_STEPS)
    }

    /// The mean of the values, and of what was expected of them, over up to `steps` steps before `end`.
    pub fn means(&self, end: usize, steps: usize) -> (f64, f64) {
        let start = end.saturating_sub(steps.max(1));
        let count = (end - start).max(1) as f64;
        ((self.sums[end].0 - self.sums[start].0) / count, (self.sums[end].1 - self.sums[start].1) / count)
    }

    /// For the step `lead` steps after `origin`, which is at least one season in.
    pub fn evidence(&self, origin: usize, lead: usize) -> Evidence {
        let (cycle, season) = (self.seasons.cycle, self.season);
        let (cycle_ago, season_ago) = (same_phase(origin, lead, cycle), same_phase(origin, lead, season));
        let usual = self.by_season[season_ago];
        let (level, expected_level) = self.means(origin, self.level_steps());
        let surplus = |end, steps| {
            let (value, expected) = self.means(end, steps);
            value - expected
        };
        // A surplus in proportion to the step's own size; a quiet hour says little about a busy one.
        let scaled = |steps| {
            let ((value, expected), floor) =
                (self.means(origin, steps), 0.2 * level.max(expected_level) + f64::MIN_POSITIVE);
            (usual + floor) * ((value - expected) / (expected + floor)).min(2.0)
        };
        let clues = [
            self.filled[season_ago] - usual,
            self.by_cycle[cycle_ago] - usual,
            self.filled[cycle_ago] - usual,
            level - usual,
            surplus(origin, 1),
            surplus(cycle_ago + 1, 1),
            scaled(1),
            scaled(self.level_steps() / 6),
            scaled(self.level_steps()),
            scaled(CYCLES_REMEMBERED * self.level_steps()),
        ];
        Evidence { usual, clues }
    }

    /// A random origin from which a forecast `lead` steps on can be checked within the first `known` steps.
    pub fn draw_origin(&self, known: usize, lead: usize, random: &mut fastrand::Rng) -> Option<usize> {
        let origins = self.season..known.saturating_sub(lead);
        (!origins.is_empty()).then(|| random.usize(origins))
    }
}

/// The last step before `origin` that is at the same point of the season as the one `lead` steps after it.
pub fn same_phase(origin: usize, lead: usize, season: usize) -> usize {
    origin + lead % season - season
}

fn medians(values: &[f64], season: usize, seasons: usize, neighbours: usize) -> Vec<f64> {
    let mut sample = Vec::new();
    let median = |index: usize| {
        sample.clear();
        for centre in (0..=index).rev().step_by(season).take(seasons) {
            sample.extend(&values[centre.saturating_sub(neighbours)..=index.min(centre + neighbours)]);
        }
        quantile(&mut sample, 0.5)
    };
    (0..values.len()).map(median).collect()
}
