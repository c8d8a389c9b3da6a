//! The adaptive limit. It knows neither the upstream's size nor the clients' deadline.
//!
//! It is in one of three modes. *Open*: nobody is hurt, so it stays out of the way and never experiments. *Guarding*:
//! it holds latency a little above the baseline. *Probing*: it measures the baseline again.

use super::baseline::{Baseline, tolerance};
use super::headroom::{Headroom, TIMES_LOAD};
use super::probe::{Probe, Reason, Step};
use super::round::{Length, Meter, Round, Sample};
use crate::policy::{Micros, SECOND};

const INITIAL_LIMIT: f64 = 32.0;
/// A class that is slower than this may be waiting for events rather than working.
const LONGEST_WORK: Micros = 10 * SECOND;
const LONGEST_WORK_BESIDE_QUICKER: Micros = SECOND;
/// Slowness that the headroom was never meant to absorb.
const RUNAWAY: f64 = 6.0;
/// Slowness under this shows no queue.
const AT_BASELINE: f64 = 1.1;
const WARM_UP_ROUNDS: u32 = 4;
/// Noise above this comes from uneven work, not from a queue.
const UNEVEN: f64 = 0.6;
/// Noise above this may be the first sign of a mix of quick and slow requests.
const MIXED: f64 = 0.4;
const CALM_ROUNDS_TO_OPEN: u32 = 8;
/// Rounds between routine probes: after the baseline has moved, and once it has held.
const PROBE_SOON: u32 = 24;
const PROBE_SELDOM: u32 = 96;
/// Under this share of its peak, throughput shows that the upstream has changed.
const THROUGHPUT_LOST: f64 = 0.7;
/// What a late round leaves of the baseline. Gateways that share an upstream all see lateness, so they yield together.
const LATE_RETREAT: f64 = 0.8;

/// The gate as it is when an answer comes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    pub unanswered: u32,
    pub queued: bool,
}

#[derive(Clone, Copy, Debug)]
enum Mode {
    Open,
    Guarding(Watch),
    Probing(Probe),
}

/// What guarding has seen since the last probe.
#[derive(Clone, Copy, Debug, Default)]
struct Watch {
    calm_rounds: u32,
    throughput: Option<f64>,
    peak_throughput: f64,
}

#[derive(Debug)]
pub(super) struct Controller {
    min: f64,
    max: f64,
    limit: f64,
    mode: Mode,
    meter: Meter,
    headroom: Headroom,
    baseline: Option<Baseline>,
    shed_in_round: bool,
    has_looked_for_queue: bool,
    is_timing_out: bool,
    rounds: u32,
    rounds_to_probe: u32,
    /// It limits the quickest class.
    is_first: bool,
}

impl Controller {
    pub fn new(is_first: bool) -> Self {
        Self {
            is_first,
            min: 1.0,
            max: f64::from(u32::MAX),
            limit: INITIAL_LIMIT,
            mode: Mode::Open,
            meter: Meter::default(),
            headroom: Headroom::default(),
            baseline: None,
            shed_in_round: false,
            has_looked_for_queue: false,
            is_timing_out: false,
            rounds: 0,
            rounds_to_probe: 0,
        }
    }

    /// The limit is never under 1, since only answers can raise it again.
    pub fn set_bounds(&mut self, min: u32, max: u32) {
        self.max = f64::from(max.max(1));
        self.min = f64::from(min.max(1)).min(self.max);
        self.limit = self.limit.clamp(self.min, self.max);
    }

    pub fn limit(&self) -> u32 {
        match self.mode {
            Mode::Open if self.may_be_waiting_for_events() => self.max as u32,
            Mode::Open => self.headroom.usable(self.limit).max(self.min) as u32,
            _ => self.limit as u32,
        }
    }

    /// The latency of long polls and streams says nothing about load, and they come in storms when clients reconnect.
    /// So they are limited only once their clients are hurt.
    fn may_be_waiting_for_events(&self) -> bool {
        let longest_work = if self.is_first { LONGEST_WORK } else { LONGEST_WORK_BESIDE_QUICKER };
        let usual = self.headroom.usual_latency().or(self.baseline.map(|baseline| baseline.latency()));
        !self.is_timing_out && usual.map_or(!self.is_first, |usual| usual > longest_work as f64)
    }

    pub fn is_open(&self) -> bool {
        matches!(self.mode, Mode::Open)
    }

    /// Stops guarding, because something else has taken over.
    pub fn reopen(&mut self, places: u32) {
        self.mode = Mode::Open;
        self.raise_to(2 * places);
    }

    pub fn raise_to(&mut self, limit: u32) {
        self.limit = self.limit.max(limit.into()).min(self.max);
    }

    pub fn note_arrival(&mut self, now: Micros) {
        self.headroom.note_arrival(now);
    }

    pub fn note_shed(&mut self) {
        self.shed_in_round = true;
    }

    pub fn record(&mut self, now: Micros, sample: Sample, demand: Demand) {
        self.headroom.note_answer(sample.latency, demand.queued && self.is_open());
        let expected = self.baseline.map_or(f64::INFINITY, |baseline| baseline.latency());
        let length = match &self.mode {
            // A straggler from before the cut would pass its queue off as the service.
            Mode::Probing(probe) if probe.is_measuring() && f64::from(sample.load) > self.limit => return,
            Mode::Probing(probe) => probe.round_length(expected),
            _ => Length::Precise { turnovers: 3.0, expected },
        };
        if let Some(round) = self.meter.record(now, sample, length) {
            self.is_timing_out = round.mostly_timeouts;
            if self.is_open() && self.may_be_waiting_for_events() {
                self.limit = self.limit.max(TIMES_LOAD * f64::from(demand.unanswered)).min(self.max);
            }
            let mut baseline = self.baseline.unwrap_or_else(|| Baseline::proven(Baseline::ceiling(&round)));
            self.rounds = self.rounds.saturating_add(1);
            if self.rounds <= WARM_UP_ROUNDS && round.noise > UNEVEN && self.is_open() && !round.late {
                // The first answers are those of the quickest requests, which understate uneven work.
                baseline = Baseline::proven(baseline.latency().max(round.latency));
            }
            let limit = self.next_limit(round, &mut baseline, demand);
            // Timeouts all take equally long, which would pass for a slow service with endless room.
            let highest = if round.mostly_timeouts { self.limit } else { self.max };
            self.limit = limit.clamp(self.min, highest);
            self.baseline = Some(baseline);
            self.shed_in_round = false;
        }
    }

