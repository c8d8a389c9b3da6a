//! Splits, canaries and mirrors.
//!
//! A route with sides has one guard stack for each, and a [`Splitter`] picks among them. In each stack, the [`Observe`]
//! stage tells the side's figures, the canary and the mirror how each request ended.

mod canary;
mod figures;
mod mirror;
mod observe;
mod registry;
mod split;

pub use canary::{Canary, CanaryStatus, Record, percent};
pub use figures::Figures;
pub use mirror::{Mirror, MirrorFigures};
pub use observe::Observe;
pub use registry::{Releases, RouteRelease};
pub use split::{Splitter, weights};
