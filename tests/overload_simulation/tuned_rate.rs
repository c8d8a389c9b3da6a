//! A tuned rate against the best fixed rate in hindsight, with no gate to help. Scores are percentages of the rival's
//! good answers.

use std::f64::consts::TAU;

use tidegate::policy::auto_tune::Settings;
use tidegate::policy::{MILLISECOND, Micros, SECOND};

use crate::rate_limit::RateLimit;
use crate::scenario::{Phase, Scenario, Work};
use crate::score::{Score, runs};

const SMALL_BURST: Micros = 100 * MILLISECOND;

/// Five workers whose capacity, in requests per second, takes each value in turn. Demand is above all of them.
fn capacities(values: impl Iterator<Item = f64> + Clone, seconds_each: u64) -> Scenario {
    let demand = 1.2 * values.clone().fold(0.0, f64::max);
    let phase = |capacity: f64| Phase {
        service: (5.0 * SECOND as f64 / capacity) as Micros,
        ..Phase::new("drift", seconds_each, demand, 5, 0)
    };
    Scenario::of(&values.map(phase).collect::<Vec<_>>()).without_limit()
}

/// One wave, from `mean` up by half and down by half.
fn drifting(mean: f64, seconds: u64) -> Scenario {
    capacities((0..60).map(|step| mean * (1.0 + 0.5 * (TAU * f64::from(step) / 60.0).sin())), seconds / 60)
}

fn good_answers(scenario: &Scenario, limit: RateLimit) -> Vec<f64> {
    let runs = runs(&Scenario { rate_limit: Some(limit), ..scenario.clone() });
    runs.iter().map(|run| (0..scenario.phases.len()).map(|phase| run.phase(phase).good).sum()).collect()
}

/// Tries rates 20% apart, from 0.45 to 1.34 times `mean`, and closes in on the best to about 2%.
fn good_answers_of_best_fixed_rate(scenario: &Scenario, mean: f64, burst: Micros) -> Vec<f64> {
    let play = |per_second: f64| (per_second, good_answers(scenario, RateLimit { per_second, burst, tuning: None }));
    let better =
        |a: (f64, Vec<f64>), b: (f64, Vec<f64>)| if a.1.iter().sum::<f64>() > b.1.iter().sum() { a } else { b };
    let coarse = (0..7).map(|step| play(0.45 * mean * 1.2_f64.powi(step))).reduce(better).unwrap();
    let refine = |best: (f64, _), step: f64| [best.0 * step, best.0 / step].map(play).into_iter().fold(best, better);
    [1.095, 1.047, 1.023].into_iter().fold(coarse, refine).1
}

/// The tuner starts at half of `mean`, with bounds a factor of ten either side of it.
fn against_fixed_rates(name: &str, scenario: &Scenario, mean: f64, burst: Micros) -> Score {
    let best = good_answers_of_best_fixed_rate(scenario, mean, burst);
    let settings = Settings { min: mean / 10.0, max: 10.0 * mean, latency_target: scenario.deadline, shadow: false };
    let tuned = good_answers(scenario, RateLimit { per_second: mean / 2.0, burst, tuning: Some(settings) });
    Score::new(format!("tuned rate: {name}"), tuned.iter().zip(best).map(|(tuned, best)| tuned / best))
}

#[test]
fn drifting_capacity() {
    let scenario = drifting(100.0, 240);
    against_fixed_rates("drifting", &scenario, 100.0, SMALL_BURST).at_least(130.0, 100.0);
    against_fixed_rates("drifting, a second's burst", &scenario, 100.0, SECOND).at_least(130.0, 100.0);
}

#[test]
fn capacity_that_jumps() {
    let scenario = capacities([100.0, 50.0, 150.0, 70.0].into_iter(), 60).with(Work::Exponential);
    against_fixed_rates("jumping, exponential", &scenario, 100.0, SMALL_BURST).at_least(130.0, 100.0);
}

#[test]
fn six_hundred_a_minute() {
    let scenario = Scenario { deadline: 2 * SECOND, ..drifting(10.0, 1_200) };
    against_fixed_rates("drifting around 600/min", &scenario, 10.0, SECOND).at_least(130.0, 100.0);
}

#[test]
fn failures_that_no_rate_prevents() {
    let mut scenario = drifting(100.0, 240);
    scenario.phases.iter_mut().for_each(|phase| phase.failing = 0.15);
    against_fixed_rates("drifting, 15% always fail", &scenario, 100.0, SMALL_BURST).at_least(130.0, 100.0);
}

#[test]
fn steady_capacity_shows_the_price_of_exploring() {
    let scenario = capacities([100.0].into_iter(), 240);
    against_fixed_rates("steady", &scenario, 100.0, SMALL_BURST).at_least(85.0, 85.0);
}
