//! One client connection, from its first byte to its close, and the watchdog that keeps it from lingering.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::connection_timers::TimerSlot;
use super::rewind::{ClientStream, RewindStream};
use super::tunnel::Tunnel;
use super::worker::{Arrival, Worker};
use super::{ConnectionSlot, boxed, handshake, http1, http2};
use crate::base::clock;
use crate::config::Networks;
use crate::config::listeners::Clients;
use crate::http::activity::Activity;
use crate::http::routing::Peer;
use crate::net::socket::{Socket, SocketKey};
use crate::policy::{Micros, SECOND};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// During a drain, how long a connection that has just opened or begun a request gets to finish its head.
const DRAIN_GRACE: Micros = SECOND;
/// After a take-over, how long an idle connection stays open. A client that uses it meanwhile is told to close it, which
/// is safer than closing it just as a request is sent.
pub const TAKE_OVER_GRACE: Micros = 2 * SECOND;

pub struct Connection {
    pub worker: Rc<Worker>,
    pub activity: Rc<Activity>,
    pub peer: RefCell<Option<Rc<Peer>>>,
    /// Left here by a request that was answered with 101.
    pub tunnel: Cell<Option<Box<Tunnel>>>,
    /// The last request was HTTP/1.0, where a close is how a body ends.
    pub is_http10: Cell<bool>,
    /// `None` under TLS.
    pub plain_socket: Option<SocketKey>,
    /// It came to the rate limit service.
    pub decides: bool,
    listener: SocketAddr,
    listener_name: Arc<str>,
    timer_slot: TimerSlot,
    seen_progress: Cell<u32>,
    progress_at: Cell<Micros>,
    _place: ConnectionSlot,
}

/// What the watchdog finds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Busy,
    /// Nothing is in flight, and nothing has been for this long.
    Idle(Micros),
    /// The client has taken nothing for `send_timeout`.
    Stuck,
}

pub fn spawn(worker: &Rc<Worker>, Arrival { stream, peer, listener, place }: Arrival) {
    let socket = Socket::accepted(stream);
    let connection = Rc::new(Connection {
        worker: worker.clone(),
        activity: Rc::default(),
        peer: RefCell::default(),
        tunnel: Cell::default(),
        is_http10: Cell::new(false),
        plain_socket: listener.tls.is_none().then(|| socket.key()),
        decides: listener.decides,
        listener: listener.address,
        listener_name: listener.name.clone(),
        timer_slot: worker.connection_timers.join(),
        seen_progress: Cell::new(0),
        progress_at: Cell::new(clock::now()),
        _place: place,
    });
    // The large futures are boxed, so that the task, which lasts as long as the connection, stays small.
    let opening = connection.clone();
    let open = boxed(|| async move {
        let deadline = opening.progress_at.get() + opening.limits().header_timeout;
        let trusted_proxies = if listener.proxy_protocol {
            opening.worker.snapshot().config.trusted_proxies.clone()
        } else {
            Networks::default()
        };
        let first_bytes = async {
            let (transport, peer) =
                handshake::perform(RewindStream::new(socket, None), peer.ip(), &listener, &trusted_proxies).await?;
            opening.peer.replace(Some(Rc::new(peer)));
            let mut stream: ClientStream = RewindStream::new(transport, Some(opening.activity.clone()));
            while stream.unread.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&stream.unread) {
                stream.read_more().await?;
            }
            std::io::Result::Ok(stream)
        };
        Some((opening.before(deadline, true, first_bytes).await?.ok()?, deadline))
    });
    tokio::task::spawn_local(async move {
        let Some((stream, deadline)) = open.await else { return };
        if stream.unread.starts_with(HTTP2_PREFACE) {
            Box::pin(http2::serve(&connection, stream)).await;
        } else {
            http1::serve(&connection, stream, deadline).await;
        }
    });
}

impl Connection {
    pub fn limits(&self) -> Clients {
        self.worker.snapshot().config.clients
    }

    /// The gateway is draining, or this connection's listener is gone from the file or has another name.
    pub fn should_end(&self) -> bool {
        self.worker.has_closed(self.listener, &self.listener_name)
    }

    /// Runs `work` until `deadline`. When the connection should end it gets no time at all or, if `is_under_way`,
    /// a little.
    pub async fn before<T>(
        &self,
        mut deadline: Micros,
        is_under_way: bool,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        self.worker.connection_timers.set(&self.timer_slot, if self.should_end() { 0 } else { deadline });
        poll_fn(|cx| {
            if let Poll::Ready(done) = work.as_mut().poll(cx) {
                return Poll::Ready(Some(done));
            }
            if self.worker.connection_timers.has_rung(&self.timer_slot, cx) {
                let now = clock::now();
                if self.worker.is_replaced() {
                    deadline = deadline.min(now + TAKE_OVER_GRACE);
                } else if self.should_end() {
                    deadline = deadline.min(now + if is_under_way { DRAIN_GRACE } else { 0 });
                }
                if now >= deadline {
                    return Poll::Ready(None);
                }
                self.worker.connection_timers.set(&self.timer_slot, deadline);
            }
            Poll::Pending
        })
        .await
    }

    /// Has the watchdog look again after its usual interval.
    pub fn watch(&self, now: Micros) {
        let limits = self.limits();
        let shortest = limits.header_timeout.min(limits.idle_timeout).min(limits.send_timeout);
        self.worker.connection_timers.set(&self.timer_slot, now + (shortest / 4).min(SECOND));
    }

    /// Has the watchdog look at the worker's next tick.
    pub fn watch_soon(&self) {
        self.worker.connection_timers.set(&self.timer_slot, self.progress_at.get());
    }

    /// The watchdog's finding, whenever it is time for one.
    pub fn poll_condition(&self, cx: &Context<'_>) -> Option<Condition> {
        if !self.worker.connection_timers.has_rung(&self.timer_slot, cx) {
            return None;
        }
        let (now, activity) = (clock::now(), &self.activity);
        self.watch(now);
        if self.seen_progress.replace(activity.progress.get()) != activity.progress.get() {
            self.progress_at.set(now);
        }
        let (quiet, requests) = (now - self.progress_at.get(), activity.requests.get());
        let awaits_client = activity.is_write_blocked.get() || (requests > 0 && activity.unsent.get() == requests);
        Some(match awaits_client {
            true if quiet >= self.limits().send_timeout => Condition::Stuck,
            false if requests == 0 && activity.uploads.get() == 0 => Condition::Idle(quiet),
            _ => Condition::Busy,
        })
    }

    pub fn last_progress(&self) -> Micros {
        self.progress_at.get()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.worker.connection_timers.leave(&self.timer_slot);
    }
}
