//! Values at even steps of time, and the cycles in them.

use crate::policy::{DAY, Micros};

/// How many of the last steps are searched for a cycle that the calendar does not suggest.
const STEPS_SEARCHED: usize = 3000;
const LEAST_CORRELATION: f64 = 0.4;

#[derive(Clone, Debug)]
pub struct Series {
    pub start: Micros,
    pub step: Micros,
    /// None is negative; NaN is a gap.
    pub values: Vec<f64>,
}

/// In steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seasons {
    /// A day, where the series is long enough to show it; 1 if it has no cycle.
    pub cycle: usize,
    pub week: Option<usize>,
}

impl Series {
    pub fn time_of(&self, index: usize) -> Micros {
        self.start + index as u64 * self.step
    }

    /// Judging by the first `steps` steps.
    pub(super) fn seasons(&self, steps: usize) -> Seasons {
        let shown = |length: Micros| {
            let season = (length / self.step) as usize;
            (length.is_multiple_of(self.step) && season > 1 && 2 * steps >= 3 * season).then_some(season)
        };
        match (shown(DAY), shown(7 * DAY)) {
            (Some(cycle), week) => Seasons { cycle, week },
            (None, Some(cycle)) => Seasons { cycle, week: None },
            (None, None) => Seasons {
                cycle: strongest_cycle(&self.values[steps.saturating_sub(STEPS_SEARCHED)..steps]),
                week: None,
            },
        }
    }
}

/// The highest peak of the autocorrelation after it has first fallen below zero.
fn strongest_cycle(values: &[f64]) -> usize {
    let known = || values.iter().filter(|value| value.is_finite());
    let mean = known().sum::<f64>() / known().count() as f64;
    let centred: Vec<f64> = values.iter().map(|value| if value.is_finite() { value - mean } else { 0.0 }).collect();
    let product = |lag: usize| centred.iter().zip(&centred[lag..]).map(|(a, b)| a * b).sum::<f64>();
    let lags = (1..=values.len() / 3).map(|lag| (lag, product(lag))).skip_while(|(_, product)| *product > 0.0);
    let peak = lags.max_by(|a, b| a.1.total_cmp(&b.1));
    peak.filter(|(_, peak)| *peak > LEAST_CORRELATION * product(0)).map_or(1, |(lag, _)| lag)
}

/// NaN for no values.
pub(super) fn quantile(values: &mut [f64], share: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return f64::NAN };
    let place = last as f64 * share;
    let (_, below, above) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
    let next = above.iter().copied().reduce(f64::min).unwrap_or(*below);
    *below + (next - *below) * place.fract()
}
