//! `auto_tune` at work on one limit. Requests only add to counters; the learning is done once a second, elsewhere.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Decision, Limit};
use crate::base::clock;
use crate::policy::Micros;
use crate::policy::auto_tune::{Interval, Settings, Tuner};
use crate::telemetry::events::{self, Kind};

pub(super) struct Tuning {
    pub settings: Settings,
    admitted: AtomicU64,
    good: AtomicU64,
    late: AtomicU64,
    failed: AtomicU64,
    learner: Mutex<Learner>,
}

struct Learner {
    tuner: Tuner,
    /// Requests per second.
    rate: f64,
    last_step: Micros,
    refused_before: Option<u64>,
}

/// One admitted request. If its client leaves, it is judged by how long it had waited.
pub struct Trial<'a> {
    tuning: &'a Tuning,
    began: Micros,
    pub has_failed: bool,
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        let Tuning { good, late, failed, settings, .. } = self.tuning;
        let is_late = clock::now().saturating_sub(self.began) > settings.latency_target;
        if self.has_failed {
            failed
        } else if is_late {
            late
        } else {
            good
        }
        .fetch_add(1, Relaxed);
    }
}

impl Tuning {
    pub fn new(settings: Settings, rate: f64, now: Micros) -> Self {
        let tuner = Tuner::new(settings, rate);
        let learner = Mutex::new(Learner { rate: tuner.rate(), tuner, last_step: now, refused_before: None });
        Self { settings, admitted: 0.into(), good: 0.into(), late: 0.into(), failed: 0.into(), learner }
    }

    pub fn rate(&self) -> f64 {
        self.learner.lock().rate
    }
}

impl Limit {
    pub fn begin_trial(&self, now: Micros) -> Option<Trial<'_>> {
        let tuning = self.tuning.as_deref()?;
        tuning.admitted.fetch_add(1, Relaxed);
        Some(Trial { tuning, began: now, has_failed: false })
    }

    /// In requests per second, also while it runs in shadow.
    pub fn tuned_rate(&self) -> Option<f64> {
        self.tuning.as_ref().map(|tuning| tuning.rate())
    }

    /// Takes a step of learning, unless a fleet's `leader` has set the rate. Says whether there was any traffic.
    pub fn tune(&self, leader: Option<f64>, forecast: Option<f64>, now: Micros) -> bool {
        let Some(tuning) = &self.tuning else { return false };
        let mut learner = tuning.learner.lock();
        let refused = self.decisions[Decision::Refused as usize].get();
        let refused = refused - learner.refused_before.replace(refused).unwrap_or(refused);
        // A shared rate is the whole fleet's, and this gateway's traffic stands for the others'.
        let gateways = self.base.shared.as_ref().map_or(1, |shared| shared.store.gateways()) as u64;
        let [admitted, good, late, failed] = [&tuning.admitted, &tuning.good, &tuning.late, &tuning.failed]
            .map(|count| gateways * count.swap(0, Relaxed));
        let length = now.saturating_sub(std::mem::replace(&mut learner.last_step, now)).max(1);
        let interval = Interval { length, offered: admitted + gateways * refused, admitted, good, late, failed };
        match leader {
            Some(rate) => learner.tuner = Tuner::new(tuning.settings, rate),
            None => _ = learner.tuner.step(interval, forecast.map(|rate| rate * gateways as f64)),
        }
        let rate = learner.tuner.rate();
        let before = std::mem::replace(&mut learner.rate, rate);
        drop(learner);
        if rate != before {
            let verb = if tuning.settings.shadow { "would be" } else { "was" };
            let why = if leader.is_some() {
                "the fleet's".to_owned()
            } else {
                format!("{good} good, {late} late, {failed} failed")
            };
            let message = format!("rate limit {} {verb} tuned from {before:.1}/s to {rate:.1}/s ({why})", self.name);
            events::notice(Kind::RateLimit, &self.name, message);
            self.adjust(now, |shares| shares.tuned = self.tuned_share());
        }
        interval.offered > 0
    }

    /// What `auto_tune` multiplies the rates by.
    pub fn tuned_share(&self) -> f64 {
        let in_force = self.tuning.as_ref().filter(|tuning| !tuning.settings.shadow || self.config.shadow);
        in_force.map_or(1.0, |tuning| tuning.rate() / self.config.rule.rate.per_second())
    }
}
