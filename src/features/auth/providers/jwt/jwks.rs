//! Keeps a key set up to date from its URL: at an interval, and sooner when a token names a key that is not in it.
//! Forged tokens cannot turn that into a flood, and a fetch that fails leaves the last keys in place.

use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::header::LOCATION;
use http::uri::PathAndQuery;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::key_set::KeySet;
use crate::base::clock;
use crate::config::upstreams::{self, Origin};
use crate::policy::{Micros, SECOND};
use crate::telemetry::events::{self, Kind};
use crate::upstream::Upstream;

/// The least time between fetches. It doubles, up to the longer one, while they bring nothing new.
const SHORTEST_REST: Micros = SECOND;
const LONGEST_REST: Micros = 10 * SECOND;
const MAX_REDIRECTS: usize = 5;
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
        let (server, path, dns_servers) =
            (Upstream::own("jwks", server, dns_servers), path.clone(), dns_servers.to_vec());
        let (wanted, (announce, next_fetch)) = (Arc::new(Notify::new()), watch::channel(0));
        let asked = wanted.clone();
        let task = tokio::task::spawn_local(async move {
            let (mut document, mut rest, mut was_failing) = (Bytes::new(), SHORTEST_REST, false);
            loop {
                rest = (2 * rest).min(LONGEST_REST);
                let fetched = fetch(&server, &path, &dns_servers).await;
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
                    if set.is_empty() {
                        let message = "the key set holds no usable signing key, so no token is accepted";
                        events::trouble(Kind::Jwks, "jwks", message.to_owned());
                    }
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

    pub fn is_failing(&self) -> bool {
        *self.next_fetch.borrow() == Micros::MAX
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

async fn fetch(
    server: &Arc<Upstream>,
    path: &PathAndQuery,
    dns_servers: &[SocketAddr],
) -> Result<(Bytes, KeySet), String> {
    let (mut server, mut path) = (server.clone(), path.clone());
    for _ in 0..=MAX_REDIRECTS {
        let mut request = http::Request::new(Vec::new());
        *request.uri_mut() = path.clone().into();
        let response = server.fetch(request, FETCH_TIMEOUT).await.map_err(|cause| cause.to_string())?;
        if response.status().is_success() {
            let set = KeySet::from_jwks(response.body()).ok_or("the answer is not a key set")?;
            return Ok((response.into_body(), set));
        }
        let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
        let Some(location) = location.filter(|_| response.status().is_redirection()) else {
            return Err(format!("the server answered {}", response.status()));
        };
        let from = &server.config.servers[0].origin;
        let (origin, next_path) = redirect_target(from, &path, location)?;
        if origin != *from {
            let config = upstreams::Upstream { tls: server.config.tls.clone(), ..upstreams::Upstream::at(origin) };
            server = Upstream::own("jwks", &config, dns_servers);
        }
        path = next_path;
    }
    Err("the server redirects too often".to_owned())
}

fn redirect_target(from: &Origin, path: &PathAndQuery, location: &str) -> Result<(Origin, PathAndQuery), String> {
    let scheme = if from.https { "https" } else { "http" };
    let url = match location.parse::<http::Uri>() {
        Ok(url) if url.scheme().is_some() => location.to_owned(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{from}{location}"),
        _ => format!("{from}{}/{location}", path.path().rsplit_once('/').unwrap_or_default().0),
    };
    let (origin, path) = Origin::of_url(&url).map_err(|why| format!("the server redirects to a bad URL: {why}"))?;
    if from.https && !origin.https {
        return Err("the server redirects from HTTPS to HTTP".to_owned());
    }
    Ok((origin, path))
}
