//! The cluster's EndpointSlices, by Service. There are thousands and they change all the time, so only what is needed to
//! reach the pods is kept.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use foldhash::HashMap;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointConditions, EndpointSlice};
use kube::ResourceExt;
use kube::runtime::watcher::Event;
use parking_lot::Mutex;

use super::watch::{Change, Id, SERVICE_LABEL, id_of};

/// One index for each namespace that is watched, or one for all.
#[derive(Default)]
pub struct Slices(Vec<Arc<Mutex<Option<Index>>>>);

/// Keeps one index up to date.
pub struct Writer {
    /// `None` until the slices have been listed.
    index: Arc<Mutex<Option<Index>>>,
    /// The list that is being received. The old one stays in use until it is complete.
    listing: Index,
    /// The slices of this Service are kept whole.
    own_service: Option<Id>,
}

#[derive(Default)]
struct Index {
    by_service: HashMap<Id, Vec<Slice>>,
    /// The name of each slice's Service.
    services: HashMap<Id, Box<str>>,
}

struct Slice {
    name: Box<str>,
    ports: Box<[(Box<str>, u16)]>,
    pods: Box<[(IpAddr, EndpointConditions)]>,
    whole: Option<Arc<EndpointSlice>>,
}

impl Slices {
    pub fn add_writer(&mut self, own_service: Option<Id>) -> Writer {
        let index = Arc::<Mutex<_>>::default();
        self.0.push(index.clone());
        Writer { index, listing: Index::default(), own_service }
    }

    pub fn is_listed(&self) -> bool {
        self.0.iter().all(|index| index.lock().is_some())
    }

    pub fn contains(&self, slice: &Id) -> bool {
        self.0.iter().any(|index| index.lock().as_ref().is_some_and(|index| index.services.contains_key(slice)))
    }

    /// The pods behind a Service's port whose conditions hold.
    pub fn addresses(&self, service: &Id, port_name: &str, holds: fn(&EndpointConditions) -> bool) -> Vec<SocketAddr> {
        let mut addresses = Vec::new();
        self.for_each(service, |slice| {
            if let Some((_, port)) = slice.ports.iter().find(|(name, _)| **name == *port_name) {
                let fit = slice.pods.iter().filter(|(_, conditions)| holds(conditions));
                addresses.extend(fit.map(|(address, _)| SocketAddr::new(*address, *port)));
            }
        });
        addresses
    }

    /// Empty for any Service but the gateway's own.
    pub fn whole(&self, service: &Id) -> Vec<Arc<EndpointSlice>> {
        let mut slices = Vec::new();
        self.for_each(service, |slice| slices.extend(slice.whole.clone()));
        slices
    }

    fn for_each(&self, service: &Id, mut visit: impl FnMut(&Slice)) {
        for index in &self.0 {
            for slice in index.lock().iter().filter_map(|index| index.by_service.get(service)).flatten() {
                visit(slice);
            }
        }
    }
}

impl Writer {
    pub fn apply(&mut self, event: Event<EndpointSlice>) -> Vec<Change> {
        let mut services = Vec::new();
        match (event, &mut *self.index.lock()) {
            (Event::Init, _) => self.listing = Index::default(),
            (Event::InitApply(slice), _) => _ = self.listing.insert(slice, &self.own_service),
            (Event::InitDone, index) => {
                *index = Some(std::mem::take(&mut self.listing));
                return vec![Change::Listed];
            }
            (Event::Apply(slice), Some(index)) => {
                // A new label moves a slice from one Service to another.
                services.extend(index.remove(&id_of(&slice)));
                services.extend(index.insert(slice, &self.own_service));
            }
            (Event::Delete(slice), Some(index)) => services.extend(index.remove(&id_of(&slice))),
            (Event::Apply(_) | Event::Delete(_), None) => {}
        }
        services.dedup();
        services.into_iter().map(Change::Endpoints).collect()
    }
}

impl Index {
    /// Returns the slice's Service, if it has one.
    fn insert(&mut self, object: EndpointSlice, own_service: &Option<Id>) -> Option<Id> {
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
            whole: (own_service.as_ref() == Some(&service)).then(|| Arc::new(object)),
        };
        self.services.insert(id, service.1.as_str().into());
        self.by_service.entry(service.clone()).or_insert_with(|| Vec::with_capacity(1)).push(slice);
        Some(service)
    }

    /// Returns the Service that the slice had.
    fn remove(&mut self, id: &Id) -> Option<Id> {
        let service = (id.0.clone(), self.services.remove(id)?.into());
        let slices = self.by_service.get_mut(&service)?;
        slices.retain(|slice| *slice.name != id.1);
        if slices.is_empty() {
            self.by_service.remove(&service);
        }
        Some(service)
    }
}

#[cfg(test)]
mod tests {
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
        let mut writer = slices.add_writer(None);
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
}
