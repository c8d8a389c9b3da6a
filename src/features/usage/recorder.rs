//! The use of one limit that is not on disk yet.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Day, Folder, OTHERS, Totals};

/// Only a disk that cannot be written lets this many callers gather.
const MAX_WAITING_CALLERS: usize = 500_000;

/// They outlast their limits, because a request may end after a reload has removed its limit.
static RECORDERS: Mutex<BTreeMap<String, Arc<Recorder>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
pub struct Recorder {
    pub limit: String,
    waiting: Mutex<BTreeMap<Day, HashMap<String, Totals>>>,
    /// Held during a save, so that a report which saves first has seen everything.
    saving: tokio::sync::Mutex<()>,
    /// The days that were saved since the uploader last looked.
    pub(super) changed_days: Mutex<std::collections::BTreeSet<Day>>,
}

impl Recorder {
    pub fn of(limit: &str) -> Arc<Self> {
        let new = || Arc::new(Self { limit: limit.to_owned(), ..Self::default() });
        RECORDERS.lock().entry(limit.to_owned()).or_insert_with(new).clone()
    }

    pub fn all() -> Vec<Arc<Self>> {
        RECORDERS.lock().values().cloned().collect()
    }

    pub fn add(&self, caller: &str, totals: Totals) {
        self.add_on(Day::today(), caller, totals);
    }

    fn add_on(&self, day: Day, caller: &str, totals: Totals) {
        let mut waiting = self.waiting.lock();
        let callers = waiting.entry(day).or_default();
        match callers.get_mut(caller) {
            Some(known) => *known += totals,
            None => {
                let name = if callers.len() < MAX_WAITING_CALLERS { caller } else { OTHERS };
                *callers.entry(name.to_owned()).or_default() += totals;
            }
        }
    }

    /// What cannot be written stays in memory for the next time.
    pub async fn save(self: &Arc<Self>, state_dir: &Path) -> anyhow::Result<()> {
        let _saving = self.saving.lock().await;
        let (waiting, mut result) = (std::mem::take(&mut *self.waiting.lock()), Ok(()));
        for (day, callers) in waiting {
            let (recorder, folder) = (self.clone(), Folder::new(state_dir, &self.limit));
            // This runs to its end even if the caller stops waiting.
            let saving = tokio::task::spawn_blocking(move || {
                let saved = folder.add(day, &callers);
                for (caller, totals) in callers.iter().filter(|_| saved.is_err()) {
                    recorder.add_on(day, caller, *totals);
                }
                recorder.changed_days.lock().insert(day);
                saved
            });
            result = result.and(saving.await.unwrap_or_else(|panic| Err(panic.into())));
        }
        result
    }
}
