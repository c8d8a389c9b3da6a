//! The decisions, as pure state machines. Time and randomness come in as arguments, so that tests run days in
//! microseconds and every store can be held to the same answers.

pub mod auto_thresholds;
pub mod auto_tune;
pub mod balance;
pub mod breaker;
pub mod concurrency;
pub mod endpoint;
pub mod forecast;
pub mod lease;
pub mod limiter;
pub mod load_scale;
pub mod metering;
pub mod outlier;
pub mod rate;
pub mod release;
pub mod renewal;
pub mod retry;
mod rolling;
pub mod sampling;
pub mod warm_up;

/// Microseconds: a length of time, or a moment counted from the Unix epoch.
pub type Micros = u64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;
pub const MINUTE: Micros = 60 * SECOND;
pub const HOUR: Micros = 60 * MINUTE;
pub const DAY: Micros = 24 * HOUR;
