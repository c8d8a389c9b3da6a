//! A charge that outlives its request's stages, until the answer has ended and the real cost is known.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;

use super::Limit;
use super::charge::{Charge, Payment, Progress};
use crate::features::store::memory::KeyHash;
use crate::features::store::request::Fingerprint;
use crate::policy::limiter::Verdict;
use crate::policy::{Micros, metering};

pub struct Reservation {
    limit: Arc<Limit>,
    /// Its position among the limit's tiers.
    tier: usize,
    key: KeyHash,
    fingerprint: Fingerprint,
    reserved: u64,
    payment: Payment,
    outage_share: Option<u32>,
    /// A limit in shadow would have refused the request, and so does not count it.
    is_refused: bool,
}

impl Reservation {
    /// `limit` is the charge's own.
    pub fn of(charge: &Charge, limit: &Arc<Limit>) -> Self {
        Self {
            limit: limit.clone(),
            tier: limit.all_tiers().position(|tier| std::ptr::eq(tier, charge.tier)).unwrap_or(0),
            key: charge.key,
            fingerprint: charge.fingerprint,
            reserved: if charge.is_paid() { charge.cost } else { 0 },
            payment: charge.payment,
            outage_share: charge.outage_share,
            is_refused: charge.is_judged() && !charge.verdict.admitted,
        }
    }

    /// Gives back what was reserved and not used, or takes what was used and not reserved.
    pub fn settle(self, cost: u64, now: Micros) {
        if cost < self.reserved {
            if let Some(charge) = self.charge() {
                charge.give_back(self.reserved - cost, now);
            }
        } else if cost > self.reserved && !self.is_refused {
            let mut overdraft = Box::pin(async move {
                if let Some(charge) = self.charge() {
                    charge.overdraw(cost - self.reserved, now).await;
                }
            });
            // The first poll charges the counter in memory, or sends the request to the store. So the caller's next
            // request already meets the debt.
            if overdraft.as_mut().now_or_never().is_none() && tokio::runtime::Handle::try_current().is_ok() {
                tokio::task::spawn_local(overdraft);
            }
        }
    }

    fn charge(&self) -> Option<Charge<'_>> {
        Some(Charge {
            limit: &self.limit,
            tier: self.limit.all_tiers().nth(self.tier)?,
            key: self.key,
            cost: self.reserved,
            is_estimate: false,
            verdict: Verdict::default(),
            progress: Progress::Judged,
            payment: self.payment,
            fingerprint: self.fingerprint,
            outage_share: self.outage_share,
        })
    }
}

impl Charge<'_> {
    /// Sets what is reserved. An estimate that is not a bound, or that could never fit, needs only that something is left.
    pub fn reserve(&mut self, estimate: u64, is_bound: bool) {
        let capacity = self.capacity();
        (self.cost, self.is_estimate) = (estimate.min(capacity), !is_bound || estimate > capacity);
    }

    /// Like [`Reservation::settle`], for a limit that has no store.
    pub fn settle_in_memory(&self, cost: u64, now: Micros) {
        if cost < self.cost {
            self.give_back(self.cost - cost, now);
        } else if cost > self.cost && self.is_paid() {
            self.tier.table.overdraw(self.key, now, cost - self.cost);
        }
    }

    /// Its [`Reservation`] has taken over the payment, so a fallback pays anew. The response's headers show `cost`, if
    /// that is known already.
    pub fn hand_over(&mut self, cost: Option<u64>) {
        if let Some(cost) = cost.filter(|_| self.is_paid()) {
            // An estimate may have been more than was left, so what was left before it is not known.
            let unused = if self.is_estimate && self.verdict.remaining == 0 { 0 } else { self.cost };
            self.verdict.remaining = (self.verdict.remaining + unused).saturating_sub(cost);
        }
        self.verdict.remaining = self.verdict.remaining.min(self.outage_share.take().map_or(u64::MAX, u64::from));
        (self.payment, self.cost) = (Payment::None, 0);
    }
}

impl Limit {
    /// The size of recent answers, in tokens of output or in bytes.
    pub fn usual_answer(&self) -> u64 {
        const BEFORE_ANY_ANSWER: u64 = 500;
        Some(self.usual_answer.load(Relaxed)).filter(|size| *size > 0).unwrap_or(BEFORE_ANY_ANSWER)
    }

    pub fn learn_answer(&self, size: u64) {
        let so_far = Some(self.usual_answer.load(Relaxed)).filter(|so_far| *so_far > 0).unwrap_or(size);
        self.usual_answer.store(metering::next_average(so_far, size).max(1), Relaxed);
    }

    pub fn count_settled(&self, cost: u64) {
        if let Some(counter) = &self.settled {
            counter.inc_by(cost);
        }
    }
}
