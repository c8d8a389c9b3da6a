//! What a route serves when its upstream cannot: `fallback` steps, optional `parts`, and the `stale_cache`.

mod fallback;
mod parts;
mod stale_cache;

pub(super) use fallback::Steps;
pub use fallback::{Queue, Stale, Step};
pub use parts::Part;
pub(super) use parts::Parts;
pub use stale_cache::StaleCache;
pub(super) use stale_cache::StaleCacheKeys;
