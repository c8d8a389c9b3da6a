//! A fleet is the gateways that share a store. Each publishes its status there. They also share overrides, locks,
//! canaries and the status of queued requests. While the store is down, each gateway works alone, and it catches up
//! afterwards.

mod canaries;
mod leader_election;
mod locks;
mod tickets;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::overrides::{Override, REMEMBERED_FOR};
use super::{Gateway, Phase, Snapshot};
use crate::base::clock;
use crate::config::fleet::Fleet;
use crate::config::stores;
use crate::features::store::request::SharedEntry;
use crate::features::store::{GATEWAY_ID, Session, Store};
use crate::policy::{MILLISECOND, Micros, SECOND};
use locks::Locks;

const TICK: Micros = 200 * MILLISECOND;
const STATUS_LIFETIME: Micros = 4 * SECOND;

/// What this gateway knows of its fleet.
#[derive(Default)]
pub struct View {
    pub members: Vec<MemberStatus>,
    /// The limits with `auto_tune` that have traffic on this gateway. `led_limits` are those that it tunes for the
    /// fleet.
    pub(super) busy_limits: BTreeSet<String>,
    pub(super) led_limits: BTreeSet<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberStatus {
    pub id: String,
    pub name: String,
    pub version: String,
    pub config_version: String,
    pub ready: bool,
    /// The ID of its queue, if it has one.
    pub queue: Option<String>,
    /// Requests by outcome since the gateway started.
    pub requests: BTreeMap<String, u64>,
    pub requests_per_second: BTreeMap<String, u64>,
    /// The same requests, by how they went for their clients.
    pub groups_per_second: BTreeMap<String, u64>,
    /// The rates that this gateway tunes for the fleet, per second.
    pub tuned: BTreeMap<String, f64>,
}

impl View {
    pub(super) fn tuned_by_leader(&self, limit: &str) -> Option<f64> {
        self.members.iter().find_map(|member| member.tuned.get(limit)).copied()
    }
}

/// The stores' settings are included, so that changing one of them restarts the fleet's task.
pub(super) fn wanted(snapshot: &Snapshot) -> Vec<(Fleet, Vec<stores::Store>)> {
    let stores = |fleet: &Fleet| {
        fleet.locks.iter().chain([&fleet.store]).map(|name| (*snapshot.config.stores[name]).clone()).collect()
    };
    snapshot.config.fleet.iter().map(|fleet| (fleet.clone(), stores(fleet))).collect()
}

pub(super) async fn take_part(gateway: Arc<Gateway>, (fleet, _): (Fleet, Vec<stores::Store>)) {
    let stores = gateway.snapshot.load().components.stores.clone();
    let Some(store) = stores.get(&fleet.store) else { return };
    let locks = Locks::on(fleet.locks.iter().filter_map(|name| stores.get(name)));
    let mut canaries = canaries::Sharing::default();
    tokio::join!(
        repeat(store, TICK, async |session| share_overrides(&gateway, session).await),
        repeat(store, 500 * MILLISECOND, async |session| exchange_statuses(&gateway, session).await),
        repeat(store, TICK / 2, async |session| tickets::relay(&gateway, session).await),
        repeat(store, TICK, async |session| canaries.exchange(&gateway, session).await),
        leader_election::contend(&gateway, locks),
    );
}

/// Runs `round` forever. Failures are ignored here, because the store's heartbeat reports them.
async fn repeat(store: &Store, pause: Micros, mut round: impl AsyncFnMut(&mut Session) -> Option<()>) {
    let mut session = store.session();
    loop {
        if store.is_up() {
            round(&mut session).await;
        }
        clock::sleep(pause).await;
    }
}

async fn share_overrides(gateway: &Gateway, session: &mut Session) -> Option<()> {
    let map = session.shared_map("overrides", &[]).await.ok()?;
    let shared: BTreeMap<String, Override> =
        map.into_iter().filter_map(|(path, json)| Some((path, serde_json::from_slice(&json).ok()?))).collect();
    let own = gateway.snapshot.load().overrides.0.clone();
    let later = |these: &BTreeMap<String, Override>, those: &BTreeMap<String, Override>| -> Vec<(String, Override)> {
        these
            .iter()
            .filter(|(path, this)| this.is_later_than(those.get(*path)))
            .map(|(path, this)| (path.clone(), this.clone()))
            .collect()
    };
    let is_remembered =
        |each: &Override| each.change.is_some() || clock::now() < each.until.unwrap_or(each.at) + REMEMBERED_FOR;
    let news: Vec<_> = later(&shared, &own).into_iter().filter(|(_, each)| is_remembered(each)).collect();
    if !news.is_empty() {
        gateway.merge_overrides(news).await;
    }
    // This also rewrites overrides that the store has lost, or that an older change overwrote in a race.
    let missing: Vec<_> = later(&own, &shared)
        .into_iter()
        .filter_map(|(path, each)| Some((path, serde_json::to_vec(&each).ok()?)))
        .collect();
    let entries: Vec<SharedEntry> =
        missing.iter().map(|(name, value)| SharedEntry { name, value, ttl: REMEMBERED_FOR, is_claim: false }).collect();
    if !entries.is_empty() {
        session.shared_map("overrides", &entries).await.ok()?;
    }
    Some(())
}

async fn exchange_statuses(gateway: &Gateway, session: &mut Session) -> Option<()> {
    let value = serde_json::to_vec(&own_status(gateway)).ok()?;
    let map = session
        .shared_map("cards", &[SharedEntry { name: &GATEWAY_ID, value: &value, ttl: STATUS_LIFETIME, is_claim: false }])
        .await
        .ok()?;
    let mut members: Vec<MemberStatus> = map.values().filter_map(|json| serde_json::from_slice(json).ok()).collect();
    members.sort_by(|a, b| a.name.cmp(&b.name));
    gateway.fleet.lock().members = members;
    Some(())
}

fn own_status(gateway: &Gateway) -> MemberStatus {
    let (snapshot, traffic, view) = (gateway.snapshot.load(), gateway.traffic.lock(), gateway.fleet.lock());
    let owned = |counts: &crate::telemetry::traffic::Counts| {
        counts.iter().map(|(name, count)| ((*name).to_owned(), *count)).collect()
    };
    let tuned = |name: &String| Some((name.clone(), snapshot.components.limits.get(name)?.tuned_rate()?));
    let latest = traffic.after(0).next_back().map(|second| &second.total);
    MemberStatus {
        id: GATEWAY_ID.clone(),
        name: gateway.name(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        config_version: snapshot.version.clone(),
        ready: *gateway.phase.borrow() == Phase::Serving,
        queue: snapshot.components.queue.as_ref().map(|queue| queue.id.clone()),
        requests: owned(&traffic.requests),
        requests_per_second: latest.map(|sample| owned(&sample.requests)).unwrap_or_default(),
        groups_per_second: latest.map(|sample| owned(&sample.groups)).unwrap_or_default(),
        tuned: view.led_limits.iter().filter_map(tuned).collect(),
    }
}
