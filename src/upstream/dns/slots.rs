//! Bounds the look-ups in flight, since each holds sockets for as long as it goes unanswered. Slow look-ups have
//! slots of their own, so names that get no answer do not hold up those that do.

use std::pin::pin;
use std::sync::LazyLock;

use tokio::sync::Semaphore;

use crate::base::clock;
use crate::base::system::FILE_LIMIT;
use crate::policy::{Micros, SECOND};

/// Two record types, asked of two name servers, each up to three times from a new port.
const SOCKETS_PER_LOOKUP: usize = 12;
const SLOW_AFTER: Micros = SECOND;

static FAST: LazyLock<Semaphore> = LazyLock::new(slots);
static SLOW: LazyLock<Semaphore> = LazyLock::new(slots);

/// The two kinds together take at most an eighth of the open files.
fn slots() -> Semaphore {
    Semaphore::new((*FILE_LIMIT / 16 / SOCKETS_PER_LOOKUP).clamp(1, 64))
}

/// A look-up that turns out slow while no slow slot is free is dropped, and starts again when one is.
/// `is_slow` is what the name's last look-up was, and is set for its next.
pub async fn run<T>(look_up: impl AsyncFn() -> T, is_slow: &mut bool) -> T {
    if !*is_slow {
        let fast_slot = FAST.acquire().await;
        let mut running = pin!(look_up());
        if let Some(result) = clock::within(SLOW_AFTER, &mut running).await {
            return result;
        }
        *is_slow = true;
        if let Ok(_slow_slot) = SLOW.try_acquire() {
            drop(fast_slot);
            return running.await;
        }
    }
    let _slow_slot = SLOW.acquire().await;
    let started = clock::now();
    let result = look_up().await;
    *is_slow = clock::now() - started > SLOW_AFTER;
    result
}
