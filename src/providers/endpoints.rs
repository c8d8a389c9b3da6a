//! The servers that providers discover for their upstreams. They are not part of the config, so a change to them
//! updates one upstream's pool and rebuilds no route.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::config::upstreams::Server;
use crate::runtime::Snapshot;

/// By upstream. Snapshots that are built from the same config share one.
#[derive(Default)]
pub struct Endpoints(Mutex<HashMap<String, Arc<[Server]>>>);

impl Endpoints {
    pub fn set(&self, upstream: &str, servers: impl Into<Arc<[Server]>>) {
        self.0.lock().insert(upstream.to_owned(), servers.into());
    }

    pub fn extend(&self, upstreams: impl IntoIterator<Item = (String, Arc<[Server]>)>) {
        self.0.lock().extend(upstreams);
    }

    /// `None` if the upstream lists its servers in the config.
    pub fn get(&self, upstream: &str) -> Option<Arc<[Server]>> {
        self.0.lock().get(upstream).cloned()
    }
}

impl Snapshot {
    /// Replaces the discovered servers of one upstream. The caller must hold the gateway's `changing` lock.
    pub fn update_endpoints(&self, name: &str, servers: impl Into<Arc<[Server]>>) {
        let mut endpoints = self.loaded.endpoints.0.lock();
        if let (Some(published), Some(upstream)) = (endpoints.get_mut(name), self.components.upstreams.get(name)) {
            *published = servers.into();
            upstream.set_endpoints(published.clone());
        }
    }
}
