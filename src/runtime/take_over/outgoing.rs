//! The running gateway's side of a take-over. It blocks, so it runs on a thread of its own.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use prost::Message;
use tokio::runtime::Handle;
use tokio::sync::RwLockWriteGuard;

use super::learned::Learned;
use super::messages::{GatewayCall, Hello, Offer, PROTOCOL, Prepared};
use super::state_lock::{self, StateLock};
use crate::base::{clock, state};
use crate::features::store::memory::{Block, KeyHash, NamedTable};
use crate::net::rpc::{self, Frame, Service};
use crate::policy::{MINUTE, Micros};
use crate::runtime::quotas::QuotaSaver;
use crate::runtime::{Gateway, Phase, Snapshot, systemd};
use crate::telemetry::events::{self, Kind};

const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the new process has to load its config.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(60);
const DELIVERY_TIMEOUT: Micros = MINUTE;
/// A signal to stop that was sent just before the new process started may not have been handled yet.
const SIGNAL_DELAY: Duration = Duration::from_millis(50);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub(super) struct HandOver<'a> {
    pub gateway: &'a Gateway,
    pub lock: &'a StateLock,
    pub saver: &'a QuotaSaver,
}

impl HandOver<'_> {
    /// Returns the connection to the new process, if that has taken over.
    pub fn run(&self, stream: UnixStream) -> Option<Arc<rpc::Client>> {
        let pid = match self.greet(&stream) {
            Ok(pid) => pid?,
            Err(why) => {
                tracing::warn!("a take-over was refused: {why:#}");
                return None;
            }
        };
        tracing::info!("process {pid} is taking over");
        match self.hand_over(stream, pid) {
            Ok(successor) => Some(successor),
            Err(why) => {
                let has_exited = why.root_cause().downcast_ref().is_some_and(rpc::is_hang_up);
                let why = if has_exited { "it has exited".to_owned() } else { format!("{why:#}") };
                let message = format!("process {pid} has failed to take over, so this one carries on: {why}");
                events::trouble(Kind::Config, "take-over", message);
                None
            }
        }
    }

    /// Returns the ID of the other process, if it is to take over.
    fn greet(&self, stream: &UnixStream) -> anyhow::Result<Option<u32>> {
        state_lock::check_same_user(stream)?;
        stream.set_read_timeout(Some(HELLO_TIMEOUT))?;
        stream.set_write_timeout(Some(HELLO_TIMEOUT))?;
        let hello: Hello = Frame::read_from(stream)?.message()?;
        if !hello.is_forced {
            std::thread::sleep(SIGNAL_DELAY);
        }
        let own_pid = std::process::id();
        let refusal = if !hello.is_forced && *self.gateway.phase.borrow() == Phase::Serving {
            format!("another gateway uses it (process {own_pid}); to replace that one, add --take-over")
        } else if hello.protocol != PROTOCOL {
            let version = env!("CARGO_PKG_VERSION");
            format!("process {own_pid} is release {version}, which cannot hand over to this one; stop it first")
        } else {
            return Ok(Some(hello.pid));
        };
        Frame::of(Service::Gateway, &Err::<Offer, _>(refusal)).write_to(stream)?;
        Ok(None)
    }

    fn hand_over(&self, stream: UnixStream, pid: u32) -> anyhow::Result<Arc<rpc::Client>> {
        // A reload would change the sockets and the tables that are being passed on.
        let _changing = self.gateway.changing.blocking_lock();
        let snapshot = self.gateway.snapshot.load_full();
        self.offer(&stream, &snapshot)?;
        stream.set_read_timeout(Some(PREPARE_TIMEOUT))?;
        Frame::read_from(&stream).context("it did not finish loading its config")?.message::<Prepared>()?;
        let _no_deliveries = self.stop_deliveries()?;

        let successor = rpc::Client::start(stream)?;
        let limits = snapshot.components.limits.values();
        let tables: Vec<_> = limits.flat_map(|limit| limit.tables_in_memory()).map(|(_, table)| table).collect();
        self.saver.pause();
        if let Err(error) = transfer(&snapshot, &tables, &successor) {
            successor.close();
            for table in &tables {
                table.stop_copying();
            }
            self.saver.resume();
            return Err(error);
        }
        state::stop_writing();
        systemd::announce_successor(pid);
        tracing::info!("process {pid} has taken over");
        self.gateway.advance_to(Phase::Replaced);
        self.gateway.listeners.send_replace(Default::default());
        Ok(successor)
    }

    fn offer(&self, stream: &UnixStream, snapshot: &Snapshot) -> io::Result<()> {
        // The new process binds the ports that a draining gateway has given up, so they must really be closed.
        while *self.gateway.phase.borrow() == Phase::Draining && self.gateway.is_accepting() {
            std::thread::sleep(POLL_INTERVAL);
        }
        let listeners = self.gateway.listeners.borrow().clone();
        let offer = Offer {
            pid: std::process::id(),
            hash_secret: KeyHash::secret(),
            queue_identity: snapshot.components.queue.as_ref().map(|queue| queue.identity),
            clients: listeners.clients.iter().map(|listener| listener.config.address).collect(),
            admin: listeners.admin.as_ref().map(|listener| listener.config.address),
        };
        Frame::of(Service::Gateway, &Ok::<_, String>(offer)).write_to(stream)?;
        let sockets = listeners.clients.iter().chain(&listeners.admin).map(|listener| listener.socket.as_fd());
        for descriptor in [self.lock.lock.as_fd(), self.lock.listener.as_fd()].into_iter().chain(sockets) {
            rpc::send_descriptor(stream, descriptor)?;
        }
        Ok(())
    }

    /// The new process could not tell whether a delivery that is under way has arrived.
    fn stop_deliveries(&self) -> anyhow::Result<RwLockWriteGuard<'_, ()>> {
        if self.gateway.delivering.try_write().is_err() {
            tracing::info!("the take-over waits for the queued requests that are being delivered");
        }
        let stopped = Handle::current().block_on(clock::within(DELIVERY_TIMEOUT, self.gateway.delivering.write()));
        stopped.ok_or_else(|| anyhow!("a queued request was still being delivered after a minute"))
    }
}

fn transfer(snapshot: &Snapshot, tables: &[NamedTable], successor: &Arc<rpc::Client>) -> anyhow::Result<()> {
    let call = |call: GatewayCall| Frame::of(Service::Gateway, &call);
    let mut send =
        |block: Block| successor.send(&Frame::new(Service::Gateway, &GatewayCall::Counters, block.encode_to_vec()));
    for table in tables {
        for shard in 0..table.shards() {
            table.copy_shard(shard, &mut send)?;
        }
    }
    // Catching up here leaves less to do while requests wait for the queue.
    for table in tables {
        table.copy_changes(&mut send)?;
    }
    successor.call::<()>(call(GatewayCall::Learned(Learned::of(&snapshot.components))))?;

    let mut switch = || {
        for table in tables {
            table.hand_over(successor, &mut send)?;
        }
        match successor.call::<()>(call(GatewayCall::Serve)) {
            // A process that is only slow will still read the call and serve, so there is no way back.
            Err(error) if error.kind() == ErrorKind::TimedOut => Ok(()),
            served => Ok(served?),
        }
    };
    let Some(queue) = &snapshot.components.queue else { return switch() };
    queue.hand_over(successor, || {
        successor.call::<Result<(), String>>(call(GatewayCall::OpenQueue))?.map_err(anyhow::Error::msg)?;
        switch()
    })
}
