//! The requests to a shared store and its replies, which are the same for every kind of store.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::policy::Micros;
use crate::policy::limiter::{Rule, Verdict};

/// Part of every key's name. A release that changes the stored values must raise it.
pub(super) const FORMAT: &str = "v1";

/// A hash of a caller's key. The key itself is never sent to a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub(super) [u8; 16]);

impl Fingerprint {
    pub fn of(parts: &[&[u8]]) -> Self {
        let digest = parts.iter().fold(Sha256::new(), |hasher, part| hasher.chain_update(part).chain_update([0]));
        Self(digest.finalize().first_chunk().copied().unwrap_or_default())
    }

    pub fn shard(mut self, index: u8) -> Self {
        self.0[15] ^= index;
        self
    }

    pub(super) fn write_hex(&self, text: &mut String) {
        let mut digits = [0; 32];
        _ = hex::encode_to_slice(self.0, &mut digits);
        text.push_str(str::from_utf8(&digits).unwrap_or_default());
    }
}

#[derive(Clone, Debug)]
pub struct StoreRequest {
    pub limit: Arc<str>,
    pub counter: Fingerprint,
    pub rule: Rule,
    pub cost: u64,
    pub action: Action,
    /// What the counter starts from if the store does not have it, as after an eviction.
    pub used_if_lost: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Takes the cost, and then more up to `most` as long as that adds no wait. The requests of one group are all
    /// charged or none is, except on a Redis cluster.
    Take {
        most: u64,
    },
    /// Like `Take`, but if it is refused the rest of the group is still charged.
    TakeIfFree {
        most: u64,
    },
    /// Takes the cost as an estimate: it is admitted if anything is left. If it is refused, so is its group.
    TakeOnCredit,
    /// Takes the cost whatever is left.
    Overdraw,
    Peek,
    /// `turn` is on the store's clock.
    Refund {
        turn: Micros,
    },
    /// Gives the cost back from whatever was charged last.
    RefundLatest,
    Reset,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct StoreReply {
    /// The verdict for the cost itself, without any extra amount that was taken.
    pub verdict: Verdict,
    pub taken: u64,
    /// The store's time.
    pub at: Micros,
    /// The store had lost the counter, and started it from `used_if_lost`.
    pub was_restored: bool,
}

/// Requests that are charged together or not at all.
pub type Group = smallvec::SmallVec<[StoreRequest; 1]>;

/// An entry of a shared map, which is a small named map in the store whose entries expire.
pub struct SharedEntry<'a> {
    pub name: &'a str,
    pub value: &'a [u8],
    pub ttl: Micros,
    /// Does not overwrite an entry that has another value, so the entry works as a lock.
    pub is_claim: bool,
}

pub type SharedMap = std::collections::BTreeMap<String, Vec<u8>>;
