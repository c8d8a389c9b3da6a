//! Where rate limit counters live: in memory, or in a store that gateways share.

mod batcher;
pub mod consul;
pub mod memory;
mod redis;
pub mod request;
mod resets;
mod session;
mod shared;

pub use resets::ResetTimes;
pub use session::Session;
pub use shared::{GATEWAY_ID, Store};
