//! One worker thread: it accepts on every listener, and serves the connections that fall to it.

use std::cell::{Cell, RefCell};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;

use tokio::runtime::{self, LocalOptions};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::accept::Acceptor;
use super::connection_timers::ConnectionTimers;
use super::{ConnectionSlot, WorkerPool, connection};
use crate::base::clock;
use crate::base::system::budget::{self, Purpose};
use crate::config::listeners as config;
use crate::http::Cause;
use crate::net::pressure;
use crate::policy::{MILLISECOND, Micros};
use crate::runtime::{Gateway, Listeners, Phase, Snapshot};
use crate::telemetry::metrics::{METRICS, NO_LABELS};
use crate::upstream::pool;

/// How often the worker looks for connections whose time is up.
const TICK: Micros = 100 * MILLISECOND;

/// Tasks run before the kernel is asked for more events. Far above tokio's default, so that batches stay whole.
const TASKS_PER_POLL: u32 = 1024;

/// A connection that has yet to send anything, with the kernel's part.
const CONNECTION_BYTES: usize = 8 << 10;

pub struct Worker {
    pub connection_timers: ConnectionTimers,
    index: usize,
    gateway: Arc<Gateway>,
    worker_pool: Arc<WorkerPool>,
    snapshot: RefCell<Rc<Held>>,
    /// None while draining.
    open_listeners: RefCell<Vec<Watched>>,
    is_closing_some: Cell<bool>,
    /// Set when a quiet connection gives up its buffers.
    pub has_freed_buffers: Cell<bool>,
    /// The gateway has been told to stop, though it may still accept for `drain_delay`.
    pub is_leaving: Cell<bool>,
}

/// Requests hold the snapshot through this, so that its reference count is not fought over by all cores.
pub struct Held(Arc<Snapshot>);

impl std::ops::Deref for Held {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.0
    }
}

/// A connection on its way to the worker that will serve it.
pub struct Arrival {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub listener: config::Listener,
    pub place: ConnectionSlot,
}

pub fn spawn(
    index: usize,
    gateway: Arc<Gateway>,
    worker_pool: Arc<WorkerPool>,
    mut inbox: mpsc::UnboundedReceiver<Arrival>,
) -> io::Result<()> {
    let listeners = gateway.listeners.subscribe();
    let (started, has_started) = std::sync::mpsc::channel();
    std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
        let mut builder = runtime::Builder::new_current_thread();
        let runtime = match builder.enable_all().event_interval(TASKS_PER_POLL).build_local(LocalOptions::default()) {
            Ok(runtime) => runtime,
            Err(error) => return drop(started.send(error)),
        };
        // A process that could not accept on every listener must fail before it takes over.
        let open = match runtime.block_on(async { watch_all(&listeners.borrow()) }) {
            Ok(open) => open,
            Err(error) => return drop(started.send(error)),
        };
        drop(started);
        let snapshot = RefCell::new(Rc::new(Held(gateway.snapshot.load_full())));
        let (is_closing_some, has_freed_buffers, is_leaving) = Default::default();
        let worker = Rc::new(Worker {
            connection_timers: ConnectionTimers::default(),
            index,
            gateway,
            worker_pool,
            snapshot,
            open_listeners: open.into(),
            is_closing_some,
            has_freed_buffers,
            is_leaving,
        });
        runtime.spawn_local(worker.clone().follow(listeners));
        runtime.spawn_local(worker.clone().tick());
        runtime.spawn_local(worker.clone().await_leaving());
        runtime.block_on(async {
            while let Some(arrival) = inbox.recv().await {
                connection::spawn(&worker, arrival);
            }
        });
    })?;
    has_started.recv().map_or(Ok(()), Err)
}

type Watched = (Rc<Acceptor>, config::Listener);

fn watch_all(listeners: &Listeners) -> io::Result<Vec<Watched>> {
    let clients = listeners.clients.iter();
    clients.map(|listener| Ok((Rc::new(Acceptor::new(&listener.socket)?), listener.config.clone()))).collect()
}

impl Worker {
    pub fn snapshot(&self) -> Rc<Held> {
        let (latest, mut held) = (self.gateway.snapshot.load(), self.snapshot.borrow_mut());
        if !Arc::ptr_eq(&latest, &held.0) {
            *held = Rc::new(Held(Arc::clone(&latest)));
        }
        held.clone()
    }

    /// Whether connections that came through the listener configured as `address` should end. Routes go by the
    /// name that a connection began with, so a new name ends it too.
    pub fn has_closed(&self, address: SocketAddr, name: &str) -> bool {
        self.is_closing_some.get() && !self.is_open(address, name)
    }

    pub fn is_replaced(&self) -> bool {
        *self.gateway.phase.borrow() == Phase::Replaced
    }

    fn is_open(&self, address: SocketAddr, name: &str) -> bool {
        self.open_listeners.borrow().iter().any(|(_, open)| open.address == address && *open.name == *name)
    }

