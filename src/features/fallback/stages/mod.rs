//! The stages that give a lesser answer when the full one cannot be had.

mod backlog;
mod degrade;
mod enqueue;
mod parts;
mod stale;
mod steps;

pub use backlog::Backlog;
pub use degrade::Degrade;
pub use enqueue::Enqueue;
pub use parts::{Part, Parts};
pub use stale::StaleStep;
pub use steps::{Fallback, FallbackAction, Step};
