//! Sockets, and the limits on what connections may use.

pub mod pressure;
pub mod rpc;
pub mod socket;
