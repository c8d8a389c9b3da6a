//! Seeded releases, from the first step to the verdict. `CANARY_RUNS=1000 cargo test --release --test canary_simulation
//! -- --nocapture` runs more of them, and prints the figures.

use std::f64::consts::TAU;

use fastrand::Rng;
use tidegate::policy::release::{
    Comparison, Evidence, Observation, Outcome, Progress, Schedule, State, canary_weights, choose_side,
};
use tidegate::policy::{MILLISECOND, MINUTE, Micros, SECOND};

/// The shared dependency is down for this long in each period, in the scenarios that have one.
const OUTAGE: Micros = 20 * SECOND;
const OUTAGE_PERIOD: Micros = 70 * SECOND;

#[derive(Clone, Copy, Debug)]
struct Service {
    error_rate: f64,
    median: Micros,
}

const HEALTHY: Service = Service { error_rate: 0.01, median: 20 * MILLISECOND };
const BROKEN: Service = Service { error_rate: 1.0, ..HEALTHY };

#[derive(Clone, Debug)]
struct Scenario {
    stable: Service,
    canary: Service,
    /// The canary is as good as the stable side for this many of its requests.
    good_for: u64,
    steps: &'static [f64],
    every: Micros,
    per_second: u64,
    /// The standard deviation of the latency's logarithm.
    spread: f64,
    /// The share of both sides' requests that fail while the shared dependency is down.
    outage_error_rate: f64,
    has_breakers: bool,
    /// With callers, each stays on its side and keeps to one of a few endpoints, which differ in speed.
    callers: Option<u64>,
    gateways: usize,
    length: Micros,
}

const USUAL: Scenario = Scenario {
    stable: HEALTHY,
    canary: HEALTHY,
    good_for: 0,
    steps: &[0.05, 0.25, 0.5],
    every: MINUTE,
    per_second: 20,
    spread: 0.5,
    outage_error_rate: 0.0,
    has_breakers: false,
    callers: None,
    gateways: 1,
    length: 600 * MINUTE,
};

struct Release {
    progress: Progress,
    canary_requests: u64,
    waiting: Option<String>,
}

/// Opens after five failures in a row, and lets a request through again ten seconds later.
#[derive(Default)]
struct Breaker {
    failures: u32,
    open_until: Micros,
}

impl Breaker {
    fn guard(&mut self, outcome: Outcome, now: Micros) -> Outcome {
        if now < self.open_until {
            return Outcome::Refused;
        }
        self.failures = if outcome == Outcome::Failed { self.failures + 1 } else { 0 };
        if self.failures >= 5 {
            self.open_until = now + 10 * SECOND;
        }
        outcome
    }
}

impl Scenario {
    fn outcome(&self, service: Service, endpoint: u64, now: Micros, random: &mut Rng) -> Outcome {
        let is_outage = self.outage_error_rate > 0.0 && now % OUTAGE_PERIOD >= OUTAGE_PERIOD - OUTAGE;
        if random.f64() < if is_outage { self.outage_error_rate } else { service.error_rate } {
            return Outcome::Failed;
        }
        let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos();
        let median = (service.median << endpoint) * if is_outage { 10 } else { 1 };
        Outcome::Served((median as f64 * (self.spread * normal).exp()) as Micros)
    }

    fn release(&self, seed: u64) -> Release {
        let (mut random, schedule) = (Rng::with_seed(seed), Schedule { steps: self.steps.to_vec(), every: self.every });
        let mut gateways: Vec<Comparison> = (0..self.gateways).map(|_| Comparison::default()).collect();
        let (mut progress, mut evidence) = (Progress::start(0, 0), Evidence::default());
        let (mut breakers, names) = (<[Breaker; 2]>::default(), [random.u64(..), random.u64(..)]);
        let (mut now, mut canary_requests) = (0, 0);
        while now < self.length && !progress.state.is_finished() {
            now += random.u64(..2 * SECOND / self.per_second);
            let (share, caller) = (progress.share(&schedule), self.callers.map(|callers| random.u64(..callers)));
            let is_canary = match caller {
                Some(caller) => choose_side(caller, names.into_iter().zip(canary_weights(share))) == 1,
                None => random.f64() < share,
            };
            canary_requests += u64::from(is_canary);
            let service = if is_canary && canary_requests > self.good_for { self.canary } else { self.stable };
            let endpoint = caller.map_or(0, |caller| caller % 4);
            let mut outcome = self.outcome(service, endpoint, now, &mut random);
            if self.has_breakers {
                outcome = breakers[usize::from(is_canary)].guard(outcome, now);
            }
            let (observation, is_warm) = (Observation { is_canary, endpoint, outcome }, now >= schedule.warm_up());
            if gateways[random.usize(..self.gateways)].observe(observation, progress.step, share, is_warm) {
                evidence = Evidence::default();
                for gateway in &gateways {
                    evidence.pool(&gateway.evidence);
                }
                progress = progress.advanced(&schedule, &evidence, now).unwrap_or(progress);
            }
        }
        Release { waiting: progress.waiting(&schedule, &evidence, now), progress, canary_requests }
    }

    fn releases(&self, name: &str, runs: u64) -> Vec<Release> {
        let runs = std::env::var("CANARY_RUNS").map_or(runs, |runs| runs.parse().expect("a number"));
        let mut releases: Vec<Release> = (0..runs).map(|seed| self.release(seed)).collect();
        releases.sort_by_key(|release| release.canary_requests);
        let requests = |index: usize| releases[index].canary_requests.saturating_sub(self.good_for);
        println!(
            "{name}: of {runs}, {} rolled back and {} promoted; canary requests: median {}, most {}",
            count(&releases, State::RolledBack),
            count(&releases, State::Promoted),
            requests(releases.len() / 2),
            requests(releases.len() - 1)
        );
        releases
    }
}

