//! Forecasts a series of counts. Every model is scored on the last quarter of the series, which it was not fitted to,
//! and its intervals come from the errors that it made there. Nothing here reads a clock or a file.

mod backtest;
mod baselines;
mod history;
#[cfg(feature = "lstm")]
mod lstm;
mod regression;
mod seasonal;
mod series;

use anyhow::{Result, ensure};

pub use backtest::{INTERVAL, Score};
pub use series::{Seasons, Series};

use crate::policy::Micros;
use backtest::Backtest;
use baselines::Baseline;
use history::History;

pub const MIN_STEPS: usize = 16;
pub const MAX_STEPS: usize = 200_000;
pub const MAX_HORIZON: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Choice {
    /// Whichever does best in the backtest, baselines included
    Auto,
    Seasonal,
    Lstm,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    /// The start of its step.
    pub time: Micros,
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

pub struct Forecast {
    pub model: &'static str,
    pub points: Vec<Point>,
    pub scores: Vec<Score>,
    pub seasons: Seasons,
}

/// A fitted model. A forecast from `origin` uses only the steps before it.
trait Predictor {
    fn predict(&self, history: &History, origins: &[usize], horizon: usize) -> Result<Vec<Vec<f64>>>;
}

#[derive(Clone, Copy)]
enum Model {
    Baseline(Baseline),
    Seasonal,
    #[cfg(feature = "lstm")]
    Lstm,
}

/// What fitting takes besides the data. `progress` is told the share of each long training that is done.
pub struct Training<'a> {
    pub seed: u64,
    pub progress: &'a dyn Fn(f64),
}

impl Model {
    fn name(self) -> &'static str {
        match self {
            Self::Baseline(baseline) => baseline.name(),
            Self::Seasonal => "seasonal",
            #[cfg(feature = "lstm")]
            Self::Lstm => "lstm",
        }
    }

    /// Fits to the first `known` steps.
    fn fit(self, history: &History, known: usize, horizon: usize, training: &Training) -> Result<Box<dyn Predictor>> {
        Ok(match self {
            Self::Baseline(baseline) => Box::new(baseline),
            Self::Seasonal => Box::new(seasonal::Seasonal::fit(history, known, horizon, training.seed)),
            #[cfg(feature = "lstm")]
            Self::Lstm => Box::new(lstm::Lstm::fit(history, known, horizon, training)?),
        })
    }
}

/// The next `horizon` steps by the seasonal model, which is cheap enough to refit every few minutes.
pub fn seasonal(series: &Series, horizon: usize) -> Result<Vec<Point>> {
    Ok(forecast(series, horizon, Choice::Seasonal, &Training { seed: 0, progress: &|_| {} })?.points)
}

pub fn forecast(series: &Series, horizon: usize, choice: Choice, training: &Training) -> Result<Forecast> {
    let (steps, known) = (series.values.len(), series.values.iter().filter(|value| value.is_finite()).count());
    ensure!(known >= MIN_STEPS, "a forecast needs at least {MIN_STEPS} values, and there are {known}");
    ensure!(steps <= MAX_STEPS, "a series may have {MAX_STEPS} steps, and this one has {steps}");
    let furthest = steps.min(MAX_HORIZON);
    ensure!((1..=furthest).contains(&horizon), "with {steps} steps of history, the horizon is 1 to {furthest} steps");
    ensure!(cfg!(feature = "lstm") || choice != Choice::Lstm, "this build lacks the `lstm` feature");

    let fitted_steps = steps - steps / 4;
    let history = History::new(series, fitted_steps);
    let mut models: Vec<Model> = Baseline::fitting(history.seasons).map(Model::Baseline).collect();
    models.extend((choice != Choice::Lstm).then_some(Model::Seasonal));
    #[cfg(feature = "lstm")]
    models.extend((choice != Choice::Seasonal).then_some(Model::Lstm));
    let test = |model: &Model| {
        let predictor = model.fit(&history, fitted_steps, horizon, training)?;
        Backtest::run(model.name(), &*predictor, &history, fitted_steps, horizon)
    };
    let backtests: Vec<Backtest> = models.iter().map(test).collect::<Result<_>>()?;
    let by_error = |a: &usize, b: &usize| backtests[*a].score.mae.total_cmp(&backtests[*b].score.mae);
    let best = (0..models.len()).min_by(by_error).filter(|_| choice == Choice::Auto).unwrap_or(models.len() - 1);

    let values = models[best].fit(&history, steps, horizon, training)?.predict(&history, &[steps], horizon)?.concat();
    let point = |(lead, value): (usize, f64)| {
        let (low, high) = backtests[best].interval(lead, value);
        Point { time: series.time_of(steps + lead), value, low, high }
    };
    Ok(Forecast {
        model: models[best].name(),
        points: values.into_iter().enumerate().map(point).collect(),
        scores: backtests.iter().map(|backtest| backtest.score).collect(),
        seasons: history.seasons,
    })
}
