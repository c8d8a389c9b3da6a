//! Splits, canaries and mirrors.
//!
//! A route with sides has one guard stack for each, and a [`Splitter`] picks among them. In each stack, the [`Observe`]
//! stage tells the side's figures, the canary and the mirror how each request ended.

mod mirror;
mod observe;
mod split;
pub mod state;

pub use mirror::Mirror;
pub use observe::Observe;
pub use split::{Splitter, weights};
pub use state::{Canary, CanaryStatus, Figures, Record, Releases, percent};
