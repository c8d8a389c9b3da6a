//! Where a server accepts connections, and how one is opened.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};

use crate::base::clock;
use crate::config::upstreams::Origin;
use crate::policy::{MILLISECOND, Micros};

const LONGEST_BACKLOG_PAUSE: Micros = 100 * MILLISECOND;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(Arc<Path>),
}

impl Address {
    /// `None` if the origin's host is a name.
    pub(super) fn literal(origin: &Origin) -> Option<Self> {
        match &origin.socket {
            Some(path) => Some(Self::Unix(path.clone())),
            None => Some(Self::of(origin.host().parse().ok()?, origin)),
        }
    }

    pub(super) fn of(ip: IpAddr, origin: &Origin) -> Self {
        Self::Tcp(SocketAddr::new(ip, origin.port()))
    }

    pub fn ip(&self) -> Option<IpAddr> {
        if let Self::Tcp(address) = self { Some(address.ip()) } else { None }
    }

    pub(super) fn is_on_this_machine(&self) -> bool {
        self.ip().is_none_or(|ip| ip.is_loopback())
    }

    pub(super) async fn connect(&self) -> io::Result<TcpStream> {
        match self {
            Self::Tcp(address) => {
                let stream = TcpStream::connect(address).await?;
                _ = stream.set_nodelay(true);
                _ = SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)));
                Ok(stream)
            }
            // Reads and writes are the same system calls on both kinds, so one type carries both at no cost to TCP.
            Self::Unix(path) => TcpStream::from_std(OwnedFd::from(connect_unix(path).await?.into_std()?).into()),
        }
    }
}

/// TCP waits while the server's backlog is full, but a Unix socket fails at once. The caller's timeout ends this wait.
async fn connect_unix(path: &Path) -> io::Result<UnixStream> {
    let mut pause = MILLISECOND;
    loop {
        match UnixStream::connect(path).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => clock::sleep(pause).await,
            result => return result,
        }
        pause = (2 * pause).min(LONGEST_BACKLOG_PAUSE);
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(out),
            Self::Unix(path) => write!(out, "unix:{}", path.display()),
        }
    }
}

impl serde::Serialize for Address {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
