//! What the owner of a `state_dir` does while it runs: it saves the quotas, and waits for a process to take over.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::UnixListener;
use tokio::task::{JoinHandle, spawn_blocking, spawn_local};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::messages::GatewayCall;
use super::outgoing::HandOver;
use super::state_lock::StateLock;
use crate::base::clock;
use crate::net::rpc::{self, Frame, Service};
use crate::policy::SECOND;
use crate::runtime::Gateway;
use crate::runtime::quotas::{self, QuotaSaver};
use crate::telemetry::events::{self, Kind};

pub struct Owner {
    stopping: CancellationToken,
    task: JoinHandle<()>,
}

/// Why the process no longer looks after a folder.
enum Ending {
    Stopped,
    /// A reload has changed `state_dir`.
    Moved,
    Replaced(Arc<rpc::Client>),
}

impl Owner {
    pub(super) fn start(gateway: &Arc<Gateway>, lock: anyhow::Result<StateLock>) -> Self {
        let stopping = CancellationToken::new();
        Self { task: spawn_local(run(gateway.clone(), lock, stopping.clone())), stopping }
    }

    /// Lets a take-over that is under way finish. Otherwise it saves the quotas for the last time.
    pub async fn stop(self) {
        self.stopping.cancel();
        _ = self.task.await;
    }
}

async fn run(gateway: Arc<Gateway>, mut lock: anyhow::Result<StateLock>, stopping: CancellationToken) {
    loop {
        let ending = match lock {
            Ok(lock) => own(&gateway, lock, &stopping).await,
            Err(why) => {
                report_denial(&gateway, &why);
                stopped_or_moved(&gateway, state_dir(&gateway), &stopping).await
            }
        };
        match ending {
            Ending::Stopped => return,
            Ending::Replaced(successor) => return forward_overrides(&gateway, &successor, &stopping).await,
            Ending::Moved => {}
        }
        lock = StateLock::acquire(&state_dir(&gateway)).and_then(|lock| lock.context("another gateway uses it"));
    }
}

async fn own(gateway: &Arc<Gateway>, lock: StateLock, stopping: &CancellationToken) -> Ending {
    let (saver, lock) = (QuotaSaver::new(gateway, &lock.folder), Arc::new(lock));
    let saving = AbortOnDropHandle::new(spawn_local(saver.clone().save_regularly()));
    let ending = loop {
        let stream = tokio::select! {
            stream = next_caller(&lock) => stream,
            ending = stopped_or_moved(gateway, lock.folder.clone(), stopping) => break ending,
        };
        let (gateway, shared_lock, saver) = (gateway.clone(), lock.clone(), saver.clone());
        let hand_over = move || HandOver { gateway: &gateway, lock: &shared_lock, saver: &saver }.run(stream);
        if let Ok(Some(successor)) = spawn_blocking(hand_over).await {
            lock.set_owner(false);
            return Ending::Replaced(successor);
        }
    };
    drop(saving);
    _ = spawn_blocking(move || saver.pause()).await;
    if matches!(ending, Ending::Stopped) {
        // The lock lasts until the process has exited, so that the next one also finds the ports and the queue free.
        std::mem::forget(lock.lock.try_clone());
    }
    ending
}

async fn next_caller(lock: &StateLock) -> std::os::unix::net::UnixStream {
    let accept = async || UnixListener::from_std(lock.listener.try_clone()?)?.accept().await?.0.into_std();
    loop {
        match accept().await {
            Ok(stream) => return stream,
            // Most likely out of file descriptors.
            Err(_) => clock::sleep(SECOND).await,
        }
    }
}

async fn stopped_or_moved(gateway: &Gateway, folder: PathBuf, stopping: &CancellationToken) -> Ending {
    let mut changes = gateway.changes.subscribe();
    while state_dir(gateway) == folder {
        if stopping.run_until_cancelled(changes.changed()).await.is_none() {
            return Ending::Stopped;
        }
    }
    Ending::Moved
}

/// An admin request that was under way during the take-over still ends in this process.
async fn forward_overrides(gateway: &Gateway, successor: &rpc::Client, stopping: &CancellationToken) {
    let mut changes = gateway.changes.subscribe();
    loop {
        let is_last = stopping.is_cancelled();
        let call = GatewayCall::Overrides(gateway.snapshot.load().overrides.clone());
        clock::within(SECOND, successor.call_async::<()>(Frame::of(Service::Gateway, &call))).await;
        if is_last {
            return;
        }
        stopping.run_until_cancelled(changes.changed()).await;
    }
}

fn report_denial(gateway: &Gateway, why: &anyhow::Error) {
    if quotas::has_any(&gateway.snapshot.load()) {
        let message = format!("quotas in memory will not outlast a restart: cannot use `state_dir`: {why:#}");
        events::trouble(Kind::RateLimit, "state_dir", message);
    }
}

fn state_dir(gateway: &Gateway) -> PathBuf {
    gateway.snapshot.load().config.state_dir.clone()
}
