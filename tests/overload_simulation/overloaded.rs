//! How many good answers the default settings get out of an upstream that cannot serve everyone.
//!
//! The target is a mean of 85% in every phase. A phase that misses it is named, with a floor under what it reaches.

use tidegate::policy::SECOND;
use tidegate::policy::concurrency::Priority;

use crate::scenario::*;
use crate::score::{Score, against_hindsight, of_possible, runs};

const TARGET: f64 = 85.0;
const SLOWDOWNS_FIRST: [Phase; 6] = [HEALTHY, SLOWDOWN, SURGE, BROWNOUT, SCALED_OUT, SLOWDOWN];

/// `worst` is the floor for a single seed. `misses` gives a phase's index with its own mean and floor.
fn hold(name: &str, scenario: &Scenario, worst: f64, misses: &[(usize, f64, f64)]) {
    for (index, score) in against_hindsight(name, scenario).iter().enumerate() {
        let miss = misses.iter().find(|miss| miss.0 == index);
        let (mean, worst) = miss.map_or((TARGET, worst), |&(_, mean, worst)| (mean, worst));
        score.at_least(mean, worst);
    }
}

fn last_phase(name: &str, scenario: &Scenario) -> Score {
    let (index, phase) = scenario.phases.iter().enumerate().next_back().unwrap();
    Score::new(name, runs(scenario).iter().map(|run| of_possible(run, index, phase)))
}

fn patient(scenario: Scenario) -> Scenario {
    Scenario {
        groups: vec![Group { leaves_after: Some(60 * SECOND), ..Group::new(1.0, Priority::Normal) }],
        ..scenario
    }
}

#[test]
fn the_standard_phases() {
    let runs = runs(&Scenario::of(&STANDARD));
    for (index, phase) in STANDARD.iter().enumerate() {
        let (mean, worst) = if index == 0 { (99.5, 99.5) } else { (TARGET, TARGET) };
        let shares = runs.iter().map(|run| of_possible(run, index, phase));
        Score::new(format!("standard: {}", phase.name), shares).at_least(mean, worst);
    }
    let critical = runs.iter().map(|run| run.group(0).good / run.group(0).offered);
    Score::new("standard: critical served", critical).at_least(97.0, 97.0);
}

#[test]
fn other_orders_of_phases() {
    hold("slowdowns first", &Scenario::of(&SLOWDOWNS_FIRST), 75.0, &[]);
    hold("brownout first", &Scenario::of(&[HEALTHY, BROWNOUT, RECOVERY, SCALED_OUT, SURGE, SLOWDOWN]), 80.0, &[]);
}

#[test]
fn a_service_of_one_millisecond() {
    let mut scenario = Scenario::of(&STANDARD).stretched(0.05);
    scenario.phases.iter_mut().for_each(|phase| phase.length = SECOND);
    hold("1 ms", &Scenario { deadline: Scenario::of(&[]).deadline, ..scenario }, 85.0, &[]);
}

#[test]
fn a_service_of_two_seconds() {
    hold("2 s", &Scenario::of(&STANDARD).stretched(100.0), 80.0, &[]);
}

#[test]
fn long_tailed_service_times() {
    hold(
        "exponential",
        &Scenario::of(&STANDARD).with(Work::Exponential),
        85.0,
        &[(3, TARGET, 60.0), (4, TARGET, 60.0)],
    );
    hold("log-normal", &Scenario::of(&STANDARD).with(Work::LogNormal), 85.0, &[(3, 83.0, 70.0), (4, TARGET, 60.0)]);
    let scenario = Scenario { fewest_seeds: 10, ..Scenario::of(&SLOWDOWNS_FIRST).with(Work::LogNormal) };
    hold("log-normal, slowdowns first", &scenario, 75.0, &[(1, 80.0, 60.0), (5, 74.0, 55.0)]);
}

#[test]
fn processor_sharing() {
    let scenario = Scenario { processor_sharing: true, ..Scenario::of(&STANDARD) };
    hold("processor sharing", &scenario, 78.0, &[]);
    hold(
        "processor sharing, exponential",
        &scenario.with(Work::Exponential),
        85.0,
        &[(3, 75.0, 50.0), (4, 80.0, 45.0)],
    );
}

