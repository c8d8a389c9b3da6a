//! Opens a connection to a server: TCP or a Unix socket, then TLS if its URL says so.

use std::io;
use std::sync::{Arc, OnceLock};

use http::HeaderValue;
use rustix::io::Errno;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio_rustls::{TlsConnector, TlsStream};
use tokio_util::either::Either;

use super::Server;
use crate::config::tls::ClientTls;
use crate::config::upstreams::{self as config, Origin, Protocol};
use crate::http::Cause;
use crate::net::socket::{Socket, Transport};

/// The settings that connections are made with; servers keep their pools for as long as these stay the same.
pub struct Connector {
    tls: ClientTls,
    pub protocol: Protocol,
    by_protocol: [OnceLock<Arc<ClientConfig>>; 3],
}

pub struct ConnectError {
    pub cause: Cause,
    pub reason: String,
}

impl Connector {
    pub fn new(config: &config::Upstream) -> Self {
        let connector = Self { tls: config.tls.clone(), protocol: config.protocol, by_protocol: Default::default() };
        if config.uses_tls().any(|https| https) {
            // Reading the system's roots takes too long to leave to a worker.
            connector.tls_config(config.protocol);
        }
        connector
    }

    pub fn serves(&self, config: &config::Upstream) -> bool {
        self.tls == config.tls && self.protocol == config.protocol
    }

    /// The server's own name, as a `Host` header.
    pub fn host_header(&self, origin: &Origin) -> HeaderValue {
        let port = origin.authority.port().map(|port| format!(":{port}")).unwrap_or_default();
        let host = match &self.tls.server_name {
            Some(ServerName::DnsName(name)) => format!("{}{port}", name.as_ref()),
            _ => origin.authority.to_string(),
        };
        host.parse().unwrap_or(HeaderValue::from_static(""))
    }

    fn tls_config(&self, protocol: Protocol) -> Arc<ClientConfig> {
        let offered: &[&[u8]] = match protocol {
            Protocol::Auto => &[b"h2", b"http/1.1"],
            Protocol::Http1 => &[b"http/1.1"],
            Protocol::Http2 => &[b"h2"],
        };
        self.by_protocol[protocol as usize].get_or_init(|| self.tls.to_rustls(offered)).clone()
    }
}

impl Server {
    /// The connection, and whether it speaks HTTP/2.
    pub(super) async fn open(&self, protocol: Protocol) -> Result<(Transport<Socket>, bool), ConnectError> {
        let stream = self.address.connect().await.map_err(|error| {
            let is_own_shortage = matches!(
                Errno::from_io_error(&error),
                Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM)
            );
            ConnectError::new(if is_own_shortage { Cause::Overloaded } else { Cause::ConnectFailed }, error)
        })?;
        let stream = Socket::new(stream);
        if !self.origin.https {
            return Ok((Either::Left(stream), protocol == Protocol::Http2));
        }
        let stream = self.secure(stream, protocol).await.map_err(|error| ConnectError::new(Cause::TlsFailed, error))?;
        let is_http2 = protocol == Protocol::Http2 || stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Either::Right(Box::new(stream)), is_http2))
    }

    async fn secure(&self, stream: Socket, protocol: Protocol) -> io::Result<TlsStream<Socket>> {
        let name = match &self.connector.tls.server_name {
            Some(name) => name.clone(),
            None => ServerName::try_from(self.origin.host().to_owned()).map_err(io::Error::other)?,
        };
        Ok(TlsConnector::from(self.connector.tls_config(protocol)).connect(name, stream).await?.into())
    }
}

impl ConnectError {
    pub fn new(cause: Cause, reason: impl ToString) -> Self {
        Self { cause, reason: reason.to_string() }
    }
}
