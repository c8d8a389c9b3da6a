//! Tidegate, an API gateway that keeps services standing when traffic surges or a dependency fails.
//!
//! The library exists for the binary, its tests and its benchmarks, and promises no stable interface.
//! `docs/architecture.md` says what each module is for and which may import which.

pub mod admin;
pub mod base;
pub mod cli;
pub mod config;
pub mod features;
pub mod http;
pub mod net;
pub mod policy;
pub mod providers;
pub mod proxy;
pub mod runtime;
pub mod telemetry;
pub mod tools;
pub mod upstream;
