//! The caps on remembered keys: a number for each limit, and bytes for all limits together.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize, Ordering::Relaxed};

/// How many keys one limit may hold. The tables of its tiers share this.
pub struct Allowance {
    keys: AtomicUsize,
    /// 0 when only the shared bytes bound the limit.
    max_keys: AtomicUsize,
    overflowed: AtomicU64,
    bytes_left: Arc<AtomicIsize>,
}

impl Allowance {
    pub fn new(bytes_left: Arc<AtomicIsize>) -> Arc<Self> {
        Arc::new(Self { keys: 0.into(), max_keys: 0.into(), overflowed: 0.into(), bytes_left })
    }

    pub fn set_max_keys(&self, max_keys: Option<usize>) {
        self.max_keys.store(max_keys.unwrap_or(0), Relaxed);
    }

    pub fn keys(&self) -> usize {
        self.keys.load(Relaxed)
    }

    /// How many decisions were made on an overflow counter since the last call.
    pub fn take_overflowed(&self) -> u64 {
        self.overflowed.swap(0, Relaxed)
    }

    /// Reserves space for one more key, which would make its table grow by `growth` bytes.
    pub(super) fn claim_key(&self, growth: usize) -> bool {
        let max_keys = self.max_keys.load(Relaxed);
        let claimed = self.may_grow_by(growth)
            && self
                .keys
                .try_update(Relaxed, Relaxed, |keys| (max_keys == 0 || keys < max_keys).then_some(keys + 1))
                .is_ok();
        if !claimed {
            self.overflowed.fetch_add(1, Relaxed);
        }
        claimed
    }

    /// A limit with `max_keys` is not bound by the shared bytes.
    pub(super) fn may_grow_by(&self, bytes: usize) -> bool {
        self.max_keys.load(Relaxed) > 0 || self.has_bytes(bytes)
    }

    pub(super) fn change_keys(&self, from: usize, to: usize) {
        self.keys.fetch_add(to.wrapping_sub(from), Relaxed);
    }

    pub fn has_bytes(&self, bytes: usize) -> bool {
        self.bytes_left.load(Relaxed) >= bytes.cast_signed()
    }

    pub fn change_bytes(&self, from: usize, to: usize) {
        self.bytes_left.fetch_add(from.cast_signed() - to.cast_signed(), Relaxed);
    }
}
