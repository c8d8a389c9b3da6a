//! The state of each key under one rule. A key that has used some of its limit is never evicted. When there is no space
//! for a new key, it shares the shard's overflow counter.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashTable;

use super::Allowance;
use super::calendar::CalendarWindow;
use super::copy::KEYS_PER_BLOCK;
use crate::policy::Micros;
use crate::policy::limiter::{Algorithm, FixedWindow, Meter, Rule, Usage, UsesMeter, Verdict};

/// Work on a whole ledger is done this many buckets at a time, so that no request waits long for its lock.
const SLICE: usize = 64;

/// What a request asks of a counter.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub enum Demand {
    /// It is admitted if the cost fits.
    Cost(u64),
    /// It is admitted if anything is left, and then the whole estimate is taken.
    Estimate(u64),
    /// It is always admitted, and what does not fit is a debt.
    Incurred(u64),
}

pub trait Ledger: Send {
    fn admit(&mut self, key: u64, now: Micros, demand: Demand, confirm: &mut dyn FnMut(Verdict) -> bool);
    /// Without a `turn`, the latest charges are given back.
    fn refund(&mut self, key: u64, now: Micros, turn: Option<Micros>, cost: u64);
    /// Frees the idle keys in the next slice of buckets. Returns true if that completed a pass over the ledger.
    fn sweep_slice(&mut self, now: Micros) -> bool;
    fn len(&self) -> usize;
    /// Workers read the clock before they get the lock, so their times can arrive out of order.
    fn clock(&mut self, now: Micros) -> Micros;
    /// Takes a key out, with its usage as of `at`. `None` stands for the overflow counter.
    fn remove(&mut self, key: Option<u64>, at: Micros) -> Option<Usage>;
    /// Like `remove`, for all keys in the next slice of buckets.
    fn remove_slice(&mut self, at: Micros) -> Vec<(u64, Usage)>;
    /// What is left of `usage` after it was under this rule from `from` to `until`.
    fn age(&self, usage: Usage, from: Micros, until: Micros) -> Usage;
    fn take_over(&mut self, key: Option<u64>, usage: Usage, at: Micros);
    /// Like `remove`, but the key stays.
    fn copy(&self, key: Option<u64>, at: Micros) -> Option<Usage>;
    fn start_copy(&mut self);
    /// Copies the keys in the next slice of buckets. `None` once all have been copied.
    fn copy_slice(&mut self, at: Micros) -> Option<Vec<(Option<u64>, Usage)>>;
    /// Makes room for this many keys in all, if there is memory for them.
    fn reserve(&mut self, keys: usize);
    /// Replaces what the key has used. A key for which there is no memory is left out.
    fn restore(&mut self, key: Option<u64>, usage: Usage, now: Micros);
}

pub fn empty(rule: &Rule, allowance: Arc<Allowance>) -> Box<dyn Ledger> {
    struct Build(Arc<Allowance>);
    impl UsesMeter for Build {
        type Output = Box<dyn Ledger>;

        fn using<M: Meter>(self, meter: M) -> Box<dyn Ledger> {
            let (states, round) = (HashTable::new(), Round::default());
            Box::new(Keyed {
                meter,
                states,
                overflow: None,
                latest: 0,
                bytes: 0,
                allowance: self.0,
                round,
                next_to_copy: 0,
            })
        }
    }
    if rule.algorithm == Algorithm::FixedWindow {
        return Build(allowance).using(CalendarWindow(FixedWindow::new(rule)));
    }
    rule.with_meter(Build(allowance))
}

struct Keyed<M: Meter> {
    meter: M,
    states: HashTable<(u64, M::State)>,
    overflow: Option<M::State>,
    latest: Micros,
    /// The size of this ledger as last reported to the allowance.
    bytes: usize,
    allowance: Arc<Allowance>,
    round: Round,
    /// A bucket. When the table moves its keys to other buckets, a copy starts again, or it could miss some.
    next_to_copy: usize,
}

/// How far a pass over the buckets has come.
#[derive(Default)]
struct Round {
    next_bucket: usize,
    keys_seen: usize,
    heap_kept: usize,
}

impl Demand {
    pub fn cost(self) -> u64 {
        let (Self::Cost(cost) | Self::Estimate(cost) | Self::Incurred(cost)) = self;
        cost
    }
}

