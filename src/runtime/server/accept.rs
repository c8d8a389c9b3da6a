//! Accepts connections from a listening socket, and keeps going after any error.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};

use crate::base::clock;
use crate::policy::MILLISECOND;
use crate::telemetry::logging::Throttle;

/// One thread's handle on a socket that all share.
pub struct Acceptor {
    socket: Arc<std::net::TcpListener>,
    own: TcpListener,
}

impl Acceptor {
    pub fn new(socket: &Arc<std::net::TcpListener>) -> io::Result<Self> {
        Ok(Self { socket: socket.clone(), own: TcpListener::from_std(socket.try_clone()?)? })
    }

    pub fn is_on(&self, socket: &Arc<std::net::TcpListener>) -> bool {
        Arc::ptr_eq(&self.socket, socket)
    }

    pub async fn next(&self) -> (TcpStream, SocketAddr) {
        static COMPLAINTS: Throttle = Throttle::new();
        loop {
            match self.own.accept().await {
                Ok(accepted) => return accepted,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                // Most likely out of file descriptors. The socket stays ready, so trying again at once would spin.
                Err(error) => {
                    if COMPLAINTS.is_due() {
                        tracing::warn!("cannot accept a connection: {error}");
                    }
                    clock::sleep(50 * MILLISECOND).await;
                }
            }
        }
    }

    /// Accepts a connection that is already waiting, even if tokio has not yet seen the socket become ready.
    pub fn waiting(&self) -> Option<(TcpStream, SocketAddr)> {
        let (stream, peer) = self.socket.accept().ok()?;
        stream.set_nonblocking(true).ok()?;
        Some((TcpStream::from_std(stream).ok()?, peer))
    }
}
