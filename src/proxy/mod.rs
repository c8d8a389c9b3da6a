//! Takes a request through its phases:
//!
//! ```text
//! router → request filters → guard stack → response filters → completion record
//! ```
//!
//! `frontend.rs` runs the phases, `filters.rs` lists the filters, and `guards.rs` assembles the guard stack.

mod admission;
mod completion;
pub mod decision;
mod error_page;
mod filters;
mod frontend;
mod guards;
mod reason;
mod redelivery;
mod route;

pub use completion::OpenRecord;
pub use frontend::{Frontend, Handled};
pub use redelivery::Attempted;
pub use route::Route;
