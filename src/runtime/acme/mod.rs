//! Automatic HTTPS. Each host that needs a certificate has a task on the main thread, which orders and renews it.
//! Only the config names these hosts, so no client can start an order.

mod account;
mod client;
mod host;
mod order;
mod record;
mod relay;
mod shared;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

use super::{Gateway, Phase, Snapshot};
use crate::base::clock;
use crate::config::acme::Acme;
use crate::config::stores;
use crate::config::tls::acme::CERTIFICATES;
use crate::policy::Micros;
use crate::telemetry::metrics::METRICS;
use host::Host;
use record::Record;
use relay::Relay;
use shared::SharedRecords;

const ORDERS_AT_ONCE: usize = 8;

/// Where a host's certificate stands. The times are those of the wall clock.
#[derive(Clone)]
pub struct CertificateStatus {
    /// `None` while the host has no certificate.
    pub expires_at: Option<Micros>,
    pub next_order_at: Micros,
    /// Why the last order failed, if it did.
    pub error: Option<String>,
}

/// A change to any of these restarts the tasks.
#[derive(Clone, PartialEq)]
struct Settings {
    acme: Acme,
    state_dir: PathBuf,
    store: Option<stores::Store>,
}

/// What the hosts' tasks share.
struct Context {
    gateway: Arc<Gateway>,
    settings: Settings,
    started_at: Micros,
    order_permits: Semaphore,
    /// Held while the account is read or made, so that hosts that order together make only one.
    account: tokio::sync::Mutex<account::Slot>,
    shared: Option<SharedRecords>,
    relay: Option<Relay>,
}

/// Call this before the workers start, so that the first client already gets a certificate from `state_dir`.
pub(super) fn start(gateway: &Arc<Gateway>) {
    let snapshot = gateway.snapshot.load();
    for settings in wanted(&snapshot) {
        for host in &snapshot.config.acme_hosts {
            Record::load(&settings.folder(), host).serve(host);
        }
    }
    gateway.keep_running(wanted, manage);
}

impl Gateway {
    /// By host, for the hosts that the config names now.
    pub fn certificates(&self) -> BTreeMap<String, CertificateStatus> {
        if self.snapshot.load().config.acme.is_none() {
            return BTreeMap::new();
        }
        self.certificate_statuses.lock().clone()
    }
}

fn wanted(snapshot: &Snapshot) -> Vec<Settings> {
    let config = &snapshot.config;
    let settings = |acme: &Acme| Settings {
        acme: acme.clone(),
        state_dir: config.state_dir.clone(),
        store: acme.store.as_ref().map(|name| (*config.stores[name]).clone()),
    };
    config.acme.iter().map(settings).collect()
}

async fn manage(gateway: Arc<Gateway>, settings: Settings) {
    for result in ["success", "failure"] {
        METRICS.certificate_orders.with_label_values(&[result]);
    }
    let snapshot = gateway.snapshot.load_full();
    let store = settings.acme.store.as_ref().and_then(|name| snapshot.components.stores.get(name)).cloned();
    drop(snapshot);
    let context = Rc::new(Context {
        started_at: wall_clock(),
        order_permits: Semaphore::new(ORDERS_AT_ONCE),
        account: Default::default(),
        shared: store.as_ref().map(|store| SharedRecords::new(store, settings.authority_id())),
        relay: store.map(Relay::new),
        gateway,
        settings,
    });
    let mut phase = context.gateway.phase.subscribe();
    let order_while_serving = async {
        // A gateway that is leaving may no longer get the authority's requests, and its successor owns `state_dir`.
        tokio::select! {
            () = follow_hosts(&context) => {}
            _ = phase.wait_for(|phase| *phase > Phase::Serving) => {}
        }
    };
    let answer_for_fleet = async {
        if let Some(relay) = &context.relay {
            relay.answer_for_others().await;
        }
    };
    tokio::join!(order_while_serving, answer_for_fleet);
}

async fn follow_hosts(context: &Rc<Context>) {
    let (mut tasks, mut changes) = (BTreeMap::new(), context.gateway.changes.subscribe());
    loop {
        let hosts = context.gateway.snapshot.load().config.acme_hosts.clone();
        tasks.retain(|host, _| hosts.contains(host));
        CERTIFICATES.write().retain(|host, _| hosts.contains(host));
        context.gateway.certificate_statuses.lock().retain(|host, _| hosts.contains(host));
        for host in hosts {
            tasks.entry(host).or_insert_with_key(|host| {
                AbortOnDropHandle::new(spawn_local(Host::keep_certified(context.clone(), host.clone())))
            });
        }
        _ = changes.changed().await;
    }
}

impl Settings {
    /// Keeps each authority's account and certificates apart, so that none from a trial authority stays in use.
    fn authority_id(&self) -> String {
        hex::encode(&Sha256::digest(&self.acme.directory)[..6])
    }

    fn folder(&self) -> PathBuf {
        self.state_dir.join("acme").join(self.authority_id())
    }
}

fn wall_clock() -> Micros {
    clock::wall_time(clock::now())
}

/// A time of the wall clock in RFC 3339, to the second.
pub fn date(time: Micros) -> String {
    format!("{:.0}", jiff::Timestamp::from_microsecond(time.cast_signed()).unwrap_or_default())
}
