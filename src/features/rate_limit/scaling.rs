//! `scale_with_load` at work on one limit.

use http::HeaderMap;

use super::Limit;
use crate::base::system::Reading;
use crate::config::scaling::LoadSource;
use crate::http::load_report;
use crate::policy::load_scale::{Load, LoadScale};
use crate::policy::{Micros, SECOND};
use crate::telemetry::events::{self, Kind};

/// An upstream's last report stands for this long.
const REPORT_LIFE: Micros = 30 * SECOND;

#[derive(Default)]
pub(super) struct Scaler {
    scale: LoadScale,
    /// The reports since the last step, which may come from many servers.
    sum: Load,
    reports: f64,
    last_mean: Option<(Load, Micros)>,
}

impl Scaler {
    fn reported(&mut self, now: Micros) -> Option<Load> {
        let (Load { cpu, memory }, reports) = (std::mem::take(&mut self.sum), std::mem::take(&mut self.reports));
        if reports > 0.0 {
            self.last_mean = Some((Load { cpu: cpu / reports, memory: memory / reports }, now));
        }
        self.last_mean.filter(|(_, at)| now < at + REPORT_LIFE).map(|(load, _)| load)
    }
}

impl Limit {
    /// True if this limit goes by upstreams' reports.
    pub fn note_load_report(&self, headers: &HeaderMap) -> bool {
        let listens = self.config.scale_with_load.is_some_and(|scaling| scaling.source == LoadSource::Upstream);
        if listens && let Some(load) = headers.get(&load_report::HEADER).and_then(load_report::parse) {
            let mut scaler = self.scaler.lock();
            scaler.sum = Load { cpu: scaler.sum.cpu + load.cpu, memory: scaler.sum.memory + load.memory };
            scaler.reports += 1.0;
        }
        listens
    }

    /// Call it once a second.
    pub fn follow_load(&self, reading: &Reading, now: Micros) {
        let Some(scaling) = self.config.scale_with_load else { return };
        let mut scaler = self.scaler.lock();
        let load = match scaling.source {
            LoadSource::Container => Some(reading.container),
            LoadSource::Host => Some(reading.host),
            LoadSource::Upstream => scaler.reported(now),
        };
        let factor = scaler.scale.factor(&scaling.settings, now, load);
        drop(scaler);
        self.adjust(now, |shares| {
            if std::mem::replace(&mut shares.load, factor) != factor {
                let why = load.map_or("no load is reported".to_owned(), |Load { cpu, memory }| {
                    format!("CPU is at {:.0}% and memory at {:.0}%", 100.0 * cpu, 100.0 * memory)
                });
                events::notice(
                    Kind::RateLimit,
                    &self.name,
                    format!("rate limit {} is at {factor} times its rate: {why}", self.name),
                );
            }
        });
    }
}
