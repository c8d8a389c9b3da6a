//! Saves each limit's usage every second, and copies it to the limit's store.

use std::sync::Arc;

use super::{Gateway, Snapshot};
use crate::base::clock;
use crate::config::stores::Store;
use crate::features::usage::{Recorder, Uploader};
use crate::policy::{Micros, SECOND};
use crate::telemetry::events::{self, Kind};

const INTERVAL: Micros = SECOND;
/// How long a gateway that is stopping tries to reach a store.
const LAST_UPLOAD_TIMEOUT: Micros = 5 * SECOND;

/// Reports a failure when it begins and when it ends.
fn report(limit: &str, what: &str, result: anyhow::Result<()>, is_failing: &mut bool) {
    match (std::mem::replace(is_failing, result.is_err()), result) {
        (false, Err(why)) => {
            events::trouble(Kind::Usage, limit, format!("the usage of {limit} cannot be {what}: {why:#}"))
        }
        (true, Ok(())) => events::notice(Kind::Usage, limit, format!("the usage of {limit} is being {what} again")),
        _ => {}
    }
}

pub(super) async fn keep_saving(gateway: Arc<Gateway>) {
    let mut is_failing = std::collections::HashMap::<String, bool>::new();
    loop {
        clock::sleep(INTERVAL).await;
        for recorder in Recorder::all() {
            let saved = recorder.save(&gateway.snapshot.load_full().config.state_dir).await;
            report(&recorder.limit, "saved", saved, is_failing.entry(recorder.limit.clone()).or_default());
        }
    }
}

/// Each limit whose usage is shared, with its store.
pub(super) fn shared(snapshot: &Snapshot) -> Vec<(String, String, Store)> {
    let config = &snapshot.config;
    let recorded = config.rate_limits.iter().filter(|(_, limit)| limit.usage);
    let with_store = |name: &String| {
        config.usage_store(name).map(|store| (name.clone(), store.clone(), (*config.stores[store]).clone()))
    };
    recorded.filter_map(|(name, _)| with_store(name)).collect()
}

pub(super) async fn keep_uploading(gateway: Arc<Gateway>, (limit, store, _): (String, String, Store)) {
    let mut uploader = Uploader::new(gateway.snapshot.load().components.stores[&store].session());
    let (recorder, mut is_failing) = (Recorder::of(&limit), false);
    loop {
        clock::sleep(INTERVAL).await;
        let uploaded = uploader.upload(&recorder, &gateway.snapshot.load_full().config.state_dir).await;
        report(&limit, "shared", uploaded, &mut is_failing);
    }
}

impl Gateway {
    /// Call this once the last request has ended.
    pub async fn flush_usage(&self) {
        let snapshot = self.snapshot.load_full();
        let state_dir = &snapshot.config.state_dir;
        for recorder in Recorder::all() {
            report(&recorder.limit, "saved", recorder.save(state_dir).await, &mut false);
        }
        let upload = async {
            for (limit, store, _) in shared(&snapshot) {
                let mut uploader = Uploader::new(snapshot.components.stores[&store].session());
                report(&limit, "shared", uploader.upload(&Recorder::of(&limit), state_dir).await, &mut false);
            }
        };
        clock::within(LAST_UPLOAD_TIMEOUT, upload).await;
    }
}
