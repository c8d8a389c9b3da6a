//! How the access log shows a caller's key. The hash has a secret, so that a reader of the log cannot test guesses.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};

use arc_swap::ArcSwap;
use siphasher::sip::SipHasher13;

pub type Secret = [u8; 16];

static HASHER: LazyLock<ArcSwap<SipHasher13>> = LazyLock::new(|| {
    let random = RandomState::new();
    ArcSwap::from_pointee(SipHasher13::new_with_keys(random.hash_one(0), random.hash_one(1)))
});

pub fn of(key: &[u8]) -> u64 {
    HASHER.load().hash(key)
}

/// It is random until one is set.
pub fn secret() -> Secret {
    HASHER.load().key()
}

pub fn set_secret(secret: &Secret) {
    HASHER.store(Arc::new(SipHasher13::new_with_key(secret)));
}