    fn next_limit(&mut self, round: Round, baseline: &mut Baseline, demand: Demand) -> f64 {
        match self.mode {
            Mode::Open => self.stay_open(round, baseline, demand),
            Mode::Guarding(watch) => self.guard(watch, round, baseline, demand),
            Mode::Probing(probe) => match probe.step(round, *baseline, self.limit, self.min, demand.unanswered) {
                Step::Continue { probe, limit } => {
                    self.mode = Mode::Probing(probe);
                    limit
                }
                Step::Done { baseline: found, limit } => {
                    let moved = (found.latency() / baseline.latency()).ln().abs() > 0.25;
                    self.rounds_to_probe = if moved { PROBE_SOON } else { PROBE_SELDOM };
                    self.has_looked_for_queue &= !moved;
                    self.mode = Mode::Guarding(Watch::default());
                    *baseline = found;
                    limit
                }
            },
        }
    }

    fn stay_open(&mut self, round: Round, baseline: &mut Baseline, demand: Demand) -> f64 {
        self.lower_baseline(&round, baseline);
        self.has_looked_for_queue = false;
        let exceeded = baseline.is_exceeded_by(&round);
        if exceeded && self.is_hurting(&round, baseline, demand) {
            return self.probe(Reason::Change, round, baseline, demand);
        }
        if !exceeded {
            baseline.drift_toward(&round);
        }
        self.headroom.next_limit(self.limit, &round, baseline, demand.queued || self.shed_in_round)
    }

    fn guard(&mut self, mut watch: Watch, round: Round, baseline: &mut Baseline, demand: Demand) -> f64 {
        self.lower_baseline(&round, baseline);
        let hurting = self.is_hurting(&round, baseline, demand);
        let throughput = watch.throughput.map_or(round.throughput(), |mean| 0.75 * mean + 0.25 * round.throughput());
        watch.throughput = Some(throughput);
        watch.peak_throughput = watch.peak_throughput.max(throughput);
        watch.calm_rounds = if hurting { 0 } else { watch.calm_rounds + u32::from(!demand.queued) };
        self.mode = if watch.calm_rounds < CALM_ROUNDS_TO_OPEN { Mode::Guarding(watch) } else { Mode::Open };
        if !hurting && !demand.queued {
            return self.limit.max(baseline.limit_for(&round));
        }

        let slowness = baseline.slowness(&round);
        let starved = slowness > AT_BASELINE && throughput < THROUGHPUT_LOST * watch.peak_throughput;
        if round.late && slowness > AT_BASELINE {
            baseline.suggest(LATE_RETREAT * baseline.latency());
        }
        self.rounds_to_probe = self.rounds_to_probe.saturating_sub(1);
        if hurting && slowness > 2.0 * tolerance(&round) * round.error.exp() {
            return self.probe(Reason::Change, round, baseline, demand);
        }
        // Patient clients can hide a queue that is too long for impatient ones. One look settles that.
        if hurting && round.abandoned && !round.late && !std::mem::replace(&mut self.has_looked_for_queue, true) {
            return self.probe(Reason::Change, round, baseline, demand);
        }
        // Quicker requests have joined. They lower the mean latency, but a higher limit would only lengthen the queue.
        if hurting && round.noise > MIXED && baseline.is_undercut_by(&round) {
            return self.probe(Reason::Change, round, baseline, demand);
        }
        if hurting && starved {
            return self.probe(Reason::Starved, round, baseline, demand);
        }
        if hurting && slowness < AT_BASELINE {
            // The mean load trails a growing limit, and is only half of it when requests come in batches.
            return baseline.limit_for(&Round { load: round.peak_load, ..round });
        }
        if hurting && self.rounds_to_probe == 0 {
            return self.probe(Reason::Routine, round, baseline, demand);
        }
        // Down by halves, so that one unlucky round does not idle the workers.
        let target = baseline.limit_for(&round);
        target.max(f64::midpoint(self.limit, target))
    }

    fn is_hurting(&self, round: &Round, baseline: &Baseline, demand: Demand) -> bool {
        let surely_runaway = baseline.slowness(round) > RUNAWAY * (3.0 * round.error).exp();
        self.shed_in_round || (round.late && baseline.is_exceeded_by(round)) || (surely_runaway && demand.queued)
    }

    fn lower_baseline(&mut self, round: &Round, baseline: &mut Baseline) {
        let ceiling = Baseline::ceiling(round);
        if ceiling < 0.7 * baseline.latency() {
            // The service got much faster, and even this round may include a queue.
            self.rounds_to_probe = self.rounds_to_probe.min(PROBE_SOON);
        }
        baseline.suggest(baseline.latency().min(ceiling));
    }

    fn probe(&mut self, reason: Reason, round: Round, baseline: &Baseline, demand: Demand) -> f64 {
        let (probe, limit) = Probe::start(reason, round, baseline, self.limit, demand.unanswered);
        self.mode = Mode::Probing(probe);
        limit
    }
}