#[test]
fn fast_and_slow_routes() {
    hold("fast and slow", &Scenario::of(&STANDARD).with(Work::FastAndSlow), 85.0, &[(3, 64.0, 45.0), (4, 76.0, 50.0)]);
}

#[test]
fn a_start_under_overload() {
    for phase in [SURGE, BROWNOUT, SLOWDOWN] {
        hold("cold start", &Scenario::of(&[phase]), 75.0, &[]);
    }
}

#[test]
fn three_gateways_on_one_upstream() {
    hold("three gateways", &Scenario { gateways: 3, ..Scenario::of(&STANDARD) }, 80.0, &[]);
}

#[test]
fn ten_minutes_of_brownout() {
    let alone = Scenario::of(&[HEALTHY, BROWNOUT.lasting(540), BROWNOUT.lasting(60)]);
    last_phase("tenth minute: one gateway, patient clients", &patient(alone.clone())).at_least(95.0, 95.0);
    let three = Scenario { gateways: 3, ..alone };
    last_phase("tenth minute: three gateways", &three).at_least(70.0, 60.0);
    // With no client leaving, each gateway takes some of the others' queue for the baseline. That must stay bounded.
    let lenient = Scenario { deadline: 2 * SECOND, ..patient(three) };
    last_phase("tenth minute: three gateways, patient, answered in 2 s", &lenient).at_least(95.0, 60.0);
}

#[test]
fn clients_that_never_leave() {
    hold("patient clients", &patient(Scenario::of(&STANDARD)), 80.0, &[]);
}

#[test]
fn a_backlog_that_creeps_is_not_taken_for_the_baseline() {
    let creep = Phase { rate: 510.0, ..HEALTHY };
    let scenario = patient(Scenario::of(&[HEALTHY, creep.lasting(120), creep.lasting(30)]));
    // Nobody leaves, so the queue is served oldest first until its wait reaches `max_wait`.
    last_phase("2% over capacity: answered in 250 ms", &scenario).at_least(60.0, 15.0);
    // Unchecked, the backlog would be over two seconds by now.
    last_phase("2% over capacity: answered in 1 s", &Scenario { deadline: SECOND, ..scenario }).at_least(98.0, 95.0);
}

#[test]
fn a_small_slowdown_on_many_workers() {
    let surge = Phase::new("surge", 2, 7_000.0, 100, 20);
    let scenario = Scenario::of(&[Phase { rate: 3_500.0, ..surge }, surge, Phase { service: 28_000, ..surge }]);
    last_phase("1.4 times slower on 100 workers", &scenario).at_least(95.0, TARGET);
}

#[test]
fn a_service_that_slows_by_degrees() {
    let step = |service_ms| Phase::new("slower", 2, 3_000.0, 50, service_ms);
    let mut phases = [20, 26, 34, 44, 57, 74, 96].map(step).to_vec();
    phases.push(step(96).lasting(10));
    last_phase("5 times slower in six steps, on 50 workers", &Scenario::of(&phases)).at_least(TARGET, 10.0);
}

#[test]
fn more_workers_that_are_a_little_slower() {
    let scenario = Scenario::of(&[HEALTHY, BROWNOUT, Phase::new("replaced", 10, 1_000.0, 40, 36)]);
    last_phase("2 workers become 40 slower ones", &scenario).at_least(TARGET, 80.0);
}

#[test]
fn capacity_collapses_under_full_load() {
    let scenario = Scenario::of(&[SCALED_OUT, Phase { rate: SCALED_OUT.rate, ..BROWNOUT }]);
    last_phase("40 workers become 2 under full load", &scenario).at_least(65.0, 55.0);
}

#[test]
fn a_service_that_slows_to_just_under_the_deadline() {
    let scenario = Scenario::of(&[HEALTHY, Phase::new("slowdown to 240 ms", 20, 350.0, 40, 240)]);
    hold("near the deadline", &scenario, 85.0, &[(1, 30.0, 12.0)]);
}

#[test]
fn fast_failures_do_not_become_the_baseline() {
    let scenario = Scenario::of(&[HEALTHY, Phase { failing: 1.0, ..SURGE }, Phase { failing: 0.5, ..SURGE }]);
    last_phase("surge in which half fail at once", &scenario).at_least(95.0, 90.0);
}
