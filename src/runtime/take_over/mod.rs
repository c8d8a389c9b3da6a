//! Replaces a running gateway with a new process, and loses no request, counter or queued write.
//!
//! One process at a time owns a `state_dir`. It holds a lock on the folder, and listens on a socket in it.
//!
//! 1. The new process connects, and gets copies of the listening sockets. It loads its config, but accepts nothing yet.
//! 2. The old one finishes the deliveries that are under way, and copies its counters while it goes on serving.
//! 3. It passes on the queue, and then each shard of counters. It asks the new process about those from then on.
//! 4. It tells the new process to serve, stops accepting, and drains.
//!
//! If the new process fails at any point before it serves, the old one takes everything back.

mod incoming;
pub mod launch;
mod learned;
mod messages;
mod outgoing;
mod owner;
mod state_lock;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};

pub use owner::Owner;

use super::{Gateway, Listeners, Phase, quotas};
use crate::features::fallback::queue::Queue;
use crate::features::store::memory::KeyHash;
use crate::features::store::memory::journal::SavedCounters;
use incoming::{Answer, Predecessor};
use state_lock::StateLock;

/// How long a new process waits for one that is exiting to let go of the folder.
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What a starting process found in its `state_dir`.
pub enum Claim {
    /// No other gateway runs there.
    Vacant(StateLock, SavedCounters),
    TakeOver(Predecessor),
    /// The gateway can run, but it does not own the folder.
    Denied(anyhow::Error),
}

/// What the process starts with, in place of opening its own.
#[derive(Default)]
pub struct Inherited {
    pub listeners: Listeners,
    pub queue: Option<Arc<Queue>>,
}

impl Claim {
    /// A gateway that is stopping is taken over even without `take_over`, because it still holds its ports.
    pub(super) fn make(state_dir: &Path, take_over: bool) -> anyhow::Result<(Self, Inherited)> {
        match find_owner(state_dir, take_over) {
            Ok(Found::Nobody(lock)) => {
                if take_over {
                    tracing::info!("there is no gateway to take over in {}", state_dir.display());
                }
                let saved = SavedCounters::open(state_dir)?;
                if let Some(secret) = &saved.secret {
                    KeyHash::adopt_secret(secret)?;
                }
                Ok((Self::Vacant(lock, saved), Inherited::default()))
            }
            Ok(Found::Gateway(predecessor, inherited)) => Ok((Self::TakeOver(predecessor), *inherited)),
            Err(error) if take_over => Err(error.context(format!("cannot take over in {}", state_dir.display()))),
            Err(error) => {
                tracing::info!("running without the lock on {}: {error:#}", state_dir.display());
                Ok((Self::Denied(error), Inherited::default()))
            }
        }
    }

    /// Brings in the counters and the queue, and then lets the workers accept.
    pub async fn complete(self, gateway: &Arc<Gateway>) -> anyhow::Result<Owner> {
        let lock = match self {
            Self::Vacant(lock, saved) => {
                quotas::restore(gateway, saved).await?;
                Ok(lock)
            }
            Self::TakeOver(predecessor) => Ok(predecessor.take_over(gateway).await.context("cannot take over")?),
            Self::Denied(why) => Err(why),
        };
        gateway.advance_to(Phase::Serving);
        Ok(Owner::start(gateway, lock))
    }
}

enum Found {
    Nobody(StateLock),
    Gateway(Predecessor, Box<Inherited>),
}

fn find_owner(state_dir: &Path, take_over: bool) -> anyhow::Result<Found> {
    let (start, mut has_waited) = (Instant::now(), false);
    while start.elapsed() < EXIT_TIMEOUT {
        if let Some(lock) = StateLock::acquire(state_dir)? {
            if has_waited {
                // An exiting process may lose its lock a moment before its ports.
                std::thread::sleep(POLL_INTERVAL);
            }
            return Ok(Found::Nobody(lock));
        }
        match incoming::ask(state_dir, take_over)? {
            Answer::Offer(predecessor, inherited) => return Ok(Found::Gateway(predecessor, inherited)),
            Answer::Silence => has_waited = true,
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Err(anyhow!("another process holds the folder's lock, and does not answer"))
}
