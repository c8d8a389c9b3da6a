//! Accepts connections from a listening socket, and keeps going after any error.

use std::cell::Cell;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::io::Interest;

use crate::base::{clock, os};
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::telemetry::logging::Throttle;

/// From this rate on, the kernel hands over a connection only with its first bytes. That spares the thread one of two
/// wake-ups. It is off otherwise, because it hides a silent connection from the timeouts and the metrics for a second.
const SURGE_PER_SECOND: u64 = 1_000;
/// The kernel's second, with room for its timer's slack and a round trip.
const LONGEST_DEFERRAL: Micros = 1_500 * MILLISECOND;

/// One thread's handle on a socket that all share. The streams that it gives do not block, and are not yet registered
/// with any runtime.
pub struct Acceptor {
    socket: Arc<TcpListener>,
    /// The same socket, only to wait on. tokio's type for a listener registers every stream that it accepts.
    readiness: tokio::net::TcpStream,
    /// Since the last call to [`Self::follow_rate`].
    accepted: Cell<u64>,
    is_deferring: Cell<bool>,
    /// Until then, the kernel may still hold connections that it deferred.
    deferred_until: Cell<Micros>,
}

impl Acceptor {
    pub fn new(socket: &Arc<TcpListener>) -> io::Result<Self> {
        let readiness = tokio::net::TcpStream::from_std(OwnedFd::from(socket.try_clone()?).into())?;
        let (accepted, is_deferring, deferred_until) = Default::default();
        Ok(Self { socket: socket.clone(), readiness, accepted, is_deferring, deferred_until })
    }

    pub fn is_on(&self, socket: &Arc<TcpListener>) -> bool {
        Arc::ptr_eq(&self.socket, socket)
    }

    pub async fn next(&self) -> (TcpStream, SocketAddr) {
        static COMPLAINTS: Throttle = Throttle::new();
        loop {
            match self.readiness.async_io(Interest::READABLE, || os::accept(&self.socket)).await {
                Ok(accepted) => {
                    self.accepted.update(|count| count + 1);
                    return accepted;
                }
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

    /// Call this at every `interval`.
    pub fn follow_rate(&self, interval: Micros) {
        if self.accepted.take() * SECOND >= SURGE_PER_SECOND * interval {
            // Each time, because another thread may have turned it off.
            os::defer_accepts(&self.socket, true);
            self.is_deferring.set(true);
        } else {
            self.stop_deferring();
        }
    }

    /// Returns the time by which every deferred connection can be accepted.
    pub fn stop_deferring(&self) -> Micros {
        if self.is_deferring.take() {
            os::defer_accepts(&self.socket, false);
            self.deferred_until.set(clock::now() + LONGEST_DEFERRAL);
        }
        self.deferred_until.get()
    }

    /// Accepts a connection that is already waiting, even if tokio has not yet seen the socket become ready.
    pub fn waiting(&self) -> Option<(TcpStream, SocketAddr)> {
        os::accept(&self.socket).ok()
    }
}
