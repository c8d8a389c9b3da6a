//! Outlier detection made live: shared between workers, given the clock, and reported.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Server;
use crate::base::clock;
use crate::policy::endpoint::Endpoint;
use crate::policy::outlier::{Candidate, Detector, Ejection, Ending, Symptom, Try};
use crate::policy::{MILLISECOND, Micros};
use crate::telemetry::events::{self, Kind};
use crate::telemetry::metrics::METRICS;

/// An ejection that no probe has confirmed is reported once it has lasted this long.
const MORE_THAN_A_HICCUP: Micros = 500 * MILLISECOND;

/// It outlives reloads.
pub(super) struct Outliers {
    upstream: String,
    detector: Mutex<Detector>,
}

/// One request on one server. Dropped unended, it counts as cancelled.
pub(super) struct Trial {
    outliers: Arc<Outliers>,
    server: Arc<Server>,
    endpoint: Endpoint,
    tried: Option<Try>,
}

impl Outliers {
    pub fn new(upstream: &str) -> Arc<Self> {
        Arc::new(Self { upstream: upstream.to_owned(), detector: Mutex::default() })
    }

    /// Takes each server's id and weight.
    pub fn set_servers(&self, servers: impl Iterator<Item = (u64, u32)>) {
        self.detector.lock().set_servers(servers);
    }

    pub fn admits(&self, server: &Server, candidate: Candidate, now: Micros) -> bool {
        self.detector.lock().admits(now, server.id, candidate)
    }

    pub fn ejection(&self, server: &Server) -> Option<Ejection> {
        self.detector.lock().ejection(server.id)
    }

    pub fn would_hedge_help(&self, tried: &Try) -> bool {
        self.detector.lock().would_hedge_help(tried)
    }

    pub fn start(self: &Arc<Self>, server: &Arc<Server>, endpoint: Endpoint, now: Micros) -> Trial {
        let tried = Some(self.detector.lock().start(now, server.id, endpoint));
        Trial { outliers: self.clone(), server: server.clone(), endpoint, tried }
    }

    fn change(&self, server: &Server, now: Micros, change: impl FnOnce(&mut Detector)) {
        let mut detector = self.detector.lock();
        change(&mut detector);
        let ejection = detector.ejection(server.id);
        if ejection.is_some() || server.is_ejected() {
            self.publish(server, ejection, now);
        }
    }

    #[cold]
    fn publish(&self, server: &Server, ejection: Option<Ejection>, now: Micros) {
        if !server.set_ejected(ejection.is_some()) {
            METRICS.upstream_ejections.with_label_values(&[&self.upstream]).inc();
        }
        let subject = || format!("{} at {}", self.upstream, server.address);
        let Some(ejection) = ejection else {
            if server.end_ejection_report(now) {
                events::notice(
                    Kind::Server,
                    &subject(),
                    format!("upstream {} is well again and back in rotation", subject()),
                );
            }
            return;
        };
        if (ejection.is_confirmed || now >= ejection.since + MORE_THAN_A_HICCUP) && server.begin_ejection_report() {
            let (subject, symptom) = (subject(), describe(ejection.symptom));
            let message =
                format!("upstream {subject} {symptom} while its peers did not; it is out of rotation and gets probes");
            events::trouble(Kind::Server, &subject, message);
        }
    }
}

fn describe(symptom: Symptom) -> &'static str {
    match symptom {
        Symptom::Failing => "failed its requests",
        Symptom::Silent => "left its requests unanswered",
        Symptom::Slow => "answered slowly",
    }
}

impl Trial {
    pub fn is_on_sick_server(&self) -> bool {
        self.server.is_ejected()
    }

    /// `None` once it has ended.
    pub fn tried(&self) -> Option<&Try> {
        self.tried.as_ref()
    }

    pub fn check(&mut self, now: Micros) {
        self.update(now, |detector, tried| detector.check(now, tried));
    }

    pub fn start_stream(&mut self, now: Micros) {
        self.update(now, |detector, tried| detector.start_stream(now, tried));
    }

    pub fn leave(&mut self, now: Micros) {
        self.update(now, |detector, tried| detector.leave(tried));
    }

    /// A failure counts even after an earlier end, since a body can break off at any point.
    pub fn end(&mut self, now: Micros, ending: Ending) {
        let tried = self.tried.take();
        if tried.is_some() || matches!(ending, Ending::Failed | Ending::TimedOut) {
            self.outliers.change(&self.server, now, |detector| {
                let tried = tried.unwrap_or_else(|| detector.start(now, self.server.id, self.endpoint));
                detector.end(now, tried, ending);
            });
        }
    }

    fn update(&mut self, now: Micros, update: impl FnOnce(&mut Detector, &mut Try)) {
        if let Some(tried) = &mut self.tried {
            self.outliers.change(&self.server, now, |detector| update(detector, tried));
        }
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        if self.tried.is_some() {
            self.end(clock::now(), Ending::Cancelled);
        }
    }
}
