//! Keeps an upstream's list of servers in step with its config, its name look-ups and its registries.

use std::net::IpAddr;
use std::sync::Arc;

use super::discovery::Listing;
use super::{Address, Member, Members, Server, Upstream};
use crate::config::upstreams::{self as config, Origin, Registry};
use crate::policy::balance;

impl Upstream {
    /// What `registry` said last.
    pub fn listing(&self, registry: &Registry) -> Listing {
        let place = self.config.registries.iter().position(|own| own == registry);
        place.map(|place| self.listings.lock()[place].clone()).unwrap_or_default()
    }

    pub(super) fn set_listing(&self, registry: &Registry, listing: Listing, has_changed: bool) {
        if let Some(place) = self.config.registries.iter().position(|own| own == registry) {
            self.listings.lock()[place] = listing;
        }
        if has_changed {
            self.update_members(literal_address);
        }
    }

    /// For the upstream that follows this one in a reload, which must not lose its servers if a registry is down.
    pub(super) fn last_listing(&self, registry: &Registry) -> Option<Listing> {
        let asks_the_same = |own: &&Registry| own.query.to_string() == registry.query.to_string();
        let registries = || self.config.registries.iter();
        let own = registries().find(|own| *own == registry).or_else(|| registries().find(asks_the_same))?;
        Some(self.listing(own))
    }

    /// An origin for which `addresses_of` has no answer keeps the addresses that it had.
    pub(super) fn update_members(&self, addresses_of: impl Fn(&Origin) -> Option<Vec<Address>>) {
        let old = self.servers();
        let mut by_origin: foldhash::HashMap<&Origin, Vec<&Arc<Server>>> = foldhash::HashMap::default();
        for server in &old {
            by_origin.entry(&server.origin).or_default().push(server);
        }
        let known = |origin: &Origin| by_origin.get(origin).cloned().unwrap_or_default();

        let mut list = Vec::new();
        let mut add = |endpoint: &config::Server, mut addresses: Vec<Address>, is_standby: bool| {
            addresses.sort();
            addresses.dedup();
            let known = known(&endpoint.origin);
            for address in &addresses {
                let kept = known.iter().copied().find(|server| {
                    server.address == *address
                        && server.base_path == endpoint.base_path
                        && Arc::ptr_eq(&server.connector, &self.connector)
                });
                let new = || Server::new(endpoint, address.clone(), &self.connector, !old.is_empty());
                let is_twin = matches!((addresses[0].ip(), address.ip()), (Some(IpAddr::V4(_)), Some(IpAddr::V6(_))));
                let server = kept.cloned().unwrap_or_else(new);
                list.push(Member { server, weight: endpoint.weight, is_standby: is_standby || is_twin });
            }
        };
        for endpoint in self.endpoints.lock().iter() {
            let as_before = || known(&endpoint.origin).iter().map(|server| server.address.clone()).collect();
            add(endpoint, addresses_of(&endpoint.origin).unwrap_or_else(as_before), false);
        }
        for (registry, listing) in self.config.registries.iter().zip(self.listings.lock().iter()) {
            for instance in &listing.instances {
                let Some(origin) = instance.origin(registry.https) else { continue };
                let addresses = instance.addresses.iter().map(|ip| Address::of(*ip, &origin)).collect();
                let endpoint = config::Server { weight: instance.weight, ..config::Server::at(origin) };
                add(&endpoint, addresses, instance.is_standby);
            }
        }
        self.publish(list);
    }

    fn publish(&self, mut list: Vec<Member>) {
        list.shrink_to_fit();
        let schedule = balance::schedule(&list.iter().map(|member| member.weight).collect::<Vec<_>>());
        let compared =
            || list.iter().filter(|member| !member.is_standby).map(|member| (member.server.id, member.weight));
        let detects_outliers = self.outliers.is_some() && compared().count() > 1;
        if let Some(outliers) = &self.outliers {
            outliers.set_servers(compared().filter(|_| detects_outliers));
        }
        for member in list.iter().filter(|_| !detects_outliers) {
            member.server.set_ejected(false);
        }
        let drained = self.drained.lock();
        super::drain::mark(&list, &drained);
        self.members.store(Arc::new(Members { list, schedule, detects_outliers }));
    }
}

/// `None` if the origin's host is a name.
pub(super) fn literal_address(origin: &Origin) -> Option<Vec<Address>> {
    Some(vec![Address::literal(origin)?])
}
