//! Keeps a key set up to date from its URL: at an interval, and sooner when a token names a key that is not in it.
//! Forged tokens cannot turn that into a flood, and a fetch that fails leaves the last keys in place.

use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::uri::PathAndQuery;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::key_set::KeySet;
use crate::base::clock;
use crate::config::upstreams;
use crate::policy::{Micros, SECOND};
use crate::telemetry::events::{self, Kind};
use crate::upstream::Upstream;

/// The least time between fetches. It doubles, up to the longer one, while they bring nothing new.
const SHORTEST_REST: Micros = SECOND;
const LONGEST_REST: Micros = 10 * SECOND;
const FETCH_TIMEOUT: Micros = 10 * SECOND;
/// How long a request waits for the key that its token names.
const PATIENCE: Micros = 2 * SECOND;

pub struct Jwks {
    wanted: Arc<Notify>,
    /// The earliest time of the next fetch. While fetches are failing this is never, so no request waits for one.
    next_fetch: watch::Receiver<Micros>,
    _task: AbortOnDropHandle<()>,
}

impl Jwks {
    pub fn follow(
        server: &upstreams::Upstream,
        path: &PathAndQuery,
        refresh: Micros,
        dns_servers: &[SocketAddr],
        keys: Arc<ArcSwap<KeySet>>,
    ) -> Self {
        let (server, path) = (Upstream::own("jwks", server, dns_servers), path.clone());
        let (wanted, (announce, next_fetch)) = (Arc::new(Notify::new()), watch::channel(0));
        let asked = wanted.clone();
        let task = tokio::task::spawn_local(async move {
            let (mut document, mut rest, mut was_failing) = (Bytes::new(), SHORTEST_REST, false);
            loop {
                rest = (2 * rest).min(LONGEST_REST);
                let fetched = fetch(&server, &path).await;
                match &fetched {
                    Err(why) if !was_failing => {
                        events::trouble(Kind::Jwks, "jwks", format!("cannot fetch the token keys: {why}"))
                    }
                    Ok(_) if was_failing => {
                        events::notice(Kind::Jwks, "jwks", "the token keys were fetched".to_owned())
                    }
                    _ => {}
                }
                was_failing = fetched.is_err();
                if let Some((latest, set)) = fetched.ok().filter(|(latest, _)| *latest != document) {
                    keys.store(Arc::new(set));
                    (document, rest) = (latest, SHORTEST_REST);
                }
                announce.send_replace(if was_failing { Micros::MAX } else { clock::now() + rest });
                clock::sleep(rest.min(refresh)).await;
                if !was_failing {
                    clock::within(refresh.saturating_sub(rest), asked.notified()).await;
                }
            }
        });
        Self { wanted, next_fetch, _task: AbortOnDropHandle::new(task) }
    }

    /// Asks for a fetch, and waits for it if it can come soon.
    pub async fn catch_up(&self) {
        self.wanted.notify_one();
        let mut next_fetch = self.next_fetch.clone();
        if *next_fetch.borrow_and_update() <= clock::now() + SHORTEST_REST {
            clock::within(PATIENCE, next_fetch.changed()).await;
        }
    }
}

async fn fetch(server: &Upstream, path: &PathAndQuery) -> Result<(Bytes, KeySet), String> {
    let mut request = http::Request::new(Vec::new());
    *request.uri_mut() = path.clone().into();
    let response = server.fetch(request, FETCH_TIMEOUT).await.map_err(|cause| cause.to_string())?;
    if !response.status().is_success() {
        return Err(format!("the server answered {}", response.status()));
    }
    let set = KeySet::from_jwks(response.body()).ok_or("the answer holds no usable signing key")?;
    Ok((response.into_body(), set))
}
