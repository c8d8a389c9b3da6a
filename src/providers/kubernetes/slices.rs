//! The cluster's EndpointSlices, by Service. There are thousands and they change all the time, so only what is needed to
//! reach the pods is kept.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use foldhash::HashMap;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointConditions, EndpointSlice};
use kube::ResourceExt;

use super::index::{Index, Indexes};
use super::watch::{Change, Id, SERVICE_LABEL, id_of};

pub type Slices = Indexes<ByService>;

#[derive(Clone, Default)]
pub struct ByService {
    /// The slices of this Service are kept whole.
    own_service: Option<Id>,
    by_service: HashMap<Id, Vec<Slice>>,
    /// The name of each slice's Service.
    services: HashMap<Id, Box<str>>,
}

#[derive(Clone)]
struct Slice {
    name: Box<str>,
    ports: Box<[(Box<str>, u16)]>,
    pods: Box<[(IpAddr, EndpointConditions)]>,
    whole: Option<Arc<EndpointSlice>>,
}

impl Slices {
    pub fn contains(&self, slice: &Id) -> bool {
        self.find(|index| index.services.contains_key(slice).then_some(())).is_some()
    }

    /// The pods behind a Service's port whose conditions hold.
    pub fn addresses(&self, service: &Id, port_name: &str, holds: fn(&EndpointConditions) -> bool) -> Vec<SocketAddr> {
        self.gather(|index| {
            let mut addresses = Vec::new();
            for slice in index.of(service) {
                if let Some((_, port)) = slice.ports.iter().find(|(name, _)| **name == *port_name) {
                    let fit = slice.pods.iter().filter(|(_, conditions)| holds(conditions));
                    addresses.extend(fit.map(|(address, _)| SocketAddr::new(*address, *port)));
                }
            }
            addresses
        })
    }

    /// Empty for any Service but the gateway's own.
    pub fn whole(&self, service: &Id) -> Vec<Arc<EndpointSlice>> {
        self.gather(|index| index.of(service).iter().filter_map(|slice| slice.whole.clone()).collect())
    }
}

impl ByService {
    pub fn new(own_service: Option<Id>) -> Self {
        Self { own_service, ..Self::default() }
    }

    fn of(&self, service: &Id) -> &[Slice] {
        self.by_service.get(service).map_or(&[], Vec::as_slice)
    }
}

impl Index for ByService {
    type Object = EndpointSlice;

    fn insert(&mut self, object: EndpointSlice) -> Option<Change> {
        // The API server keeps loopback and link-local addresses out of the other types only.
        if object.address_type == "FQDN" {
            return None;
        }
        let id = id_of(&object);
        let service = (id.0.clone(), object.labels().get(SERVICE_LABEL)?.clone());
        let ports = object.ports.iter().flatten().filter_map(|port| {
            Some((port.name.as_deref().unwrap_or_default().into(), u16::try_from(port.port?).ok()?))
        });
        let pod = |endpoint: &Endpoint| {
            Some((endpoint.addresses.first()?.parse().ok()?, endpoint.conditions.clone().unwrap_or_default()))
        };
        let slice = Slice {
            name: id.1.as_str().into(),
            ports: ports.collect(),
            pods: object.endpoints.iter().filter_map(pod).collect(),
            whole: (self.own_service.as_ref() == Some(&service)).then(|| Arc::new(object)),
        };
        self.services.insert(id, service.1.as_str().into());
        self.by_service.entry(service.clone()).or_insert_with(|| Vec::with_capacity(1)).push(slice);
        Some(Change::Endpoints(service))
    }

    fn remove(&mut self, id: &Id) -> Option<Change> {
        let service = (id.0.clone(), self.services.remove(id)?.into());
        let slices = self.by_service.get_mut(&service)?;
        slices.retain(|slice| *slice.name != id.1);
        if slices.is_empty() {
            self.by_service.remove(&service);
        }
        Some(Change::Endpoints(service))
    }
}

#[cfg(test)]
mod tests {
    use kube::runtime::watcher::Event;
    use serde_json::json;

    use super::*;

    fn slice(name: &str, service: &str, address: &str) -> EndpointSlice {
        let metadata = json!({"namespace": "shop", "name": name, "labels": {SERVICE_LABEL: service}});
        let endpoints = json!([{"addresses": [address]}]);
        let slice =
            json!({"metadata": metadata, "addressType": "IPv4", "ports": [{"port": 80}], "endpoints": endpoints});
        serde_json::from_value(slice).unwrap()
    }

    #[test]
    fn a_slice_can_move_to_another_service_and_a_new_list_replaces_the_old_only_when_complete() {
        let mut slices = Slices::default();
        let mut writer = slices.add_writer(ByService::default());
        let pods = |service: &str| -> Vec<String> {
            slices.addresses(&("shop".into(), service.into()), "", |_| true).iter().map(ToString::to_string).collect()
        };
        writer.apply(Event::InitApply(slice("a", "cart", "10.0.0.1")));
        writer.apply(Event::InitApply(slice("b", "cart", "10.0.0.2")));
        assert!(!slices.is_listed());
        writer.apply(Event::InitDone);
        assert_eq!(pods("cart"), ["10.0.0.1:80", "10.0.0.2:80"]);

        let changes = writer.apply(Event::Apply(slice("a", "search", "10.0.0.1")));
        assert!(
            matches!(&changes[..], [Change::Endpoints(from), Change::Endpoints(to)] if from.1 == "cart" && to.1 == "search")
        );
        assert_eq!([pods("cart"), pods("search")], [["10.0.0.2:80"], ["10.0.0.1:80"]]);

        writer.apply(Event::Init);
        writer.apply(Event::InitApply(slice("c", "cart", "10.0.0.3")));
        assert_eq!(pods("cart"), ["10.0.0.2:80"]);
        writer.apply(Event::InitDone);
        assert!(pods("cart") == ["10.0.0.3:80"] && pods("search").is_empty());
        writer.apply(Event::Delete(slice("c", "cart", "10.0.0.3")));
        assert!(pods("cart").is_empty() && !slices.contains(&("shop".into(), "c".into())));
    }

    #[test]
    fn an_address_written_as_a_domain_name_is_no_pod() {
        let mut slices = Slices::default();
        let mut writer = slices.add_writer(ByService::default());
        writer
            .apply(Event::InitApply(EndpointSlice { address_type: "FQDN".into(), ..slice("a", "cart", "127.0.0.1") }));
        writer.apply(Event::InitApply(slice("b", "cart", "10.0.0.2")));
        writer.apply(Event::InitDone);
        let pods = slices.addresses(&("shop".into(), "cart".into()), "", |_| true);
        assert_eq!(pods, ["10.0.0.2:80".parse().unwrap()]);
    }
}
