//! Keeps apart Gateways that want the same port. Each gets an address from a pool, or ports of its own behind a Service.
//! With neither, a port belongs to the Gateway that had it first.
//!
//! What a Gateway was given is recorded in its status, which only the controller writes. So every replica comes to the
//! same result, and a Gateway keeps its place through restarts and whatever other Gateways ask for.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::LazyLock;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;

use super::listeners::ResolvedGateway;
use super::resources::Gateway;
use super::services;
use super::status::{Condition, Failure, Outcome, fail, items};
use crate::config::kubernetes::GatewaySettings;
use crate::policy::balance::stable_hash;
use crate::providers::kubernetes::watch::Cluster;

/// Below the ports that Linux gives to outgoing connections, and below those of NodePort Services.
const POD_PORTS: Range<u16> = 20_000..30_000;
const PORTS_CONDITION: &str = "tidegate/PodPorts";

static ANY_ADDRESS: LazyLock<IpAddr> = LazyLock::new(|| {
    let has_ipv6 = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok();
    if has_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }
});

#[derive(Clone, Default)]
pub struct Placement {
    /// Its addresses from the pool.
    pub own_addresses: Vec<IpAddr>,
    /// Without a pool: for each port of the Gateway, the one that the process listens on.
    pub pod_ports: BTreeMap<u16, u16>,
    /// The addresses and host names at which clients reach it.
    pub published: Vec<String>,
    pub problem: Option<Failure>,
}

/// By the Gateway's UID.
pub type Placements = HashMap<Option<String>, Placement>;

impl Placement {
    fn recorded(gateway: &Gateway) -> Self {
        let status = gateway.status();
        let addresses =
            items(&status["addresses"]).iter().filter_map(|address| address["value"].as_str()?.parse().ok());
        let record = items(&status["conditions"]).iter().find(|condition| condition["type"] == PORTS_CONDITION);
        let pairs = record.and_then(|record| record["message"].as_str()).unwrap_or_default().split(' ');
        let ports = pairs.filter_map(|pair| {
            let (port, pod_port) = pair.split_once(':')?;
            Some((port.parse().ok()?, pod_port.parse().ok()?))
        });
        Self { own_addresses: addresses.collect(), pod_ports: ports.collect(), ..Self::default() }
    }

    /// The condition that [`Self::recorded`] reads.
    pub fn record(&self) -> Option<Condition> {
        let pairs: Vec<_> = self.pod_ports.iter().map(|(port, pod_port)| format!("{port}:{pod_port}")).collect();
        (!pairs.is_empty()).then(|| Condition {
            kind: PORTS_CONDITION,
            is_true: true,
            reason: "Assigned",
            message: pairs.join(" "),
        })
    }

    pub fn sockets(&self, port: u16) -> Vec<SocketAddr> {
        let own = self.own_addresses.iter().map(|address| SocketAddr::new(*address, port));
        own.chain(self.pod_ports.get(&port).map(|port| SocketAddr::new(*ANY_ADDRESS, *port))).collect()
    }
}

/// `gateways` are ordered by age, the oldest first. `before` is the last result, which their status may not show yet.
pub fn place(
    gateways: &mut [ResolvedGateway],
    before: &Placements,
    settings: &GatewaySettings,
    cluster: &Cluster,
) -> Placements {
    let history = |gateway: &ResolvedGateway| {
        [Placement::recorded(&gateway.object), before.get(&gateway.object.uid()).cloned().unwrap_or_default()]
    };
    let histories: Vec<_> = gateways.iter().map(history).collect();
    let mut placements = vec![Placement::default(); gateways.len()];
    if settings.addresses.is_empty() {
        let own_service = settings.publish_service.as_ref().and_then(|id| cluster.services.get(id));
        let shared_service = own_service.as_deref().filter(|_| settings.services.is_none());
        assign_ports(gateways, &histories, &mut placements, settings, shared_service);
        for (gateway, placement) in gateways.iter().zip(&mut placements).filter(|(gateway, _)| gateway.valid.is_ok()) {
            placement.problem = publish_service(&gateway.object, placement, settings, cluster).err();
        }
    } else {
        assign_addresses(gateways, &histories, &mut placements, &settings.addresses);
    }
    gateways.iter().map(|gateway| gateway.object.uid()).zip(placements).collect()
}

fn named_addresses(gateway: &Gateway) -> impl Iterator<Item = &String> {
    gateway.spec.addresses.iter().map(|address| &address.value).filter(|value| !value.is_empty())
}

