//! One route's live canary. Workers tell it how requests end. The main thread moves it on, saves it and shares it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::features::store::GATEWAY_ID;
use crate::policy::Micros;
use crate::policy::release::{Comparison, Evidence, Observation, Progress, Schedule, State};
use crate::telemetry::events::{self, Kind};

pub struct Canary {
    route: String,
    /// The bits of an `f64`, so that a request can read it without the lock.
    share: AtomicU64,
    run: Mutex<Run>,
}

/// What is being released.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub upstream: String,
    pub servers: BTreeSet<String>,
}

impl Version {
    /// Adding or removing some servers only scales a version. That must not send a promoted canary back to its start.
    pub(super) fn continues(&self, earlier: &Self) -> bool {
        self == earlier || (self.upstream == earlier.upstream && !self.servers.is_disjoint(&earlier.servers))
    }
}

/// A canary as one gateway knows it. This is what is saved, and what the gateways of a fleet tell each other.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub route: String,
    pub version: Version,
    pub progress: Progress,
    /// Only from this gateway's own requests.
    pub evidence: Evidence,
    /// Names the gateway that gathered `evidence`. It outlasts a restart, so that a fleet counts nothing twice.
    pub source: String,
    /// When the canary left the config.
    pub removed_at: Option<Micros>,
}

impl Record {
    /// Whether the two are equal, apart from their evidence.
    pub fn has_state_of(&self, other: &Self) -> bool {
        (&self.route, &self.version, &self.progress, self.removed_at)
            == (&other.route, &other.version, &other.progress, other.removed_at)
    }
}

pub struct CanaryStatus {
    pub upstream: String,
    pub schedule: Schedule,
    pub progress: Progress,
    /// From the whole fleet.
    pub evidence: Evidence,
    /// Why it has not moved on, although it is due to.
    pub waiting: Option<String>,
}

struct Run {
    version: Version,
    schedule: Schedule,
    progress: Progress,
    comparison: Comparison,
    source: String,
    /// The evidence of the fleet's other gateways.
    others: Evidence,
    first_request_at: Option<Micros>,
    is_wait_reported: bool,
}

impl Run {
    fn evidence(&self) -> Evidence {
        let mut evidence = self.comparison.evidence.clone();
        evidence.pool(&self.others);
        evidence
    }
}

impl Canary {
    pub(super) fn start(route: &str, version: Version, schedule: &Schedule, now: Micros) -> Self {
        let progress = Progress::start(0, now);
        Self {
            route: route.to_owned(),
            share: progress.share(schedule).to_bits().into(),
            run: Mutex::new(Run {
                version,
                schedule: schedule.clone(),
                progress,
                comparison: Comparison::default(),
                source: GATEWAY_ID.clone(),
                others: Evidence::default(),
                first_request_at: None,
                is_wait_reported: false,
            }),
        }
    }

    /// Goes on from the route's `earlier` canary if that was the same release, and otherwise starts the next run.
    pub(super) fn succeed(&self, earlier: Record, now: Micros) {
        let mut run = self.run.lock();
        if earlier.removed_at.is_none() && run.version.continues(&earlier.version) {
            run.progress = earlier.progress;
            run.comparison = Comparison::resume(earlier.evidence);
        } else {
            run.progress = Progress::start(earlier.progress.run.saturating_add(1), now);
        }
        run.source = earlier.source;
        self.publish_share(&run);
    }

    /// Takes the settings of a new config. False if that has another release.
    pub(super) fn reconfigure(&self, version: &Version, schedule: &Schedule) -> bool {
        let mut run = self.run.lock();
        if !version.continues(&run.version) {
            return false;
        }
        (run.version, run.schedule) = (version.clone(), schedule.clone());
        self.publish_share(&run);
        true
    }

    pub fn share(&self) -> f64 {
        f64::from_bits(self.share.load(Relaxed))
    }

    /// False once it is promoted or rolled back.
    pub fn is_being_judged(&self) -> bool {
        let share = self.share();
        share > 0.0 && share < 1.0
    }

    pub fn observe(&self, observation: Observation, now: Micros) {
        let run = &mut *self.run.lock();
        if run.progress.state.is_finished() {
            return;
        }
        if observation.is_canary {
            run.first_request_at.get_or_insert(now);
        }
        let is_warm = run.first_request_at.is_some_and(|first| now >= first + run.schedule.warm_up());
        // A rollback does not wait for the next tick, by which a busy route would have failed many more requests.
        if run.comparison.observe(observation, run.progress.step, self.share(), is_warm) {
            self.advance(run, now);
        }
    }

