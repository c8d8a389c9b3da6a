//! Each thread's own connections to each server, so that taking one costs no lock.

mod early_answer;
mod private;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::Either;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::task::spawn_local;

pub use private::{PrivatePools, SignIn};

use super::connect::ConnectError;
use super::{LocalExecutor, Server, Transport};
use crate::config::upstreams::Protocol;
use crate::http::request_body::Reader;
use crate::http::{Cause, headers};
use crate::net::socket::Socket;
use crate::policy::{Micros, SECOND};
use early_answer::ReadsAfterReset;

/// Under the 60 seconds after which many servers and load balancers close an idle connection themselves.
const MAX_IDLE: Micros = 50 * SECOND;
/// Streams on one HTTP/2 connection before another is opened, unless the server allows fewer.
const MAX_STREAMS: usize = 100;
const STREAM_WINDOW: u32 = 1 << 20;

type Request = http::Request<Reader>;
pub type Sent = Result<http::Response<Incoming>, TrySendError<Request>>;

/// A server's id, and whether header names keep their case.
type Key = (u64, bool);

thread_local!(static POOLS: RefCell<foldhash::HashMap<Key, Rc<Pool>>> = RefCell::default());

#[derive(Default)]
pub(super) struct Pool {
    /// With the time until which each may be used again; the most recent is last.
    idle: RefCell<Vec<(http1::SendRequest<Reader>, Micros)>>,
    multiplexed: RefCell<Vec<Rc<Multiplexed>>>,
    /// Requests that can share an HTTP/2 connection wait here for the one that is being opened.
    opening: tokio::sync::Mutex<()>,
    lacks_http2: Cell<bool>,
    preserves_header_case: bool,
}

struct Multiplexed {
    sender: RefCell<http2::SendRequest<Reader>>,
    max_streams: Rc<Cell<usize>>,
    last_used: Cell<Micros>,
}

/// The use of a connection, or of one stream on it.
pub(super) struct Lease {
    pool: Rc<Pool>,
    link: Link,
    pub is_reused: bool,
}

enum Link {
    Http1(http1::SendRequest<Reader>),
    Http2(Rc<Multiplexed>),
}

/// Closes this thread's connections that have been idle too long.
pub fn close_idle(now: Micros) {
    POOLS.with_borrow_mut(|pools| {
        pools.retain(|_, pool| {
            let (mut idle, mut multiplexed) = (pool.idle.borrow_mut(), pool.multiplexed.borrow_mut());
            idle.retain(|(sender, expiry)| !sender.is_closed() && now < *expiry);
            multiplexed.retain(|link| Rc::strong_count(link) > 1 || now < link.last_used.get() + MAX_IDLE);
            Rc::strong_count(pool) > 1 || !idle.is_empty() || !multiplexed.is_empty()
        });
    });
}

/// How long the connection that `response` came on may stay idle and still be used again.
pub(super) fn max_idle(response: &http::HeaderMap) -> Micros {
    // With a margin, so that the server's close cannot cross a request on its way.
    let with_margin = |timeout: Micros| timeout - SECOND.min(timeout / 2);
    headers::keep_alive_timeout(response).map_or(MAX_IDLE, with_margin).min(MAX_IDLE)
}

impl Pool {
    fn new(preserves_header_case: bool) -> Rc<Self> {
        Rc::new(Self { preserves_header_case, ..Self::default() })
    }

    pub fn shared(server: &Server, preserves_header_case: bool) -> Rc<Self> {
        let key = (server.id, preserves_header_case);
        POOLS.with_borrow_mut(|pools| pools.entry(key).or_insert_with(|| Self::new(preserves_header_case)).clone())
    }

    pub fn reuse(self: &Rc<Self>, protocol: Protocol, now: Micros) -> Option<Lease> {
        let shared = || {
            let mut links = self.multiplexed.borrow_mut();
            links.retain(|link| !link.sender.borrow().is_closed());
            // The pool holds one reference, and each stream another.
            links.iter().find(|link| Rc::strong_count(link) <= link.max_streams.get()).cloned().map(Link::Http2)
        };
        let idle = || {
            let mut idle = self.idle.borrow_mut();
            std::iter::from_fn(|| idle.pop())
                .find(|(sender, expiry)| now < *expiry && sender.is_ready())
                .map(|(sender, _)| Link::Http1(sender))
        };
        let link = match protocol {
            Protocol::Http1 => idle(),
            Protocol::Http2 => shared(),
            Protocol::Auto => shared().or_else(idle),
        };
        Some(Lease { pool: self.clone(), link: link?, is_reused: true })
    }

