//! Turns runs into percentages over many seeds, prints them, and holds them to a bar.

use tidegate::policy::concurrency::{Limit, Settings};

use crate::open_loop::run;
use crate::scenario::{Phase, Scenario};
use crate::tally::Tallies;

/// The fixed limits tried in hindsight, as multiples of each gateway's share of the workers.
const FIXED_LIMITS: [f64; 6] = [0.8, 1.0, 1.2, 1.5, 2.0, 4.0];

pub fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("OVERLOAD_SEEDS").map_or(2, |seeds| seeds.parse().expect("OVERLOAD_SEEDS is a number"))
}

pub fn runs(scenario: &Scenario) -> Vec<Tallies> {
    (0..seeds().end.max(scenario.fewest_seeds)).map(|seed| run(scenario, seed)).collect()
}

/// A percentage for each seed.
pub struct Score {
    label: String,
    mean: f64,
    lowest: f64,
    highest: f64,
}

impl Score {
    pub fn new(label: impl Into<String>, shares: impl Iterator<Item = f64>) -> Self {
        let percents: Vec<f64> = shares.map(|share| 100.0 * share).collect();
        Self {
            label: label.into(),
            mean: percents.iter().sum::<f64>() / percents.len() as f64,
            lowest: percents.iter().copied().fold(f64::INFINITY, f64::min),
            highest: percents.iter().copied().fold(0.0, f64::max),
        }
    }

    #[track_caller]
    pub fn at_least(&self, mean: f64, worst: f64) {
        println!("{:<56} {:6.1} / {:5.1}", self.label, self.mean, self.lowest);
        assert!(self.mean >= mean && self.lowest >= worst, "{} is under {mean} / {worst}", self.label);
    }

    #[track_caller]
    pub fn at_most(&self, mean: f64, worst: f64) {
        println!("{:<56} {:6.2} / {:5.2}", self.label, self.mean, self.highest);
        assert!(self.mean <= mean && self.highest <= worst, "{} is over {mean} / {worst}", self.label);
    }
}

/// Good answers as a share of what was offered, or of what the upstream can do if that is less.
pub fn of_possible(tallies: &Tallies, index: usize, phase: &Phase) -> f64 {
    let tally = tallies.phase(index);
    // A waiter may be served in the next phase, which must not earn more than full marks.
    (tally.good / tally.offered.min(phase.capacity())).min(1.0)
}

/// Each phase's score as a share of what the best fixed limit gets in that phase.
pub fn against_hindsight(name: &str, scenario: &Scenario) -> Vec<Score> {
    let runs = runs(scenario);
    let score = |(index, phase): (usize, &Phase)| {
        let best = best_fixed(scenario, phase);
        Score::new(format!("{name}: {}", phase.name), runs.iter().map(|run| of_possible(run, index, phase) / best))
    };
    scenario.phases.iter().enumerate().map(score).collect()
}

/// The rival plays the phase alone, so it inherits no backlog from the phase before.
fn best_fixed(scenario: &Scenario, phase: &Phase) -> f64 {
    let score = |multiple: f64| {
        let limit = Limit::Fixed((multiple * f64::from(phase.workers) / scenario.gateways as f64).ceil() as u32);
        let settings = Settings { limit, ..scenario.settings };
        let rival = Scenario { phases: vec![*phase], settings, ..scenario.clone() };
        let total: f64 = seeds().map(|seed| of_possible(&run(&rival, seed), 0, phase)).sum();
        total / seeds().end as f64
    };
    FIXED_LIMITS.into_iter().map(score).fold(0.0, f64::max)
}
