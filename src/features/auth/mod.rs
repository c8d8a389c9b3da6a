//! Finds out who the caller is.

pub mod jwt;
