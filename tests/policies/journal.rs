//! Copying and saving counters while they change.

use std::sync::Arc;

use tidegate::base::clock;
use tidegate::features::store::memory::journal::{Journal, SavedCounters};
use tidegate::features::store::memory::{KeyHash, NamedTable, Table};
use tidegate::policy::limiter::{Algorithm, Rule};

use super::{ask, rule, table};

fn quota(algorithm: Algorithm) -> Rule {
    rule(algorithm, "1000/365d")
}

fn left(table: &Table, key: KeyHash) -> u64 {
    table.peek(key, clock::now()).left_before(1)
}

/// All of these keys fall in the first shard.
fn key_of_first_shard(random: &mut fastrand::Rng) -> KeyHash {
    KeyHash(random.u64(..) & !(0xff << 40))
}

#[test]
fn a_copy_misses_no_key_while_the_table_grows_and_changes_its_rule() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let original = NamedTable { id: 1, table: Arc::new(table(quota(Algorithm::FixedWindow))) };
        let copy = table(quota(Algorithm::FixedWindow));
        let mut keys: Vec<_> = (0..random.usize(1000..4000)).map(|_| key_of_first_shard(&mut random)).collect();
        for key in &keys {
            ask(&original.table, *key, clock::now(), random.u64(1..10));
        }
        let mut disturbances = 0..12;
        let mut disturb = || {
            for _ in 0..200 {
                keys.push(key_of_first_shard(&mut random));
                ask(&original.table, keys[keys.len() - 1], clock::now(), 1);
            }
            ask(&original.table, keys[random.usize(..keys.len())], clock::now(), 5);
            original.table.refund_latest(keys[random.usize(..keys.len())], clock::now(), 1);
            original.table.forget(keys[random.usize(..keys.len())], clock::now());
            if random.u8(..10) == 0 {
                original.table.set_rule(quota(Algorithm::SlidingWindow), clock::now());
            }
        };
        let copied = original.copy_shard(0, &mut |block| {
            copy.restore(block);
            if disturbances.next().is_some() {
                disturb();
            }
            Ok(())
        });
        copied.expect("a copy");
        let caught_up = original.copy_changes(&mut |block| {
            copy.restore(block);
            Ok(())
        });
        caught_up.expect("a copy");
        assert!(keys.iter().all(|key| left(&copy, *key) == left(&original.table, *key)), "seed {seed}");
    }
}

#[test]
fn the_journal_stays_small_and_keeps_more_changes_than_it_can_list() {
    let (folder, mut random) = (tempfile::tempdir().expect("a folder"), fastrand::Rng::with_seed(1));
    let original = Arc::new(table(quota(Algorithm::FixedWindow)));
    let mut journal = Journal::new(folder.path());
    journal.set_tables(vec![NamedTable { id: 1, table: original.clone() }]);
    let keys: Vec<_> = (0..55_000).map(|_| key_of_first_shard(&mut random)).collect();
    for _ in 0..8 {
        for key in &keys {
            ask(&original, *key, clock::now(), 1);
        }
        journal.save().expect("a save");
    }
    let files = std::fs::read_dir(folder.path().join("quotas")).expect("the folder").flatten();
    let bytes: u64 = files.map(|file| file.metadata().expect("a file").len()).sum();
    assert!(bytes < 150 * keys.len() as u64, "{bytes}");

    let restored = table(quota(Algorithm::FixedWindow));
    let damaged = SavedCounters::open(folder.path()).expect("the journal").read(|block| restored.restore(block));
    assert!(damaged.is_empty() && keys.iter().all(|key| left(&restored, *key) == 992));
}
