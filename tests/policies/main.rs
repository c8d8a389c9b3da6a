//! The limiters, through the in-memory table, on a clock that the tests turn.

mod cases;
mod journal;
mod model;

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use cases::{START, any_traffic, overdraft, seeded};
use model::Model;
use proptest::prelude::*;
use tidegate::features::store::memory::{Allowance, Demand, KeyHash, Table};
use tidegate::policy::limiter::{Algorithm, Rule, Verdict};
use tidegate::policy::{DAY, HOUR, MINUTE, Micros, SECOND};

const KEY: KeyHash = KeyHash(7);

fn rule(algorithm: Algorithm, rate: &str) -> Rule {
    Rule { algorithm, rate: rate.parse().expect("a rate"), burst: None, max_wait: None }
}

fn table(rule: Rule) -> Table {
    Table::new(rule, true, Allowance::new(Arc::new(AtomicIsize::new(1 << 30))))
}

fn ask(table: &Table, key: KeyHash, now: Micros, cost: u64) -> Verdict {
    let mut seen = Verdict::default();
    table.admit(key, now, cost, |verdict| {
        seen = verdict;
        true
    });
    seen
}

fn crowd(table: &Table, now: Micros) -> usize {
    (0..).take_while(|_| ask(table, KEY, now, 1).admitted).count()
}

/// Asks the table and the model alike, and fails unless they agree on the decision and on its `Retry-After`.
fn ask_both(table: &Table, model: &mut Model, now: Micros, cost: u64) -> Result<Verdict, TestCaseError> {
    table.sweep(now);
    let verdict = ask(table, KEY, now, cost);
    prop_assert_eq!(verdict.admitted.then_some(verdict.wait), model.ask(now, cost), "at {}", now - START);
    if !verdict.admitted {
        prop_assert!(model.wait(now + verdict.wait, cost).is_some(), "Retry-After is too short");
        prop_assert!(model.wait(now + verdict.wait - 1, cost).is_none(), "Retry-After is too long");
    }
    Ok(verdict)
}

proptest! {
    #![proptest_config(seeded(2_000))]

    #[test]
    fn every_decision_is_the_models((rule, arrivals) in any_traffic()) {
        let (table, mut model) = (table(rule), Model::new(rule));
        for (now, cost) in arrivals {
            let verdict = ask_both(&table, &mut model, now, cost)?;
            if verdict.admitted && rule.algorithm != Algorithm::LeakyBucket && verdict.wait == 0 {
                prop_assert!(verdict.remaining == 0 || model.wait(now, verdict.remaining) == Some(0));
                prop_assert_ne!(model.wait(now, verdict.remaining + 1), Some(0));
            }
        }
    }

    #[test]
    fn every_decision_after_an_overdraft_is_the_models((rule, arrivals) in any_traffic()) {
        let (table, mut model) = (table(rule), Model::new(rule));
        for (index, (now, cost)) in arrivals.into_iter().enumerate() {
            let verdict = ask_both(&table, &mut model, now, cost)?;
            if verdict.admitted && let extra @ 1.. = overdraft(&rule, index, cost) {
                table.overdraw(KEY, now, extra);
                model.overdraw(now, extra);
            }
        }
    }

    #[test]
    fn an_estimate_passes_while_anything_is_left_and_can_be_given_back((rule, arrivals) in any_traffic()) {
        let rule = Rule { max_wait: None, ..rule };
        let (table, mut model) = (table(rule), Model::new(rule));
        for (now, cost) in arrivals {
            let (mut estimate, cost) = (Verdict::default(), cost.min(rule.capacity()));
            table.decide(KEY, now, Demand::Estimate(rule.capacity()), |verdict| {
                estimate = verdict;
                true
            });
            prop_assert_eq!(estimate.admitted, model.wait(now, 1).is_some());
            if estimate.admitted {
                prop_assert!(!table.peek(KEY, now).admitted);
                table.refund(KEY, now, now + estimate.wait, rule.capacity());
            }
            prop_assert_eq!(ask(&table, KEY, now, cost).admitted, model.ask(now, cost).is_some());
        }
    }

    #[test]
    fn a_refunded_request_leaves_no_trace((rule, arrivals) in any_traffic()) {
        let rule = Rule { max_wait: None, ..rule };
        let (table, mut model) = (table(rule), Model::new(rule));
        for (now, cost) in arrivals {
            let extra = ask(&table, KEY, now, 1);
            if extra.admitted {
                table.refund(KEY, now, now + extra.wait, 1);
            }
            prop_assert_eq!(ask(&table, KEY, now, cost.min(rule.capacity())).admitted, model.ask(now, cost.min(rule.capacity())).is_some());
        }
    }
}

