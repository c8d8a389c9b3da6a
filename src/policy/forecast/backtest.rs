//! Forecasts the end of a series one horizon at a time, each from the steps before it, and measures the errors.

use anyhow::{Result, ensure};

use super::Predictor;
use super::history::History;
use super::seasonal::band_of;
use super::series::quantile;

/// The share of values that an interval is meant to hold.
pub const INTERVAL: f64 = 0.9;
/// A band of leads with fewer errors than this borrows those of its neighbours.
const LEAST_ERRORS: usize = 100;
/// The score counts each step once. Intervals also draw on origins in between, or a day-long horizon would tie each
/// lead to one time of day.
const SHIFTS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Score {
    pub model: &'static str,
    /// The mean absolute error.
    pub mae: f64,
}

pub struct Backtest {
    pub score: Score,
    level: f64,
    /// For each band of leads, the errors at the interval's two ends, in units of [`spread`].
    margins: Vec<(f64, f64)>,
}

/// Errors grow with the count, roughly as its square root.
fn spread(value: f64, level: f64) -> f64 {
    (value + 0.1 * level).sqrt().max(f64::MIN_POSITIVE)
}

impl Backtest {
    pub fn run(
        model: &'static str,
        predictor: &dyn Predictor,
        history: &History,
        from: usize,
        horizon: usize,
    ) -> Result<Self> {
        let end = history.actual.len();
        let shifts = SHIFTS.min(horizon);
        let shifted = |origin: usize| (0..shifts).map(move |shift| origin + shift * horizon / shifts);
        let origins: Vec<usize> =
            (from..end).step_by(horizon).flat_map(shifted).filter(|origin| *origin < end).collect();
        let (level, mut count) = (history.means(end, end).0, 0);
        let (mut bands, mut total) = (vec![Vec::new(); band_of(horizon - 1) + 1], 0.0);
        for (origin, values) in origins.iter().zip(predictor.predict(history, &origins, horizon)?) {
            let pairs = values.into_iter().zip(&history.actual[*origin..]).enumerate();
            for (lead, (value, actual)) in pairs.filter(|(_, (_, actual))| actual.is_finite()) {
                if (origin - from).is_multiple_of(horizon) {
                    (total, count) = (total + (actual - value).abs(), count + 1);
                }
                bands[band_of(lead)].push((actual - value) / spread(value, level));
            }
        }
        ensure!(count > 0, "the last quarter of the series has no value to test a forecast on");
        let margin = |band: usize| {
            let around = |reach: usize| bands[band.saturating_sub(reach)..bands.len().min(band + reach + 1)].concat();
            let enough = (0..bands.len()).map(around).find(|errors| errors.len() >= LEAST_ERRORS);
            let (mut errors, tail) = (enough.unwrap_or_else(|| bands.concat()), (1.0 - INTERVAL) / 2.0);
            (quantile(&mut errors, tail).min(0.0), quantile(&mut errors, 1.0 - tail).max(0.0))
        };
        let margins = (0..bands.len()).map(margin).collect();
        Ok(Self { score: Score { model, mae: total / f64::from(count) }, level, margins })
    }

    pub fn interval(&self, lead: usize, value: f64) -> (f64, f64) {
        let ((below, above), spread) = (self.margins[band_of(lead)], spread(value, self.level));
        ((value + below * spread).max(0.0), value + above * spread)
    }
}
