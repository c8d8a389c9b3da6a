//! The stages that limit a caller.

mod in_flight;
mod rate_limits;

pub use in_flight::InFlight;
pub use rate_limits::RateLimits;
