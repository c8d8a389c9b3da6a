//! The hosts' records in a fleet's store. Each host has a shared map with its record, and a lock that the gateway that
//! orders holds. One round trip takes the lock and reads the record, so nobody orders what another has just obtained.

use std::cell::Cell;

use tokio::sync::Mutex;

use super::record::{FORMAT, Record};
use super::wall_clock;
use crate::base::clock;
use crate::features::store::request::{SharedEntry, SharedMap};
use crate::features::store::{GATEWAY_ID, Session, Store};
use crate::policy::{DAY, Micros, SECOND};

const RECORD: &str = "record";
const LOCK: &str = "lock";
/// If a gateway dies while it orders, another takes over after this long.
const LOCK_LIFETIME: Micros = 15 * SECOND;

pub struct SharedRecords {
    authority_id: String,
    for_records: Mutex<Session>,
    /// A lock must not run out while its renewal waits behind the other hosts' records.
    for_locks: Mutex<Session>,
    down_since: Cell<Option<Micros>>,
}

pub struct Claim {
    pub is_won: bool,
    pub record: Record,
}

impl SharedRecords {
    pub fn new(store: &Store, authority_id: String) -> Self {
        let (for_records, for_locks) = (store.session().into(), store.session().into());
        Self { authority_id, for_records, for_locks, down_since: Cell::default() }
    }

    /// How long every call has failed.
    pub fn outage(&self) -> Option<Micros> {
        self.down_since.get().map(|since| clock::now() - since)
    }

    /// Returns the store's record, and replaces it if `own` is newer. This also restores what the store has lost.
    pub async fn exchange(&self, host: &str, own: &Record) -> Option<Record> {
        let shared = record_in(&self.call(&self.for_records, host, &[]).await?);
        if own.is_newer_than(&shared) {
            let ttl = own.dates().map_or(0, |dates| dates.not_after.saturating_sub(wall_clock())) + 2 * DAY;
            let entry = SharedEntry { name: RECORD, value: &serde_json::to_vec(own).ok()?, ttl, is_claim: false };
            self.call(&self.for_records, host, &[entry]).await?;
        }
        Some(shared)
    }

    /// Takes or renews the host's lock, unless another gateway has it. `None` if the store is down.
    pub async fn claim(&self, host: &str) -> Option<Claim> {
        let map = self.call(&self.for_locks, host, &[lock(LOCK_LIFETIME)]).await?;
        let is_won = map.get(LOCK).is_some_and(|holder| holder == GATEWAY_ID.as_bytes());
        Some(Claim { is_won, record: record_in(&map) })
    }

    /// Renews the host's lock until this is dropped.
    pub async fn hold(&self, host: &str) -> ! {
        loop {
            clock::sleep(LOCK_LIFETIME / 5).await;
            self.claim(host).await;
        }
    }

    pub async fn release(&self, host: &str) {
        self.call(&self.for_locks, host, &[lock(0)]).await;
    }

    async fn call(&self, session: &Mutex<Session>, host: &str, entries: &[SharedEntry<'_>]) -> Option<SharedMap> {
        let name = format!("acme-{FORMAT}-{}-{host}", self.authority_id);
        let map = session.lock().await.shared_map(&name, entries).await.ok();
        self.down_since.set(map.is_none().then(|| self.down_since.get().unwrap_or_else(clock::now)));
        map
    }
}

fn lock(ttl: Micros) -> SharedEntry<'static> {
    SharedEntry { name: LOCK, value: GATEWAY_ID.as_bytes(), ttl, is_claim: true }
}

fn record_in(map: &SharedMap) -> Record {
    map.get(RECORD).and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default()
}
