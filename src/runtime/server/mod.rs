//! Sockets, TLS and workers. Each worker is a thread with its own runtime and its own upstream connections. A client's
//! connection stays on one worker until it closes.

pub mod accept;
mod connection;
mod connection_timers;
mod handshake;
mod http1;
mod http2;
mod rewind;
mod service;
mod tunnel;
mod worker;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::mpsc;

use crate::base::clock;
use crate::net::pressure;
use crate::policy::MILLISECOND;
use crate::policy::concurrency::Priority;
use crate::runtime::{Gateway, Phase};
pub use connection::TAKE_OVER_GRACE;
use worker::Arrival;

/// The state that the workers and the main thread share.
pub struct WorkerPool {
    worker_handles: Vec<WorkerHandle>,
    /// A quarter of the open files is left for upstreams, logs and the admin port.
    default_max_connections: usize,
}

#[repr(align(128))]
struct WorkerHandle {
    connections: AtomicUsize,
    inbox: mpsc::UnboundedSender<Arrival>,
}

/// Counts as one of a worker's connections for as long as it lives.
struct ConnectionSlot {
    worker_pool: Arc<WorkerPool>,
    worker: usize,
}

impl WorkerPool {
    pub fn start(gateway: &Arc<Gateway>) -> io::Result<Arc<Self>> {
        let count = gateway
            .snapshot
            .load()
            .config
            .workers
            .map_or_else(|| std::thread::available_parallelism().map(usize::from), Ok)?;
        let (worker_handles, inboxes): (Vec<_>, Vec<_>) = (0..count)
            .map(|_| mpsc::unbounded_channel())
            .map(|(inbox, arrivals)| (WorkerHandle { connections: 0.into(), inbox }, arrivals))
            .unzip();
        let worker_pool =
            Arc::new(Self { worker_handles, default_max_connections: *crate::base::system::FILE_LIMIT / 4 * 3 });
        for (index, inbox) in inboxes.into_iter().enumerate() {
            worker::spawn(index, gateway.clone(), worker_pool.clone(), inbox)?;
        }
        Ok(worker_pool)
    }

    pub fn workers(&self) -> usize {
        self.worker_handles.len()
    }

    pub fn connections(&self) -> usize {
        self.worker_handles.iter().map(|worker_handle| worker_handle.connections.load(Relaxed)).sum()
    }

    /// Fails readiness, stops accepting, and waits for what is in flight, up to `drain_timeout`.
    pub async fn drain(&self, gateway: &Gateway) {
        let config = gateway.snapshot.load().config.clone();
        gateway.advance_to(Phase::Leaving);
        // After a take-over the addresses are still served, so no load balancer needs time to notice.
        clock::within(config.drain_delay, gateway.phase.subscribe().wait_for(|phase| *phase == Phase::Replaced)).await;
        gateway.drain().await;
        let emptied = async {
            while gateway.is_accepting() || self.connections() > 0 || gateway.has_predecessor.load(Relaxed) {
                clock::sleep(10 * MILLISECOND).await;
            }
            drop(gateway.delivering.write().await);
        };
        if clock::within(config.drain_timeout, emptied).await.is_none() && self.connections() > 0 {
            tracing::warn!("drain_timeout has passed: closing {} connections that are still busy", self.connections());
        }
    }

    /// Assigns the connection to the worker that accepted it, unless another worker has clearly fewer connections.
    fn place(self: &Arc<Self>, accepted_by: usize, max_connections: Option<usize>) -> Option<ConnectionSlot> {
        if self.connections() >= max_connections.unwrap_or(self.default_max_connections)
            || pressure::lacks_files(Priority::Critical)
        {
            return None;
        }
        let load = |worker: &usize| self.worker_handles[*worker].connections.load(Relaxed);
        let least_busy = (0..self.worker_handles.len()).min_by_key(load)?;
        let worker =
            if load(&accepted_by) > load(&least_busy) + load(&least_busy) / 8 { least_busy } else { accepted_by };
        self.worker_handles[worker].connections.fetch_add(1, Relaxed);
        Some(ConnectionSlot { worker_pool: self.clone(), worker })
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.worker_pool.worker_handles[self.worker].connections.fetch_sub(1, Relaxed);
    }
}

/// Builds the future directly on the heap. `Box::pin` would build it on the stack and then copy several kilobytes.
fn boxed<F: Future>(build: impl FnOnce() -> F) -> std::pin::Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), build()))
}
