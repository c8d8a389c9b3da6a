//! When the traffic is expected to ask more of a limit than its rate.

use serde::Serialize;

use crate::policy::forecast::{Point, Series};
use crate::policy::rate::Rate;
use crate::tools::analysis::report::Time;

#[derive(Serialize)]
pub struct Crossing {
    pub rate: String,
    /// The value of the series that uses the whole rate.
    pub level: f64,
    /// The first step at which the forecast is above the rate, and the first at which its interval is.
    pub expected: Option<Time>,
    pub possible: Option<Time>,
}

impl Crossing {
    /// `load` is what one unit of the series charges to the limit.
    pub fn of(rate: Rate, load: f64, series: &Series, points: &[Point]) -> Self {
        let level = rate.count as f64 * series.step as f64 / rate.period.length() as f64 / load;
        // A rate per day is not crossed by one busy hour.
        let window = (rate.period.length() / series.step).max(1) as usize;
        let first_above = |value: fn(&Point) -> f64| {
            let past = series.values.iter().map(|value| if value.is_finite() { *value } else { 0.0 });
            let mut sums = vec![0.0];
            past.chain(points.iter().map(value)).for_each(|value| sums.push(sums[sums.len() - 1] + value));
            let is_above = |end: &usize| sums[*end] - sums[end.saturating_sub(window)] > level * window as f64;
            (series.values.len() + 1..sums.len()).find(is_above).map(|end| Time(series.time_of(end - 1)))
        };
        let (expected, possible) = (first_above(|point| point.value), first_above(|point| point.high));
        Self { rate: rate.to_string(), level, expected, possible }
    }
}
