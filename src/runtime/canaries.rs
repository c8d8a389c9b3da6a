//! Moves canaries on as time passes, and keeps their state in `state_dir`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Gateway, Phase};
use crate::base::{clock, state};
use crate::features::release::Record;
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::telemetry::events::{self, Kind};
use crate::telemetry::logging::Throttle;

const FILE: &str = "canaries.json";
const FORMAT: u32 = 1;
const TICK: Micros = 50 * MILLISECOND;
/// Evidence changes with every request, so it is saved only this often. Any other change is saved at once.
const SAVE_EVIDENCE_EVERY: Micros = 5 * SECOND;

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
    let (mut changes, mut saved_at) = (gateway.changes.subscribe(), clock::now());
    loop {
        let (snapshot, now) = (gateway.snapshot.load_full(), clock::now());
        let releases = &snapshot.components.releases;
        for (_, canary) in releases.canaries() {
            canary.tick(now);
        }
        let (records, has_canaries) = (releases.records(), releases.canaries().next().is_some());
        drop(snapshot);
        if records != saved && (now >= saved_at + SAVE_EVIDENCE_EVERY || !differ_only_in_evidence(&records, &saved)) {
            gateway.save_canaries().await;
            (saved, saved_at) = (records, now);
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
        static WARNINGS: Throttle = Throttle::new();
        static SAVING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _saving = SAVING.lock().await;
        let snapshot = self.snapshot.load_full();
        let saved =
            state::save(snapshot.config.state_dir.join(FILE), FORMAT, &snapshot.components.releases.records()).await;
        if let Err(why) = &saved
            && WARNINGS.is_due()
        {
            let message = format!("canaries will start afresh after a restart: cannot write to `state_dir`: {why}");
            events::trouble(Kind::Canary, "state_dir", message);
        }
        saved.is_ok()
    }
}
