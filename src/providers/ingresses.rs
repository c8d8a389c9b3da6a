//! What the Ingress controller publishes to the rest of the gateway. Publishing cannot fail.
//!
//! Routes are added to the config, so a change to them builds a new snapshot. Endpoints and certificates are kept
//! apart and change in place. None of it is saved in `state_dir`: private keys are secret, and pods' addresses soon
//! go out of date.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::endpoints::Endpoints;
use crate::config::Config;
use crate::runtime::loading::Loaded;

/// The cluster's name in metrics and events about rule sources.
pub const SOURCE: &str = "kubernetes";

/// The problems of each Ingress of the gateway's class, by `NAMESPACE/NAME`.
pub type Problems = BTreeMap<String, Vec<String>>;
/// Adds the Ingresses' routes to a config, and publishes their upstreams' endpoints.
pub type AddIngresses = Arc<dyn Fn(&mut Config, &Endpoints) -> Problems + Send + Sync>;

#[derive(Clone)]
pub struct Ingresses {
    pub problems: Arc<Problems>,
    pub(crate) add: AddIngresses,
    /// The config from the file and the rule sources, without the Ingresses.
    base: Arc<Config>,
}

impl Loaded {
    pub(crate) fn with_ingresses(self, add: Option<AddIngresses>) -> Self {
        let base = self.ingresses.as_ref().map_or(&self.config, |ingresses| &ingresses.base).clone();
        let Some(add) = add.filter(|_| base.kubernetes.is_some()) else { return self };
        let (mut config, endpoints) = (Config::clone(&base), Arc::new(Endpoints::default()));
        let problems = Arc::new(add(&mut config, &endpoints));
        Self { config: Arc::new(config), endpoints, ingresses: Some(Ingresses { problems, add, base }), ..self }
    }

    /// Whether the two differ only in what a provider has added.
    pub(crate) fn has_base_of(&self, other: &Self) -> bool {
        let bases = self.ingresses.as_ref().zip(other.ingresses.as_ref());
        bases.is_some_and(|(own, other)| Arc::ptr_eq(&own.base, &other.base))
    }

    pub fn awaits_ingresses(&self) -> bool {
        self.config.kubernetes.is_some() && self.ingresses.is_none()
    }
}
