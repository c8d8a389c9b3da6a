//! Rules and traffic for the property tests, from a fixed seed.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use tidegate::policy::limiter::{Algorithm, Rule};
use tidegate::policy::rate::{Period, Rate};
use tidegate::policy::{DAY, MILLISECOND, MINUTE, Micros, SECOND};

/// Some time in 2027, off every boundary.
pub const START: Micros = 1_800_000_012_345_678;

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0x71de), failure_persistence: None, ..Config::default() }
}

pub fn rule(algorithm: Algorithm) -> impl Strategy<Value = Rule> {
    let count = if algorithm.is_bucket() {
        prop_oneof![4 => 1..12u64, 1 => 900_000..1_000_001u64].boxed()
    } else {
        (1..12u64).boxed()
    };
    let period = select(vec![MILLISECOND, SECOND, 7 * SECOND, MINUTE, DAY]);
    (count, period, proptest::option::of(1..15u64), proptest::option::of(0..20u64)).prop_map(
        move |(count, period, burst, waits)| Rule {
            algorithm,
            rate: Rate { count, period: Period::Span(period) },
            burst: burst.or((count > 100).then_some(7)).filter(|_| algorithm.is_bucket()),
            max_wait: waits.map(|requests| (requests * period / count).min(60 * MINUTE)),
        },
    )
}

/// A rule, and the time and cost of each request. Gaps cluster on and beside the rule's own boundaries.
pub fn traffic(algorithm: Algorithm) -> impl Strategy<Value = (Rule, Vec<(Micros, u64)>)> {
    rule(algorithm).prop_flat_map(|rule| {
        let period = rule.rate.period.length();
        let step = (period / rule.rate.count).max(1);
        let gap = prop_oneof![6 => Just(0), 3 => 0..=2 * step, 3 => step - 1..=step + 1, 1 => period - 1..=period + 1];
        let cost = prop_oneof![3 => Just(1), 1 => 1..=rule.capacity()];
        proptest::collection::vec((gap, cost), 1..120).prop_map(move |steps| {
            let arrivals = steps.into_iter().scan(START, |now, (gap, cost)| {
                *now += gap;
                Some((*now, cost))
            });
            (rule, arrivals.collect())
        })
    })
}

pub fn any_traffic() -> impl Strategy<Value = (Rule, Vec<(Micros, u64)>)> {
    select(Algorithm::ALL.to_vec()).prop_flat_map(traffic)
}

/// What the request at `index` turns out to cost beyond its reservation: mostly nothing, and at times several bursts.
pub fn overdraft(rule: &Rule, index: usize, cost: u64) -> u64 {
    [0, 1, 0, cost, 0, 0, 3 * rule.capacity() + 1, 0, 0, 0, 0][index % 11]
}