impl<M: Meter> Keyed<M> {
    fn next_slice(&mut self) -> Range<usize> {
        let start = self.round.next_bucket;
        self.round.next_bucket = (start + SLICE).min(self.states.num_buckets());
        start..self.round.next_bucket
    }

    fn end_round(&mut self) -> Option<Round> {
        (self.round.next_bucket == self.states.num_buckets()).then(|| std::mem::take(&mut self.round))
    }

    /// The table grows or rehashes at the next insert.
    fn is_full(&self) -> bool {
        self.states.len() == self.states.capacity()
    }

    /// By how many bytes one more key would make the table grow.
    fn growth(&self) -> usize {
        if self.is_full() { self.states.allocation_size() } else { 0 }
    }

    fn insert(&mut self, key: u64, state: M::State) {
        if self.is_full() {
            self.next_to_copy = 0;
        }
        let (before, heap) = (self.states.allocation_size(), M::heap_bytes(&state));
        self.states.insert_unique(key, (key, state), |entry| entry.0);
        self.account(self.bytes + heap + self.states.allocation_size() - before);
    }

    fn add(&mut self, key: Option<u64>, state: M::State) {
        match key {
            Some(key) => {
                self.allowance.change_keys(0, 1);
                self.insert(key, state);
            }
            None => self.overflow = Some(state),
        }
    }

    fn account(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.allowance.change_bytes(std::mem::replace(&mut self.bytes, bytes), bytes);
        }
    }

    #[inline(never)]
    fn admit_newcomer(&mut self, key: u64, now: Micros, demand: Demand, confirm: &mut dyn FnMut(Verdict) -> bool) {
        if !self.allowance.claim_key(self.growth()) {
            let overflow = self.overflow.get_or_insert_with(|| self.meter.fresh(now));
            decide(&self.meter, overflow, now, demand, confirm);
            return;
        }
        let mut state = self.meter.fresh(now);
        if decide(&self.meter, &mut state, now, demand, confirm) {
            self.insert(key, state);
        } else {
            self.allowance.change_keys(1, 0);
        }
    }
}

fn decide<M: Meter>(
    meter: &M,
    state: &mut M::State,
    now: Micros,
    demand: Demand,
    confirm: &mut dyn FnMut(Verdict) -> bool,
) -> bool {
    let verdict = match demand {
        Demand::Cost(cost) => meter.judge(state, now, cost),
        Demand::Estimate(cost) => meter.judge(state, now, 1).after_estimate(cost),
        Demand::Incurred(_) => Verdict { admitted: true, ..Verdict::default() },
    };
    if !(confirm(verdict) && verdict.admitted) {
        return false;
    }
    match demand {
        Demand::Cost(cost) => meter.charge(state, now, verdict.wait, cost),
        Demand::Estimate(cost) => meter.charge_on_credit(state, now, verdict.wait, cost),
        Demand::Incurred(cost) => meter.overdraw(state, now, cost),
    }
    true
}

impl<M: Meter> Ledger for Keyed<M> {
    fn admit(&mut self, key: u64, asked_at: Micros, demand: Demand, confirm: &mut dyn FnMut(Verdict) -> bool) {
        let now = self.clock(asked_at);
        match self.states.find_mut(key, |entry| entry.0 == key) {
            Some((_, state)) => _ = decide(&self.meter, state, now, demand, confirm),
            None => self.admit_newcomer(key, now, demand, confirm),
        }
    }

    fn refund(&mut self, key: u64, now: Micros, turn: Option<Micros>, cost: u64) {
        let now = self.clock(now);
        let own = self.states.find_mut(key, |entry| entry.0 == key).map(|entry| &mut entry.1);
        match (own.or(self.overflow.as_mut()), turn) {
            (Some(state), Some(turn)) => self.meter.refund(state, now, turn, cost),
            (Some(state), None) => self.meter.refund_latest(state, now, cost),
            (None, _) => {}
        }
    }