    pub async fn connect(self: &Rc<Self>, server: &Server, protocol: Protocol) -> Result<Lease, ConnectError> {
        let may_share = || protocol == Protocol::Http2 || (protocol == Protocol::Auto && !self.lacks_http2.get());
        let turn = if may_share() { Some(self.opening.lock().await).filter(|_| may_share()) } else { None };
        if let Some(lease) = turn.as_ref().and_then(|_| self.reuse(Protocol::Http2, crate::base::clock::now())) {
            return Ok(lease);
        }
        let (transport, is_http2) = server.open(protocol).await?;
        if protocol == Protocol::Auto {
            self.lacks_http2.set(!is_http2);
        }
        let link = if is_http2 { self.start_http2(transport).await } else { self.start_http1(transport).await };
        let link = link.map_err(|error| ConnectError::new(Cause::ConnectFailed, error))?;
        Ok(Lease { pool: self.clone(), link, is_reused: false })
    }

    async fn start_http2(&self, transport: Transport<Socket>) -> hyper::Result<Link> {
        let (sender, connection) = http2::Builder::new(LocalExecutor)
            .timer(TokioTimer::new())
            // Streams wait for the server to say how many it takes, or it would refuse the surplus.
            .initial_max_send_streams(0)
            .initial_stream_window_size(STREAM_WINDOW)
            // Room for every stream, so that one slow client cannot stall the others on its connection.
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
            .max_header_list_size(256 << 10)
            // gRPC servers hang up on a client that pings more often than every five minutes.
            .keep_alive_interval(Duration::from_secs(301))
            .handshake(TokioIo::new(transport))
            .await?;
        let max_streams = Rc::new(Cell::new(MAX_STREAMS));
        let allowed = max_streams.clone();
        spawn_local(async move {
            let mut connection = pin!(connection);
            poll_fn(|cx| {
                let announced = connection.current_max_send_streams();
                allowed.set(if announced == 0 { MAX_STREAMS } else { announced.min(MAX_STREAMS) });
                connection.as_mut().poll(cx)
            })
            .await
        });
        let link =
            Rc::new(Multiplexed { sender: sender.into(), max_streams, last_used: crate::base::clock::now().into() });
        self.multiplexed.borrow_mut().push(link.clone());
        Ok(Link::Http2(link))
    }

    async fn start_http1(&self, transport: Transport<Socket>) -> hyper::Result<Link> {
        let (sender, connection) = http1::Builder::new()
            .max_headers(headers::MAX_COUNT)
            .preserve_header_case(self.preserves_header_case)
            .title_case_headers(self.preserves_header_case)
            .handshake(TokioIo::new(ReadsAfterReset::new(transport)))
            .await?;
        spawn_local(connection.with_upgrades());
        Ok(Link::Http1(sender))
    }
}

impl Lease {
    pub fn is_http2(&self) -> bool {
        matches!(self.link, Link::Http2(_))
    }

    pub fn send(&mut self, request: Request) -> impl Future<Output = Sent> + use<> {
        match &mut self.link {
            Link::Http1(sender) => Either::Left(sender.try_send_request(request)),
            Link::Http2(link) => Either::Right(link.sender.borrow_mut().try_send_request(request)),
        }
    }

    /// Makes the connection available again after a complete answer.
    pub fn give_back(self, now: Micros, max_idle: Micros) {
        let expiry = now + max_idle;
        match self.link {
            Link::Http2(link) => link.last_used.set(now),
            Link::Http1(sender) if sender.is_ready() => self.pool.idle.borrow_mut().push((sender, expiry)),
            Link::Http1(sender) if sender.is_closed() => {}
            // The answer came before the request had been sent in full.
            Link::Http1(mut sender) => drop(spawn_local(async move {
                if sender.ready().await.is_ok() {
                    self.pool.idle.borrow_mut().push((sender, expiry));
                }
            })),
        }
    }

    /// Keeps further requests off a connection that is going away.
    pub fn retire(self) {
        if let Link::Http2(link) = &self.link {
            self.pool.multiplexed.borrow_mut().retain(|other| !Rc::ptr_eq(other, link));
        }
    }
}
