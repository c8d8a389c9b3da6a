//! A cluster's Ingresses, as the rest of the gateway sees them: something that adds to a config and cannot fail.
//! Unlike a layer they are never kept in `state_dir`, since they hold private keys and pods' passing addresses.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::Config;
use crate::runtime::loading::Loaded;

/// What metrics and events call the cluster, as a source of rules.
pub const SOURCE: &str = "kubernetes";

/// Every Ingress of the class, as `NAMESPACE/NAME`, with what is wrong with it.
pub type Problems = BTreeMap<String, Vec<String>>;
pub type AddIngresses = Arc<dyn Fn(&mut Config) -> Problems + Send + Sync>;

#[derive(Clone)]
pub struct Ingresses {
    pub problems: Arc<Problems>,
    pub(crate) add: AddIngresses,
    /// The file and its layers alone.
    own: Arc<Config>,
}

impl Loaded {
    pub(crate) fn with_ingresses(self, add: Option<AddIngresses>) -> Self {
        let own = self.ingresses.as_ref().map_or(&self.config, |ingresses| &ingresses.own).clone();
        let Some(add) = add.filter(|_| own.kubernetes.is_some()) else { return self };
        let mut config = Config::clone(&own);
        let problems = Arc::new(add(&mut config));
        Self { config: Arc::new(config), ingresses: Some(Ingresses { problems, add, own }), ..self }
    }

    pub fn awaits_ingresses(&self) -> bool {
        self.config.kubernetes.is_some() && self.ingresses.is_none()
    }
}
