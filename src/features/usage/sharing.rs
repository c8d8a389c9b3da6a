//! Copies this gateway's totals to a store, and reads the other gateways' from it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use super::day_file::Rows;
use super::{DAYS_KEPT, Day, Folder, Recorder, Totals};
use crate::base::clock;
use crate::features::store::Session;
use crate::features::store::request::SharedEntry;
use crate::policy::{DAY, MILLISECOND, Micros, SECOND};

const ROWS_AT_ONCE: usize = 20_000;
/// With nothing to send, this is how soon it is noticed that the store has lost its data.
const IDLE_CHECK: Micros = 10 * SECOND;
const KEPT_ON_STORE: Micros = (DAYS_KEPT as u64 + 1) * DAY;

/// One gateway's total for one caller. Part of the stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct SharedRow {
    pub writer: u64,
    pub caller: String,
    #[serde(flatten)]
    pub totals: Totals,
}

fn table_name(limit: &str, day: Day) -> String {
    format!("usage:{limit}:{day}")
}

pub(super) async fn download(session: &mut Session, limit: &str, day: Day) -> Result<Vec<SharedRow>> {
    let rows = session.read_table(&table_name(limit, day)).await.map_err(|why| anyhow!("the store is down: {why}"))?;
    Ok(rows.values().map(|row| serde_json::from_slice(row)).collect::<Result<_, _>>()?)
}

/// Uploads one limit's totals.
pub struct Uploader {
    session: Session,
    /// A number that the store keeps. It changes when the store loses its data.
    epoch: Option<u64>,
    epoch_read_at: Micros,
    days_to_send: BTreeSet<Day>,
    last_cleaned: Option<Day>,
}

impl Uploader {
    pub fn new(session: Session) -> Self {
        Self { session, epoch: None, epoch_read_at: 0, days_to_send: BTreeSet::new(), last_cleaned: None }
    }

    pub async fn upload(&mut self, recorder: &Recorder, state_dir: &Path) -> Result<()> {
        self.days_to_send.append(&mut recorder.changed_days.lock());
        let is_idle = self.days_to_send.is_empty() && clock::now().abs_diff(self.epoch_read_at) < IDLE_CHECK;
        let folder = Folder::new(state_dir, &recorder.limit);
        if is_idle || !folder.exists() {
            return Ok(());
        }
        // Only one upload may run at a time, or an older total could overwrite a newer one.
        let lock = folder.upload_lock()?;
        while lock.try_lock().is_err() {
            clock::sleep(20 * MILLISECOND).await;
        }
        let epoch = self.read_epoch().await?;
        self.epoch_read_at = clock::now();
        if self.epoch.replace(epoch) != Some(epoch) {
            self.days_to_send.extend(folder.days());
        }
        // The latest day goes first, so that catching up on old ones does not delay it.
        while let Some(&day) = self.days_to_send.last() {
            let reading = folder.clone();
            let rows = spawn_blocking(move || reading.unsent(day, epoch, ROWS_AT_ONCE)).await??;
            let is_last = rows.totals.len() < ROWS_AT_ONCE;
            self.send(&folder, &recorder.limit, day, rows).await?;
            if is_last {
                self.days_to_send.remove(&day);
            }
        }
        self.delete_old_days(&recorder.limit).await
    }

    async fn send(&mut self, folder: &Folder, limit: &str, day: Day, rows: Rows) -> Result<()> {
        if rows.totals.is_empty() {
            return Ok(());
        }
        let mut entries = Vec::new();
        for (caller, totals) in &rows.totals {
            let name = format!("{:016x}-{}", rows.writer, hex::encode(&Sha256::digest(caller)[..12]));
            entries.push((
                name,
                serde_json::to_vec(&SharedRow { writer: rows.writer, caller: caller.clone(), totals: *totals })?,
            ));
        }
        self.session.write_table(&table_name(limit, day), &entries, KEPT_ON_STORE).await.map_err(anyhow::Error::msg)?;
        let folder = folder.clone();
        spawn_blocking(move || folder.mark_sent(day, &rows)).await?
    }

    async fn read_epoch(&mut self) -> Result<u64> {
        let offered = fastrand::u64(..).to_string();
        let claim = SharedEntry { name: "epoch", value: offered.as_bytes(), ttl: 10 * KEPT_ON_STORE, is_claim: true };
        let map = self.session.shared_map("usage", &[claim]).await.map_err(anyhow::Error::msg)?;
        Ok(String::from_utf8_lossy(map.get("epoch").map_or(&[], Vec::as_slice)).parse()?)
    }

    /// Redis lets its tables expire, but Consul does not.
    async fn delete_old_days(&mut self, limit: &str) -> Result<()> {
        const DAYS_LOOKED_BACK: u32 = 60;
        let today = Day::today();
        if self.last_cleaned != Some(today) {
            let old =
                (1..=DAYS_LOOKED_BACK).map(|days| table_name(limit, Day(today.0.saturating_sub(DAYS_KEPT + days))));
            self.session.delete_expired_tables(&old.collect::<Vec<_>>()).await.map_err(anyhow::Error::msg)?;
            self.last_cleaned = Some(today);
        }
        Ok(())
    }
}
