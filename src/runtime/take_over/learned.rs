//! What the old process has learned from its traffic, and without which the new one would fail requests at first.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::clock;
use crate::features::phases::Components;
use crate::policy::Micros;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Learned {
    /// By limit.
    warm_for: BTreeMap<String, Micros>,
    /// By upstream.
    unhealthy_addresses: BTreeMap<String, Vec<String>>,
}

impl Learned {
    pub fn of(components: &Components) -> Self {
        let mut learned = Self::default();
        for (name, limit) in &components.limits {
            learned.warm_for.extend(limit.warm_for(clock::now()).map(|length| (name.clone(), length)));
        }
        for (name, upstream) in &components.upstreams {
            let addresses = upstream.unhealthy_addresses();
            if !addresses.is_empty() {
                learned.unhealthy_addresses.insert(name.clone(), addresses);
            }
        }
        learned
    }

    pub fn apply_to(self, components: &Components) {
        for (name, length) in self.warm_for {
            if let Some(limit) = components.limits.get(&name) {
                limit.set_warm_for(length, clock::now());
            }
        }
        for (name, addresses) in self.unhealthy_addresses {
            if let Some(upstream) = components.upstreams.get(&name) {
                upstream.mark_unhealthy(&addresses);
            }
        }
    }
}
