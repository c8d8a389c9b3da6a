//! Saves the counters of long limits in `state_dir`, and restores them at the next start.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::{Gateway, Snapshot};
use crate::base::clock;
use crate::features::store::memory::journal::{INTERVAL, Journal, SavedCounters};
use crate::features::store::memory::{Block, NamedTable, Table};
use crate::policy::limiter::Rule;
use crate::policy::{Micros, SECOND};
use crate::telemetry::events::{self, Kind};
use crate::telemetry::metrics::METRICS;

/// After a failure every counter is written again, which is too much to try each second.
const RETRY_AFTER: Micros = 10 * SECOND;

pub(super) struct QuotaSaver {
    gateway: Arc<Gateway>,
    state: Mutex<State>,
}

struct State {
    journal: Journal,
    /// The address and the rule of each table in the journal. A change to these makes it write all counters again.
    contents: Option<Vec<(usize, Rule)>>,
    is_paused: bool,
    /// When the last save failed, if it did.
    failed_at: Option<Micros>,
}

impl QuotaSaver {
    pub fn new(gateway: &Arc<Gateway>, state_dir: &Path) -> Arc<Self> {
        let state = State { journal: Journal::new(state_dir), contents: None, is_paused: false, failed_at: None };
        Arc::new(Self { gateway: gateway.clone(), state: Mutex::new(state) })
    }

    pub async fn save_regularly(self: Arc<Self>) {
        loop {
            let saver = self.clone();
            let save = move || {
                let mut state = saver.state.lock();
                if state.failed_at.is_none_or(|time| clock::now() >= time + RETRY_AFTER) {
                    state.save(&saver.gateway);
                }
            };
            _ = spawn_blocking(save).await;
            clock::sleep(INTERVAL).await;
        }
    }

    /// Saves once more, and then leaves the tables and the files alone. This blocks.
    pub fn pause(&self) {
        let mut state = self.state.lock();
        state.save(&self.gateway);
        state.is_paused = true;
    }

    pub fn resume(&self) {
        let mut state = self.state.lock();
        (state.is_paused, state.contents) = (false, None);
    }
}

impl State {
    fn save(&mut self, gateway: &Gateway) {
        if self.is_paused {
            return;
        }
        let (rules, tables): (Vec<_>, Vec<_>) = long_tables(&gateway.snapshot.load()).unzip();
        let contents = Some(tables.iter().map(|named| Arc::as_ptr(&named.table).addr()).zip(rules).collect());
        let has_tables = !tables.is_empty();
        if self.contents != contents {
            self.journal.set_tables(tables);
            self.contents = contents;
        }
        let saved = self.journal.save();
        if has_tables {
            METRICS.quota_saves.with_label_values(&["success"]).inc_by(saved.is_ok().into());
            METRICS.quota_saves.with_label_values(&["failure"]).inc_by(saved.is_err().into());
        }
        match (std::mem::replace(&mut self.failed_at, saved.is_err().then(clock::now)), saved) {
            (None, Err(why)) => {
                let message =
                    format!("quotas in memory will not outlast a restart: cannot write to `state_dir`: {why}");
                events::trouble(Kind::RateLimit, "state_dir", message);
            }
            (Some(_), Ok(())) => events::notice(Kind::RateLimit, "state_dir", "quotas are saved again".to_owned()),
            _ => {}
        }
    }
}

pub(super) fn has_any(snapshot: &Snapshot) -> bool {
    long_tables(snapshot).next().is_some()
}

fn long_tables(snapshot: &Snapshot) -> impl Iterator<Item = (Rule, NamedTable)> {
    let limits = snapshot.components.limits.values().filter(|limit| limit.is_saved());
    limits.flat_map(|limit| limit.tables_in_memory()).map(|(tier, table)| (tier.rule, table))
}

pub(super) async fn restore(gateway: &Arc<Gateway>, saved: SavedCounters) -> anyhow::Result<()> {
    let (gateway, mut tables) = (gateway.clone(), TablesById::default());
    for file in spawn_blocking(move || saved.read(|block| tables.restore(&gateway, block))).await? {
        let message = format!(
            "{} is damaged; going on with the counters that are intact, so some callers may get quota back",
            file.display()
        );
        events::trouble(Kind::RateLimit, "state_dir", message);
    }
    Ok(())
}

/// The current snapshot's tables in memory.
#[derive(Default)]
pub(super) struct TablesById {
    generation: u64,
    tables: HashMap<u64, Arc<Table>>,
}

impl TablesById {
    pub fn get(&mut self, gateway: &Gateway, id: u64) -> Option<&Table> {
        let snapshot = gateway.snapshot.load();
        if self.generation != snapshot.generation {
            let tables = snapshot.components.limits.values().flat_map(|limit| limit.tables_in_memory());
            self.tables = tables.map(|(_, NamedTable { id, table })| (id, table)).collect();
            self.generation = snapshot.generation;
        }
        self.tables.get(&id).map(Arc::as_ref)
    }

    /// The block of a limit that is no longer in the config is dropped.
    pub fn restore(&mut self, gateway: &Gateway, block: Block) {
        if let Some(table) = self.get(gateway, block.table) {
            table.restore(block);
        }
    }
}