fn count(releases: &[Release], state: State) -> usize {
    releases.iter().filter(|release| release.progress.state == state).count()
}

#[test]
fn a_canary_that_fails_every_request_is_rolled_back_within_30_of_them() {
    let broken = Scenario { canary: BROKEN, ..USUAL };
    for (name, scenario) in [
        ("broken at 5%", broken.clone()),
        ("broken at 1%", Scenario { steps: &[0.01], ..broken.clone() }),
        ("broken at 50%", Scenario { steps: &[0.5], ..broken.clone() }),
        ("broken, behind a breaker", Scenario { steps: &[0.25], has_breakers: true, ..broken.clone() }),
        ("broken, with sticky callers", Scenario { callers: Some(1_000), ..broken.clone() }),
        ("broken after 300 good requests", Scenario { good_for: 300, ..broken.clone() }),
    ] {
        for release in scenario.releases(name, 100) {
            assert!(release.progress.fault.is_some_and(|fault| fault.starts_with("it failed")), "{name}");
            assert!(release.canary_requests <= scenario.good_for + 30, "{name}: {}", release.canary_requests);
        }
    }
}

#[test]
fn a_canary_that_doubles_errors_or_latency_is_caught_before_it_is_promoted() {
    let (failing, slow) = (Service { error_rate: 0.02, ..HEALTHY }, Service { median: 2 * HEALTHY.median, ..HEALTHY });
    let quick = |median| Service { median, ..HEALTHY };
    for (name, scenario) in [
        ("doubled errors", Scenario { canary: failing, ..USUAL }),
        ("doubled errors, with a second at each step", Scenario { canary: failing, every: SECOND, ..USUAL }),
        ("doubled errors, on 5 gateways", Scenario { canary: failing, gateways: 5, ..USUAL }),
        ("doubled latency", Scenario { canary: slow, ..USUAL }),
        ("doubled latency, widely spread", Scenario { canary: slow, spread: 1.5, ..USUAL }),
        ("doubled latency of 2 ms", Scenario { stable: quick(2_000), canary: quick(4_000), ..USUAL }),
        ("doubled latency, with outages", Scenario { canary: slow, outage_error_rate: 1.0, ..USUAL }),
    ] {
        let releases = scenario.releases(name, 40);
        // The test allows one miss in 1,000.
        assert!(releases.len() - count(&releases, State::RolledBack) <= releases.len() / 1_000, "{name}");
    }
}

#[test]
fn an_equal_canary_is_rolled_back_in_under_one_run_in_a_hundred() {
    let outages = Scenario { outage_error_rate: 1.0, ..USUAL };
    let flawless = Service { error_rate: 0.0, ..HEALTHY };
    for (name, scenario) in [
        ("equal", USUAL),
        ("equal, with no errors", Scenario { stable: flawless, canary: flawless, ..USUAL }),
        ("equal, with outages", outages.clone()),
        ("equal, with partial outages", Scenario { outage_error_rate: 0.3, ..USUAL }),
        ("equal, with outages and breakers", Scenario { has_breakers: true, ..outages }),
        ("equal, with 40 sticky callers", Scenario { callers: Some(40), steps: &[0.25, 0.5], ..USUAL }),
        ("equal, on 5 gateways", Scenario { gateways: 5, ..USUAL }),
    ] {
        let releases = scenario.releases(name, 120);
        assert!(count(&releases, State::Promoted) * 100 > releases.len() * 99, "{name}");
    }
}

#[test]
fn with_too_little_traffic_it_waits_and_says_so() {
    let quiet = Scenario { canary: Service { error_rate: 0.02, ..HEALTHY }, per_second: 1, ..USUAL };
    for (scenario, reason) in [
        (Scenario { length: 5 * MINUTE, ..quiet.clone() }, "of the 50 requests that a step needs"),
        (Scenario { length: 5 * MINUTE, steps: &[0.5], ..quiet }, "are not enough to judge its error rate"),
    ] {
        for release in (0..20).map(|seed| scenario.release(seed)) {
            assert_eq!((release.progress.state, release.progress.step), (State::Running, 0));
            assert!(release.waiting.as_ref().is_some_and(|why| why.contains(reason)), "{:?}", release.waiting);
        }
    }
}

#[test]
fn gateways_agree_on_the_latest_command_and_else_on_a_rollback() {
    let running = Progress::start(0, 10);
    let with = |state| {
        let mut progress = running.clone();
        progress.state = state;
        progress
    };
    let command = |progress: &Progress, state, now| progress.commanded(state, "ann", now).expect("it is allowed");
    let paused = command(&running, State::Paused, 50);
    // This gateway's clock is behind.
    let promoted = command(&paused, State::Promoted, 20);
    let restarted = command(&promoted, State::Running, 20);
    let joined_later = Progress::start(0, 99);
    let (automatic, rolled_back) = (with(State::Promoted), with(State::RolledBack));
    let rising = [&joined_later, &running, &automatic, &rolled_back, &paused, &promoted, &restarted];
    for (index, later) in rising.iter().enumerate() {
        assert!(rising[..index].iter().all(|earlier| later.supersedes(earlier) && !earlier.supersedes(later)));
    }
    assert_eq!((restarted.run, promoted.commanded(State::Paused, "ann", 60)), (1, None));
}
