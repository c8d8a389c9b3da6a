//! Publishes which resources have queued writes on this gateway, and reads the same from the other gateways.

use crate::base::clock;
use crate::features::fallback::queue::Queue;
use crate::features::fallback::queue::peers::{SUMMARY_LIFE, Summary};
use crate::features::store::Session;
use crate::features::store::request::SharedEntry;
use crate::policy::{MILLISECOND, Micros};
use crate::runtime::Gateway;
use crate::telemetry::events::{self, Kind};

const TICK: Micros = 100 * MILLISECOND;

/// This gateway's entry in the shared map.
#[derive(Default)]
struct PublishedSummary {
    value: Vec<u8>,
    revision: u64,
    is_cut_short: bool,
    /// When it must be written again.
    due: Micros,
}

pub(super) async fn share(gateway: &Gateway, queue: &Queue) {
    let (mut entry, mut connected) = (PublishedSummary::default(), None);
    loop {
        let snapshot = gateway.snapshot.load_full();
        let store = snapshot.config.fleet.as_ref().and_then(|fleet| snapshot.components.stores.get(&fleet.store));
        connected.take_if(|(known, _)| store.is_none_or(|store| !std::sync::Arc::ptr_eq(known, store)));
        match store {
            Some(store) if store.is_up() => {
                let (_, session) = connected.get_or_insert_with(|| (store.clone(), store.session()));
                entry.refresh(queue);
                exchange(gateway, queue, &mut entry, session).await;
            }
            Some(_) => {}
            None => queue.peers.hear(Summary::default(), false),
        }
        drop(snapshot);
        clock::sleep(TICK).await;
    }
}

impl PublishedSummary {
    fn refresh(&mut self, queue: &Queue) {
        let revision = queue.revision();
        if revision == self.revision {
            return;
        }
        let Ok((summary, is_whole)) = queue.summary() else { return };
        if !is_whole && !self.is_cut_short {
            let message = "the queue holds writes to more resources than it can tell the fleet of; \
                           for the rest, writes through other gateways do not wait for them";
            events::trouble(Kind::Queue, "fleet", message.to_owned());
        }
        let value = summary.encode();
        let due = if value == self.value { self.due } else { 0 };
        *self = Self { value, revision, is_cut_short: !is_whole, due };
    }
}

async fn exchange(gateway: &Gateway, queue: &Queue, entry: &mut PublishedSummary, session: &mut Session) {
    let now = clock::now();
    let own = SharedEntry { name: &queue.id, value: &entry.value, ttl: SUMMARY_LIFE, is_claim: false };
    let entries: Vec<SharedEntry> = (now >= entry.due).then_some(own).into_iter().collect();
    let Ok(mut map) = session.shared_map("backlogs", &entries).await else { return };
    if map.remove(&queue.id).as_ref() != Some(&entry.value) {
        // The store has lost it.
        entry.due = 0;
    } else if !entries.is_empty() {
        entry.due = now + SUMMARY_LIFE / 10;
    }
    let mut others = Summary::default();
    for value in map.values() {
        others.add_encoded(value);
    }
    queue.peers.hear(others, gateway.fleet.lock().members.len() > 1);
}
