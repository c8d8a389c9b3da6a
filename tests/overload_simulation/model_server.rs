//! A model server: a few slots, streams that take seconds, a queue of its own, and clients that never give up.

use tidegate::policy::concurrency::Priority::Normal;
use tidegate::policy::{HOUR, MILLISECOND, Micros, SECOND};

use crate::scenario::{Group, Phase, Scenario, Style, Work};
use crate::score::{Score, runs};
use crate::tally::Tallies;

/// Reading the prompt takes this part of the time that the output does.
const PREFILL: u64 = 10;

/// It lasts for `streams` streams' lengths. `load` is a multiple of the capacity.
fn phase(streams: u64, load: f64, slots: u32, stream_seconds: u64) -> Phase {
    let capacity = f64::from(slots) / (stream_seconds as f64 * (1.0 + 1.0 / PREFILL as f64));
    Phase::new("", streams * stream_seconds, load * capacity, slots, 1_000 * stream_seconds)
}

fn streaming(phases: &[Phase]) -> Scenario {
    let streams = Group { style: Style::Tokens(phases[0].service / PREFILL), ..Group::new(1.0, Normal) };
    Scenario { groups: vec![streams], deadline: HOUR, fewest_seeds: 6, ..Scenario::of(phases) }
}

/// The median time to the first token in the last phase, in percent of a stream's length.
fn first_token(name: &str, scenario: &Scenario, runs: &[Tallies]) -> Score {
    let last = scenario.phases.len() - 1;
    let median = |run: &Tallies| {
        let mut waits = run.first_tokens[last].clone();
        waits.sort_unstable();
        waits[waits.len() / 2] as f64 / scenario.phases[last].service as f64
    };
    Score::new(format!("first token: {name}"), runs.iter().map(median))
}

/// The share of the capacity that is used in the last phase, in which `load` times the capacity is offered.
fn used(name: &str, scenario: &Scenario, runs: &[Tallies], load: f64) -> Score {
    let last = scenario.phases.len() - 1;
    let Phase { rate, length, .. } = scenario.phases[last];
    let capacity = rate / load * length as f64 / SECOND as f64;
    Score::new(format!("slots used: {name}"), runs.iter().map(|run| (run.phase(last).good / capacity).min(1.0)))
}

fn shed(name: &str, scenario: &Scenario) -> Score {
    let tallies = runs(scenario).into_iter().map(|run| run.phase(scenario.phases.len() - 1));
    Score::new(format!("shed: {name}"), tallies.map(|tally| tally.shed / tally.offered))
}

/// Five streams' lengths after the surge has begun, the wait is to be short and the slots full.
fn hold_in_a_surge(name: &str, slots: u32, stream_seconds: u64, adjust: impl Fn(Scenario) -> Scenario) {
    let phases = [(60, 0.4), (5, 3.0), (30, 3.0)].map(|(streams, load)| phase(streams, load, slots, stream_seconds));
    for (start, phases) in [("from the start", &phases[1..]), ("after calm", &phases)] {
        let (name, scenario) = (format!("{name}, {start}"), adjust(streaming(phases)));
        let runs = runs(&scenario);
        first_token(&name, &scenario, &runs).at_most(100.0, 200.0);
        used(&name, &scenario, &runs, 3.0).at_least(90.0, 65.0);
    }
}

#[test]
fn the_first_token_stays_prompt_at_three_times_the_capacity() {
    for (slots, stream_seconds, work) in
        [(2, 2, Work::Even), (2, 2, Work::LogNormal), (4, 20, Work::Even), (32, 5, Work::Exponential)]
    {
        let name = format!("{slots} slots, {stream_seconds} s, {work:?}");
        hold_in_a_surge(&name, slots, stream_seconds, |scenario| scenario.with(work));
    }
}

#[test]
fn whole_answers_take_the_same_slots() {
    hold_in_a_surge("half are not streamed", 4, 2, |scenario| {
        let groups = vec![Group { share: 0.5, ..scenario.groups[0] }, Group::new(0.5, Normal)];
        Scenario { groups, ..scenario }
    });
}

#[test]
fn the_cap_follows_the_number_of_slots() {
    let surge = phase(30, 3.0, 16, 2);
    let grown = streaming(&[Phase { workers: 2, ..surge }, surge]);
    used("2 slots become 16", &grown, &runs(&grown), 3.0).at_least(90.0, 85.0);
    let shrunk = Phase { workers: 4, ..surge };
    let shrunk = streaming(&[surge, shrunk, shrunk]);
    first_token("16 slots become 4", &shrunk, &runs(&shrunk)).at_most(100.0, 200.0);
}

#[test]
fn quick_requests_pass_beside_the_streams() {
    let mut scenario = streaming(&[Phase { rate: 30.0, ..phase(60, 3.0, 2, 2) }]);
    let quick = Group { path: "/models", style: Style::LongPoll(5 * MILLISECOND), ..Group::new(0.9, Normal) };
    scenario.groups = vec![quick, Group { share: 0.1, path: "/chat", ..scenario.groups[0] }];
    let runs = runs(&scenario);
    first_token("beside quick requests", &scenario, &runs).at_most(100.0, 200.0);
    let shares = runs.iter().map(|run| run.group(0).shed / run.group(0).offered);
    Score::new("shed: quick requests beside streams", shares).at_most(0.0, 0.0);
}

#[test]
fn a_server_that_keeps_up_loses_little() {
    // A burst on so few slots makes a wait of over ten seconds now and then.
    shed("2 slots, 70% busy", &streaming(&[phase(600, 0.7, 2, 2)])).at_most(0.5, 1.5);
    shed("32 slots, 70% busy", &streaming(&[phase(100, 0.7, 32, 5)]).with(Work::Exponential)).at_most(0.0, 0.0);
}

#[test]
fn a_slow_first_token_is_not_taken_for_a_queue() {
    const THINKING: Micros = 10 * SECOND;
    for (rate, work) in [(0.5, Work::Even), (3.0, Work::Even), (3.0, Work::LogNormal), (15.0, Work::LogNormal)] {
        let mut scenario = streaming(&[Phase::new("", 200, rate, 2_000, 4_000); 2]).with(work);
        let thinking = Group { style: Style::Tokens(THINKING), first_phase: 1, ..Group::new(0.7, Normal) };
        scenario.groups = vec![Group { share: 0.3, ..scenario.groups[0] }, thinking];
        shed(&format!("a model that thinks, {rate} a second, {work:?}"), &scenario).at_most(0.0, 0.0);
    }
}
