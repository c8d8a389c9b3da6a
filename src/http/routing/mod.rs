//! What a request is, whose it is and where it goes. Nothing here waits or touches a socket.

pub mod client;
mod guards;
pub mod keys;
pub mod masking;
pub mod path;
mod readings;
pub mod request;
mod router;
pub mod selector;
pub mod text;

pub use request::{Peer, Request};
pub use router::{Miss, Router};
