//! Each thread's own connections to each server, so that taking one costs no lock.

mod early_answer;
mod multiplexed;
mod private;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::future::{Either, FutureExt};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1};
use hyper_util::rt::TokioIo;
use tokio::task::{AbortHandle, spawn_local};

pub use private::{PrivatePools, SignIn};

use super::connect::ConnectError;
use super::{Server, Transport};
use crate::base::system::budget::{self, Purpose};
use crate::config::upstreams::Protocol;
use crate::http::request_body::Reader;
use crate::http::{Cause, headers};
use crate::net::socket::{Paced, Socket};
use crate::policy::{Micros, SECOND};
use early_answer::ReadsAfterReset;
use multiplexed::{Multiplexed, Stream};

/// Under the 60 seconds after which many servers and load balancers close an idle connection themselves.
const MAX_IDLE: Micros = 50 * SECOND;
/// The idle HTTP/1 connections that a pool keeps while memory is short.
const MAX_IDLE_WHEN_SHORT: usize = 8;

type Request = http::Request<Reader>;
pub type Sent = Result<http::Response<Incoming>, TrySendError<Request>>;

/// A server's id, and whether header names keep their case.
type Key = (u64, bool);

thread_local!(static POOLS: RefCell<foldhash::HashMap<Key, Rc<Pool>>> = RefCell::default());

#[derive(Default)]
pub(super) struct Pool {
    /// With the time until which each may be used again; the most recent is last.
    idle: RefCell<Vec<(Http1, Micros)>>,
    multiplexed: Multiplexed,
    /// Requests that can share an HTTP/2 connection wait here for the one that is being opened.
    opening: tokio::sync::Mutex<()>,
    lacks_http2: Cell<bool>,
    preserves_header_case: bool,
}

/// The use of a connection, or of one stream on it.
pub(super) struct Lease {
    pool: Rc<Pool>,
    link: Link,
    pub is_reused: bool,
}

enum Link {
    Http1(Http1),
    Http2(Stream),
}

struct Http1 {
    sender: http1::SendRequest<Reader>,
    task: Rc<Task>,
}

/// Drives an HTTP/1 connection for as long as that is pooled or leased, or an answer on it is awaited.
struct Task {
    handle: AbortHandle,
    is_idle: Cell<bool>,
}

impl Drop for Http1 {
    fn drop(&mut self) {
        self.task.is_idle.set(self.sender.is_ready());
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        // hyper would keep the rest of an abandoned upload for as long as the server does not read it.
        if !self.is_idle.get() {
            self.handle.abort();
        }
    }
}

/// Closes this thread's connections that have been idle too long, or whose buffers are needed.
pub fn close_idle(now: Micros) {
    let (max_count, max_idle) =
        if budget::is_used_up(Purpose::SpareCopy) { (MAX_IDLE_WHEN_SHORT, SECOND) } else { (usize::MAX, MAX_IDLE) };
    POOLS.with_borrow_mut(|pools| {
        pools.retain(|_, pool| {
            let mut idle = pool.idle.borrow_mut();
            idle.retain(|(link, expiry)| !link.sender.is_closed() && now < *expiry);
            let surplus = idle.len().saturating_sub(max_count);
            idle.drain(..surplus);
            pool.multiplexed.close_idle(now, max_idle);
            Rc::strong_count(pool) > 1 || !idle.is_empty() || !pool.multiplexed.is_empty()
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
        let shared = || self.multiplexed.add_stream().map(Link::Http2);
        let idle = || {
            let mut idle = self.idle.borrow_mut();
            std::iter::from_fn(|| idle.pop())
                .find(|(link, expiry)| now < *expiry && link.sender.is_ready())
                .map(|(link, _)| Link::Http1(link))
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
        let started = crate::base::clock::now();
        let (transport, is_http2) = server.open(protocol).await?;
        if protocol == Protocol::Auto {
            self.lacks_http2.set(!is_http2);
        }
        let link = if is_http2 {
            self.multiplexed.note_opened(&server.address, crate::base::clock::now() - started);
            self.multiplexed.start(transport).await.map(Link::Http2)
        } else {
            self.start_http1(transport).await
        };
        let link = link.map_err(|error| ConnectError::new(Cause::ConnectFailed, error))?;
        Ok(Lease { pool: self.clone(), link, is_reused: false })
    }

    async fn start_http1(&self, transport: Transport<Socket>) -> hyper::Result<Link> {
        let (sender, connection) = http1::Builder::new()
            .max_headers(headers::MAX_COUNT)
            .preserve_header_case(self.preserves_header_case)
            .title_case_headers(self.preserves_header_case)
            .handshake(TokioIo::new(Paced::new(ReadsAfterReset::new(transport))))
            .await?;
        let handle = spawn_local(connection.with_upgrades()).abort_handle();
        let task = Rc::new(Task { handle, is_idle: Cell::new(false) });
        Ok(Link::Http1(Http1 { sender, task }))
    }
}

impl Lease {
    pub fn is_http2(&self) -> bool {
        matches!(self.link, Link::Http2(_))
    }

    pub fn send(&mut self, request: Request) -> impl Future<Output = Sent> + use<> {
        match &mut self.link {
            Link::Http1(link) => {
                let task = link.task.clone();
                Either::Left(link.sender.try_send_request(request).inspect(move |_| drop(task)))
            }
            Link::Http2(stream) => Either::Right(stream.send(request)),
        }
    }

    /// Makes the connection available again after a complete answer.
    pub fn give_back(self, now: Micros, max_idle: Micros) {
        let expiry = now + max_idle;
        match self.link {
            Link::Http2(stream) => stream.finish(now),
            Link::Http1(link) if link.sender.is_ready() => self.pool.idle.borrow_mut().push((link, expiry)),
            Link::Http1(link) if link.sender.is_closed() => {}
            // The answer came before the request had been sent in full.
            Link::Http1(mut link) => drop(spawn_local(async move {
                if link.sender.ready().await.is_ok() {
                    self.pool.idle.borrow_mut().push((link, expiry));
                }
            })),
        }
    }

    /// Keeps further requests off a connection that is going away.
    pub fn retire(self) {
        if let Link::Http2(stream) = &self.link {
            self.pool.multiplexed.retire(stream);
        }
    }
}
