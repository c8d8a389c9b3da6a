//! An operator can drain a server. It then gets no new request, and finishes those that it has.

use std::collections::BTreeSet;

use super::{Member, Upstream};

impl Upstream {
    /// Drains the servers at these addresses, also if they join later, and puts all others back.
    pub fn set_drained(&self, addresses: BTreeSet<String>) {
        let mut drained = self.drained.lock();
        *drained = addresses;
        mark(&self.members.load().list, &drained);
    }

    pub(super) fn is_wholly_drained(&self) -> bool {
        let members = self.members.load();
        !members.list.is_empty() && members.list.iter().all(|member| member.server.is_drained())
    }
}

pub(super) fn mark(members: &[Member], addresses: &BTreeSet<String>) {
    let is_listed = |member: &Member| !addresses.is_empty() && addresses.contains(&member.server.address.to_string());
    for member in members {
        // A name's IPv6 addresses are most likely the same servers as its IPv4 ones.
        let twins = || members.iter().filter(|other| !other.is_standby && other.server.origin == member.server.origin);
        let is_twin_drained = member.is_standby && twins().next().is_some() && twins().all(is_listed);
        member.server.set_drained(is_listed(member) || is_twin_drained);
    }
}
