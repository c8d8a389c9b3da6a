//! Holds the current config and changes it. A change is a transaction: everything that can fail is done first, then a
//! new snapshot is built from the old one's live state and swapped in.

pub mod acme;
mod alerts;
mod canaries;
mod components;
mod dispatcher;
pub mod findings;
mod fleet;
mod history;
mod listeners;
pub(crate) mod loading;
mod log_secret;
pub mod overrides;
mod quotas;
mod sampling;
pub mod server;
mod snapshot;
pub mod systemd;
pub mod take_over;
mod triggers;
mod upkeep;
mod usage;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

pub use listeners::{Listener, Listeners};
pub use loading::Origin;
pub use snapshot::Snapshot;

use crate::base::clock;
use crate::config::files::Files;
use crate::config::{Config, Layer};
use crate::policy::load_scale::Load;
#[cfg(feature = "kubernetes")]
use crate::providers::kubernetes;
use crate::providers::{file, sources};
use crate::telemetry::events::{self, Kind};
use crate::telemetry::metrics::{METRICS, NO_LABELS};
use crate::telemetry::traffic::Traffic;
use loading::{Loaded, Loading};
use overrides::Overrides;
use take_over::{Claim, Inherited};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// The sockets are open, but nothing is accepted until the counters and the queue are there.
    Starting,
    Serving,
    /// Not ready, but still serving while load balancers take notice.
    Leaving,
    Draining,
    /// Another process has taken over, and this one is draining.
    Replaced,
}

impl Phase {
    /// A process that was replaced is ready, because its addresses are still being served.
    pub fn is_ready(self) -> bool {
        matches!(self, Self::Serving | Self::Replaced)
    }
}

#[derive(Clone, Serialize)]
pub struct Reload {
    pub time: String,
    /// Empty if it succeeded.
    pub errors: Vec<String>,
}

pub struct Gateway {
    pub snapshot: ArcSwap<Snapshot>,
    pub listeners: watch::Sender<Listeners>,
    pub phase: watch::Sender<Phase>,
    pub last_reload: Mutex<Option<Reload>>,
    /// The container's CPU and memory use, measured every second.
    pub load: Mutex<Load>,
    pub traffic: Mutex<Traffic>,
    pub fleet: Mutex<fleet::View>,
    /// By route.
    pub outlooks: Mutex<BTreeMap<String, history::Outlook>>,
    /// The current error of each rule source that is failing.
    pub source_errors: Mutex<BTreeMap<String, String>>,
    /// Read-locked by each delivery from the queue.
    pub delivering: tokio::sync::RwLock<()>,
    /// The process that this one took over from is still draining, and needs this one's counters and queue.
    has_predecessor: AtomicBool,
    certificate_statuses: Mutex<BTreeMap<String, acme::CertificateStatus>>,
    origin: Origin,
    /// The files that the last load read, whether or not it succeeded.
    pub(crate) files: Mutex<Files>,
    /// Serialises changes to the snapshot.
    pub(crate) changing: tokio::sync::Mutex<()>,
    /// Notified after each new snapshot, and when the phase changes.
    pub(crate) changes: watch::Sender<()>,
}

