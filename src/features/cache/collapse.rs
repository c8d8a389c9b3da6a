//! The upstream calls that are under way to fill the cache. Requests on any worker can wait for one of them.
//!
//! Waiters are never handed a response. They hear how the call ended, and look in the cache again with their own keys.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::LazyLock;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::http::Refusal;

/// Each entry belongs to a request in flight, so the limits on those are this map's cap.
static CALLS: LazyLock<Mutex<HashMap<u128, watch::Receiver<Outcome>>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy)]
pub enum Outcome {
    /// The leader's client left, so another request must make the call.
    Abandoned,
    Stored,
    NotStored,
    /// The upstream gave no answer to the request that has this private key.
    Failed {
        refusal: Refusal,
        private_key: u128,
    },
}

pub enum Turn {
    Lead(Leader),
    Wait(Waiter),
}

pub fn join(key: u128) -> Turn {
    match CALLS.lock().entry(key) {
        Entry::Occupied(call) => Turn::Wait(Waiter(call.get().clone())),
        Entry::Vacant(vacant) => {
            let (outcome, receiver) = watch::channel(Outcome::Abandoned);
            vacant.insert(receiver);
            Turn::Lead(Leader { key, outcome })
        }
    }
}

/// Dropping it releases all its waiters at once.
pub struct Leader {
    key: u128,
    outcome: watch::Sender<Outcome>,
}

impl Leader {
    pub fn finish(self, outcome: Outcome) {
        // Waiters wake when the sender is dropped. By then the call has left the map, so none can join it again.
        self.outcome.send_if_modified(|known| {
            *known = outcome;
            false
        });
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        CALLS.lock().remove(&self.key);
    }
}

pub struct Waiter(watch::Receiver<Outcome>);

impl Waiter {
    pub async fn outcome(mut self) -> Outcome {
        _ = self.0.changed().await;
        *self.0.borrow()
    }
}
