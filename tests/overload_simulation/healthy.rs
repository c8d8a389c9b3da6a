//! An upstream that can serve everyone must not notice the gate. Scores here are the percentage shed.

use tidegate::policy::MILLISECOND;

use crate::closed_loop::{self, Benchmark};
use crate::scenario::{HEALTHY, Phase, Scenario, Work};
use crate::score::{Score, runs, seeds};

const ROOMY: Phase = Phase { workers: 2_000, ..HEALTHY };

fn shed_in_last_phase(name: &str, phases: &[Phase], work: Work) -> Score {
    let scenario = Scenario::of(phases).with(work);
    // Clients of a slow service allow for it.
    let runs = runs(&Scenario { deadline: scenario.deadline.max(12 * phases[0].service), ..scenario });
    let tallies = runs.iter().map(|run| run.phase(phases.len() - 1));
    Score::new(format!("shed: {name}"), tallies.map(|tally| tally.shed / tally.offered))
}

#[test]
fn fast_and_slow_routes() {
    shed_in_last_phase("fast and slow, room to spare", &[ROOMY.lasting(60)], Work::FastAndSlow).at_most(0.0, 0.0);
    // At 70% busy, slow requests now and then hold all ten workers for longer than anyone waits.
    shed_in_last_phase("fast and slow, 70% busy", &[HEALTHY.lasting(60)], Work::FastAndSlow).at_most(0.1, 1.0);
}

#[test]
fn a_slower_service_with_room_to_spare() {
    let slower = |times: u64, phase: Phase| [phase, Phase { service: times * phase.service, ..phase }];
    let busy = Phase { rate: 1_500.0, ..ROOMY };
    shed_in_last_phase("5 times slower", &slower(5, ROOMY), Work::Even).at_most(0.0, 0.0);
    shed_in_last_phase("5 times slower at 1,500 a second", &slower(5, busy), Work::Even).at_most(0.0, 0.0);
    shed_in_last_phase("5 times slower, log-normal", &slower(5, ROOMY), Work::LogNormal).at_most(1.0, 15.0);
    shed_in_last_phase("8 times slower", &slower(8, ROOMY), Work::Even).at_most(10.0, 30.0);
}

#[test]
fn a_tenfold_jump_in_traffic() {
    let phases = [ROOMY, Phase { rate: 10.0 * ROOMY.rate, ..ROOMY }];
    shed_in_last_phase("10 times the traffic, log-normal", &phases, Work::LogNormal).at_most(0.0, 0.0);
}

#[test]
fn a_cold_start_on_a_busy_service() {
    let quick = Phase { rate: 5_000.0, ..ROOMY };
    shed_in_last_phase("cold start, 100 in flight at 20 ms", &[quick], Work::Even).at_most(0.1, 0.1);
    let slow = Phase::new("slow", 60, 100.0, 2_000, 2_000);
    shed_in_last_phase("cold start, 200 in flight at 2 s", &[slow], Work::Even).at_most(2.0, 10.0);
}

#[test]
fn a_closed_loop_benchmark() {
    for (clients, median_latency, cost_per_event) in
        [(64, 50, 6), (64, 1_000, 6), (256, 200, 12), (1_000, 50, 6), (1_000, 1_000, 6), (1_000, 200, 20)]
    {
        let benchmark = Benchmark { clients, median_latency, cost_per_event, freeze: None };
        let label = format!("shed: {clients} clients, {median_latency} µs, {cost_per_event} µs an event");
        Score::new(label, seeds().map(|seed| closed_loop::run(benchmark, seed))).at_most(0.0, 0.0);
    }
}

#[test]
fn a_closed_loop_stops_shedding_after_a_freeze() {
    let benchmark =
        Benchmark { clients: 1_000, median_latency: 200, cost_per_event: 6, freeze: Some(300 * MILLISECOND) };
    Score::new("shed: after a freeze", seeds().map(|seed| closed_loop::run(benchmark, seed))).at_most(0.0, 0.0);
}
