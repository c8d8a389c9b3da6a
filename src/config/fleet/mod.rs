//! `fleet`.

mod alerts;

pub use alerts::Receiver;
pub(super) use alerts::ReceiverKeys;

use super::scope::StoreName;
use super::syntax::{As, Deserialize, Field, JsonSchema, Section};

/// # Fleet
///
/// Gateways that use the same store see each other, and an override made on one reaches all. Anyone who can write to
/// that store can change their rules.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
pub struct Fleet {
    /// The store that the gateways share.
    #[serde(with = "As::<StoreName>")]
    pub store: String,
    /// The stores that hold locks. A gateway has a lock when most of them agree (Redlock). Locks pick the gateway that
    /// runs `single_probe` and `auto_tune`. By default `store` holds them.
    #[serde(with = "As::<Vec<StoreName>>")]
    pub locks: Vec<String>,
    /// This gateway's name on the dashboard. The default is its host name.
    #[serde(with = "As::<Option<String>>")]
    pub name: Option<String>,
}

impl Section for Fleet {
    type Value = Self;

    fn validate(mut self, _: &Field) -> Option<Self::Value> {
        self.locks.sort();
        self.locks.dedup();
        if self.locks.is_empty() {
            self.locks.push(self.store.clone());
        }
        Some(self)
    }
}
