//! What anyone could forecast without a model. A model has to beat these to be worth using.

use anyhow::Result;

use super::Predictor;
use super::history::{History, same_phase};
use super::series::{Seasons, quantile};

#[derive(Clone, Copy)]
pub enum Baseline {
    LastValue,
    RecentMedian,
    LastCycle(usize),
    LastWeek(usize),
}

impl Baseline {
    pub fn fitting(seasons: Seasons) -> impl Iterator<Item = Self> {
        let cycle = (seasons.cycle > 1).then_some(Self::LastCycle(seasons.cycle));
        [Self::LastValue, Self::RecentMedian].into_iter().chain(cycle).chain(seasons.week.map(Self::LastWeek))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::LastValue => "last_value",
            Self::RecentMedian => "recent_median",
            Self::LastCycle(_) => "last_cycle",
            Self::LastWeek(_) => "last_week",
        }
    }
}

impl Predictor for Baseline {
    fn predict(&self, history: &History, origins: &[usize], horizon: usize) -> Result<Vec<Vec<f64>>> {
        let values = &history.filled;
        let from = |&origin: &usize| match *self {
            Self::LastValue => vec![values[origin - 1]; horizon],
            Self::RecentMedian => {
                vec![quantile(&mut values[origin.saturating_sub(history.level_steps())..origin].to_vec(), 0.5); horizon]
            }
            Self::LastCycle(season) | Self::LastWeek(season) => {
                (0..horizon).map(|lead| values[same_phase(origin, lead, season)]).collect()
            }
        };
        Ok(origins.iter().map(from).collect())
    }
}
