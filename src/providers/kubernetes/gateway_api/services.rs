//! The Service and the EndpointSlice that `gateway_services` makes for each Gateway. A selector cannot reach pods in
//! another namespace, so the controller writes the endpoints itself. Both are deleted with their Gateway.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ApiResource;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::listeners::ResolvedGateway;
use super::placement::Placement;
use super::resources::Gateway;
use super::status::{Failure, fail};
use crate::config::kubernetes::{GatewaySettings, ServiceType};
use crate::policy::balance::stable_hash;
use crate::providers::kubernetes::watch::{Cluster, Id, SERVICE_LABEL, id_of};

/// The longest name of a Service, and the longest value of a label.
const MAX_NAME: usize = 63;

/// An object as it should be.
pub struct Manifest {
    pub resource: ApiResource,
    pub id: Id,
    pub body: Value,
    /// It is not in the cluster.
    pub is_missing: bool,
}

/// `GATEWAY-CLASS`, or a shorter form with a hash if a Service cannot have that name.
pub fn id_for(gateway: &Gateway, settings: &GatewaySettings) -> Id {
    let (namespace, name) = id_of(gateway);
    let name = format!("{name}-{}", settings.class);
    if name.len() <= MAX_NAME && !name.contains('.') && name.starts_with(|first: char| first.is_ascii_alphabetic()) {
        return (namespace, name);
    }
    let start: String = name.replace('.', "-").chars().take(40).collect();
    (namespace, format!("gw-{start}-{:x}", stable_hash(name.as_bytes()) as u32))
}

/// The Gateway's Service, if it has been made. It fails if somebody else's Service has that name.
pub fn existing(
    gateway: &Gateway,
    settings: &GatewaySettings,
    cluster: &Cluster,
) -> Result<Option<Arc<Service>>, Failure> {
    let Some(service) = cluster.services.get(&id_for(gateway, settings)) else { return Ok(None) };
    if service.owner_references().iter().any(|owner| Some(&owner.uid) == gateway.metadata.uid.as_ref()) {
        return Ok(Some(service));
    }
    fail(
        "AddressNotAssigned",
        format!("there is a Service {} that does not belong to this Gateway", service.name_any()),
    )
}

/// The slices of the gateway's own pods, in one address family.
pub fn own_pods(settings: &GatewaySettings, cluster: &Cluster) -> Vec<Arc<EndpointSlice>> {
    let mut slices = settings.publish_service.as_ref().map(|service| cluster.slices.whole(service)).unwrap_or_default();
    slices.sort_by_cached_key(|slice| (slice.address_type.clone(), slice.name_any()));
    let family = slices.first().map(|slice| slice.address_type.clone());
    slices.retain(|slice| Some(&slice.address_type) == family.as_ref());
    slices
}

pub fn manifests(
    gateway: &ResolvedGateway,
    placement: &Placement,
    own_pods: &[Arc<EndpointSlice>],
    settings: &GatewaySettings,
    cluster: &Cluster,
) -> Option<[Manifest; 2]> {
    let (object, service_type) = (&*gateway.object, settings.services?);
    let (id, service) = (id_for(object, settings), existing(object, settings, cluster).ok()?);
    let (family, endpoints) = match settings.addresses.first() {
        Some(pool) => {
            // A Gateway that has lost its address gets no endpoint, since another may have that address by now.
            let address = placement.own_addresses.first();
            let family = if address.unwrap_or(&pool.addr()).is_ipv4() { "IPv4" } else { "IPv6" };
            (family, address.iter().map(|address| json!({"addresses": [address]})).collect::<Value>())
        }
        None => {
            let pods = own_pods.iter().flat_map(|slice| &slice.endpoints);
            (&*own_pods.first()?.address_type, pods.map(|pod| json!(pod)).collect())
        }
    };
    let (mut ports, mut pod_ports) = (Vec::new(), Vec::new());
    for port in gateway.ports() {
        let Some(socket) = placement.sockets(port).pop() else { continue };
        let name = format!("port-{port}");
        ports.push(json!({"name": name, "protocol": "TCP", "port": port, "targetPort": socket.port()}));
        pod_ports.push(json!({"name": name, "protocol": "TCP", "port": socket.port()}));
    }
    // A Service must have a port. It stays as it is, and keeps its load balancer, but leads nowhere.
    if ports.is_empty() {
        let kept = service.as_ref()?.spec.as_ref()?.ports.iter().flatten();
        ports = kept.map(|each| json!({"name": each.name, "protocol": "TCP", "port": each.port})).collect();
    }

    let infrastructure = &object.spec.infrastructure;
    let mut metadata = json!({
        "namespace": id.0,
        "name": id.1,
        "labels": infrastructure.labels,
        "annotations": infrastructure.annotations,
        "ownerReferences": [object.owner_ref(&())],
    });
    for (label, value) in [("gateway-name", object.name_any()), ("gateway-class-name", settings.class.clone())] {
        if value.len() <= MAX_NAME {
            metadata["labels"][format!("gateway.networking.k8s.io/{label}")] = value.into();
        }
    }
    let mut spec =
        json!({"type": service_type.name(), "ports": ports, "ipFamilyPolicy": "SingleStack", "ipFamilies": [family]});
    if service_type == ServiceType::LoadBalancer {
        // Otherwise nodes hide the client's address, and limits by address would count all clients as one.
        spec["externalTrafficPolicy"] = "Local".into();
    }
    let service_body = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec});
    metadata["labels"][SERVICE_LABEL] = id.1.clone().into();
    metadata["labels"]["endpointslice.kubernetes.io/managed-by"] = "tidegate".into();
    let slice_body = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": metadata,
        "addressType": family,
        "endpoints": endpoints,
        "ports": pod_ports,
    });
    let lacks_slice = !cluster.slices.contains(&id);
    Some([
        Manifest {
            resource: ApiResource::erase::<Service>(&()),
            id: id.clone(),
            body: service_body,
            is_missing: service.is_none(),
        },
        Manifest { resource: ApiResource::erase::<EndpointSlice>(&()), id, body: slice_body, is_missing: lacks_slice },
    ])
}
