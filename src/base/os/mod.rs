//! The calls that differ between Linux and other Unix systems, such as macOS. No other code tests for the system.
//!
//! Each of the two modules offers the same items.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod portable;

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(not(target_os = "linux"))]
pub use portable::*;
