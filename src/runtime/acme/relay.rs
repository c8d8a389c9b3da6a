//! Lets any gateway of a fleet answer a challenge. The gateway that orders writes the challenge to the store, and waits
//! until the others have written that they answer it. A client's request never causes a call to the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::clock;
use crate::config::tls::acme::{Answering, Challenge};
use crate::features::store::request::{SharedEntry, SharedMap};
use crate::features::store::{GATEWAY_ID, Session, Store};
use crate::policy::{MILLISECOND, MINUTE, Micros, SECOND};

/// The number is the version of the entries' format.
const MAP: &str = "acme-1-challenges";
/// The start of the name of a challenge, which ends in its token.
const CHALLENGE: &str = "challenge:";
/// The start of the name of a gateway's list of the challenges that it answers.
const RECEIPT: &str = "receipt:";
const POLL_INTERVAL: Micros = 250 * MILLISECOND;
const CHALLENGE_LIFETIME: Micros = 3 * MINUTE;
/// A gateway that uses the store only for rate limits sends no receipt.
const LONGEST_WAIT: Micros = 5 * SECOND;

pub struct Relay {
    store: Arc<Store>,
    session: tokio::sync::Mutex<Session>,
}

impl Relay {
    pub fn new(store: Arc<Store>) -> Self {
        Self { session: store.session().into(), store }
    }

    /// Returns when every gateway answers the challenge, or when waiting for that has taken too long.
    pub async fn announce(&self, challenge: &Challenge) {
        let (name, value) =
            (format!("{CHALLENGE}{}", challenge.token), serde_json::to_vec(challenge).unwrap_or_default());
        let entry = [SharedEntry { name: &name, value: &value, ttl: CHALLENGE_LIFETIME, is_claim: false }];
        let has_it = |(key, list): &(&String, &Vec<u8>)| {
            key.starts_with(RECEIPT) && serde_json::from_slice(list).is_ok_and(|list: Vec<String>| list.contains(&name))
        };
        let until_all_answer = async {
            while self.call(&entry).await.is_none() {
                clock::sleep(POLL_INTERVAL).await;
            }
            loop {
                clock::sleep(POLL_INTERVAL).await;
                if self.call(&[]).await.is_some_and(|map| map.iter().filter(has_it).count() >= self.store.gateways()) {
                    return;
                }
            }
        };
        clock::within(LONGEST_WAIT, until_all_answer).await;
    }

    /// Ends a challenge that `announce` has made known.
    pub async fn withdraw(&self, challenge: &Challenge) {
        let name = format!("{CHALLENGE}{}", challenge.token);
        self.call(&[SharedEntry { name: &name, value: b"", ttl: 0, is_claim: false }]).await;
    }

    pub async fn answer_for_others(&self) {
        let (mut answering, own_receipt) = (BTreeMap::<String, Answering>::new(), format!("{RECEIPT}{}", *GATEWAY_ID));
        loop {
            if let Some(map) = self.call(&[]).await {
                answering.retain(|name, _| map.contains_key(name));
                for (name, json) in map.into_iter().filter(|(name, _)| name.starts_with(CHALLENGE)) {
                    if !answering.contains_key(&name) {
                        answering.extend(start_answering(&json).map(|started| (name, started)));
                    }
                }
                if !answering.is_empty() {
                    let value = serde_json::to_vec(&Vec::from_iter(answering.keys())).unwrap_or_default();
                    let receipt = SharedEntry { name: &own_receipt, value: &value, ttl: LONGEST_WAIT, is_claim: false };
                    self.call(&[receipt]).await;
                }
            }
            clock::sleep(POLL_INTERVAL).await;
        }
    }

    async fn call(&self, entries: &[SharedEntry<'_>]) -> Option<SharedMap> {
        self.session.lock().await.shared_map(MAP, entries).await.ok()
    }
}

fn start_answering(json: &[u8]) -> Option<Answering> {
    serde_json::from_slice::<Challenge>(json).ok()?.start_answering().ok()
}
