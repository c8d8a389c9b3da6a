//! What a route can do to a request. Each feature has one folder.

pub mod auth;
pub mod fallback;
pub mod rate_limit;
pub mod store;
