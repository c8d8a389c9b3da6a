//! What a route does when its upstream cannot answer.

pub mod flag;
pub mod queue;
pub mod stale;
