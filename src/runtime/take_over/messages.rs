//! What the two processes say to each other. They may be different releases, so a change that an earlier release would
//! misread must raise [`PROTOCOL`].

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::learned::Learned;
use crate::features::store::memory::HashSecret;
use crate::runtime::overrides::Overrides;

pub const PROTOCOL: u32 = 1;

/// The new process's first message. The answer is an [`Offer`], or the reason for a refusal.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    pub pid: u32,
    /// If false, the new process takes over only from a gateway that is stopping.
    pub is_forced: bool,
}

/// It is followed by the folder's lock, the take-over socket, and a listening socket for each address.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub pid: u32,
    pub hash_secret: HashSecret,
    pub queue_identity: Option<[u64; 2]>,
    /// As the config gives them, which may be with port 0.
    pub clients: Vec<SocketAddr>,
    pub admin: Option<SocketAddr>,
}

/// The new process's second message: it has done all that it can do alone. After this it only answers calls.
#[derive(Serialize, Deserialize)]
pub struct Prepared;

#[derive(Serialize, Deserialize)]
pub enum GatewayCall {
    /// The frame's attachment is a block of counters. There is no reply.
    Counters,
    /// The reply also shows that all earlier blocks are in.
    Learned(Learned),
    /// The reply is a result.
    OpenQueue,
    Serve,
    Overrides(Overrides),
}
