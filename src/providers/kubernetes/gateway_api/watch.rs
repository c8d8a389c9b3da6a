//! The objects that are watched for the Gateway API alone.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::ResourceExt;

use super::references::CA_KEY;
use super::resources::{
    BackendTlsPolicy, Custom, Gateway, GatewayClass, GrpcMatch, HttpMatch, ListenerSet, ReferenceGrant, RouteResource,
    Spec,
};
use super::traffic_policies::TrafficPolicy;
use crate::providers::kubernetes::packed::Packed;
use crate::providers::kubernetes::watch::{self, Id, Objects, Watches, id_of};

/// A kind, such as `HTTPRoute`, with a namespace and a name.
pub type Key = (&'static str, Id);

pub enum Change {
    /// A GatewayClass, a Gateway, a ListenerSet or a BackendTLSPolicy.
    Setup,
    Route(Key),
    TrafficPolicy(Id),
    /// A ReferenceGrant in this namespace.
    Grant(String),
    Namespace(String),
    ConfigMap(Id),
}

#[derive(Default)]
pub struct Resources {
    pub classes: Objects<GatewayClass>,
    pub gateways: Objects<Gateway>,
    pub listener_sets: Objects<ListenerSet>,
    pub http_routes: Packed<RouteResource<HttpMatch>>,
    pub grpc_routes: Packed<RouteResource<GrpcMatch>>,
    pub grants: Objects<ReferenceGrant>,
    pub tls_policies: Objects<BackendTlsPolicy>,
    pub traffic_policies: Objects<TrafficPolicy>,
    pub namespaces: Objects<Namespace>,
    pub config_maps: Objects<ConfigMap>,
}

pub fn key_of<S: Spec>(object: &Custom<S>) -> Key {
    (S::KIND, id_of(object))
}

impl Resources {
    pub fn watch(watches: &mut Watches) -> Self {
        use watch::Change::GatewayApi as Of;
        Self {
            classes: watches.add_cluster_wide(|_| Of(Change::Setup)),
            gateways: watches.add(None, |_| Of(Change::Setup)),
            listener_sets: watches.add_trimmed(drop_annotations, |_| Of(Change::Setup)),
            http_routes: watches.add_packed(|id| Of(Change::Route(("HTTPRoute", id)))),
            grpc_routes: watches.add_packed(|id| Of(Change::Route(("GRPCRoute", id)))),
            grants: watches.add_trimmed(drop_annotations, |grant| Of(Change::Grant(id_of(grant).0))),
            tls_policies: watches.add_trimmed(drop_annotations, |_| Of(Change::Setup)),
            traffic_policies: watches.add_trimmed(drop_annotations, |policy| Of(Change::TrafficPolicy(id_of(policy)))),
            namespaces: watches.add_cluster_wide(|namespace: &Namespace| Of(Change::Namespace(namespace.name_any()))),
            config_maps: watches.add_trimmed(keep_only_ca, |map| Of(Change::ConfigMap(id_of(map)))),
        }
    }

    pub fn is_listed(&self) -> bool {
        self.classes.is_listed()
            && self.gateways.is_listed()
            && self.listener_sets.is_listed()
            && self.http_routes.is_listed()
            && self.grpc_routes.is_listed()
            && self.grants.is_listed()
            && self.tls_policies.is_listed()
            && self.traffic_policies.is_listed()
            && self.namespaces.is_listed()
            && self.config_maps.is_listed()
    }

    pub fn route_keys(&self) -> impl Iterator<Item = Key> {
        let http = self.http_routes.ids().into_iter().map(|id| ("HTTPRoute", id));
        http.chain(self.grpc_routes.ids().into_iter().map(|id| ("GRPCRoute", id)))
    }
}

/// kubectl keeps a whole copy of each object in an annotation.
fn drop_annotations<S>(object: &mut Custom<S>) {
    (object.metadata.annotations, object.metadata.labels) = (None, None);
}

fn keep_only_ca(map: &mut ConfigMap) {
    (map.metadata.annotations, map.metadata.labels, map.binary_data) = (None, None, None);
    if let Some(data) = &mut map.data {
        data.retain(|key, _| key == CA_KEY);
    }
}