    /// Call this several times a second.
    pub fn tick(&self, now: Micros) {
        let run = &mut *self.run.lock();
        self.advance(run, now);
        if !run.is_wait_reported
            && let Some(why) = run.progress.waiting(&run.schedule, &run.evidence(), now)
        {
            run.is_wait_reported = true;
            let message = format!("{} waits at {}%; {why}", self.title(run), percent(self.share()));
            events::notice(Kind::Canary, &self.route, message);
        }
    }

    /// False if it is finished, and so cannot be paused.
    pub fn command(&self, state: State, operator: &str, now: Micros) -> bool {
        let run = &mut *self.run.lock();
        let Some(progress) = run.progress.commanded(state, operator, now) else { return false };
        if progress != run.progress {
            self.change(run, progress);
        }
        true
    }

    /// Takes in the fleet's records for this route. Those of another release are ignored.
    pub fn merge(&self, records: &[Record]) {
        let run = &mut *self.run.lock();
        let is_peer = |record: &&Record| record.version == run.version && record.source != run.source;
        let peers: Vec<&Record> = records.iter().filter(is_peer).collect();
        let latest = peers.iter().map(|peer| &peer.progress).reduce(|a, b| if b.supersedes(a) { b } else { a });
        if let Some(latest) = latest.filter(|latest| latest.supersedes(&run.progress)) {
            self.change(run, latest.clone());
        }
        run.others = Evidence::default();
        for peer in peers.iter().filter(|peer| peer.progress.run == run.progress.run) {
            run.others.pool(&peer.evidence);
        }
    }

    pub fn record(&self) -> Record {
        let run = self.run.lock();
        Record {
            route: self.route.clone(),
            version: run.version.clone(),
            progress: run.progress.clone(),
            evidence: run.comparison.evidence.clone(),
            source: run.source.clone(),
            removed_at: None,
        }
    }

    pub fn status(&self, now: Micros) -> CanaryStatus {
        let run = self.run.lock();
        let evidence = run.evidence();
        CanaryStatus {
            upstream: run.version.upstream.clone(),
            schedule: run.schedule.clone(),
            progress: run.progress.clone(),
            waiting: run.progress.waiting(&run.schedule, &evidence, now),
            evidence,
        }
    }

    fn advance(&self, run: &mut Run, now: Micros) {
        if let Some(progress) = run.progress.advanced(&run.schedule, &run.evidence(), now) {
            self.change(run, progress);
        }
    }

    fn change(&self, run: &mut Run, progress: Progress) {
        let before = std::mem::replace(&mut run.progress, progress);
        if before.run != run.progress.run {
            (run.comparison, run.others, run.first_request_at) = Default::default();
        }
        self.publish_share(run);
        // Gateways that made the same change at about the same time also agree on its time, which is no news.
        if (before.state, before.step) != (run.progress.state, run.progress.step) {
            run.is_wait_reported = false;
            self.report(run);
        }
    }

    fn publish_share(&self, run: &Run) {
        self.share.store(run.progress.share(&run.schedule).to_bits(), Relaxed);
    }

    fn report(&self, run: &Run) {
        let (title, share) = (self.title(run), percent(self.share()));
        if let Some(fault) = &run.progress.fault {
            return events::trouble(Kind::Canary, &self.route, format!("{title} rolled itself back: {fault}"));
        }
        let what = match run.progress.state {
            State::Running => format!("runs at {share}%"),
            State::Paused => format!("is paused at {share}%"),
            State::Promoted => "is promoted, and gets all of the traffic".to_owned(),
            State::RolledBack => "is rolled back".to_owned(),
        };
        let by = run.progress.set_by.as_ref().map(|operator| format!(", as asked by {operator}")).unwrap_or_default();
        events::notice(Kind::Canary, &self.route, format!("{title} {what}{by}"));
    }

    fn title(&self, run: &Run) -> String {
        format!("canary {} of route {}", run.version.upstream, self.route)
    }
}

/// A share as a percentage, without the noise of floating point.
pub fn percent(share: f64) -> f64 {
    (share * 1e6).round() / 1e4
}
