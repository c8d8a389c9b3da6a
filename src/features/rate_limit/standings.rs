//! What a gateway knows of each shared counter's level, and what it has admitted that the store has not been told.
//! An outage starts from the first, and ends by writing back the second.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashbrown::HashTable;
use parking_lot::Mutex;

use crate::features::store::ResetTimes;
use crate::features::store::memory::{Allowance, KeyHash};
use crate::features::store::request::{Fingerprint, StoreReply};
use crate::policy::Micros;
use crate::policy::limiter::Rule;
use crate::policy::limiter::outage::{LastKnown, Outage};

const STRIPES: usize = 64;
/// While the store is up, more keys than this are not remembered. It fills a table of 4,096 buckets.
const KNOWN_PER_SHELF: usize = 3_584;
const STRIPES_PER_SWEEP: usize = 8;

pub struct Standings {
    stripes: [Mutex<HashTable<Standing>>; STRIPES],
    /// The keys whose `unreported` is not 0.
    debtors: AtomicUsize,
    next_to_sweep: AtomicUsize,
    allowance: Arc<Allowance>,
}

struct Standing {
    key: KeyHash,
    fingerprint: Fingerprint,
    known: Option<LastKnown>,
    /// When the store said that, on its own clock.
    known_at: Micros,
    unreported: u64,
    forget_at: Micros,
}

impl Standings {
    pub fn new(allowance: Arc<Allowance>) -> Self {
        let stripes = std::array::from_fn(|_| Mutex::default());
        Self { stripes, debtors: 0.into(), next_to_sweep: 0.into(), allowance }
    }

    /// Notes the store's `reply` on `cost`.
    pub fn remember(
        &self,
        (key, fingerprint): (KeyHash, Fingerprint),
        rule: &Rule,
        reply: StoreReply,
        cost: u64,
        asked_at: Micros,
    ) {
        self.with(key, KNOWN_PER_SHELF, |standing| {
            let known = LastKnown::new(rule, reply.verdict, cost, standing.known, asked_at);
            let owed_until = if standing.unreported > 0 { standing.forget_at } else { 0 };
            (standing.known, standing.forget_at) = (Some(known), known.lapses_at(rule).max(owed_until));
            standing.fingerprint = fingerprint;
            // A refusal may only carry an earlier level on, which a reset has still to empty.
            if reply.verdict.admitted || known == LastKnown::new(rule, reply.verdict, cost, None, asked_at) {
                standing.known_at = reply.at;
            }
        });
    }

    pub fn known(&self, key: KeyHash) -> Option<LastKnown> {
        self.with(key, 0, |standing| standing.known).flatten()
    }

    /// The store gives `tokens` back to the key.
    pub fn note_refund(&self, key: KeyHash, tokens: u64) {
        self.with(key, 0, |standing| standing.known.as_mut().map(|known| known.used -= tokens.min(known.used)));
    }

    /// Takes `cost` from the key's share of an outage, if [`Outage::judge`] allows `needed`. With no memory left for a new key
    /// there is no bound here, and the limit's overflow counters hold it.
    pub fn spend(
        &self,
        (key, fingerprint): (KeyHash, Fingerprint),
        rule: &Rule,
        outage: Outage,
        [needed, cost]: [u64; 2],
        now: Micros,
    ) -> Result<u64, Micros> {
        let spend = |standing: &mut Standing| {
            let left = outage.judge(rule, standing.known, standing.unreported, needed, now)?;
            standing.owe(fingerprint, rule, cost, now);
            Ok(left.saturating_sub(cost - needed))
        };
        self.with(key, usize::MAX, spend).unwrap_or(Ok(u64::MAX))
    }

    /// Adds to what the store is to be told, whatever the key's share.
    pub fn owe(&self, (key, fingerprint): (KeyHash, Fingerprint), rule: &Rule, tokens: u64, now: Micros) {
        self.with(key, usize::MAX, |standing| standing.owe(fingerprint, rule, tokens, now));
    }

