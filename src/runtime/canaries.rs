//! Moves canaries on as time passes, and keeps their state in `state_dir`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Gateway, Phase};
use crate::base::{clock, state};
use crate::features::release::Record;
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::telemetry::events::{self, Kind};

const FILE: &str = "canaries.json";
const FORMAT: u32 = 1;
const TICK: Micros = 50 * MILLISECOND;
/// Evidence changes with every request, so it is saved only this often. Any other change is saved at once, and tried
/// again this often if that fails.
const SAVE_EVERY: Micros = 5 * SECOND;

type Records = BTreeMap<String, Record>;

/// Call this before the first request is served.
pub(super) fn start(gateway: &Arc<Gateway>) -> anyhow::Result<()> {
    let saved = restore(gateway, &Records::new())?;
    tokio::task::spawn_local(run(gateway.clone(), saved));
    Ok(())
}

/// Returns what is in the file. It is applied unless it is `known` already.
fn restore(gateway: &Gateway, known: &Records) -> anyhow::Result<Records> {
    let snapshot = gateway.snapshot.load();
    let (saved, damage) = state::recover::<Records>(&snapshot.config.state_dir.join(FILE), FORMAT)?;
    if let Some(damage) = damage {
        events::trouble(Kind::Canary, "state_dir", damage);
    }
    if saved != *known {
        snapshot.components.releases.inherit(saved.clone(), clock::now());
    }
    Ok(saved)
}

async fn run(gateway: Arc<Gateway>, mut saved: Records) {
    // During a take-over, the old process may go on changing the file.
    _ = gateway.phase.subscribe().wait_for(|phase| *phase != Phase::Starting).await;
    saved = restore(&gateway, &saved).unwrap_or(saved);
    let (mut changes, mut tried_at, mut is_writable) = (gateway.changes.subscribe(), clock::now(), true);
    loop {
        let (snapshot, now) = (gateway.snapshot.load_full(), clock::now());
        let releases = &snapshot.components.releases;
        for (_, canary) in releases.canaries() {
            canary.tick(now);
        }
        let (records, has_canaries) = (releases.records(), releases.canaries().next().is_some());
        drop(snapshot);
        let is_urgent = is_writable && !differ_only_in_evidence(&records, &saved);
        if is_urgent || (now >= tried_at + SAVE_EVERY && records != saved) {
            (is_writable, tried_at) = (gateway.save_canaries().await, now);
            if is_writable {
                saved = records;
            }
        }
        if has_canaries {
            clock::sleep(TICK).await;
        } else {
            _ = changes.changed().await;
        }
    }
}

fn differ_only_in_evidence(these: &Records, those: &Records) -> bool {
    these.len() == those.len() && these.values().zip(those.values()).all(|(this, that)| this.has_state_of(that))
}

impl Gateway {
    /// Returns whether they are on disk.
    pub async fn save_canaries(&self) -> bool {
        // The lock also keeps an older state from being written over a newer one.
        static HAS_FAILED: tokio::sync::Mutex<bool> = tokio::sync::Mutex::const_new(false);
        let mut has_failed = HAS_FAILED.lock().await;
        let snapshot = self.snapshot.load_full();
        let saved =
            state::save(snapshot.config.state_dir.join(FILE), FORMAT, &snapshot.components.releases.records()).await;
        if let Err(why) = &saved
            && !*has_failed
        {
            let message = format!("canaries will start afresh after a restart: cannot write to `state_dir`: {why}");
            events::trouble(Kind::Canary, "state_dir", message);
        }
        *has_failed = saved.is_err();
        saved.is_ok()
    }
}
