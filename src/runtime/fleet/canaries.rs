//! Makes each canary one across the fleet. A gateway writes only its own record, and reads everybody's, so no write
//! can undo another.

use std::collections::BTreeMap;

use crate::base::clock;
use crate::features::release::Record;
use crate::features::store::Session;
use crate::features::store::request::{SharedEntry, SharedMap};
use crate::policy::balance::stable_hash;
use crate::policy::{MINUTE, Micros};
use crate::runtime::Gateway;

/// The number is the format of the records.
const MAP: &str = "canaries-1";
/// Long enough for a whole fleet to be replaced, and short enough that a later release does not inherit a verdict.
const LIFETIME: Micros = 10 * MINUTE;
const RENEW_EVERY: Micros = MINUTE;

#[derive(Default)]
pub struct Sharing {
    /// The map as it was last read. A record that has not changed is written again only to renew it.
    shared: SharedMap,
    renewed_at: Micros,
}

impl Sharing {
    pub async fn exchange(&mut self, gateway: &Gateway, session: &mut Session) -> Option<()> {
        let (snapshot, now) = (gateway.snapshot.load_full(), clock::now());
        let releases = &snapshot.components.releases;
        releases.canaries().next()?;
        let must_renew = now >= self.renewed_at + RENEW_EVERY;
        let mut news = Vec::new();
        for (route, canary) in releases.canaries() {
            let record = canary.record();
            let name = format!("{}-{:016x}", record.source, stable_hash(route.as_bytes()));
            let value = serde_json::to_vec(&record).ok()?;
            if must_renew || self.shared.get(&name) != Some(&value) {
                news.push((name, value));
            }
        }
        let entries: Vec<SharedEntry> =
            news.iter().map(|(name, value)| SharedEntry { name, value, ttl: LIFETIME, is_claim: false }).collect();
        self.shared = session.shared_map(MAP, &entries).await.ok()?;
        if must_renew {
            self.renewed_at = now;
        }
        let mut by_route = BTreeMap::<String, Vec<Record>>::new();
        for record in self.shared.values().filter_map(|json| serde_json::from_slice::<Record>(json).ok()) {
            by_route.entry(record.route.clone()).or_default().push(record);
        }
        for (route, canary) in releases.canaries() {
            canary.merge(&by_route.remove(route).unwrap_or_default());
        }
        Some(())
    }
}
