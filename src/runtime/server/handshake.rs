//! What comes before HTTP: a load balancer's PROXY header, then TLS.

use std::io;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Buf;
use ppp::{HeaderResult, PartialResult, v1, v2};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::rewind::RewindStream;
use crate::config::Networks;
use crate::config::listeners::Listener;
use crate::http::routing::{GatewayConnection, Peer};
use crate::net::socket::{Socket, Transport};

/// Only a trusted proxy is asked for a PROXY header, and must send one; from anybody else it is malformed HTTP.
pub async fn perform(
    mut wire: RewindStream<Socket>,
    mut address: IpAddr,
    listener: &Listener,
    trusted_proxies: &Networks,
) -> io::Result<(Transport<RewindStream<Socket>>, Peer)> {
    if listener.proxy_protocol && trusted_proxies.contains(address.to_canonical()) {
        address = read_proxy_header(&mut wire).await?.unwrap_or(address);
    }
    let peer = |https, certificate, server_name: &str| Peer {
        listener: Some(listener.name.clone()),
        redirect_port: listener.redirect_port,
        gateway: listener
            .gateway
            .clone()
            .map(|port| Box::new(GatewayConnection { port, server_name: server_name.to_owned() })),
        ..Peer::new(address, https, certificate)
    };
    let Some(tls) = &listener.tls else { return Ok((Either::Left(wire), peer(false, None, ""))) };
    let stream = Box::pin(TlsAcceptor::from(tls.clone()).accept(wire)).await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let certificate = certificate.and_then(|der| format!(":{}:", BASE64_STANDARD.encode(der)).parse().ok());
    let peer = peer(true, certificate, stream.get_ref().1.server_name().unwrap_or_default());
    Ok((Either::Right(Box::new(stream.into())), peer))
}

/// `None` for a connection that is the load balancer's own, such as a health check.
async fn read_proxy_header(wire: &mut RewindStream<Socket>) -> io::Result<Option<IpAddr>> {
    loop {
        wire.read_more().await?;
        let (length, source) = match HeaderResult::parse(&wire.unread) {
            HeaderResult::V1(Ok(header)) => match header.addresses {
                v1::Addresses::Tcp4(both) => (header.header.len(), Some(both.source_address.into())),
                v1::Addresses::Tcp6(both) => (header.header.len(), Some(both.source_address.into())),
                v1::Addresses::Unknown => (header.header.len(), None),
            },
            HeaderResult::V2(Ok(header)) => match (header.command, header.addresses) {
                (v2::Command::Proxy, v2::Addresses::IPv4(both)) => (header.len(), Some(both.source_address.into())),
                (v2::Command::Proxy, v2::Addresses::IPv6(both)) => (header.len(), Some(both.source_address.into())),
                _ => (header.len(), None),
            },
            result if result.is_incomplete() || is_start_of_text_header(&wire.unread) => continue,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        wire.unread.advance(length);
        return Ok(source);
    }
}

/// The parser takes a text header that is cut off inside an address for a wrong one.
fn is_start_of_text_header(bytes: &[u8]) -> bool {
    const LONGEST: usize = 107;
    bytes.starts_with(b"PROXY") && bytes.len() < LONGEST && !bytes.contains(&b'\n')
}