#[test]
fn slow_and_fast_rates_lose_no_fractions() {
    for (rate, step, steps, expected) in
        [("1/day", HOUR, 24 * 400, 400), ("3/s", 100_000, 100_000, 30_000), ("2999999/s", 1, 100_000, 299_999)]
    {
        let table = table(Rule { burst: Some(4), ..rule(Algorithm::TokenBucket, rate) });
        assert_eq!(crowd(&table, START), 4);
        assert_eq!((1..=steps).map(|index| crowd(&table, START + index * step)).sum::<usize>(), expected, "{rate}");
    }
}

#[test]
fn a_large_sliding_window_is_never_too_loose_and_at_most_a_sixtieth_too_strict() {
    let (table, mut random) = (table(rule(Algorithm::SlidingWindow, "1500/min")), fastrand::Rng::with_seed(1));
    let (mut admitted, mut now, mut refusals) = (Vec::new(), START, 0);
    for _ in 0..50_000 {
        now += if random.u32(..2_000) == 0 { random.u64(..MINUTE) } else { random.u64(..20_000) };
        let within = |span: Micros| admitted.len() - admitted.partition_point(|time: &Micros| time + span <= now);
        if ask(&table, KEY, now, 1).admitted {
            assert!(within(MINUTE) < 1_500);
            admitted.push(now);
        } else {
            assert!(within(MINUTE + SECOND) >= 1_500);
            refusals += 1;
        }
    }
    assert!(refusals > 1_000 && admitted.len() > 10_000);
}

#[test]
fn a_monthly_quota_follows_the_calendar() {
    let at = |text: &str| text.parse::<jiff::Timestamp>().unwrap().as_microsecond() as Micros;
    let table = table(rule(Algorithm::FixedWindow, "2/month"));
    assert_eq!(crowd(&table, at("2028-02-01T00:00:00Z")), 2);
    assert_eq!(ask(&table, KEY, at("2028-02-29T00:00:00Z"), 1), Verdict::refused(DAY));
    assert_eq!(crowd(&table, at("2028-03-01T00:00:00Z")), 2);
}

#[test]
fn a_changed_rule_keeps_what_was_used_whatever_the_algorithms() {
    for (from, to) in Algorithm::ALL.into_iter().flat_map(|from| Algorithm::ALL.map(|to| (from, to))) {
        let sized = |algorithm: Algorithm, rate, size| Rule {
            burst: algorithm.is_bucket().then_some(size),
            ..rule(algorithm, rate)
        };
        let table = table(sized(from, "10/h", 10));
        assert_eq!(crowd(&table, START), 10);
        table.set_rule(sized(to, "14/day", 14), START);
        assert_eq!(crowd(&table, START), 4, "{from:?} to {to:?}");
    }
}

#[test]
fn a_changed_rate_refills_at_its_own_pace_from_the_change_on() {
    let table = table(rule(Algorithm::TokenBucket, "10/min"));
    assert_eq!(crowd(&table, START), 10);
    table.set_rule(Rule { burst: Some(10), ..rule(Algorithm::TokenBucket, "1/s") }, START + 12 * SECOND);
    assert_eq!(crowd(&table, START + 15 * SECOND), 2 + 3);
}

