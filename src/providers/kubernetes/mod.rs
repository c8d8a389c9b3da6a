//! The Ingress controller. It watches the cluster, and adds its Ingresses to the config whenever either changes.
//! While the API server is out of reach, what was last seen stays in force.

mod annotations;
mod certificates;
mod claims;
mod closing;
mod endpoints;
mod feedback;
mod nginx;
mod translate;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::Client;
use parking_lot::Mutex;

use super::ingresses::{AddIngresses, SOURCE};
use crate::base::clock;
use crate::config::kubernetes::Watched;
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::runtime::Gateway;
use translate::Translator;
use watch::{Change, Cluster};

/// A rollout changes many objects at once; this gathers them into one snapshot.
const GATHER: Micros = 100 * MILLISECOND;
/// A watch never says that it is back, but one that is not fails again well within this time.
const QUIET_WHEN_GOOD: Micros = 6 * SECOND;

pub(crate) async fn follow(gateway: Arc<Gateway>, watched: Watched) {
    let client = loop {
        match connect().await {
            Ok(client) => break client,
            Err(why) => gateway.note_source(SOURCE, Err(format!("cannot find the cluster: {why:#}"))),
        }
        clock::sleep(2 * SECOND).await;
    };
    let (cluster, changes) = Cluster::watch(&client, &watched);
    let cluster = Arc::new(cluster);
    tokio::join!(keep_up(&gateway, &cluster, changes), feedback::give(&gateway, &cluster, client, &watched));
}

async fn connect() -> anyhow::Result<Client> {
    let mut config = kube::Config::infer().await?;
    config.connect_timeout = Some(Duration::from_secs(3));
    Ok(config.try_into()?)
}

async fn keep_up(gateway: &Gateway, cluster: &Arc<Cluster>, mut changes: watch::Changes) {
    let translator = Arc::new(Mutex::new(Translator::default()));
    let (seen, translating) = (cluster.clone(), translator.clone());
    let add: AddIngresses = Arc::new(move |config| translating.lock().add(&seen, config));
    let (mut due, mut good_at) = (None, Some(clock::now() + QUIET_WHEN_GOOD));
    let at = |time: Option<Micros>| async move {
        match time {
            Some(time) => clock::sleep_until(time).await,
            None => std::future::pending().await,
        }
    };
    loop {
        tokio::select! {
            Some(change) = changes.next() => match change {
                Change::Failed(why) => {
                    good_at = Some(clock::now() + QUIET_WHEN_GOOD);
                    // Each watch words the same outage differently.
                    if !gateway.source_errors.lock().contains_key(SOURCE) {
                        gateway.note_source(SOURCE, Err(why));
                    }
                }
                Change::Used(object) if !translator.lock().uses(&object) => {}
                _ => due = due.or(Some(clock::now() + GATHER)),
            },
            () = at(due) => {
                due = None;
                if cluster.is_listed() {
                    gateway.apply_ingresses(add.clone()).await;
                }
            }
            () = at(good_at) => {
                good_at = None;
                gateway.note_source(SOURCE, Ok(()));
            }
        }
    }
}

impl Gateway {
    async fn apply_ingresses(&self, add: AddIngresses) {
        let _changing = self.changing.lock().await;
        let old = self.snapshot.load_full();
        let loaded = old.loaded.clone();
        if let Ok(loaded) = tokio::task::spawn_blocking(move || loaded.with_ingresses(Some(add))).await {
            self.swap_in(loaded, old.overrides.clone());
            self.snapshot.load().drop_unused_metrics();
        }
    }
}
