//! Each thread's own connections to each server, so that taking one costs no lock.

mod multiplexed;
mod private;
mod sending;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub use private::{PrivatePools, SignIn};
pub(super) use sending::{SendError, Sending, Sent};

use super::Server;
use super::connect::ConnectError;
use crate::base::system::budget::{self, Purpose};
use crate::config::upstreams::Protocol;
use crate::http::client::Connection;
use crate::http::request_body::Reader;
use crate::http::{Cause, headers};
use crate::policy::{MINUTE, Micros, SECOND};
use multiplexed::{Multiplexed, Stream};

/// Under the 60 seconds after which many servers and load balancers close an idle connection themselves.
const MAX_IDLE: Micros = 50 * SECOND;
/// How long an upload may go on after its whole answer has come, since the server may have stopped reading.
const MAX_LATE_UPLOAD: Micros = 10 * MINUTE;
/// The idle HTTP/1 connections that a pool keeps while memory is short.
const MAX_IDLE_WHEN_SHORT: usize = 8;

type Request = http::Request<Reader>;

thread_local! {
    /// By the server's id.
    static POOLS: RefCell<foldhash::HashMap<u64, Rc<Pool>>> = RefCell::default();
}

#[derive(Default)]
pub(super) struct Pool {
    /// With the time until which each may be used again; the most recent is last.
    idle: RefCell<Vec<(Connection, Micros)>>,
    multiplexed: Multiplexed,
    /// Requests that can share an HTTP/2 connection wait here for the one that is being opened.
    opening: tokio::sync::Mutex<()>,
    lacks_http2: Cell<bool>,
    /// It serves one client alone.
    is_private: bool,
}

/// The use of a connection, or of one stream on it.
pub(super) struct Lease {
    pool: Rc<Pool>,
    link: Link,
    pub is_reused: bool,
}

pub(super) enum Link {
    Http1(Connection),
    Http2(Stream),
}

/// Closes this thread's connections that have been idle too long, or whose buffers are needed.
pub fn close_idle(now: Micros) {
    let (max_count, max_idle) =
        if budget::is_used_up(Purpose::SpareCopy) { (MAX_IDLE_WHEN_SHORT, SECOND) } else { (usize::MAX, MAX_IDLE) };
    POOLS.with_borrow_mut(|pools| {
        pools.retain(|_, pool| {
            let mut idle = pool.idle.borrow_mut();
            for (connection, _) in idle.extract_if(.., |(connection, expiry)| now >= *expiry || !connection.is_open()) {
                connection.close();
            }
            idle.shrink_to_fit();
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
    pub fn shared(server: &Server) -> Rc<Self> {
        POOLS.with_borrow_mut(|pools| pools.entry(server.id).or_default().clone())
    }

    pub fn reuse(self: &Rc<Self>, protocol: Protocol, now: Micros) -> Option<Lease> {
        let shared = || self.multiplexed.add_stream().map(Link::Http2);
        let idle = || {
            let mut idle = self.idle.borrow_mut();
            std::iter::from_fn(|| idle.pop())
                .find(|(connection, expiry)| now < *expiry && connection.is_open())
                .map(|(connection, _)| Link::Http1(connection))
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
            let stream = self.multiplexed.start(transport).await;
            Link::Http2(stream.map_err(|error| ConnectError::new(Cause::ConnectFailed, error))?)
        } else {
            Link::Http1(Connection::new(transport))
        };
        Ok(Lease { pool: self.clone(), link, is_reused: false })
    }
}

impl Lease {
    pub fn link(&self) -> &Link {
        &self.link
    }

    /// Makes the connection available again after a complete answer.
    pub fn give_back(self, now: Micros, max_idle: Micros) {
        match self.link {
            Link::Http2(stream) => stream.finish(now),
            Link::Http1(connection) if !connection.is_reusable() => {}
            Link::Http1(connection) if connection.is_uploading() => drop(tokio::task::spawn_local(async move {
                if crate::base::clock::within(MAX_LATE_UPLOAD, connection.finish_upload()).await.is_none() {
                    return;
                }
                // A server that has given up on a body may read its rest as the start of the next client's request.
                if self.pool.is_private {
                    Self { link: Link::Http1(connection), ..self }.give_back(now, max_idle);
                } else {
                    connection.close();
                }
            })),
            Link::Http1(connection) => self.pool.idle.borrow_mut().push((connection, now + max_idle)),
        }
    }

    /// Keeps further requests off a connection that is going away.
    pub fn retire(self) {
        if let Link::Http2(stream) = &self.link {
            self.pool.multiplexed.retire(stream);
        }
    }
}
