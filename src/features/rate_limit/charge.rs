//! One request's dealings with one limit.

use super::{Limit, Tier};
use crate::config::limits::OnStoreFailure;
use crate::features::store::memory::{Demand, KeyHash};
use crate::features::store::request::Fingerprint;
use crate::policy::Micros;
use crate::policy::lease::Receipt;
use crate::policy::limiter::Verdict;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Allowed,
    Delayed,
    Refused,
    ShadowRefused,
}

impl Decision {
    pub const ALL: [Self; 4] = [Self::Allowed, Self::Delayed, Self::Refused, Self::ShadowRefused];

    pub fn name(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Delayed => "delayed",
            Self::Refused => "refused",
            Self::ShadowRefused => "shadow_refused",
        }
    }
}

pub struct Charge<'a> {
    pub limit: &'a Limit,
    pub tier: &'a Tier,
    pub key: KeyHash,
    pub cost: u64,
    /// The cost is a guess, so it needs only that something is left.
    pub is_estimate: bool,
    pub verdict: Verdict,
    pub(super) progress: Progress,
    pub(super) payment: Payment,
    /// Its counter's name on a shared store.
    pub(super) fingerprint: Fingerprint,
    /// What is left of its key's share, if it was taken from that while the store was down.
    pub(super) outage_share: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    ForMemory,
    /// With the shard to ask, and how many more may be asked after it.
    ForStore {
        shard: u8,
        untried: u8,
    },
    Judged,
    /// Its store is down, and `on_store_failure` says to pass or to refuse.
    Unchecked {
        is_denied: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Payment {
    None,
    InMemory { turn: Micros },
    OnStore(Receipt),
}

impl<'a> Charge<'a> {
    pub fn new(limit: &'a Limit, tier: &'a Tier, key: &[u8], cost: u64) -> Self {
        let (progress, fingerprint) = match &tier.shared {
            None => (Progress::ForMemory, Fingerprint::default()),
            Some(shared) => (shared.first_shard(), tier.fingerprint(&limit.name, key)),
        };
        let (verdict, payment) = (Verdict::default(), Payment::None);
        Self {
            limit,
            tier,
            key: KeyHash::of(key),
            cost,
            is_estimate: false,
            verdict,
            progress,
            payment,
            fingerprint,
            outage_share: None,
        }
    }

    /// What must be left for it to be admitted.
    pub(super) fn needed(&self) -> u64 {
        if self.is_estimate { 1 } else { self.cost }
    }

    pub(super) fn demand(&self) -> Demand {
        if self.is_estimate { Demand::Estimate(self.cost) } else { Demand::Cost(self.cost) }
    }

    /// The most that one request can be charged in advance.
    pub fn capacity(&self) -> u64 {
        let shards = self.limit.config.shards();
        self.limit.in_force(self.tier).shard(shards - 1, shards).capacity()
    }

    pub fn is_enforced(&self) -> bool {
        !self.limit.config.shadow
    }

    pub fn is_paid(&self) -> bool {
        self.payment != Payment::None
    }

    /// False if its store was down, or was not asked because another limit had refused.
    pub fn is_judged(&self) -> bool {
        self.progress == Progress::Judged
    }

    pub fn stops_request(&self) -> bool {
        let is_against =
            (self.is_judged() && !self.verdict.admitted) || self.progress == Progress::Unchecked { is_denied: true };
        is_against && self.is_enforced()
    }

    /// Whether it would stop the request, as far as is known without asking a store. Nothing is charged.
    pub fn is_known_to_be_refused(&self, now: Micros) -> bool {
        let mut is_refused = false;
        match self.tier.shared.as_ref().filter(|shared| shared.store.is_up()) {
            Some(shared) => {
                _ = shared.notes.with(self.key, false, |note| {
                    is_refused = (0..shared.config.shards).all(|shard| note.refusal(shard, self.cost, now).is_some());
                })
            }
            None => self.tier.table.admit(self.key, now, self.cost, |verdict| {
                is_refused = !verdict.admitted;
                false
            }),
        }
        is_refused && self.is_enforced()
    }

    pub fn decision(&self) -> Decision {
        match (self.verdict.admitted, self.is_enforced()) {
            (true, true) if self.verdict.wait > 0 => Decision::Delayed,
            (true, _) => Decision::Allowed,
            (false, true) => Decision::Refused,
            (false, false) => Decision::ShadowRefused,
        }
    }

    /// What the caller can still take; a charge that was not made, or was given back, is not deducted.
    pub fn remaining(&self) -> u64 {
        let is_undeducted = self.verdict.admitted && self.verdict.wait == 0 && !self.is_paid();
        let remaining = self.verdict.remaining.min(self.outage_share.map_or(u64::MAX, u64::from));
        remaining + if is_undeducted { self.cost } else { 0 }
    }

    /// A later charge to the same limit takes its place in the headers and the log.
    pub fn set_aside(&mut self) {
        self.progress = Progress::Unchecked { is_denied: false };
    }

    pub async fn has_anything_left(&self, now: Micros) -> bool {
        let on_store = match self.tier.shared.as_ref().filter(|shared| shared.store.is_up()) {
            Some(shared) => shared.counter_of(self).peek().await,
            None => None,
        };
        on_store.unwrap_or_else(|| self.tier.table.peek(self.key, now)).admitted
    }

    /// Charges use that has already happened. What does not fit is a debt.
    pub async fn overdraw(&self, cost: u64, now: Micros) {
        if let Some(shared) = &self.tier.shared {
            let counter = shared.counter_of(self);
            let unreported = counter.overdraw(cost).await;
            if unreported > 0 && shared.config.on_failure != OnStoreFailure::Allow {
                counter.owe(unreported);
                self.tier.table.overdraw(self.key, now, unreported);
            }
        } else {
            self.tier.table.overdraw(self.key, now, cost);
        }
    }

    /// Gives the cost back to the key, from whatever it was charged last.
    pub async fn refund_latest(&self, now: Micros) {
        let Some(shared) = &self.tier.shared else { return self.tier.table.refund_latest(self.key, now, self.cost) };
        let unreported = shared.standings.take_unreported(self.key, self.cost);
        self.tier.table.refund_latest(self.key, now, unreported);
        shared.counter_of(self).refund_latest(self.cost - unreported).await;
    }

    pub fn refund(&mut self, now: Micros) {
        self.give_back(self.cost, now);
        if let Some(left) = self.outage_share.take() {
            self.verdict.remaining = self.verdict.remaining.min(left.into());
        }
        self.payment = Payment::None;
    }

    /// Returns a part of what was paid.
    pub(super) fn give_back(&self, part: u64, now: Micros) {
        if let (Some(_), Some(shared)) = (self.outage_share, &self.tier.shared) {
            shared.standings.take_unreported(self.key, part);
        }
        match (self.payment, &self.tier.shared) {
            (Payment::InMemory { turn }, _) => self.tier.table.refund(self.key, now, turn, part),
            (Payment::OnStore(receipt), Some(shared)) => shared.counter_of(self).refund(receipt, part),
            _ => {}
        }
    }
}