    async fn follow(self: Rc<Self>, mut listeners: watch::Receiver<Listeners>) {
        _ = self.gateway.phase.subscribe().wait_for(|phase| *phase != Phase::Starting).await;
        let mut closing = JoinSet::new();
        loop {
            let old = self.replace_listeners(&listeners.borrow_and_update());
            for (acceptor, listener) in old {
                let deferred_until = acceptor.stop_deferring();
                // After a take-over, the socket stays open in the new process.
                if clock::now() < deferred_until && !self.is_replaced() {
                    closing.spawn_local(self.clone().close_at(deferred_until, acceptor, listener));
                } else {
                    self.close(&acceptor, &listener);
                }
            }
            if self.open_listeners.borrow().is_empty() && *self.gateway.phase.borrow() >= Phase::Draining {
                closing.join_all().await;
                return;
            }
            while closing.try_join_next().is_some() {}
            let mut tasks = JoinSet::new();
            for (acceptor, listener) in self.open_listeners.borrow().clone() {
                let worker = self.clone();
                tasks.spawn_local(async move { worker.accept_all(&acceptor, &listener).await });
            }
            _ = listeners.changed().await;
            tasks.shutdown().await;
        }
    }

    /// Returns the listeners whose sockets are no longer wanted.
    fn replace_listeners(&self, wanted: &Listeners) -> Vec<Watched> {
        let mut old = self.open_listeners.take();
        let names: Vec<_> = old.iter().map(|(_, listener)| (listener.address, listener.name.clone())).collect();
        for listener in &wanted.clients {
            let kept = old.iter().position(|(acceptor, _)| acceptor.is_on(&listener.socket));
            match kept.map_or_else(|| Acceptor::new(&listener.socket).map(Rc::new), |index| Ok(old.remove(index).0)) {
                Ok(acceptor) => self.open_listeners.borrow_mut().push((acceptor, listener.config.clone())),
                Err(error) => tracing::error!("a worker cannot watch {}: {error}", listener.address),
            }
        }
        if names.iter().any(|(address, name)| !self.is_open(*address, name)) {
            self.is_closing_some.set(true);
            self.connection_timers.ring_all();
        }
        old
    }

    async fn accept_all(self: &Rc<Self>, acceptor: &Acceptor, listener: &config::Listener) {
        loop {
            self.admit(acceptor.next().await, listener);
        }
    }

    /// Closing a socket resets the connections that wait in its backlog, so those are admitted first.
    fn close(self: &Rc<Self>, acceptor: &Acceptor, listener: &config::Listener) {
        for accepted in std::iter::from_fn(|| acceptor.waiting()).take(u16::MAX.into()) {
            self.admit(accepted, listener);
        }
    }

    async fn close_at(self: Rc<Self>, time: Micros, acceptor: Rc<Acceptor>, listener: config::Listener) {
        clock::within(time.saturating_sub(clock::now()), self.accept_all(&acceptor, &listener)).await;
        self.close(&acceptor, &listener);
    }

    fn admit(self: &Rc<Self>, (stream, peer): (TcpStream, SocketAddr), listener: &config::Listener) {
        let place = self.worker_pool.place(self.index, self.snapshot().config.clients.max_connections);
        let Some(place) = place.filter(|_| budget::try_charge(Purpose::CriticalRequest, CONNECTION_BYTES)) else {
            return turn_away(stream, listener);
        };
        let arrival = Arrival { stream, peer, listener: listener.clone(), place };
        if arrival.place.worker == self.index {
            connection::spawn(self, arrival);
        } else {
            _ = self.worker_pool.worker_handles[arrival.place.worker].inbox.send(arrival);
        }
    }

    async fn await_leaving(self: Rc<Self>) {
        _ = self.gateway.phase.subscribe().wait_for(|phase| *phase > Phase::Serving).await;
        self.is_leaving.set(true);
    }

    async fn tick(self: Rc<Self>) {
        for ticks in 0u64.. {
            let due = clock::now() + TICK;
            clock::sleep_until(due).await;
            let now = clock::now();
            pressure::note_lateness(now.saturating_sub(due));
            self.connection_timers.ring_due(now);
            for (acceptor, _) in self.open_listeners.borrow().iter() {
                acceptor.follow_rate(now.saturating_sub(due) + TICK);
            }
            budget::tick(now);
            let is_short_of_memory = budget::is_used_up(Purpose::SpareCopy);
            if ticks % 10 == 0 || is_short_of_memory {
                pool::close_idle(now);
                // An idle worker must not keep old rules, and their health checks, alive.
                self.snapshot();
                // The allocator returns freed pages only while it is in use, which on an idle worker is never.
                if self.has_freed_buffers.take() || budget::is_used_up(Purpose::Speed) {
                    mimalloc::collect(true);
                }
            }
        }
    }
}

fn turn_away(mut stream: TcpStream, listener: &config::Listener) {
    METRICS.connections_refused.with_label_values(NO_LABELS).inc();
    if listener.tls.is_none() {
        // Closing with a request unread would reset the connection and could destroy the answer.
        _ = stream.read(&mut [0; 8192]);
        _ = stream.write(super::http1::last_words(Cause::Overloaded).as_bytes());
    }
}
