//! What a route can do to a request. Each feature has one folder.

pub mod auth;
pub mod cache;
pub mod compress;
pub mod cors;
pub mod fallback;
pub mod forward;
pub mod headers;
pub mod https;
pub mod metering;
pub mod phases;
pub mod rate_limit;
pub mod release;
pub mod resilience;
pub mod store;
pub mod traces;
pub mod usage;
