//! Keeps a bounded history of each route's requests in `state_dir`, and forecasts from it. Models are fitted on a thread
//! of their own at the lowest priority, so they take no time from requests.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::{Gateway, Snapshot};
use crate::base::{clock, os, state};
use crate::config::forecasting::Forecasting;
use crate::policy::forecast::{self, Point, Series};
use crate::policy::{Micros, SECOND};
use crate::telemetry::events::{self, Kind};

const FILE: &str = "history.json";
const FORMAT: u32 = 1;
/// At the default step of five minutes, this is four weeks. Only the busiest routes are kept.
const STEPS_KEPT: usize = 8_064;
const ROUTES_KEPT: usize = 50;
/// At the default step of five minutes, this is one day.
const STEPS_AHEAD: usize = 288;

#[derive(Clone, Default, Serialize, Deserialize)]
struct History {
    step: Micros,
    /// When the last step ended.
    until: Micros,
    /// Requests per second, refused ones included; `None` while the gateway was not running.
    routes: BTreeMap<String, VecDeque<Option<f32>>>,
}

/// In requests per second.
#[derive(Clone)]
pub struct Outlook {
    pub recent: Series,
    /// Empty until the history is long enough.
    pub ahead: Vec<Point>,
    /// The highest forecast rate within the next `lead`.
    pub peak: Option<f64>,
}

impl History {
    fn add(&mut self, step: Micros, until: Micros, rates: &HashMap<String, f32>) {
        if self.step != step {
            self.resample(step);
        }
        let missed = (until.saturating_sub(self.until) / step).saturating_sub(1).min(STEPS_KEPT as u64) as usize;
        rates
            .iter()
            .filter(|(_, rate)| **rate > 0.0)
            .for_each(|(route, _)| _ = self.routes.entry(route.clone()).or_default());
        for (route, steps) in &mut self.routes {
            steps.extend(std::iter::repeat_n(None, if steps.is_empty() { 0 } else { missed }));
            steps.push_back(rates.get(route).copied());
            steps.drain(..steps.len().saturating_sub(STEPS_KEPT));
        }
        let mut by_traffic: Vec<(f32, String)> =
            self.routes.iter().map(|(route, steps)| (steps.iter().flatten().sum(), route.clone())).collect();
        by_traffic.sort_by(|a, b| b.0.total_cmp(&a.0));
        let dropped =
            by_traffic.iter().enumerate().filter(|(rank, (traffic, _))| *rank >= ROUTES_KEPT || *traffic == 0.0);
        dropped.for_each(|(_, (_, route))| _ = self.routes.remove(route));
        self.until = until;
    }

    /// Each new step is the mean of the old ones that it overlaps.
    fn resample(&mut self, step: Micros) {
        for steps in self.routes.values_mut() {
            let old_at = |age: Micros| (age / self.step) as usize;
            let mean = |back: u64| {
                let overlapped = steps.iter().rev().take(old_at((back + 1) * step - 1) + 1).skip(old_at(back * step));
                let (sum, count) =
                    overlapped.flatten().fold((0.0, 0.0), |(sum, count), rate| (sum + rate, count + 1.0));
                (count > 0.0).then(|| sum / count)
            };
            *steps = (0..(steps.len() as u64 * self.step / step).min(STEPS_KEPT as u64)).rev().map(mean).collect();
        }
        self.step = step;
    }

    fn outlooks(&self, lead: Micros) -> BTreeMap<String, Outlook> {
        let outlook = |steps: &VecDeque<Option<f32>>| {
            let series = |count: usize| {
                let values: Vec<f64> =
                    steps.iter().skip(steps.len() - count).map(|rate| rate.map_or(f64::NAN, f64::from)).collect();
                Series { start: self.until.saturating_sub(count as u64 * self.step), step: self.step, values }
            };
            let ahead =
                forecast::seasonal(&series(steps.len()), (steps.len() / 4).clamp(1, STEPS_AHEAD)).unwrap_or_default();
            let peak =
                ahead.iter().filter(|point| point.time < self.until + lead).map(|point| point.value).reduce(f64::max);
            Outlook { recent: series(steps.len().min(2 * STEPS_AHEAD)), ahead, peak }
        };
        self.routes.iter().map(|(route, steps)| (route.clone(), outlook(steps))).collect()
    }
}

pub(super) async fn keep(
    gateway: Arc<Gateway>,
    (Forecasting { step, lead }, folder): (Forecasting, std::path::PathBuf),
) {
    let path = folder.join(FILE);
    let mut history: History = match state::load(&path, FORMAT) {
        Ok(history) => history,
        Err(why) => return events::trouble(Kind::Forecast, "history", format!("there is no forecast: {why:#}")),
    };
    let (mut counts, mut since, mut can_save) = (requests(&gateway.snapshot.load()), clock::now(), true);
    loop {
        let until = (clock::now().max(history.until) / step + 1) * step;
        if !history.routes.is_empty() && until <= history.until + 3 * step {
            let known = history.clone();
            *gateway.outlooks.lock() = in_background(move || known.outlooks(lead)).await.unwrap_or_default();
        }
        clock::sleep_until(until).await;
        let (latest, now) = (requests(&gateway.snapshot.load()), clock::now());
        let seconds = (now - std::mem::replace(&mut since, now)).max(SECOND / 2) as f32 / SECOND as f32;
        let rate = |(route, count): (&String, &u64)| {
            (route.clone(), count.saturating_sub(*counts.get(route).unwrap_or(&0)) as f32 / seconds)
        };
        history.add(step, until, &latest.iter().map(rate).collect());
        counts = latest;
        let saved = if history.routes.is_empty() { Ok(()) } else { state::save(path.clone(), FORMAT, &history).await };
        if let (true, Err(why)) = (std::mem::replace(&mut can_save, saved.is_ok()), saved) {
            events::trouble(Kind::Forecast, "history", format!("traffic history cannot be kept in `state_dir`: {why}"));
        }
    }
}

fn requests(snapshot: &Snapshot) -> HashMap<String, u64> {
    let routes = snapshot.frontend.routes.iter();
    routes.map(|route| (route.name().to_owned(), route.metrics.counts().map(|(.., count)| count).sum())).collect()
}

async fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (done, result) = oneshot::channel();
    let thread = std::thread::Builder::new().name("forecast".to_owned()).spawn(move || {
        os::lower_thread_priority();
        _ = done.send(work());
    });
    thread.ok()?;
    result.await.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_in_format_1_takes_gaps_and_a_new_step() {
        let mut history: History =
            serde_json::from_str(r#"{"step":10,"until":100,"routes":{"a":[1.0,3.0,null,5.0]}}"#).unwrap();
        history.add(20, 160, &[("a".to_owned(), 7.0), ("idle".to_owned(), 0.0)].into());
        assert_eq!(serde_json::to_string(&history.routes).unwrap(), r#"{"a":[2.0,5.0,null,null,7.0]}"#);
    }
}
