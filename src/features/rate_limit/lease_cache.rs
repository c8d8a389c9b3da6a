//! What a gateway remembers of its shared counters between round trips: that one is empty, or that it holds tokens
//! of it. When there is no room for a note, its key simply asks the store each time.

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::features::store::memory::KeyHash;
use crate::policy::Micros;
use crate::policy::lease::Lease;

const STRIPES: usize = 16;
const LEASES_PER_STRIPE: usize = 8192;

#[derive(Default)]
pub struct LeaseCache([Mutex<foldhash::HashMap<u64, CachedLease>>; STRIPES]);

#[derive(Default)]
pub struct CachedLease {
    /// By shard.
    refusals: SmallVec<[Refused; 1]>,
    pub lease: Lease,
    /// When the ask for a batch that is under way was made.
    pub leasing_since: Option<Micros>,
}

#[derive(Clone, Copy, Default)]
pub struct Refused {
    pub cost: u64,
    /// The store is not asked again before this.
    pub believed_until: Micros,
    pub retry_at: Micros,
}

impl CachedLease {
    pub fn refusal(&self, shard: u8, cost: u64, now: Micros) -> Option<Refused> {
        self.refusals
            .get(usize::from(shard))
            .filter(|refused| cost >= refused.cost && now < refused.believed_until)
            .copied()
    }

    pub fn set_refusal(&mut self, shard: u8, refused: Refused) {
        self.refusals.resize(self.refusals.len().max(usize::from(shard) + 1), Refused::default());
        self.refusals[usize::from(shard)] = refused;
    }

    pub fn forget_refusals(&mut self) {
        self.refusals.clear();
    }

    pub fn soonest_retry(&self) -> Option<Micros> {
        self.refusals.iter().map(|refused| refused.retry_at).filter(|time| *time > 0).min()
    }
}

impl LeaseCache {
    /// Works on the key's note, if it has one or if `may_start` and there is room.
    pub fn with<T>(&self, key: KeyHash, may_start: bool, work: impl FnOnce(&mut CachedLease) -> T) -> Option<T> {
        let mut stripe = self.0[key.0 as usize % STRIPES].lock();
        if may_start && stripe.len() < LEASES_PER_STRIPE {
            Some(work(stripe.entry(key.0).or_default()))
        } else {
            stripe.get_mut(&key.0).map(work)
        }
    }

    pub fn sweep(&self, now: Micros) {
        for stripe in &self.0 {
            let is_refused = |cached: &CachedLease| cached.refusals.iter().any(|refused| now < refused.believed_until);
            let mut stripe = stripe.lock();
            let before = stripe.len();
            stripe.retain(|_, cached| !cached.lease.is_idle(now) || is_refused(cached));
            stripe.shrink_to(2 * before);
        }
    }
}
