//! Who gets the capacity when there is not enough: by priority first, then equally by caller.

use tidegate::policy::MILLISECOND;
use tidegate::policy::concurrency::Priority::{Critical, Low, Normal};

use crate::scenario::{Group, HEALTHY, RECOVERY, SURGE, Scenario, Work};
use crate::score::{Score, runs};
use crate::tally::{Tallies, Tally};

/// Phase 1 offers three times the capacity.
fn surge_of(groups: &[Group]) -> Scenario {
    Scenario { groups: groups.to_vec(), ..Scenario::of(&[HEALTHY, SURGE, RECOVERY]) }
}

fn served(name: &str, runs: &[Tallies], phase: usize, group: usize) -> Score {
    Score::new(name, runs.iter().map(|run| run.of(phase, group)).map(|tally| tally.good / tally.offered))
}

fn sent(tally: Tally) -> f64 {
    tally.offered - tally.shed
}

#[test]
fn low_is_shed_first_and_served_once_there_is_room() {
    let runs = runs(&surge_of(&[Group::new(0.1, Critical), Group::new(0.15, Normal), Group::new(0.75, Low)]));
    served("priorities: critical in a surge", &runs, 1, 0).at_least(99.0, 97.0);
    served("priorities: normal in a surge", &runs, 1, 1).at_least(95.0, 93.0);
    // What the others leave of the capacity is a ninth of what low offers.
    served("priorities: low in a surge", &runs, 1, 2).at_least(10.0, 8.0);
    served("priorities: low afterwards", &runs, 2, 2).at_least(99.0, 97.0);
}

#[test]
fn a_heavy_caller_does_not_crowd_out_light_ones() {
    for callers in [5, 10_000] {
        let runs = runs(&surge_of(&[Group::new(0.85, Normal), Group { callers, ..Group::new(0.15, Normal) }]));
        served(&format!("fairness: {callers} light callers"), &runs, 1, 1).at_least(95.0, 93.0);
    }
}

#[test]
fn two_heavy_callers_get_equal_shares() {
    let runs = runs(&surge_of(&[Group::new(0.75, Normal), Group::new(0.25, Normal)]));
    let shares = runs.iter().map(|run| run.of(1, 1).good / run.of(1, 0).good);
    Score::new("fairness: smaller caller's share of the larger's", shares).at_least(90.0, 85.0);
}

#[test]
fn hanging_up_early_does_not_lower_the_limit() {
    for (name, work) in [("even", Work::Even), ("log-normal", Work::LogNormal)] {
        // Critical, so that they are sent before they leave and make up most of the answers.
        let quitters = Group { leaves_after: Some(10 * MILLISECOND), ..Group::new(0.6, Critical) };
        let runs = runs(&surge_of(&[quitters, Group::new(0.4, Normal)]).with(work));
        served(&format!("hang-ups, {name}: others while healthy"), &runs, 0, 1).at_least(99.5, 98.0);
        let shares = runs.iter().map(|run| sent(run.phase(1)) / SURGE.capacity());
        Score::new(format!("hang-ups, {name}: capacity used in a surge"), shares).at_least(95.0, 88.0);
    }
}
