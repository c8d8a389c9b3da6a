//! The answer to `/metrics`. There may be thousands of routes, upstreams and servers, so their series are written from
//! the live counters a few at a time. A scrape then needs little memory, and does not hold up a change to the routes.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use futures_util::{StreamExt, stream};

use crate::policy::SECOND;
use crate::runtime::Snapshot;
use crate::telemetry::exposition::Family;
use crate::telemetry::metrics::{self, METRICS};
use crate::upstream::{Server, Upstream};

/// Addresses come from DNS and from Kubernetes, so the config does not bound their number.
const MAX_SERVERS: usize = 1000;
const ITEMS_PER_CHUNK: usize = 64;

type Chunks = Box<dyn Iterator<Item = String> + Send>;

pub fn body(snapshot: &Snapshot) -> Body {
    let upstreams: Arc<[_]> = snapshot.components.upstreams.values().cloned().collect();
    let families = of_routes(snapshot).into_iter().chain(of_upstreams(&upstreams)).chain(of_servers(&upstreams));
    let chunks = std::iter::once(METRICS.encode()).chain(families.flatten());
    Body::from_stream(stream::iter(chunks).then(|chunk| async {
        tokio::task::yield_now().await;
        Ok::<_, Infallible>(chunk)
    }))
}

fn chunks<T: Send + Sync + 'static>(
    family: &'static Family,
    items: &Arc<[T]>,
    write: fn(&Family, &T, &mut String),
) -> Chunks {
    let (items, starts) = (items.clone(), (0..items.len()).step_by(ITEMS_PER_CHUNK));
    let samples = starts.map(move |start| {
        let mut text = String::new();
        for item in items[start..].iter().take(ITEMS_PER_CHUNK) {
            write(family, item, &mut text);
        }
        text
    });
    Box::new(std::iter::once(family.head()).chain(samples))
}

fn of_routes(Snapshot { frontend, .. }: &Snapshot) -> [Chunks; 2] {
    let routes: Arc<[_]> =
        frontend.routes.iter().map(|route| &route.metrics).chain([&frontend.unrouted]).cloned().collect();
    [
        chunks(&metrics::REQUESTS, &routes, |family, route, out| {
            for (status, outcome, count) in route.counts() {
                family.write(out, &[outcome.name(), route.route(), status.as_str()], count);
            }
        }),
        chunks(&metrics::REQUEST_DURATION, &routes, |family, route, out| {
            if let Some(durations) = route.durations() {
                family.write_histogram(out, &[route.route()], durations);
            }
        }),
    ]
}

fn of_upstreams(upstreams: &Arc<[Arc<Upstream>]>) -> [Chunks; 2] {
    [
        chunks(&metrics::UPSTREAM_REQUESTS, upstreams, |family, upstream, out| {
            for (result, count) in upstream.attempts_by_result() {
                family.write(out, &[result, &upstream.name], count);
            }
        }),
        chunks(&metrics::UPSTREAM_SERVERS, upstreams, |family, upstream, out| {
            let servers = upstream.servers();
            let drained = servers.iter().filter(|server| server.is_drained()).count();
            let up = servers.iter().filter(|server| !server.is_drained() && server.is_up()).count();
            for (state, count) in
                [("down", servers.len().saturating_sub(drained + up)), ("drained", drained), ("up", up)]
            {
                family.write(out, &[state, &upstream.name], count);
            }
        }),
    ]
}

/// The servers at one address of an upstream. There are several if it is listed with two paths, or under two names.
struct AtAddress {
    upstream: Arc<Upstream>,
    servers: Vec<Arc<Server>>,
}

impl AtAddress {
    fn labels(&self) -> [&str; 2] {
        [&self.servers[0].name, &self.upstream.name]
    }

    fn sum(&self, figure: impl Fn(&Server) -> u64) -> u64 {
        self.servers.iter().map(|server| figure(server)).sum()
    }

    fn is_up(&self) -> bool {
        self.servers.iter().any(|server| server.is_up())
    }
}

fn of_servers(upstreams: &[Arc<Upstream>]) -> [Chunks; 4] {
    let mut addresses = Vec::new();
    for upstream in upstreams {
        let mut servers = upstream.servers();
        servers.sort_by(|a, b| a.name.cmp(&b.name));
        for same in servers.chunk_by(|a, b| a.name == b.name) {
            addresses.push(AtAddress { upstream: upstream.clone(), servers: same.to_vec() });
        }
    }
    // Servers in trouble are the last to be left out.
    addresses.sort_by_cached_key(|at| (at.is_up(), Reverse(at.sum(|server| server.counts.errors()))));
    let addresses: Arc<[_]> = addresses.into_iter().take(MAX_SERVERS).collect();
    [
        chunks(&metrics::SERVER_REQUESTS, &addresses, |family, at, out| {
            let [address, upstream] = at.labels();
            for (index, (result, _)) in at.servers[0].counts.by_result().into_iter().enumerate() {
                family.write(out, &[result, address, upstream], at.sum(|server| server.counts.by_result()[index].1));
            }
        }),
        chunks(&metrics::SERVER_SECONDS, &addresses, |family, at, out| {
            family.write(out, &at.labels(), at.sum(|server| server.counts.time()) as f64 / SECOND as f64);
        }),
        chunks(&metrics::SERVER_IN_FLIGHT, &addresses, |family, at, out| {
            family.write(out, &at.labels(), at.sum(|server| server.in_flight().into()));
        }),
        chunks(&metrics::SERVER_UP, &addresses, |family, at, out| {
            family.write(out, &at.labels(), u8::from(at.is_up()))
        }),
    ]
}