impl Gateway {
    /// Loads the config and binds its sockets. Call this, and everything that changes the rules, on a local runtime.
    /// The gateway serves once the claim on its `state_dir` has been completed.
    pub async fn start(origin: Origin, take_over: bool) -> anyhow::Result<(Arc<Self>, Claim)> {
        let (claimed, claim) = oneshot::channel();
        let inherit = Box::new(move |config: &Config| {
            let (claim, inherited) = Claim::make(&config.state_dir, take_over)?;
            _ = claimed.send(claim);
            Ok(inherited)
        });
        let (loaded, files) = Loading { origin: origin.clone(), layers: None, ingresses: None, inherit }.run().await;
        let (loaded, listeners) = loaded?;
        let overrides = Overrides::load(&loaded.config.state_dir)?;
        let phase = watch::Sender::new(Phase::Starting);
        let gateway = Arc::new(Self {
            snapshot: ArcSwap::from_pointee(Snapshot::build(loaded, overrides, phase.subscribe(), None)),
            listeners: watch::Sender::new(listeners),
            phase,
            last_reload: Mutex::default(),
            load: Mutex::default(),
            traffic: Mutex::default(),
            fleet: Mutex::default(),
            outlooks: Mutex::default(),
            source_errors: Mutex::default(),
            delivering: Default::default(),
            certificate_statuses: Mutex::default(),
            has_predecessor: false.into(),
            origin,
            files: Mutex::new(files),
            changing: Default::default(),
            changes: watch::Sender::new(()),
        });
        for result in ["success", "failure"] {
            METRICS.reloads.with_label_values(&[result]);
        }
        METRICS.config_valid.with_label_values(NO_LABELS).set(1.0);
        log_secret::establish(&gateway).await;
        gateway.keep_running(log_secret::wanted, log_secret::keep);
        canaries::start(&gateway)?;
        spawn_local(file::reload_on_change(gateway.clone()));
        events::started(&gateway.snapshot.load().version);
        acme::start(&gateway);
        spawn_local(upkeep::run(gateway.clone()));
        spawn_local(usage::keep_saving(gateway.clone()));
        gateway.keep_running(usage::shared, usage::keep_uploading);
        spawn_local(triggers::run(gateway.clone()));
        gateway.keep_running(|snapshot| snapshot.config.rules_from.clone(), sources::follow);
        #[cfg(feature = "kubernetes")]
        gateway.keep_running_during(
            Phase::Starting..=Phase::Draining,
            |snapshot| snapshot.config.kubernetes.iter().map(|kubernetes| kubernetes.watched.clone()).collect(),
            kubernetes::follow,
        );
        gateway.keep_running(|snapshot| snapshot.config.alerts.clone(), alerts::inform);
        gateway.keep_running(
            |snapshot| {
                snapshot.config.forecast.iter().map(|forecast| (*forecast, snapshot.config.state_dir.clone())).collect()
            },
            history::keep,
        );
        gateway.keep_running_during(Phase::Serving..=Phase::Replaced, fleet::wanted, fleet::take_part);
        gateway.keep_running(
            |snapshot| snapshot.components.queue.iter().map(drop).collect(),
            |gateway, ()| dispatcher::run(gateway),
        );
        Ok((gateway, claim.await?))
    }

    /// Runs a task for each item that `wanted` finds in the current snapshot, and cancels it when the item is gone. During
    /// a take-over, only the process that is in charge runs these tasks.
    pub fn keep_running<T, F>(self: &Arc<Self>, wanted: fn(&Snapshot) -> Vec<T>, run: fn(Arc<Self>, T) -> F)
    where
        T: Clone + PartialEq + 'static,
        F: Future<Output = ()> + 'static,
    {
        self.keep_running_during(Phase::Serving..=Phase::Draining, wanted, run);
    }

    pub fn keep_running_during<T, F>(
        self: &Arc<Self>,
        phases: RangeInclusive<Phase>,
        wanted: fn(&Snapshot) -> Vec<T>,
        run: fn(Arc<Self>, T) -> F,
    ) where
        T: Clone + PartialEq + 'static,
        F: Future<Output = ()> + 'static,
    {
        let (gateway, mut changes) = (self.clone(), self.changes.subscribe());
        spawn_local(async move {
            let mut running: Vec<(T, AbortOnDropHandle<()>)> = Vec::new();
            loop {
                let is_due = phases.contains(&gateway.phase.borrow());
                let items = if is_due { wanted(&gateway.snapshot.load()) } else { Vec::new() };
                running.retain(|(item, _)| items.contains(item));
                for item in items {
                    if running.iter().all(|(other, _)| *other != item) {
                        running.push((item.clone(), AbortOnDropHandle::new(spawn_local(run(gateway.clone(), item)))));
                    }
                }
                _ = changes.changed().await;
            }
        });
    }

