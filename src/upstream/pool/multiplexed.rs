//! A pool's HTTP/2 connections.
//!
//! A stream's whole window is buffered when its client reads slowly, and a window cannot be changed for one stream.
//! So connections have either large windows or small ones. A distant server is slow without large ones and gets them
//! while memory is plentiful; a nearby server gets them for a few streams.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::Poll;

use bytes::Bytes;
use h2::{Ping, PingPong};

use super::{Request, Sending};
use crate::base::clock;
use crate::base::system::budget::{self, Purpose, Reservation};
use crate::http::client::http2;
use crate::net::socket::{Socket, Transport};
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::upstream::Address;

/// Streams on one connection before another is opened, unless the server allows fewer.
const MAX_STREAMS: usize = 100;
const MAX_LARGE_STREAMS_NEARBY: usize = 16;
const LARGE_WINDOW: usize = 1 << 20;
const SMALL_WINDOW: usize = 16 << 10;
/// A server is distant if no connection to it has opened more quickly.
const DISTANT: Micros = 10 * MILLISECOND;
/// What is queued of an upload that the server is slow to take.
const SEND_BUFFER: usize = 64 << 10;
/// gRPC servers hang up on a client that pings more often than every five minutes.
const PING_INTERVAL: Micros = 301 * SECOND;
const PING_TIMEOUT: Micros = 20 * SECOND;

#[derive(Default)]
pub struct Multiplexed {
    /// Those with large windows come first.
    connections: RefCell<Vec<Rc<Connection>>>,
    is_nearby: Cell<bool>,
}

struct Connection {
    sender: h2::client::SendRequest<Bytes>,
    /// 0 once it takes no more.
    max_streams: Cell<usize>,
    has_large_windows: bool,
    last_used: Cell<Micros>,
}

pub struct Stream {
    connection: Rc<Connection>,
    _large_window: Option<Reservation>,
}

impl Multiplexed {
    pub fn is_empty(&self) -> bool {
        self.connections.borrow().is_empty()
    }

    /// `None` if a new connection is needed.
    pub fn add_stream(&self) -> Option<Stream> {
        let mut connections = self.connections.borrow_mut();
        connections.retain(|connection| connection.max_streams.get() > 0);
        // The pool holds one reference, and each stream another.
        for connection in connections.iter().filter(|open| Rc::strong_count(open) <= open.max_streams.get()) {
            let large_window = connection.has_large_windows.then(reserve_large_window).flatten();
            let suits = if connection.has_large_windows {
                large_window.is_some()
            } else {
                self.is_nearby.get() || !budget::has_room(Purpose::Speed, LARGE_WINDOW)
            };
            if suits {
                return Some(Stream { connection: connection.clone(), _large_window: large_window });
            }
        }
        None
    }

    /// A busy worker makes a server look distant, never nearby, so one quick opening settles it.
    pub fn note_opened(&self, address: &Address, time_taken: Micros) {
        self.is_nearby.update(|is_nearby| is_nearby || address.is_on_this_machine() || time_taken < DISTANT);
    }

    /// Adds a connection, and gives its first stream.
    pub async fn start(&self, transport: Transport<Socket>) -> Result<Stream, h2::Error> {
        let is_nearby = self.is_nearby.get();
        let has_enough = is_nearby && self.connections.borrow().iter().any(|open| open.has_large_windows);
        let large_window = if has_enough { None } else { reserve_large_window() };
        let has_large_windows = large_window.is_some();
        let window = if has_large_windows { LARGE_WINDOW } else { SMALL_WINDOW };
        let most = if has_large_windows && is_nearby { MAX_LARGE_STREAMS_NEARBY } else { MAX_STREAMS };

        let (sender, running) = h2::client::Builder::new()
            .enable_push(false)
            // Streams wait for the server to say how many it takes, or it would refuse the surplus.
            .initial_max_send_streams(0)
            .initial_window_size(window as u32)
            // Room for every stream, so that one slow client cannot stall the others on its connection.
            .initial_connection_window_size((window * most) as u32)
            .max_send_buffer_size(SEND_BUFFER)
            .max_header_list_size(256 << 10)
            .handshake(transport)
            .await?;
        let (max_streams, last_used) = (Cell::new(most), clock::now().into());
        let connection = Rc::new(Connection { sender, max_streams, has_large_windows, last_used });
        tokio::task::spawn_local(drive(running, Rc::downgrade(&connection), most));
        let mut connections = self.connections.borrow_mut();
        connections.push(connection.clone());
        connections.sort_by_key(|connection| !connection.has_large_windows);
        Ok(Stream { connection, _large_window: large_window })
    }

    pub fn close_idle(&self, now: Micros, max_idle: Micros) {
        let is_in_use = |open: &Rc<Connection>| Rc::strong_count(open) > 1 || now < open.last_used.get() + max_idle;
        self.connections.borrow_mut().retain(is_in_use);
    }

    /// Keeps further streams off this one's connection.
    pub fn retire(&self, stream: &Stream) {
        self.connections.borrow_mut().retain(|other| !Rc::ptr_eq(other, &stream.connection));
    }
}

impl Stream {
    pub fn send(&self, request: Request) -> Sending {
        http2::send(&self.connection.sender, request).map_or_else(|error| Sending::Unsent(Some(error)), Sending::Http2)
    }

    pub fn finish(self, now: Micros) {
        self.connection.last_used.set(now);
    }
}

/// Does the connection's I/O, until the pool and every stream have let go of it or it fails.
async fn drive(mut running: h2::client::Connection<Transport<Socket>>, connection: Weak<Connection>, most: usize) {
    let pings = running.ping_pong();
    let serve = poll_fn(|cx| {
        let polled = Pin::new(&mut running).poll(cx);
        if let Some(connection) = connection.upgrade() {
            let is_going_away = matches!(connection.sender.clone().poll_ready(cx), Poll::Ready(Err(_)));
            connection.max_streams.set(match running.max_concurrent_send_streams() {
                _ if is_going_away => 0,
                0 => most,
                announced => announced.min(most),
            });
        }
        polled
    });
    tokio::select! {
        biased;
        _ = serve => {}
        () = await_unanswered_ping(pings, &connection) => {}
    }
    if let Some(connection) = connection.upgrade() {
        connection.max_streams.set(0);
    }
}

/// Finds out that a server has vanished from under a quiet stream.
async fn await_unanswered_ping(mut pings: Option<PingPong>, connection: &Weak<Connection>) {
    loop {
        clock::sleep(PING_INTERVAL).await;
        if let Some(pings) = pings.as_mut().filter(|_| connection.strong_count() > 1)
            && clock::within(PING_TIMEOUT, pings.ping(Ping::opaque())).await.is_none()
        {
            return;
        }
    }
}

fn reserve_large_window() -> Option<Reservation> {
    budget::reserve(Purpose::Speed, LARGE_WINDOW)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_distant_until_a_connection_opens_quickly() {
        let pool = Multiplexed::default();
        for (milliseconds, is_nearby) in [(80, false), (2, true), (80, true)] {
            pool.note_opened(&Address::Tcp(([192, 0, 2, 1], 80).into()), milliseconds * MILLISECOND);
            assert_eq!(pool.is_nearby.get(), is_nearby);
        }
    }
}