    /// Takes up to `most` off what the store is to be told, and says how much that was.
    pub fn take_unreported(&self, key: KeyHash, most: u64) -> u64 {
        let take = |standing: &mut Standing| {
            let taken = most.min(standing.unreported);
            standing.unreported -= taken;
            taken
        };
        self.with(key, 0, take).unwrap_or(0)
    }

    pub fn has_debtors(&self) -> bool {
        self.debtors.load(Relaxed) > 0
    }

    /// The keys with unreported use, a stripe at a time.
    pub fn debtors(&self) -> impl Iterator<Item = Vec<(KeyHash, Fingerprint)>> {
        self.stripes.iter().map(|stripe| {
            let stripe = stripe.lock();
            stripe.iter().filter(|each| each.unreported > 0).map(|each| (each.key, each.fingerprint)).collect()
        })
    }

    pub fn forget(&self, key: KeyHash) {
        self.with(key, 0, |standing| (standing.known, standing.unreported) = (None, 0));
    }

    /// Empties the levels that the store gave before their counters were reset.
    pub fn note_resets(&self, resets: &ResetTimes) {
        if resets.is_empty() {
            return;
        }
        for stripe in &self.stripes {
            for standing in stripe.lock().iter_mut() {
                let is_outdated = resets.get(&standing.fingerprint).is_some_and(|at| standing.known_at < *at);
                if is_outdated && let Some(known) = &mut standing.known {
                    known.used = 0;
                }
            }
        }
    }

    pub fn sweep(&self, now: Micros) {
        for _ in 0..STRIPES_PER_SWEEP {
            let mut stripe = self.stripes[self.next_to_sweep.fetch_add(1, Relaxed) % STRIPES].lock();
            let (keys, bytes) = (stripe.len(), stripe.allocation_size());
            let lapsed = stripe.extract_if(|standing| now >= standing.forget_at);
            self.debtors.fetch_sub(lapsed.filter(|standing| standing.unreported > 0).count(), Relaxed);
            stripe.shrink_to(2 * keys, |standing| standing.key.0);
            self.allowance.change_bytes(bytes, stripe.allocation_size());
        }
    }

    /// Works on the key's standing, which is started if its stripe has fewer than `most_keys` and there is memory.
    fn with<T>(&self, key: KeyHash, most_keys: usize, work: impl FnOnce(&mut Standing) -> T) -> Option<T> {
        // The hash table inside uses the lowest bits and the highest seven.
        let mut stripe = self.stripes[(key.0 >> 40) as usize % STRIPES].lock();
        let standing = match stripe.find_entry(key.0, |standing| standing.key == key) {
            Ok(entry) => entry.into_mut(),
            Err(absent) => {
                let stripe = absent.into_table();
                let bytes = stripe.allocation_size();
                if stripe.len() >= most_keys || (stripe.len() == stripe.capacity() && !self.allowance.has_bytes(bytes))
                {
                    return None;
                }
                stripe.reserve(1, |standing| standing.key.0);
                self.allowance.change_bytes(bytes, stripe.allocation_size());
                let fingerprint = Fingerprint::default();
                let new = Standing { key, fingerprint, known: None, known_at: 0, unreported: 0, forget_at: 0 };
                stripe.insert_unique(key.0, new, |standing| standing.key.0).into_mut()
            }
        };
        let was_debtor = standing.unreported > 0;
        let result = work(standing);
        match (was_debtor, standing.unreported > 0) {
            (false, true) => _ = self.debtors.fetch_add(1, Relaxed),
            (true, false) => _ = self.debtors.fetch_sub(1, Relaxed),
            _ => {}
        }
        Some(result)
    }
}

impl Standing {
    fn owe(&mut self, fingerprint: Fingerprint, rule: &Rule, tokens: u64, now: Micros) {
        (self.fingerprint, self.unreported) = (fingerprint, self.unreported.saturating_add(tokens));
        self.forget_at = self.forget_at.max(now + rule.longest_memory());
    }
}

impl Drop for Standings {
    fn drop(&mut self) {
        let bytes = self.stripes.iter_mut().map(|stripe| stripe.get_mut().allocation_size()).sum();
        self.allowance.change_bytes(bytes, 0);
    }
}
