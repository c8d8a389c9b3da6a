//! The admin port's connections. When there are too many, the one that has been idle longest is closed, so that idle
//! clients cannot lock out a health probe.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio::task::{JoinHandle, spawn_local};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tower::ServiceExt;

use super::Problem;
use super::access::Caller;
use crate::base::clock;
use crate::policy::{MILLISECOND, Micros};
use crate::runtime::server::TAKE_OVER_GRACE;
use crate::runtime::server::accept::Acceptor;

const MAX_CONNECTIONS: usize = 256;
const HEADER_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Connections {
    router: Router,
    open: Vec<Connection>,
}

struct Connection {
    task: JoinHandle<()>,
    last_used: Rc<Cell<Micros>>,
}

impl Connections {
    pub fn new(router: Router) -> Self {
        Self { router, open: Vec::new() }
    }

    pub async fn accept_all(&mut self, acceptor: &Acceptor, tls: Option<&ServerConfig>) {
        let tls = tls.cloned().map(|mut tls| {
            tls.alpn_protocols.retain(|protocol| protocol != b"h2");
            TlsAcceptor::from(Arc::new(tls))
        });
        loop {
            let (stream, peer) = acceptor.next().await;
            let Ok(stream) = TcpStream::from_std(stream) else { continue };
            self.make_room();
            self.serve(stream, peer, tls.clone());
            // Yield, so that in a burst each connection is read before later ones can displace it.
            tokio::task::yield_now().await;
        }
    }

    /// Waits until each connection has closed, or has had no request for a while.
    pub async fn finish(self) {
        let start = clock::now();
        for connection in self.open {
            while !connection.task.is_finished()
                && clock::now() < connection.last_used.get().max(start) + TAKE_OVER_GRACE
            {
                clock::sleep(10 * MILLISECOND).await;
            }
            connection.task.abort();
        }
    }

    fn make_room(&mut self) {
        self.open.retain(|connection| !connection.task.is_finished());
        if self.open.len() >= MAX_CONNECTIONS
            && let Some(stalest) = (0..self.open.len()).min_by_key(|index| self.open[*index].last_used.get())
        {
            self.open.remove(stalest).task.abort();
        }
    }

    fn serve(&mut self, stream: TcpStream, peer: SocketAddr, tls: Option<TlsAcceptor>) {
        let (router, last_used) = (self.router.clone(), Rc::new(Cell::new(clock::now())));
        let used = last_used.clone();
        let task = spawn_local(async move {
            let needs_tls = tls.is_some();
            let Ok(Ok(stream)) = tokio::time::timeout(HEADER_TIMEOUT, handshake(stream, tls)).await else { return };
            let lacks_tls = needs_tls && matches!(stream, Either::Left(_));
            let service = service_fn(async |mut request: http::Request<hyper::body::Incoming>| {
                used.set(clock::now());
                // `tidegate ready` runs on the same machine, and has no certificate authority to go by.
                let is_local_probe = peer.ip().to_canonical().is_loopback() && request.uri().path() == "/readyz";
                if lacks_tls && !is_local_probe {
                    return Ok(Problem::bad_request("This port has TLS: use an https:// URL.").into_response());
                }
                request.extensions_mut().insert(Caller(peer));
                router.clone().oneshot(request).await
            });
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
            _ = builder.serve_connection(TokioIo::new(stream), service).await;
        });
        self.open.push(Connection { task, last_used });
    }
}

/// Leaves the stream as it is if the client does not start TLS, so that it can be told why it is refused.
async fn handshake(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
) -> std::io::Result<Either<TcpStream, TlsStream<TcpStream>>> {
    const TLS_HANDSHAKE: u8 = 22;
    let mut first = [0];
    match tls {
        Some(tls) if stream.peek(&mut first).await? == 1 && first == [TLS_HANDSHAKE] => {
            tls.accept(stream).await.map(Either::Right)
        }
        _ => Ok(Either::Left(stream)),
    }
}
