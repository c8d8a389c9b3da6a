//! The steps of a reload that can fail: reading the config, and opening its sockets and files. They do not affect the
//! running gateway.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::Listeners;
use super::take_over::Inherited;
use crate::config::files::Files;
use crate::config::{Config, Layer, Problems, Source};
use crate::features::fallback::queue::Queue;
use crate::providers::endpoints::Endpoints;
use crate::providers::ingresses::{AddIngresses, Ingresses};
use crate::providers::sources;
use crate::telemetry::access_log::AccessLog;

/// Where the config comes from.
#[derive(Clone)]
pub enum Origin {
    File(PathBuf),
    Text(Source),
}

/// A valid config, the texts that it was read from, and the files that were opened for it.
#[derive(Clone)]
pub struct Loaded {
    pub source: Source,
    pub layers: Vec<Layer>,
    pub ingresses: Option<Ingresses>,
    pub config: Arc<Config>,
    pub endpoints: Arc<Endpoints>,
    pub warnings: Problems,
    pub access_log: Option<Arc<AccessLog>>,
    pub queue: Option<Arc<Queue>>,
}

pub(super) struct Loading {
    pub origin: Origin,
    /// The last good rules of each source; `None` at the start, when they come from `state_dir`.
    pub layers: Option<Vec<Layer>>,
    pub ingresses: Option<AddIngresses>,
    pub inherit: Inherit,
}

/// Finds the sockets and the queue that are open already. It is called once the config is known to be valid.
type Inherit = Box<dyn FnOnce(&Config) -> anyhow::Result<Inherited> + Send>;

impl Loading {
    /// Also returns the files that it read, even if loading failed.
    pub async fn run(self) -> (anyhow::Result<(Loaded, Listeners)>, Files) {
        let work = tokio::task::spawn_blocking(move || {
            let mut files = Files::default();
            (self.load(&mut files), files)
        });
        work.await.unwrap_or_else(|panic| (Err(panic.into()), Files::default()))
    }

    fn load(self, files: &mut Files) -> anyhow::Result<(Loaded, Listeners)> {
        let source = match self.origin {
            Origin::File(path) => Source::read(&path, files)?,
            Origin::Text(source) => source,
        };
        let (mut config, mut warnings) = source.load(files)?;
        let is_starting = self.layers.is_none();
        let known = self.layers.map_or_else(|| sources::load_kept(&config), Ok)?;
        let of_source = |name, format| known.iter().find(|layer| layer.name == name && layer.format == format).cloned();
        let mut layers: Vec<Layer> =
            config.rules_from.iter().filter_map(|source| of_source(&*source.name, source.format)).collect();
        if !layers.is_empty() {
            match source.load_under(&layers, files) {
                Ok(layered) => (config, warnings) = layered,
                Err(errors) if is_starting => {
                    tracing::warn!(
                        "starting without the rules kept from `rules_from`, which no longer fit the file: {errors}"
                    );
                    layers.clear();
                }
                Err(errors) => return Err(errors.into()),
            }
        }
        warnings.lines().for_each(|warning| tracing::warn!("{warning}"));
        let inherited = (self.inherit)(&config)?;
        let listeners = inherited.listeners.changed_to(&config)?;
        let access_log = AccessLog::open(&config.access_log)
            .with_context(|| format!("{}: access_log: cannot open the file", source.name))?;
        let queue = open_queue(&config, inherited.queue)
            .with_context(|| format!("{}: state_dir: cannot open the queue", source.name))?;
        let (config, endpoints) = (Arc::new(config), Arc::default());
        let loaded = Loaded { source, layers, ingresses: None, config, endpoints, warnings, access_log, queue };
        Ok((loaded.with_ingresses(self.ingresses), listeners))
    }
}

/// A queue stays open when no route has one any more, since it may still hold requests.
fn open_queue(config: &Config, open: Option<Arc<Queue>>) -> anyhow::Result<Option<Arc<Queue>>> {
    if let Some(queue) = open {
        ensure!(
            queue.folder() == config.state_dir,
            "it is open in {}, and moves only with a restart",
            queue.folder().display()
        );
        return Ok(Some(queue));
    }
    let is_needed = config.routes.values().any(|route| route.queue().is_some()) || Queue::exists_in(&config.state_dir);
    is_needed.then(|| Queue::open(&config.state_dir)).transpose()
}
