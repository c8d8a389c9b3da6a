//! Incidents in which only a part of the service is sick: a server, an endpoint or a caller.
//!
//! Each has four seconds of health and then the trouble, and the score covers all of the trouble.

use tidegate::policy::concurrency::Priority::{Critical, Low, Normal};
use tidegate::policy::{MILLISECOND, SECOND};

use crate::scenario::{Group, Phase, Scenario, Sickness, Style, Work};
use crate::score::{Score, of_possible, runs};

const ALL: Group = Group::new(1.0, Normal);

fn incident(healthy: Phase, groups: &[Group]) -> Scenario {
    Scenario { groups: groups.to_vec(), ..Scenario::of(&[healthy.lasting(4), healthy.lasting(10)]) }
}

fn sick_servers(servers: usize, sick: usize, sickness: Sickness) -> Scenario {
    let mut scenario = incident(Phase::new("", 0, 225.0 * (servers - sick) as f64, 8, 20), &[ALL]);
    scenario.phases[1].sick = Some((sick, sickness));
    Scenario { weights: vec![1; servers], ..scenario }
}

/// The share of the first group's requests that get a good answer in the last phase.
fn served(name: &str, scenario: &Scenario) -> Score {
    let tallies = runs(scenario).into_iter().map(|run| run.of(scenario.phases.len() - 1, 0));
    Score::new(name, tallies.map(|tally| tally.good / tally.offered))
}

fn shed(name: &str, scenario: &Scenario) -> Score {
    let tallies = runs(scenario).into_iter().map(|run| run.phase(1));
    Score::new(format!("shed: {name}"), tallies.map(|tally| tally.shed / tally.offered))
}

fn stalled_endpoint(healthy: &'static str, stalled: &'static str) -> Scenario {
    let groups = [
        Group { share: 300.0 / 340.0, path: healthy, ..ALL },
        Group { share: 40.0 / 340.0, path: stalled, costs: [1.0, 100.0], ..ALL },
    ];
    incident(Phase::new("", 0, 340.0, 20, 20), &groups)
}

#[test]
fn a_sick_server_is_taken_out_with_or_without_a_limit() {
    use Sickness::*;
    for sickness in [Hung, HungAfterHead, TimesSlower(15.0), Failing(1.0), Failing(0.3), OneWorker] {
        for (servers, sick) in [(3, 1), (2, 1), (3, 2), (10, 3)] {
            let (name, scenario) = (format!("{sick} of {servers} {sickness:?}"), sick_servers(servers, sick, sickness));
            served(&name, &scenario).at_least(97.0, 96.0);
            served(&format!("{name}, no limit"), &scenario.without_limit()).at_least(97.0, 96.0);
        }
    }
}

#[test]
fn ejecting_a_server_does_not_sink_the_others() {
    let mut scenario = sick_servers(2, 1, Sickness::Hung);
    // The healthy server can take 400 of these. With no protection, it serves its own 320.
    scenario.phases.iter_mut().for_each(|phase| phase.rate = 640.0);
    served("1 of 2 hung at 80% load", &scenario).at_least(58.0, 55.0);
    served("1 of 2 hung at 80% load, no limit", &scenario.without_limit()).at_least(50.0, 48.0);
}

#[test]
fn a_stalled_endpoint_does_not_starve_the_others() {
    served("stalled endpoint", &stalled_endpoint("/products", "/reports")).at_least(95.0, 90.0);
    served("stalled endpoint, with names in its paths", &stalled_endpoint("/api/cart", "/api/users/*/report"))
        .at_least(90.0, 85.0);
    let mut patient = stalled_endpoint("/products", "/reports");
    patient.groups[1].deadline = Some(30 * SECOND);
    served("stalled endpoint whose clients wait", &patient).at_least(85.0, 80.0);
    served("stalled endpoint, log-normal", &stalled_endpoint("/a", "/b").with(Work::LogNormal)).at_least(85.0, 80.0);
    let mut critical = stalled_endpoint("/products", "/checkout");
    critical.groups[1].priority = Critical;
    served("stalled endpoint that is critical", &critical).at_least(95.0, 90.0);
}

