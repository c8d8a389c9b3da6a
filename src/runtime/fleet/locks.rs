//! Leases on names. With several independent stores this is Redlock: a lease is held if most of them granted it, for
//! its lifetime less the time that asking took and a margin for their clocks.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;

use crate::base::clock;
use crate::features::store::request::{SharedEntry, SharedMap};
use crate::features::store::{GATEWAY_ID, Session, Store};
use crate::policy::{Micros, SECOND};

const LIFE: Micros = 3 * SECOND;
const DRIFT: Micros = LIFE / 50;
/// Stands in a lock's place when whoever held it has found that nobody need wait.
const OPEN_TO_ALL: &[u8] = b"open";

pub struct Locks(Vec<(Arc<Store>, Session)>);

impl Locks {
    pub fn on<'a>(stores: impl Iterator<Item = &'a Arc<Store>>) -> Self {
        Self(stores.map(|store| (store.clone(), store.session())).collect())
    }

    /// Takes or renews each of `names`. Gives, for those that this gateway may act on, the time until which it may.
    /// That is all of them while most stores are down: a lock must not be the reason for an outage.
    pub async fn claim(&mut self, names: &[String]) -> BTreeMap<String, Micros> {
        let (until, majority) = (clock::now() + LIFE - DRIFT, self.0.len() / 2 + 1);
        let boards = self.post(names, GATEWAY_ID.as_bytes(), LIFE, true).await;
        let votes = |name: &String, holder: &[u8]| {
            boards.iter().filter(|board| board.get(name).is_some_and(|own| own == holder)).count()
        };
        let may_act = |name: &&String| {
            boards.len() < majority || votes(name, GATEWAY_ID.as_bytes()) >= majority || votes(name, OPEN_TO_ALL) > 0
        };
        let (won, lost): (Vec<&String>, Vec<&String>) = names.iter().partition(may_act);
        // A split vote is given back, or nobody could win until it expires.
        let split: Vec<String> =
            lost.into_iter().filter(|name| votes(name, GATEWAY_ID.as_bytes()) > 0).cloned().collect();
        self.post(&split, GATEWAY_ID.as_bytes(), 0, true).await;
        won.into_iter().map(|name| (name.clone(), until)).collect()
    }

    pub async fn open_to_all(&mut self, names: &[String]) {
        self.post(names, OPEN_TO_ALL, LIFE, false).await;
    }

    /// The boards of the stores that answered.
    async fn post(&mut self, names: &[String], value: &[u8], ttl: Micros, is_claim: bool) -> Vec<SharedMap> {
        let posts: Vec<SharedEntry> = names.iter().map(|name| SharedEntry { name, value, ttl, is_claim }).collect();
        let asked = self.0.iter_mut().filter(|(store, _)| store.is_up() && !posts.is_empty());
        join_all(asked.map(|(_, session)| session.board("locks", &posts))).await.into_iter().flatten().collect()
    }
}
