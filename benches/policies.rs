//! One local rate limit decision, beside the governor crate's keyed limiter: `cargo bench --bench policies`.
//!
//! Both sides read their clock, hash a 32-byte key and admit it. Every key is in the table before timing starts.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::AtomicIsize;
use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, criterion_group, criterion_main};
use governor::{Quota, RateLimiter};
use tidegate::base::clock;
use tidegate::features::store::memory::{Allowance, KeyHash, Table};
use tidegate::policy::SECOND;
use tidegate::policy::limiter::{Algorithm, Rule};
use tidegate::policy::rate::{Period, Rate};

type Key = [u8; 32];

/// More than one core can ask for.
const PER_SECOND: NonZeroU32 = NonZeroU32::new(1_000_000_000).expect("it is not zero");

fn decisions(criterion: &mut Criterion) {
    for (name, count) in [("one key", 1), ("a million keys", 1_000_000)] {
        let mut random = fastrand::Rng::with_seed(0);
        let keys: Vec<Key> = (0..count).map(|_| std::array::from_fn(|_| random.alphanumeric() as u8)).collect();
        let mut group = criterion.benchmark_group(name);
        group.warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
        for algorithm in Algorithm::ALL {
            let table = table(algorithm);
            time(&mut group, algorithm.name(), &keys, |key| {
                let mut admitted = false;
                table.admit(KeyHash::of(key), clock::now(), 1, |verdict| {
                    admitted = black_box(verdict).admitted;
                    true
                });
                admitted
            });
        }
        let governor = RateLimiter::keyed(Quota::per_second(PER_SECOND));
        time(&mut group, "governor", &keys, |key| governor.check_key(key).is_ok());
    }
}

fn table(algorithm: Algorithm) -> Table {
    let rate = Rate { count: PER_SECOND.get().into(), period: Period::Span(SECOND) };
    let rule = Rule { algorithm, rate, burst: None, max_wait: None };
    Table::new(rule, true, Allowance::new(Arc::new(AtomicIsize::new(isize::MAX))))
}

fn time(group: &mut BenchmarkGroup<WallTime>, name: &str, keys: &[Key], admits: impl Fn(&Key) -> bool) {
    assert!(keys.iter().all(&admits));
    // Goes on from one sample to the next, so that the keys are not those still in the processor's cache.
    let mut turns = keys.iter().cycle();
    group.bench_function(name, |bencher| bencher.iter(|| assert!(turns.next().is_some_and(&admits))));
}

criterion_group!(benches, decisions);
criterion_main!(benches);
