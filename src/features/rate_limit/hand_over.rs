//! What a limit passes on to the next process: its counters in memory, and how warm it is.

use super::{Limit, Tier};
use crate::features::store::memory::{KeyHash, NamedTable};
use crate::policy::Micros;

impl Limit {
    /// The tiers that count in memory. A table's ID stays the same for as long as a reload would keep the table.
    pub fn tables_in_memory(&self) -> impl Iterator<Item = (&Tier, NamedTable)> {
        self.all_tiers().filter(|tier| tier.shared.is_none()).map(|tier| {
            let key: Vec<String> = self.config.key.iter().map(ToString::to_string).collect();
            // It is hashed, because a tier's name may be a credential.
            let name = serde_json::json!([self.name, key, tier.name]).to_string();
            (tier, NamedTable { id: KeyHash::of(name.as_bytes()).0, table: tier.table.clone() })
        })
    }

    /// Whether its counters are saved in `state_dir`.
    pub fn is_saved(&self) -> bool {
        self.all_tiers().any(|tier| tier.shared.is_none() && tier.rule.outlasts_restart())
    }

    /// For how long a limit with `warm_up` has had traffic without a pause.
    pub fn warm_for(&self, now: Micros) -> Option<Micros> {
        self.warm_up.as_ref()?.lock().warm_for(now)
    }

    pub fn set_warm_for(&self, length: Micros, now: Micros) {
        if let Some(warm_up) = &self.warm_up {
            warm_up.lock().set_warm_for(length, now);
        }
    }
}
