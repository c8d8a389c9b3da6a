//! The controller for Ingresses and the Gateway API. It watches the cluster and publishes routes, endpoints and
//! certificates as they change. While the API server is unreachable, what was last published stays in force.

mod annotations;
mod certificates;
mod claims;
mod credentials;
mod endpoints;
mod feedback;
mod gateway_api;
mod index;
mod ingress_routes;
mod nginx;
mod packed;
mod paths;
mod slices;
mod tenant;
mod translate;
mod watch;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::ingresses::{AddIngresses, SOURCE};
use crate::base::clock;
use crate::config::kubernetes::Watched;
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::runtime::{Gateway, Snapshot};
use gateway_api::GatewayApi;
use translate::Translator;
use watch::{Change, Cluster, Id};

/// A rollout changes many objects at once. Changes within this time are published together.
const BATCH_WINDOW: Micros = 100 * MILLISECOND;
/// For the Gateway API, where a change costs little.
const SHORT_WINDOW: Micros = MILLISECOND;
/// How often a port that could not be opened, or a status that could not be written, is tried again.
const RECHECK_INTERVAL: Micros = 5 * SECOND;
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
    let gateway_api = watched.gateway_api.clone().map(GatewayApi::new).map(Mutex::new);
    let controller =
        Arc::new(Controller { cluster, ingresses: Mutex::default(), gateway_api, published: Notify::new() });
    let Controller { cluster, gateway_api, published, .. } = &*controller;
    let report_ingresses = async {
        if watched.ingress_class.is_some() {
            feedback::report(&gateway, cluster, client.clone(), &watched).await;
        }
    };
    let report_gateways = async {
        if let Some(state) = gateway_api {
            gateway_api::report::run(&gateway, cluster, client.clone(), state, published).await;
        }
    };
    tokio::join!(controller.apply_changes(&gateway, changes), report_ingresses, report_gateways);
}

async fn connect() -> anyhow::Result<Client> {
    let mut config = kube::Config::infer().await?;
    config.connect_timeout = Some(Duration::from_secs(3));
    Ok(config.try_into()?)
}

struct Controller {
    cluster: Cluster,
    ingresses: Mutex<Translator>,
    gateway_api: Option<Mutex<GatewayApi>>,
    published: Notify,
}

impl Controller {
    async fn apply_changes(self: &Arc<Self>, gateway: &Gateway, mut changes: watch::Changes) {
        let mut pending = Pending::default();
        let (mut due, mut good_at) = (None::<Micros>, Some(clock::now() + RECOVERY_TIME));
        let (mut rested_at, mut recheck_at) = (0, self.gateway_api.as_ref().map(|_| clock::now() + RECHECK_INTERVAL));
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
                    } else if let Some(window) = self.note(change, &mut pending) {
                        due = due.into_iter().chain([rested_at.max(clock::now() + window)]).min();
                    }
                }
                () = at(due) => {
                    due = None;
                    if self.cluster.is_listed() {
                        let started = clock::now();
                        self.publish(std::mem::take(&mut pending), gateway).await;
                        // A flood of changes gets at most half of this thread's time.
                        rested_at = clock::now() + (clock::now() - started).min(BATCH_WINDOW);
                    }
                }
                () = at(recheck_at) => {
                    (due, recheck_at) = (Some(clock::now()), Some(clock::now() + RECHECK_INTERVAL));
                    if let Some(api) = &self.gateway_api {
                        api.lock().recheck();
                    }
                }
                () = at(good_at) => {
                    good_at = None;
                    gateway.note_source(SOURCE, Ok(()));
                }
            }
        }
    }

    /// Returns how long the change may wait for others, or `None` if it affects nothing.
    fn note(&self, change: Change, pending: &mut Pending) -> Option<Micros> {
        let mut is_urgent = false;
        if let Some(mut api) = self.gateway_api.as_ref().map(Mutex::lock) {
            is_urgent = api.note(&change, &self.cluster);
            if let Change::Endpoints(service) = &change
                && api.uses_service(service)
            {
                pending.endpoints.insert(service.clone());
                is_urgent = true;
            }
        }
        let affects_ingress = pending.add(change, &self.ingresses.lock());
        if is_urgent { Some(SHORT_WINDOW) } else { affects_ingress.then_some(BATCH_WINDOW) }
    }

    async fn publish(self: &Arc<Self>, mut pending: Pending, gateway: &Gateway) {
        let _changing = gateway.changing.lock().await;
        let old = gateway.snapshot.load_full();
        for secret in &pending.secrets {
            // A Secret's problem is reported on the Ingresses that use it, and those reports are made with the routes.
            pending.routes |= self.ingresses.lock().certificates.refresh(secret, &self.cluster);
        }
        let mut sockets = None;
        if let Some((mut api, settings)) =
            self.gateway_api.as_ref().map(Mutex::lock).zip(old.config.kubernetes.as_ref())
        {
            sockets = api.resolve(&self.cluster, settings, &gateway.listeners.borrow());
            pending.routes |= api.has_stale_routes();
        }
        if pending.routes {
            self.publish_routes(gateway, &old).await;
        } else {
            self.publish_in_place(&pending, &old);
        }
        if let Some(sockets) = sockets {
            sockets.publish(gateway);
        }
        self.published.notify_one();
        if pending.routes {
            // Left to itself, the allocator keeps the pages of several old sets of routes.
            drop(old);
            mimalloc::collect(true);
        }
    }

    /// This publishes all endpoints and certificates too.
    async fn publish_routes(self: &Arc<Self>, gateway: &Gateway, old: &Snapshot) {
        let (loaded, controller) = (old.loaded.clone(), self.clone());
        let add: AddIngresses = Arc::new(move |config, endpoints| {
            if let Some(api) = &controller.gateway_api {
                api.lock().read_policies(&controller.cluster, config);
            }
            let problems = controller.ingresses.lock().add(&controller.cluster, config, endpoints);
            if let Some(api) = &controller.gateway_api {
                api.lock().add(&controller.cluster, config, endpoints);
            }
            problems
        });
        if let Ok(loaded) = tokio::task::spawn_blocking(move || loaded.with_ingresses(Some(add))).await {
            gateway.swap_in(loaded, old.overrides.clone());
            gateway.snapshot.load().drop_unused_metrics();
        }
    }

    fn publish_in_place(&self, pending: &Pending, snapshot: &Snapshot) {
        if !pending.secrets.is_empty() {
            self.ingresses.lock().certificates.publish(&snapshot.config);
        }
        if pending.endpoints.is_empty() {
            return;
        }
        for (upstream, servers) in self.ingresses.lock().endpoints_of(&pending.endpoints, &self.cluster) {
            snapshot.update_endpoints(&upstream, servers);
        }
        for (upstream, servers) in self.gateway_api.iter().flat_map(|api| api.lock().changed_endpoints(&self.cluster)) {
            snapshot.update_endpoints(&upstream, servers);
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
            Change::Listed | Change::Ingresses => self.routes = true,
            Change::Service(service) if translator.uses_service(&service) => self.routes = true,
            Change::Endpoints(service) if translator.uses_service(&service) => _ = self.endpoints.insert(service),
            Change::Secret(secret) if translator.credentials.uses(&secret) => self.routes = true,
            Change::Secret(secret) if translator.certificates.uses(&secret) => _ = self.secrets.insert(secret),
            _ => return false,
        }
        true
    }
}
