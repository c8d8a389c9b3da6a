//! Writes to the cluster while this replica leads: each resource's status, and each Gateway's Service. A status is
//! written only after what it describes is being served, and only if it has changed.

use std::collections::HashMap;

use futures_util::{StreamExt, stream};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::core::Request;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, watch};

use super::services::{self, Manifest};
use super::status::Update;
use super::watch::Key;
use super::{GatewayApi, class, gateway_status, lease, routes, with_route};
use crate::base::clock;
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::providers::kubernetes::feedback::call;
use crate::providers::kubernetes::watch::{Cluster, Id};
use crate::runtime::Gateway;
use crate::telemetry::events::{self, Kind};

/// Each new route changes its Gateway's status too, so changes are gathered for this long.
const BATCH_WINDOW: Micros = 50 * MILLISECOND;
const RETRY_PAUSE: Micros = 2 * SECOND;
/// Gateways do not wait behind thousands of routes.
const ROUTES_PER_ROUND: usize = 200;
const WRITES_AT_ONCE: usize = 4;

/// `published` is notified when there may be something to write, and every few seconds.
pub async fn run(gateway: &Gateway, cluster: &Cluster, client: Client, state: &Mutex<GatewayApi>, published: &Notify) {
    let (leads, class) = (watch::Sender::new(false), state.lock().settings.class.clone());
    let writer =
        Writer { gateway, cluster, client: client.clone(), state, applied: HashMap::new(), failed: Vec::new() };
    tokio::join!(lease::campaign(gateway, client, &class, &leads), writer.run(leads.subscribe(), published));
}

struct Writer<'a> {
    gateway: &'a Gateway,
    cluster: &'a Cluster,
    client: Client,
    state: &'a Mutex<GatewayApi>,
    /// What was last sent of each Service and EndpointSlice, and whether that was written.
    applied: HashMap<(String, Id), (Value, bool)>,
    /// The routes whose status could not be written.
    failed: Vec<Key>,
}

impl Writer<'_> {
    async fn run(mut self, mut leads: watch::Receiver<bool>, published: &Notify) {
        let mut retry_at = 0;
        loop {
            let is_elected = tokio::select! {
                () = published.notified() => false,
                _ = leads.changed() => true,
            };
            clock::sleep(BATCH_WINDOW).await;
            let is_retry_due = clock::now() >= retry_at;
            if is_retry_due {
                retry_at = clock::now() + RETRY_PAUSE;
            }
            let (manifests, updates) = {
                let _changing = self.gateway.changing.lock().await;
                let mut state = self.state.lock();
                if !*leads.borrow() || !self.cluster.is_listed() {
                    state.unreported.clear();
                    continue;
                }
                if is_elected {
                    self.applied.clear();
                    state.unreported.extend(self.cluster.gateway_api.route_keys());
                }
                if is_retry_due {
                    state.unreported.extend(self.failed.drain(..));
                }
                let round = (state.manifests(self.cluster), state.updates(self.cluster));
                if !state.unreported.is_empty() {
                    published.notify_one();
                }
                round
            };
            self.apply(manifests, is_retry_due).await;
            let failed = self.write(updates).await;
            self.failed.extend(failed.into_iter().filter(|(kind, _)| kind.ends_with("Route")));
        }
    }

    fn api(&self, resource: &ApiResource, namespace: &str) -> Api<DynamicObject> {
        match namespace {
            "" => Api::all_with(self.client.clone(), resource),
            _ => Api::namespaced_with(self.client.clone(), namespace, resource),
        }
    }

    async fn apply(&mut self, manifests: Vec<Manifest>, is_retry_due: bool) {
        let mut before = std::mem::take(&mut self.applied);
        let options = PatchParams::apply("tidegate").force();
        for Manifest { resource, id, body, is_missing } in manifests {
            let (api, key) = (self.api(&resource, &id.0), (resource.kind.clone(), id.clone()));
            let is_written = match before.remove(&key).filter(|(sent, _)| *sent == body) {
                Some((_, is_written)) if !is_retry_due || (is_written && !is_missing) => is_written,
                _ => {
                    let what = format!("write {} {}/{}", resource.kind, id.0, id.1);
                    call(&what, api.patch(&id.1, &options, &Patch::Apply(&body))).await.is_some()
                }
            };
            self.applied.insert(key, (body, is_written));
        }
    }

    /// Returns the objects whose status could not be written.
    async fn write(&self, updates: Vec<Update>) -> Vec<Key> {
        let write = async |Update { key, resource, patch, problems }: Update| {
            let (kind, (namespace, name)) = &key;
            let request = async {
                // The answer stays text, since a TrafficPolicy may be nested too deeply for a tree.
                let request = Request::new(self.api(&resource, namespace).resource_url())
                    .patch_subresource("status", name, &PatchParams::default(), &Patch::Merge(&patch))
                    .map_err(kube::Error::BuildRequest)?;
                match self.client.request_text(request).await {
                    // The object has changed or is gone. Its watch will say so, and then its status is worked out anew.
                    Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(false),
                    written => written.map(|_| true),
                }
            };
            let name = format!("{kind} {namespace}/{name}");
            let is_written = call(&format!("write the status of {name}"), request).await;
            if is_written == Some(true) && !problems.is_empty() {
                events::trouble(Kind::RuleSource, &name, format!("{name}: {}", problems.join("; ")));
            }
            is_written.is_none().then_some(key)
        };
        let results: Vec<_> = stream::iter(updates).map(write).buffer_unordered(WRITES_AT_ONCE).collect().await;
        results.into_iter().flatten().collect()
    }
}

impl GatewayApi {
    fn manifests(&self, cluster: &Cluster) -> Vec<Manifest> {
        if self.settings.services.is_none() {
            return Vec::new();
        }
        let own_pods =
            if self.settings.addresses.is_empty() { services::own_pods(&self.settings, cluster) } else { Vec::new() };
        let of_gateway = |gateway: &super::ResolvedGateway| {
            services::manifests(gateway, &self.placements[&gateway.object.uid()], &own_pods, &self.settings, cluster)
        };
        self.gateways.iter().filter_map(of_gateway).flatten().collect()
    }

    fn updates(&mut self, cluster: &Cluster) -> Vec<Update> {
        let controller = class::controller_name(&self.settings);
        let classes = cluster.gateway_api.classes.all();
        let mut updates: Vec<Update> = classes.filter_map(|class| class::update(&class, &self.settings)).collect();
        for gateway in &self.gateways {
            let placement = &self.placements[&gateway.object.uid()];
            updates.extend(gateway_status::updates(gateway, placement, &self.routes.attached, &controller));
        }
        updates.extend(self.tls_policies.updates(cluster, |service| self.routes.gateways_of(service), &controller));
        updates.extend(self.traffic_policies.updates(cluster, &self.parents, &self.routes, &controller));
        let keys: Vec<_> = self.unreported.extract_if(|_| true).take(ROUTES_PER_ROUND).collect();
        // A stale route comes back here once it has been translated.
        for key in keys.iter().filter(|key| !self.stale.contains(key)) {
            updates.extend(with_route!(cluster, key, |route| routes::update(
                &route,
                self.routes.get(key),
                &controller
            )));
        }
        updates
    }
}
