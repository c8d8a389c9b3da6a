//! What a request is, whose it is and where it goes. Nothing here waits or touches a socket.

pub mod client;
pub mod conditions;
mod guards;
pub mod identity;
pub mod keys;
pub mod masking;
pub mod path;
pub mod readings;
pub mod request;
pub mod rewrite;
mod router;
pub mod selector;
pub mod template;
pub mod text;

pub use request::{GatewayConnection, Peer, Request};
pub use router::{Miss, Router};