#[test]
fn a_flood_of_keys_stays_within_the_memory_and_frees_no_debtor() {
    let bytes_left = Arc::new(AtomicIsize::new(100_000));
    let allowance = Allowance::new(bytes_left.clone());
    let table = Table::new(rule(Algorithm::TokenBucket, "2/h"), true, allowance.clone());
    assert_eq!(crowd(&table, START), 2);
    let passed = (0..100_000u32).filter(|key| ask(&table, KeyHash::of(&key.to_le_bytes()), START, 1).admitted).count();
    assert!(bytes_left.load(Relaxed) >= 0 && allowance.keys() > 2_000 && passed < 6_000, "{passed}");
    table.sweep(START + MINUTE);
    assert_eq!(crowd(&table, START + MINUTE), 0);

    (0..2).for_each(|_| table.sweep(START + HOUR));
    assert_eq!((allowance.keys(), bytes_left.load(Relaxed)), (0, 100_000));
}

#[test]
fn a_change_of_rule_leaves_a_large_table_to_the_sweeps_and_loses_nothing() {
    let bytes_left = Arc::new(AtomicIsize::new(1 << 30));
    let allowance = Allowance::new(bytes_left.clone());
    let bucket = |rate| Rule { burst: Some(100), ..rule(Algorithm::TokenBucket, rate) };
    let table = Table::new(bucket("1/s"), true, allowance.clone());
    let keys: Vec<KeyHash> = (0..100_000u32).map(|key| KeyHash::of(&key.to_le_bytes())).collect();
    assert!(keys.iter().all(|key| ask(&table, *key, START, 100).admitted));
    let free_before = bytes_left.load(Relaxed);

    table.set_rule(bucket("10/s"), START + 2 * SECOND);
    table.set_rule(bucket("3/s"), START + 4 * SECOND);
    let free_while_moving = bytes_left.load(Relaxed);
    assert!(free_while_moving < free_before, "the old ledgers are still there");
    let has_refilled_at_each_pace = |key: &KeyHash| table.peek(*key, START + 5 * SECOND).left_before(1) == 2 + 20 + 3;
    assert!(keys[..1_000].iter().all(has_refilled_at_each_pace));
    table.sweep(START + 5 * SECOND);
    assert!(keys.iter().all(has_refilled_at_each_pace));
    assert!(allowance.keys() == keys.len() && bytes_left.load(Relaxed) > free_while_moving);
}

#[test]
fn the_latest_charges_can_be_given_back() {
    for algorithm in [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingWindow] {
        let table = table(rule(algorithm, "10/366d"));
        for (second, cost) in [(0, 4), (1, 4), (2, 2)] {
            table.overdraw(KEY, START + second * SECOND, cost);
        }
        assert_eq!(crowd(&table, START + MINUTE), 0);
        table.refund_latest(KEY, START + MINUTE, 7);
        assert_eq!(crowd(&table, START + MINUTE), 7, "{algorithm:?}");
    }
}

#[test]
fn callers_who_always_overdraw_get_the_rate_in_the_long_run() {
    let mut random = fastrand::Rng::with_seed(2);
    for (algorithm, largest) in Algorithm::ALL.into_iter().flat_map(|algorithm| [(algorithm, 30), (algorithm, 900)]) {
        let table = table(Rule { burst: algorithm.is_bucket().then_some(100), ..rule(algorithm, "100/min") });
        let mut used = 0;
        for now in (0..2_000 * 60).map(|second| START + second * SECOND) {
            if ask(&table, KEY, now, 1).admitted {
                let cost = random.u64(1..largest);
                table.overdraw(KEY, now, cost);
                used += 1 + cost;
            }
        }
        assert!((170_000..=201_000).contains(&used), "{algorithm:?} gave {used} with costs up to {largest}");
    }
}

#[test]
fn a_debt_outlasts_a_change_of_rate() {
    for algorithm in Algorithm::ALL {
        let sized = |rate, size| Rule { burst: algorithm.is_bucket().then_some(size), ..rule(algorithm, rate) };
        let table = table(sized("10/min", 10));
        table.overdraw(KEY, START, 100);
        table.set_rule(sized("11/min", 11), START);
        let wait = table.peek(KEY, START).wait;
        assert!((8 * MINUTE..=10 * MINUTE).contains(&wait), "{algorithm:?} waits {wait}");
    }
}
