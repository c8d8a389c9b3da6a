//! `stale_cache`.

use crate::base::system::MEMORY_LIMIT;
use crate::config::syntax::{As, Deserialize, Field, JsonSchema, Section};
use crate::config::values::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StaleCache {
    pub max_size: u64,
    pub max_entry_size: u64,
}

/// # Stale cache
///
/// The copies that `stale` steps serve are kept in memory.
#[derive(Deserialize, JsonSchema)]
pub(in crate::config) struct StaleCacheKeys {
    /// The memory for all copies together. The default is 128 MiB, or an eighth of the gateway's memory if that is
    /// less.
    #[serde(with = "As::<Option<Size>>")]
    max_size: Option<u64>,
    /// The largest response that is kept. It can be at most half of `max_size`. The default is 1 MiB, or that half if
    /// it is less.
    #[serde(with = "As::<Option<Size>>")]
    max_entry_size: Option<u64>,
}

impl Section for StaleCacheKeys {
    type Value = StaleCache;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let max_size = self.max_size.unwrap_or((*MEMORY_LIMIT / 8).min(128 << 20));
        let max_entry_size = self.max_entry_size.unwrap_or((max_size / 2).min(1 << 20));
        if max_entry_size > max_size / 2 {
            return field.error("`max_entry_size` can be half of `max_size` at most");
        }
        Some(StaleCache { max_size, max_entry_size })
    }
}
