//! Named locks that expire. With several independent stores this is Redlock: a lock is held if a majority granted it.
//! It is valid for its lifetime, minus the time taken to acquire it and a margin for clock drift.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;

use crate::base::clock;
use crate::features::store::request::{SharedEntry, SharedMap};
use crate::features::store::{GATEWAY_ID, Session, Store};
use crate::policy::{Micros, SECOND};

const LIFE: Micros = 3 * SECOND;
const DRIFT: Micros = LIFE / 50;
/// A lock's holder writes this value to tell the other gateways that they need not wait.
const OPEN_TO_ALL: &[u8] = b"open";

pub struct Locks(Vec<(Arc<Store>, Session)>);

impl Locks {
    pub fn on<'a>(stores: impl Iterator<Item = &'a Arc<Store>>) -> Self {
        Self(stores.map(|store| (store.clone(), store.session())).collect())
    }

    /// Acquires or renews each of `names`, and returns the expiry of those that this gateway may act on. While most
    /// stores are down, all are granted, so that a lock never causes an outage.
    pub async fn claim(&mut self, names: &[String]) -> BTreeMap<String, Micros> {
        let (until, majority) = (clock::now() + LIFE - DRIFT, self.0.len() / 2 + 1);
        let maps = self.write(names, GATEWAY_ID.as_bytes(), LIFE, true).await;
        let votes = |name: &String, holder: &[u8]| {
            maps.iter().filter(|map| map.get(name).is_some_and(|own| own == holder)).count()
        };
        let may_act = |name: &&String| {
            maps.len() < majority || votes(name, GATEWAY_ID.as_bytes()) >= majority || votes(name, OPEN_TO_ALL) > 0
        };
        let (won, lost): (Vec<&String>, Vec<&String>) = names.iter().partition(may_act);
        // Release locks that were granted by only a minority. Otherwise nobody could win until they expire.
        let split: Vec<String> =
            lost.into_iter().filter(|name| votes(name, GATEWAY_ID.as_bytes()) > 0).cloned().collect();
        self.write(&split, GATEWAY_ID.as_bytes(), 0, true).await;
        won.into_iter().map(|name| (name.clone(), until)).collect()
    }

    pub async fn open_to_all(&mut self, names: &[String]) {
        self.write(names, OPEN_TO_ALL, LIFE, false).await;
    }

    /// Writes to every store, and returns the shared map of each that answered.
    async fn write(&mut self, names: &[String], value: &[u8], ttl: Micros, is_claim: bool) -> Vec<SharedMap> {
        let entries: Vec<SharedEntry> = names.iter().map(|name| SharedEntry { name, value, ttl, is_claim }).collect();
        let asked = self.0.iter_mut().filter(|(store, _)| store.is_up() && !entries.is_empty());
        join_all(asked.map(|(_, session)| session.shared_map("locks", &entries))).await.into_iter().flatten().collect()
    }
}