    /// Reads the config again. If it is bad, the rules stay as they are and the errors are returned.
    pub async fn reload(&self, reason: &str) -> Result<(), Vec<String>> {
        let _changing = self.changing.lock().await;
        if *self.phase.borrow() == Phase::Replaced {
            return Err(vec!["another process has just taken over; ask again".to_owned()]);
        }
        let Loaded { source, layers, .. } = self.snapshot.load().loaded.clone();
        let (errors, mut files) = self.load(self.origin.clone(), layers.clone()).await;
        if errors.is_empty() {
            let version = self.snapshot.load().version.clone();
            events::notice(Kind::Config, "config", format!("config reloaded ({reason}): version {version}"));
        } else {
            // Reload the last good text, so that a bad edit does not block a renewed certificate or a new API key.
            files.merge(self.load(Origin::Text(source), layers).await.1);
            let message = format!("config not reloaded ({reason}); the old rules stay in force: {}", errors.join("; "));
            events::trouble(Kind::Config, "config", message);
        }
        METRICS.reloads.with_label_values(&[if errors.is_empty() { "success" } else { "failure" }]).inc();
        METRICS.config_valid.with_label_values(NO_LABELS).set(errors.is_empty().into());
        *self.files.lock() = files;
        *self.last_reload.lock() = Some(Reload { time: clock::timestamp(clock::now()), errors: errors.clone() });
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    /// Applies the config, or returns its errors. The caller must hold `changing`.
    pub(crate) async fn load(&self, origin: Origin, layers: Vec<Layer>) -> (Vec<String>, Files) {
        let (old, listeners) = (self.snapshot.load_full(), self.listeners.borrow().clone());
        let ingresses = old.loaded.ingresses.as_ref().map(|ingresses| ingresses.add.clone());
        let inherited = Inherited { listeners, queue: old.loaded.queue.clone() };
        let inherit = Box::new(|_: &Config| Ok(inherited));
        let (loaded, files) = Loading { origin, layers: Some(layers), ingresses, inherit }.run().await;
        let (loaded, listeners) = match loaded {
            Ok(loaded) => loaded,
            Err(error) => return (format!("{error:#}").lines().map(str::to_owned).collect(), files),
        };
        if loaded.config.workers != old.config.workers {
            tracing::warn!("the new number of `workers` takes effect at the next start");
        }
        self.swap_in(loaded, old.overrides.clone());
        self.snapshot.load().drop_unused_metrics();
        if *self.phase.borrow() < Phase::Draining {
            self.listeners.send_replace(listeners);
        }
        (Vec::new(), files)
    }

    pub(crate) fn swap_in(&self, loaded: Loaded, overrides: Overrides) {
        self.snapshot.store(Arc::new(Snapshot::build(
            loaded,
            overrides,
            self.phase.subscribe(),
            Some(&self.snapshot.load()),
        )));
        self.changes.send_replace(());
    }

    /// Closes the sockets that clients connect to, and has the workers finish what is in flight.
    pub async fn drain(&self) {
        let _changing = self.changing.lock().await;
        self.advance_to(Phase::Draining);
        self.listeners.send_modify(|listeners| listeners.clients.clear());
    }

    /// Does nothing if the gateway is past that phase.
    fn advance_to(&self, phase: Phase) {
        self.phase.send_modify(|current| *current = phase.max(*current));
        self.changes.send_replace(());
    }

    /// Workers hold the sockets until they have taken every connection that was waiting. The admin port's task follows
    /// the listeners too, but ends only after a take-over.
    fn is_accepting(&self) -> bool {
        self.listeners.receiver_count() > usize::from(*self.phase.borrow() != Phase::Replaced)
    }

    /// This gateway's name in a fleet and in alerts.
    pub fn name(&self) -> String {
        let config = &self.snapshot.load().config;
        let given = config.fleet.as_ref().and_then(|fleet| fleet.name.clone());
        let port = self.listeners.borrow().admin.as_ref().map_or(config.admin.listen, |admin| admin.address).port();
        given.unwrap_or_else(|| format!("{}:{port}", rustix::system::uname().nodename().to_string_lossy()))
    }
}
