//! What a route does when its upstream cannot answer.

pub mod filters;
pub mod flag;
pub mod queue;
pub mod stages;
pub mod stale;
pub mod tickets;
