//! Counters in this process's memory, exact across workers.
//!
//! A key is stored as its keyed 64-bit hash. That takes 8 bytes whatever the key's length, and a caller cannot craft a
//! key that collides with another caller's.

mod allowance;
mod block;
mod calendar;
mod copy;
pub mod journal;
mod ledger;
mod remote;
mod shard;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};
use siphasher::sip::SipHasher13;

pub use allowance::Allowance;
pub use block::Block;
pub use copy::{NamedTable, Sink};
pub use ledger::Demand;
pub use remote::CounterCall;
use shard::Shard;

use crate::policy::Micros;
use crate::policy::limiter::{Rule, Verdict};

/// Enough that workers seldom contend for a lock, and that growing one shard is a short pause.
const SHARDS: usize = 32;
/// One call to [`Table::sweep`] stops after the shard that takes it past this many keys.
const KEYS_PER_SWEEP: usize = 200_000;
/// A table with more keys is freed on a thread of its own.
const KEYS_FREED_IN_PLACE: usize = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyHash(pub u64);

pub type HashSecret = [u8; 16];

static HASHER: OnceLock<SipHasher13> = OnceLock::new();

impl KeyHash {
    pub fn of(key: &[u8]) -> Self {
        Self(hasher().hash(key))
    }

    pub fn secret() -> HashSecret {
        hasher().key()
    }

    /// Hashes keys as an earlier process did. This fails if a key has been hashed already.
    pub fn adopt_secret(secret: &HashSecret) -> anyhow::Result<()> {
        HASHER.set(SipHasher13::new_with_key(secret)).map_err(|_| anyhow::anyhow!("keys already have another secret"))
    }
}

fn hasher() -> &'static SipHasher13 {
    HASHER.get_or_init(|| {
        use std::hash::{BuildHasher, RandomState};
        let secret = RandomState::new();
        SipHasher13::new_with_keys(secret.hash_one(0), secret.hash_one(1))
    })
}

#[repr(align(64))]
struct Locked(Mutex<Shard>);

/// The counters of one rule.
pub struct Table {
    shards: Box<[Locked]>,
    rule: Mutex<Rule>,
    allowance: Arc<Allowance>,
    next_to_sweep: AtomicUsize,
}

impl Table {
    /// A table that is not `keyed` holds a single key, so it needs only one shard.
    pub fn new(rule: Rule, keyed: bool, allowance: Arc<Allowance>) -> Self {
        let shard = |_| Locked(Mutex::new(Shard::new(rule, ledger::empty(&rule, allowance.clone()))));
        let shards = (0..if keyed { SHARDS } else { 1 }).map(shard).collect();
        Self { shards, rule: Mutex::new(rule), allowance, next_to_sweep: AtomicUsize::new(0) }
    }

    /// Decides on a request, and charges it if it is admitted and `confirm` returns true. The key stays locked during
    /// `confirm`, which may call other tables. To avoid deadlock, all callers must lock tables in the same order.
    pub fn decide(&self, key: KeyHash, now: Micros, demand: Demand, mut confirm: impl FnMut(Verdict) -> bool) {
        self.shard(key).lock().admit(key.0, now, demand, &mut confirm);
    }

    pub fn admit(&self, key: KeyHash, now: Micros, cost: u64, confirm: impl FnMut(Verdict) -> bool) {
        self.decide(key, now, Demand::Cost(cost), confirm);
    }

    /// Takes `cost` whatever is left.
    pub fn overdraw(&self, key: KeyHash, now: Micros, cost: u64) {
        self.decide(key, now, Demand::Incurred(cost), |_| true);
    }

    /// The verdict on a cost of one, which is not charged.
    pub fn peek(&self, key: KeyHash, now: Micros) -> Verdict {
        let mut seen = Verdict::default();
        self.admit(key, now, 1, |verdict| {
            seen = verdict;
            false
        });
        seen
    }

    pub fn refund(&self, key: KeyHash, now: Micros, turn: Micros, cost: u64) {
        self.shard(key).lock().refund(key.0, now, Some(turn), cost);
    }

    pub fn refund_latest(&self, key: KeyHash, now: Micros, cost: u64) {
        self.shard(key).lock().refund(key.0, now, None, cost);
    }

    pub fn forget(&self, key: KeyHash, now: Micros) {
        self.shard(key).lock().forget(key.0, now);
    }

    pub fn capacity(&self) -> u64 {
        self.rule.lock().capacity()
    }

    /// Puts every key under `rule` from `now` on, with what it has used so far.
    pub fn set_rule(&self, rule: Rule, now: Micros) {
        let mut current = self.rule.lock();
        if std::mem::replace(&mut *current, rule) == rule {
            return;
        }
        for Locked(shard) in &self.shards {
            shard.lock().change_ledger(rule, ledger::empty(&rule, self.allowance.clone()), now);
        }
    }

    /// Frees the keys whose limit has fully refilled. One pass over a large table takes several calls.
    pub fn sweep(&self, now: Micros) {
        let mut visited = 0;
        for _ in 0..self.shards.len() {
            let mut shard = self.shards[self.next_to_sweep.fetch_add(1, Relaxed) % self.shards.len()].0.lock();
            visited += shard.len();
            while !shard.sweep_slice(now) {
                MutexGuard::bump(&mut shard);
            }
            if visited > KEYS_PER_SWEEP {
                break;
            }
        }
    }

    fn shard(&self, key: KeyHash) -> &Mutex<Shard> {
        // Use the middle bits, because the shard's hash table uses the lowest bits and the highest seven.
        &self.shards[(key.0 >> 40) as usize & (self.shards.len() - 1)].0
    }
}

impl Drop for Table {
    /// After a reload, whichever worker ends the last old request drops the tables that are no longer used.
    fn drop(&mut self) {
        if self.shards.iter_mut().map(|shard| shard.0.get_mut().len()).sum::<usize>() > KEYS_FREED_IN_PLACE {
            let shards = std::mem::take(&mut self.shards);
            _ = std::thread::Builder::new().spawn(move || drop(shards));
        }
    }
}