fn assign_addresses(
    gateways: &[ResolvedGateway],
    histories: &[[Placement; 2]],
    placements: &mut [Placement],
    pool: &[IpNet],
) {
    let named =
        |gateway: &Gateway| -> Vec<IpAddr> { named_addresses(gateway).filter_map(|text| text.parse().ok()).collect() };
    let wants_any = |gateway: &Gateway, held: &[IpAddr]| {
        let (written, named) = (&gateway.spec.addresses, named(gateway));
        (written.is_empty() || written.iter().any(|address| address.value.is_empty()))
            && held.iter().all(|address| named.contains(address))
    };
    let mut taken = HashSet::new();
    // First what the status records, then the last result, then what is asked for by name.
    for round in 0..3 {
        for ((gateway, history), placement) in gateways.iter().zip(histories).zip(&mut *placements) {
            let named = named(&gateway.object);
            for address in history.get(round).map_or(&named, |earlier| &earlier.own_addresses) {
                let is_wanted = named.contains(address) || wants_any(&gateway.object, &placement.own_addresses);
                if is_wanted && pool.iter().any(|network| network.contains(address)) && taken.insert(*address) {
                    placement.own_addresses.push(*address);
                }
            }
        }
    }
    let mut free = pool.iter().flat_map(IpNet::hosts).filter(|address| taken.insert(*address));
    for (gateway, placement) in gateways.iter().zip(placements) {
        let held = &mut placement.own_addresses;
        let mut outcome = Ok(());
        if gateway.valid.is_ok() && wants_any(&gateway.object, held) {
            match free.next() {
                Some(address) => held.push(address),
                None => outcome = fail("AddressNotAssigned", "all of `gateway_addresses` are in use"),
            }
        }
        let is_missing = |text: &&String| !text.parse().is_ok_and(|address| held.contains(&address));
        if let Some(address) = named_addresses(&gateway.object).find(is_missing) {
            outcome =
                fail("AddressNotUsable", format!("{address} is not in `gateway_addresses`, or another Gateway has it"));
        }
        held.sort_unstable();
        placement.published = held.iter().map(IpAddr::to_string).collect();
        placement.problem = outcome.err();
    }
}

/// `shared_service` is the Service in front of all Gateways, if they have none of their own.
fn assign_ports(
    gateways: &mut [ResolvedGateway],
    histories: &[[Placement; 2]],
    placements: &mut [Placement],
    settings: &GatewaySettings,
    shared_service: Option<&Service>,
) {
    let fixed = |port: u16| settings.services.is_none().then(|| target_port(shared_service, port).unwrap_or(port));
    let mut taken = HashSet::new();
    for round in 0..2 {
        for ((gateway, history), placement) in gateways.iter().zip(histories).zip(&mut *placements) {
            for port in gateway.ports() {
                let Some(earlier) = history[round].pod_ports.get(&port) else { continue };
                let fits = fixed(port).map_or(POD_PORTS.contains(earlier), |fixed| fixed == *earlier);
                if fits && !placement.pod_ports.contains_key(&port) && taken.insert(*earlier) {
                    placement.pod_ports.insert(port, *earlier);
                }
            }
        }
    }
    for (gateway, placement) in gateways.iter_mut().zip(placements) {
        for port in gateway.ports() {
            if placement.pod_ports.contains_key(&port) {
                continue;
            }
            // A port that has just been freed is not the next to be given out, since a Service may still lead to it.
            let hash = stable_hash(format!("{:?}{port}", gateway.object.uid()).as_bytes());
            let first = POD_PORTS.start + (hash % POD_PORTS.len() as u64) as u16;
            let free = match fixed(port) {
                Some(fixed) => taken.insert(fixed).then_some(fixed),
                None => (first..POD_PORTS.end).chain(POD_PORTS.start..first).find(|free| taken.insert(*free)),
            };
            match free {
                Some(free) => _ = placement.pod_ports.insert(port, free),
                None => gateway.close_port(port, "another Gateway has this port"),
            }
        }
    }
}

fn target_port(service: Option<&Service>, port: u16) -> Option<u16> {
    let listed = service?.spec.as_ref()?.ports.as_ref()?.iter().find(|each| each.port == i32::from(port))?;
    if let IntOrString::Int(number) = listed.target_port.as_ref()? { u16::try_from(*number).ok() } else { None }
}

/// Gives a Gateway the addresses of the Service in front of it.
fn publish_service(
    gateway: &Gateway,
    placement: &mut Placement,
    settings: &GatewaySettings,
    cluster: &Cluster,
) -> Outcome {
    if let Some((namespace, name)) = settings.publish_service.as_ref().filter(|id| cluster.services.get(id).is_none()) {
        return fail(
            "NoResources",
            format!("`publish_service` names {namespace}/{name}, and there is no such Service"),
        );
    }
    let service = match (&settings.services, &settings.publish_service) {
        (Some(_), _) => services::existing(gateway, settings, cluster)?,
        (None, Some(id)) => cluster.services.get(id),
        (None, None) => None,
    };
    placement.published = service.as_deref().map(addresses_of).unwrap_or_default();
    if let Some(address) = named_addresses(gateway).find(|address| !placement.published.contains(address)) {
        return fail("AddressNotUsable", format!("{address} can be asked for only if it is in `gateway_addresses`"));
    }
    if placement.published.is_empty() && settings.publish_service.is_some() {
        return fail("AddressNotAssigned", "the Service in front of this Gateway has no address yet");
    }
    Ok(())
}

fn addresses_of(service: &Service) -> Vec<String> {
    let Some(spec) = &service.spec else { return Vec::new() };
    let balancers =
        service.status.iter().filter_map(|status| status.load_balancer.as_ref()?.ingress.as_ref()).flatten();
    let of_balancers = balancers.filter_map(|balancer| balancer.ip.as_ref().or(balancer.hostname.as_ref()));
    let mut addresses: Vec<String> = of_balancers.chain(spec.external_ips.iter().flatten()).cloned().collect();
    if addresses.is_empty() && spec.type_.as_deref() != Some("LoadBalancer") {
        addresses.extend(spec.cluster_ips.iter().flatten().filter(|address| *address != "None").cloned());
    }
    // The most that a Gateway's status may list.
    addresses.truncate(16);
    addresses
}