#[test]
fn a_stalled_endpoint_does_not_block_small_servers() {
    let mut scenario = Scenario { weights: vec![1, 1], ..stalled_endpoint("/products", "/reports") };
    for phase in &mut scenario.phases {
        (phase.rate, phase.workers) = (80.0, 4);
    }
    // Before the first client gives up, the stalled requests can take all eight workers for two seconds.
    served("stalled endpoint on two servers of four workers", &scenario).at_least(78.0, 75.0);
}

#[test]
fn a_quick_endpoint_that_stalls_without_taking_workers_holds_up_nobody() {
    let groups = [
        Group { share: 0.8, costs: [20.0; 2], ..ALL },
        Group { share: 0.2, path: "/ping", costs: [1.0, 1_000.0], ..ALL },
    ];
    let scenario = Scenario { deadline: SECOND, ..incident(Phase::new("", 0, 500.0, 2_000, 5), &groups) };
    served("the quickest endpoint stalls, with room to spare", &scenario).at_least(100.0, 100.0);
}

#[test]
fn a_slow_endpoint_keeps_its_priority() {
    let checkout = Group { path: "/checkout", costs: [10.0; 2], deadline: Some(SECOND), ..Group::new(0.02, Critical) };
    let mut scenario = incident(Phase::new("", 0, 200.0, 20, 20), &[checkout, Group::new(0.98, Low)]);
    scenario.phases[1].rate = 3_000.0;
    served("slow and critical, in a surge of quick and low", &scenario).at_least(97.0, 95.0);
}

#[test]
fn a_costly_caller_does_not_starve_a_cheap_one() {
    let costly = Group { share: 0.25, costs: [40.0; 2], first_phase: 1, ..ALL };
    let with = |costly| incident(Phase::new("", 0, 400.0, 10, 10), &[Group { share: 0.75, ..ALL }, costly]);
    served("costly caller", &with(costly)).at_least(90.0, 85.0);
    served("costly caller on its own path", &with(Group { path: "/export", ..costly })).at_least(90.0, 85.0);
    served("costly caller that waits", &with(Group { deadline: Some(30 * SECOND), ..costly })).at_least(90.0, 85.0);
    let mut four_times = with(Group { costs: [4.0; 2], share: 0.7, ..costly });
    (four_times.groups[0].share, four_times.phases[0].rate, four_times.phases[1].rate) = (0.3, 1_000.0, 1_000.0);
    served("caller that is 4 times as costly", &four_times).at_least(90.0, 85.0);
    let mut second = with(Group { first_phase: 0, deadline: Some(30 * SECOND), ..costly });
    second.groups[0].first_phase = 1;
    second.phases[0].length = 30 * SECOND;
    // It takes two seconds or so to empty the queue that the costly caller has built inside the upstream.
    served("cheap caller that comes second", &second).at_least(65.0, 45.0);
}

#[test]
fn a_streaming_service_is_protected() {
    let mut scenario = incident(Phase::new("", 0, 140.0, 20, 100), &[Group { style: Style::Stream, ..ALL }]);
    (scenario.deadline, scenario.phases[1].rate) = (600 * MILLISECOND, 600.0);
    let shares = runs(&scenario).into_iter().map(|run| of_possible(&run, 1, &scenario.phases[1]));
    Score::new("streams at three times the capacity", shares).at_least(90.0, 85.0);
}

#[test]
fn long_polls_and_idle_streams_make_nothing_shed() {
    for style in [Style::LongPoll(25 * SECOND), Style::LongPoll(2 * SECOND), Style::IdleStream] {
        for (share, first_phase) in [(0.5, 1), (0.99, 1), (0.99, 0), (1.0, 0)] {
            let waiting = Group { share, path: "/events", style, first_phase, deadline: Some(40 * SECOND), ..ALL };
            let groups = [Group { share: 1.0 - share, ..ALL }, waiting];
            let scenario = incident(Phase::new("", 0, 400.0, 8, 5), &groups);
            shed(&format!("{style:?}, {share} of requests from phase {first_phase}"), &scenario).at_most(0.0, 0.0);
        }
    }
}
