//! The Ingress controller. It watches the cluster and publishes routes, endpoints and certificates as they change.
//! While the API server is unreachable, what was last published stays in force.

mod annotations;
mod certificates;
mod claims;
mod credentials;
mod endpoints;
mod feedback;
mod ingress_routes;
mod nginx;
mod paths;
mod tenant;
mod translate;
mod watch;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::Client;
use parking_lot::Mutex;

use super::ingresses::{AddIngresses, SOURCE};
use crate::base::clock;
use crate::config::kubernetes::Watched;
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::runtime::Gateway;
use translate::Translator;
use watch::{Change, Cluster, Id};

/// A rollout changes many objects at once. Changes within this time are published together.
const BATCH_WINDOW: Micros = 100 * MILLISECOND;
/// A watch does not report that it has recovered. If it has not, it fails again well within this time.
const RECOVERY_TIME: Micros = 6 * SECOND;

pub(crate) async fn follow(gateway: Arc<Gateway>, watched: Watched) {
    let client = loop {
        match connect().await {
            Ok(client) => break client,
            Err(why) => gateway.note_source(SOURCE, Err(format!("cannot find the cluster: {why:#}"))),
        }
        clock::sleep(2 * SECOND).await;
    };
    let (cluster, changes) = Cluster::watch(&client, &watched);
    let cluster = Arc::new(cluster);
    tokio::join!(apply_changes(&gateway, &cluster, changes), feedback::report(&gateway, &cluster, client, &watched));
}

async fn connect() -> anyhow::Result<Client> {
    let mut config = kube::Config::infer().await?;
    config.connect_timeout = Some(Duration::from_secs(3));
    Ok(config.try_into()?)
}

async fn apply_changes(gateway: &Gateway, cluster: &Arc<Cluster>, mut changes: watch::Changes) {
    let translator = Arc::new(Mutex::new(Translator::default()));
    let (seen, translating) = (cluster.clone(), translator.clone());
    let add: AddIngresses = Arc::new(move |config, endpoints| translating.lock().add(&seen, config, endpoints));
    let mut pending = Pending::default();
    let (mut due, mut good_at) = (None, Some(clock::now() + RECOVERY_TIME));
    let at = |time: Option<Micros>| async move {
        match time {
            Some(time) => clock::sleep_until(time).await,
            None => std::future::pending().await,
        }
    };
    loop {
        tokio::select! {
            Some(change) = changes.next() => {
                if let Change::Failed(why) = change {
                    good_at = Some(clock::now() + RECOVERY_TIME);
                    // Each watch words the same outage differently, so only the first error is reported.
                    if !gateway.source_errors.lock().contains_key(SOURCE) {
                        gateway.note_source(SOURCE, Err(why));
                    }
                } else if pending.add(change, &translator.lock()) {
                    due = due.or(Some(clock::now() + BATCH_WINDOW));
                }
            }
            () = at(due) => {
                due = None;
                if cluster.is_listed() {
                    std::mem::take(&mut pending).publish(gateway, cluster, &translator, &add).await;
                }
            }
            () = at(good_at) => {
                good_at = None;
                gateway.note_source(SOURCE, Ok(()));
            }
        }
    }
}

/// The changes in the cluster that have not been published yet.
#[derive(Default)]
struct Pending {
    routes: bool,
    /// The Services whose endpoints have changed.
    endpoints: HashSet<Id>,
    secrets: HashSet<Id>,
}

impl Pending {
    /// Returns false if no Ingress is affected.
    fn add(&mut self, change: Change, translator: &Translator) -> bool {
        match change {
            Change::Ingresses => self.routes = true,
            Change::Service(service) if translator.uses_service(&service) => self.routes = true,
            Change::Endpoints(service) if translator.uses_service(&service) => _ = self.endpoints.insert(service),
            Change::Secret(secret) if translator.credentials.uses(&secret) => self.routes = true,
            Change::Secret(secret) if translator.certificates.uses(&secret) => _ = self.secrets.insert(secret),
            _ => return false,
        }
        true
    }

    async fn publish(
        mut self,
        gateway: &Gateway,
        cluster: &Cluster,
        translator: &Mutex<Translator>,
        add: &AddIngresses,
    ) {
        let _changing = gateway.changing.lock().await;
        let old = gateway.snapshot.load_full();
        for secret in &self.secrets {
            // A Secret's problem is reported on the Ingresses that use it, and those reports are made with the routes.
            self.routes |= translator.lock().certificates.refresh(secret, cluster);
        }
        if self.routes {
            // This publishes all endpoints and certificates too.
            let (loaded, add) = (old.loaded.clone(), add.clone());
            if let Ok(loaded) = tokio::task::spawn_blocking(move || loaded.with_ingresses(Some(add))).await {
                gateway.swap_in(loaded, old.overrides.clone());
                gateway.snapshot.load().drop_unused_metrics();
            }
            return;
        }
        if !self.secrets.is_empty() {
            translator.lock().certificates.publish(&old.config);
        }
        for (upstream, servers) in translator.lock().endpoints_of(&self.endpoints, cluster) {
            old.update_endpoints(&upstream, servers);
        }
    }
}
