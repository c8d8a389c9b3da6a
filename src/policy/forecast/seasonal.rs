//! The usual value for the time of day and week, corrected by a weighted sum of how recent traffic has departed from
//! the usual. Near and far steps have their own weights, since the last minutes say much about the next and little
//! about tomorrow.

use anyhow::Result;

use super::history::{CLUES, History};
use super::{Predictor, regression};

const MAX_EXAMPLES: usize = 6000;
const CAUTION: f64 = 0.01;

/// Weights for leads of 1, 2 to 3, 4 to 7 steps and so on.
pub struct Seasonal(Vec<[f64; CLUES]>);

pub fn band_of(lead: usize) -> usize {
    (lead + 1).ilog2() as usize
}

impl Seasonal {
    pub fn fit(history: &History, known: usize, horizon: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let weights = |band: usize| {
            let examples = (0..MAX_EXAMPLES.min(4 * known)).filter_map(|_| {
                let lead = random.usize((1 << band) - 1..((2 << band) - 1).min(horizon));
                let origin = history.draw_origin(known, lead, &mut random)?;
                let (evidence, actual) = (history.evidence(origin, lead), history.actual[origin + lead]);
                actual.is_finite().then_some((evidence.clues, actual - evidence.usual))
            });
            let examples: Vec<_> = examples.collect();
            (!examples.is_empty()).then(|| regression::fit(&examples, CAUTION * examples.len() as f64))
        };
        Self((0..=band_of(horizon - 1)).map_while(weights).collect())
    }
}

impl Predictor for Seasonal {
    fn predict(&self, history: &History, origins: &[usize], horizon: usize) -> Result<Vec<Vec<f64>>> {
        let value = |origin: usize, lead: usize| {
            let (evidence, weights) = (history.evidence(origin, lead), self.0.get(band_of(lead)).or(self.0.last()));
            (evidence.usual + weights.map_or(0.0, |weights| regression::dot(weights, &evidence.clues))).max(0.0)
        };
        Ok(origins.iter().map(|origin| (0..horizon).map(|lead| value(*origin, lead)).collect()).collect())
    }
}
