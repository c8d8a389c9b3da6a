//! The admin port's connections. When there are too many, the one that has been idle longest is closed, so that idle
//! clients cannot lock out a health probe.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::task::{JoinHandle, spawn_local};
use tower::ServiceExt;

use super::access::Caller;
use crate::base::clock;
use crate::policy::Micros;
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

    pub async fn accept_all(&mut self, acceptor: &Acceptor) {
        loop {
            let (stream, peer) = acceptor.next().await;
            self.make_room();
            self.serve(stream, peer);
            // Yield, so that in a burst each connection is read before later ones can displace it.
            tokio::task::yield_now().await;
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

    fn serve(&mut self, stream: TcpStream, peer: SocketAddr) {
        let (router, last_used) = (self.router.clone(), Rc::new(Cell::new(clock::now())));
        let used = last_used.clone();
        let service = service_fn(move |mut request: http::Request<hyper::body::Incoming>| {
            used.set(clock::now());
            request.extensions_mut().insert(Caller(peer));
            router.clone().oneshot(request)
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        let serving = builder.serve_connection(TokioIo::new(stream), service);
        self.open.push(Connection { task: spawn_local(async move { _ = serving.await }), last_used });
    }
}
