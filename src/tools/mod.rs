//! What the commands other than `run` do.

#[cfg(feature = "analysis")]
pub mod analysis;
pub mod demo;
#[cfg(feature = "analysis")]
pub mod import;
