//! Follows the addresses behind servers' names, each name at its own pace. While name servers fail, a name keeps its
//! last addresses. Once they have said for some time that it does not exist, it loses them.

mod resolver;
pub(super) mod slots;

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Weak;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::{Address, FirstRound, Upstream};
use crate::base::clock;
use crate::config::upstreams::Origin;
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::telemetry::events::{self, Kind};
use resolver::Found;
pub(super) use resolver::{Failure, Resolver};

/// A name is looked up again when its record expires, but within these bounds.
pub(super) const SOONEST: Micros = SECOND;
pub(super) const LATEST: Micros = 5 * SECOND;
/// A record may be missing for a moment while it is replaced. Later its address may be another service's.
pub(super) const GRACE_PERIOD: Micros = 10 * SECOND;
/// Answers this close together take effect together, so that the first name does not get all the first requests.
const BATCH_WINDOW: Micros = 50 * MILLISECOND;

pub(super) fn is_name(origin: &Origin) -> bool {
    Address::literal(origin).is_none()
}

/// `first_round` is released when there is an address, or every name has been looked up once.
pub(super) async fn follow(upstream: Weak<Upstream>, mut first_round: FirstRound) {
    let Some((mut untried, name_servers)) = upstream.upgrade().map(|own| (names_of(&own), own.dns_servers.clone()))
    else {
        return;
    };
    let mut lookups: FuturesUnordered<_> =
        untried.iter().map(|host| Name::new(host.clone()).look_up_when_due(&name_servers)).collect();
    while let Some(first) = lookups.next().await {
        let mut batch = vec![first];
        let gather = async {
            while let Some(next) = lookups.next().await {
                batch.push(next);
            }
        };
        clock::within(BATCH_WINDOW, gather).await;

        let Some(upstream) = upstream.upgrade() else { return };
        let mut changes = foldhash::HashMap::default();
        for (mut name, result) in batch {
            if let Some(addresses) = name.record(result, &upstream) {
                changes.insert(name.host.clone(), addresses);
            }
            untried.remove(&name.host);
            lookups.push(name.look_up_when_due(&name_servers));
        }
        upstream.update_members(|origin| {
            let found = changes.get(origin.host()).filter(|_| is_name(origin))?;
            Some(found.iter().map(|ip| Address::of(*ip, origin)).collect())
        });
        if untried.is_empty() || !upstream.servers().is_empty() {
            drop(first_round.take());
        }
    }
}

fn names_of(upstream: &Upstream) -> BTreeSet<String> {
    let origins = upstream.config.servers.iter().map(|server| &server.origin);
    origins.filter(|origin| is_name(origin)).map(|origin| origin.host().to_owned()).collect()
}

struct Name {
    host: String,
    due: Micros,
    is_slow: bool,
    is_failing: bool,
    missing_since: Option<Micros>,
}

impl Name {
    fn new(host: String) -> Self {
        Self { host, due: 0, is_slow: false, is_failing: false, missing_since: None }
    }

    async fn look_up_when_due(mut self, name_servers: &[SocketAddr]) -> (Self, Result<Found, Failure>) {
        clock::sleep_until(self.due).await;
        let look_up = async || Resolver::current(name_servers)?.look_up(&self.host).await;
        let result = slots::run(look_up, &mut self.is_slow).await;
        (self, result)
    }

    /// The name's addresses from now on; `None` if it keeps those that it has.
    fn record(&mut self, result: Result<Found, Failure>, upstream: &Upstream) -> Option<Vec<IpAddr>> {
        let (now, subject) = (clock::now(), format!("{} at {}", upstream.name, self.host));
        let servers = upstream.servers();
        let known = servers.iter().filter(|server| server.origin.host() == self.host);
        let mut known = known.filter_map(|server| server.address.ip());
        match result {
            Ok(found) => {
                (self.due, self.missing_since) = (now + found.time_to_live().clamp(SOONEST, LATEST), None);
                if std::mem::take(&mut self.is_failing) {
                    events::notice(Kind::Server, &subject, format!("upstream {subject}: the name resolves again"));
                }
                Some(found.replacing(known))
            }
            Err(failure) => {
                self.due = now + SOONEST;
                if !std::mem::replace(&mut self.is_failing, true) {
                    let message = format!("upstream {subject}: the name does not resolve: {failure}");
                    events::trouble(Kind::Server, &subject, message);
                }
                let is_gone = matches!(failure, Failure::NoSuchName)
                    && now >= *self.missing_since.get_or_insert(now) + GRACE_PERIOD;
                if !is_gone || known.next().is_none() {
                    return None;
                }
                let message = format!("upstream {subject}: the name is gone, so its addresses are no longer used");
                events::trouble(Kind::Server, &subject, message);
                Some(Vec::new())
            }
        }
    }
}
