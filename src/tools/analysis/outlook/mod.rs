//! The traffic to come, forecast from a log or a series, and the limits that it would reach.

mod crossing;
mod page;
mod traffic;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Serialize;

use super::input::Logs;
use super::progress;
use super::report::{Page, Time, counted, length};
use crate::config::Config;
use crate::policy::SECOND;
use crate::policy::forecast::{self, Choice, INTERVAL, Training};
use crossing::Crossing;
use traffic::Counting;

/// In the shape of its JSON.
#[derive(Serialize)]
pub struct Outlook {
    model: &'static str,
    step_seconds: f64,
    interval: f64,
    points: Vec<Point>,
    backtest: BTreeMap<&'static str, Score>,
    limits: BTreeMap<String, Crossing>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Point {
    time: Time,
    value: f64,
    low: f64,
    high: f64,
}

#[derive(Serialize)]
struct Score {
    mae: f64,
}

#[derive(clap::Args)]
pub struct Options {
    /// How many steps to forecast
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=forecast::MAX_HORIZON as i64))]
    horizon: u32,
    /// Which model forecasts
    #[arg(long, default_value = "auto", ignore_case = true)]
    model: Choice,
    /// The same seed gives the same forecast
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    counting: Counting,
}

pub fn run(logs: &Logs, options: &Options, config: Option<&Config>) -> Result<(Outlook, Page)> {
    let traffic::Traffic { series, unit, loads, mut notes } = traffic::read(logs, &options.counting, config)?;
    let bar = progress::bar("training", 1000);
    let training = Training { seed: options.seed, progress: &|done| bar.set_position((1000.0 * done) as u64) };
    let forecast = forecast::forecast(&series, options.horizon as usize, options.model, &training)
        .with_context(|| format!("in steps of {}", length(series.step)))?;
    let tested = series.values.len() / 4;
    if tested < forecast.points.len() {
        notes.push(format!(
            "The backtest reaches only {} ahead; further on, the intervals are too narrow.",
            counted(tested as u64, "step")
        ));
    }
    let mut limits = BTreeMap::new();
    for ((name, limit), load) in config.iter().flat_map(|config| &config.rate_limits).zip(loads) {
        if !limit.key.is_empty() || limit.count_statuses.is_some() {
            notes.push(format!(
                "`{name}` counts by caller or by status, which a total cannot show; `tidegate replay` can."
            ));
        } else if load > 0.0 {
            limits.insert(name.clone(), Crossing::of(limit.rule.rate, load, &series, &forecast.points));
        }
    }
    let point = |it: &forecast::Point| Point { time: Time(it.time), value: it.value, low: it.low, high: it.high };
    let outlook = Outlook {
        model: forecast.model,
        step_seconds: series.step as f64 / SECOND as f64,
        interval: INTERVAL,
        points: forecast.points.iter().map(point).collect(),
        backtest: forecast.scores.iter().map(|score| (score.model, Score { mae: score.mae })).collect(),
        limits,
        notes,
    };
    let page = page::page(&outlook, &series, forecast.seasons, &unit, &logs.names());
    Ok((outlook, page))
}
