//! Keeps the secret of the access log's key hashes the same across restarts, and on all gateways that share a store.
//! Each gateway saves its secret in `state_dir` and publishes it in the store. All of them then use the oldest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::{Gateway, Snapshot};
use crate::base::{clock, state};
use crate::config::{AccessLog, stores};
use crate::features::store::Session;
use crate::features::store::request::SharedEntry;
use crate::policy::{DAY, MILLISECOND, Micros, SECOND};
use crate::telemetry::key_hash::{self, Secret};

const FILE: &str = "log-secret.json";
const FORMAT: u32 = 1;
const SHARED_MAP: &str = "log-secrets";
const SHARE_EVERY: Micros = 2 * SECOND;
/// A secret stays in the store this long after its last gateway has stopped.
const SHARED_FOR: Micros = 7 * DAY;
/// The longest that a store can hold up the start.
const FIRST_ANSWER: Micros = 500 * MILLISECOND;

#[derive(Clone, PartialEq)]
pub(super) enum Source {
    Config(Secret),
    /// The store's settings are included, so that changing them restarts the task.
    Generated {
        state_dir: PathBuf,
        store: Option<(String, Box<stores::Store>)>,
    },
}

/// The fields are in this order so that the oldest sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Dated {
    made: Micros,
    secret: Secret,
}

/// Nothing, unless key hashes are being logged.
pub(super) fn wanted(snapshot: &Snapshot) -> Vec<Source> {
    let config = &snapshot.config;
    if config.access_log == AccessLog::Off || config.rate_limits.is_empty() {
        return Vec::new();
    }
    if let Some(secret) = &config.access_log_secret {
        return vec![Source::Config(Sha256::digest(&secret.0).first_chunk().copied().unwrap_or_default())];
    }
    let name = config.fleet.as_ref().map(|fleet| &fleet.store).or(config.stores.keys().next());
    let store = name.map(|name| (name.clone(), Box::new((*config.stores[name]).clone())));
    vec![Source::Generated { state_dir: config.state_dir.clone(), store }]
}

/// Sets the secret before the first request is logged.
pub(super) async fn establish(gateway: &Gateway) {
    let sources = wanted(&gateway.snapshot.load());
    for source in sources {
        if let Some(mut keeper) = Keeper::start(gateway, source).await {
            clock::within(FIRST_ANSWER, keeper.share()).await;
        }
    }
}

pub(super) async fn keep(gateway: Arc<Gateway>, source: Source) {
    let Some(mut keeper) = Keeper::start(&gateway, source).await else { return };
    loop {
        keeper.share().await;
        clock::sleep(SHARE_EVERY).await;
    }
}

struct Keeper {
    own: Dated,
    file: PathBuf,
    session: Session,
}

impl Keeper {
    /// Sets the secret from the config or from `state_dir`. `None` if there is no store to share it through.
    async fn start(gateway: &Gateway, source: Source) -> Option<Self> {
        let (file, store) = match source {
            Source::Config(secret) => {
                key_hash::set_secret(&secret);
                return None;
            }
            Source::Generated { state_dir, store } => (state_dir.join(FILE), store),
        };
        let own = match load(&file) {
            Some(saved) => saved,
            None => {
                let new = Dated { made: clock::wall_time(clock::now()), secret: key_hash::secret() };
                save(&file, new).await;
                new
            }
        };
        key_hash::set_secret(&own.secret);
        let session = gateway.snapshot.load().components.stores.get(&store?.0)?.session();
        Some(Self { own, file, session })
    }

    /// Failures are ignored here, because the store's heartbeat reports them.
    async fn share(&mut self) {
        let (name, made) = (hex::encode(self.own.secret), self.own.made.to_string());
        let entry = SharedEntry { name: &name, value: made.as_bytes(), ttl: SHARED_FOR, is_claim: false };
        let Ok(shared) = self.session.shared_map(SHARED_MAP, &[entry]).await else { return };
        let read = |(secret, made): (&String, &Vec<u8>)| Dated::read(secret, str::from_utf8(made).ok()?.parse().ok()?);
        if let Some(oldest) = shared.iter().filter_map(read).min().filter(|oldest| *oldest < self.own) {
            self.own = oldest;
            key_hash::set_secret(&oldest.secret);
            save(&self.file, oldest).await;
        }
    }
}

impl Dated {
    fn read(secret: &str, made: Micros) -> Option<Self> {
        Some(Self { made, secret: hex::decode(secret).ok()?.try_into().ok()? })
    }
}

fn load(file: &Path) -> Option<Dated> {
    let saved: BTreeMap<String, Micros> =
        state::load(file, FORMAT).inspect_err(|error| tracing::warn!("{error:#}")).ok()?;
    saved.iter().find_map(|(secret, made)| Dated::read(secret, *made))
}

async fn save(file: &Path, dated: Dated) {
    let saved = BTreeMap::from([(hex::encode(dated.secret), dated.made)]);
    if let Err(error) = state::save(file.to_owned(), FORMAT, &saved).await {
        static ONCE: std::sync::Once = std::sync::Once::new();
        ONCE.call_once(|| {
            tracing::warn!(
                "cannot write {}: {error}; set `access_log_secret`, or the key hashes in the access log may change at \
                 the next start",
                file.display()
            );
        });
    }
}
