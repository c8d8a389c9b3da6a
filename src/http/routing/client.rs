//! Who the client is, when load balancers stand in between.

use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;

use crate::config::Networks;
use crate::http::headers::{self, X_FORWARDED_FOR};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Client {
    pub address: IpAddr,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The address is the client's own, as far as can be known.
    Own,
    /// The address is that of a proxy that is not trusted to name its client.
    UntrustedProxy,
    /// The address is that of a trusted proxy that named its client with something other than an address in
    /// `X-Forwarded-For`.
    UnknownBehindProxy,
}

/// The rightmost address that is not a trusted proxy's: anything to the left of it is the client's own claim.
pub fn behind(peer: IpAddr, headers: &HeaderMap, trusted: &Networks) -> Client {
    if !trusted.contains(peer) {
        return Client { address: peer, standing: Standing::UntrustedProxy };
    }
    if !headers.contains_key(&X_FORWARDED_FOR) {
        return Client { address: peer, standing: Standing::UnknownBehindProxy };
    }
    let mut address = peer;
    for item in headers::items(headers, &X_FORWARDED_FOR).rev().take(trusted.hops.unwrap_or(usize::MAX)) {
        let Some(earlier) = parse(item) else { return Client { address, standing: Standing::UnknownBehindProxy } };
        address = earlier;
        if !trusted.contains(address) {
            break;
        }
    }
    Client { address, standing: Standing::Own }
}

/// An address, with or without brackets and a port.
pub fn parse(item: &[u8]) -> Option<IpAddr> {
    let text = std::str::from_utf8(item).ok()?;
    let address =
        text.trim_matches(['[', ']']).parse().or_else(|_| text.parse().map(|with_port: SocketAddr| with_port.ip()));
    address.ok().map(|address: IpAddr| address.to_canonical())
}