    fn sweep_slice(&mut self, now: Micros) -> bool {
        let (now, before) = (self.clock(now), self.states.len());
        for bucket in self.next_slice() {
            let Ok(entry) = self.states.get_bucket_entry(bucket) else { continue };
            self.round.keys_seen += 1;
            if self.meter.idle_in(&entry.get().1, now) > 0 {
                self.round.heap_kept += M::heap_bytes(&entry.get().1);
            } else {
                entry.remove();
            }
        }
        self.allowance.change_keys(before, self.states.len());
        let Some(Round { keys_seen, heap_kept, .. }) = self.end_round() else { return false };
        self.overflow.take_if(|state| self.meter.idle_in(state, now) == 0);
        // Size the table for the keys that it had before the sweep, because those tend to come straight back.
        if keys_seen <= self.states.num_buckets() / 8 {
            self.states.shrink_to(2 * keys_seen, |entry| entry.0);
            self.next_to_copy = 0;
        }
        self.account(heap_kept + self.states.allocation_size());
        true
    }

    fn len(&self) -> usize {
        self.states.len()
    }

    fn clock(&mut self, now: Micros) -> Micros {
        self.latest = self.latest.max(now);
        self.latest
    }

    fn remove(&mut self, key: Option<u64>, at: Micros) -> Option<Usage> {
        let Some(key) = key else { return Some(self.meter.export(self.overflow.take()?, at)) };
        let ((_, state), _) = self.states.find_entry(key, |entry| entry.0 == key).ok()?.remove();
        self.allowance.change_keys(1, 0);
        self.account(self.bytes.saturating_sub(M::heap_bytes(&state)));
        Some(self.meter.export(state, at))
    }

    fn remove_slice(&mut self, at: Micros) -> Vec<(u64, Usage)> {
        let keys: Vec<u64> = self.next_slice().filter_map(|bucket| Some(self.states.get_bucket(bucket)?.0)).collect();
        self.end_round();
        keys.into_iter().filter_map(|key| Some((key, self.remove(Some(key), at)?))).collect()
    }

    fn age(&self, usage: Usage, from: Micros, until: Micros) -> Usage {
        self.meter.export(self.meter.import(usage, from), until)
    }

    fn take_over(&mut self, key: Option<u64>, usage: Usage, at: Micros) {
        self.add(key, self.meter.import(usage, at));
    }

    fn copy(&self, key: Option<u64>, at: Micros) -> Option<Usage> {
        let state = match key {
            Some(key) => &self.states.find(key, |entry| entry.0 == key)?.1,
            None => self.overflow.as_ref()?,
        };
        Some(self.meter.export(state.clone(), at))
    }

    fn start_copy(&mut self) {
        self.next_to_copy = 0;
    }

    fn copy_slice(&mut self, at: Micros) -> Option<Vec<(Option<u64>, Usage)>> {
        let (start, buckets) = (self.next_to_copy, self.states.num_buckets());
        if start > 0 && start >= buckets {
            return None;
        }
        self.next_to_copy += KEYS_PER_BLOCK;
        let entries = (start..self.next_to_copy.min(buckets)).filter_map(|bucket| self.states.get_bucket(bucket));
        let mut usages: Vec<_> =
            entries.map(|(key, state)| (Some(*key), self.meter.export(state.clone(), at))).collect();
        if start == 0 {
            usages.extend(self.copy(None, at).map(|usage| (None, usage)));
        }
        Some(usages)
    }

    fn reserve(&mut self, keys: usize) {
        // A table has up to a little over twice as many buckets as keys.
        let bytes = keys.saturating_mul(3 * size_of::<(u64, M::State)>());
        if keys > self.states.capacity() && self.allowance.has_bytes(bytes) {
            let before = self.states.allocation_size();
            self.states.reserve(keys - self.states.len(), |entry| entry.0);
            self.next_to_copy = 0;
            self.account(self.bytes + self.states.allocation_size() - before);
        }
    }

    fn restore(&mut self, key: Option<u64>, usage: Usage, now: Micros) {
        let now = self.clock(now);
        self.remove(key, now);
        let state = self.meter.import(usage, now);
        if self.meter.idle_in(&state, now) > 0 && self.allowance.may_grow_by(self.growth()) {
            self.add(key, state);
        }
    }
}

impl<M: Meter> Drop for Keyed<M> {
    fn drop(&mut self) {
        self.allowance.change_keys(self.states.len(), 0);
        self.account(0);
    }
}
