//! One of the config's shared stores. After a call fails, the store counts as down and no request waits for it. A
//! heartbeat finds out when it is back, and how many gateways use it.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use prometheus::Histogram;
use tokio::sync::oneshot;

use super::batcher::{self, Batcher, Job, Replies};
use super::request::{Action, Fingerprint, Group, SharedEntry, StoreRequest};
use super::resets::{ResetTimes, Resets};
use super::session::{Failure, Session};
use crate::base::clock;
use crate::config::stores::{self as config, Server};
use crate::policy::{MILLISECOND, MINUTE, Micros, SECOND};
use crate::telemetry::events::{self, Kind};
use crate::telemetry::metrics::METRICS;

/// A random ID that distinguishes this process from every other gateway.
pub static GATEWAY_ID: LazyLock<String> = LazyLock::new(|| format!("{:016x}", fastrand::u64(..)));

const HEARTBEAT: Micros = 500 * MILLISECOND;
const RETRY: Micros = 200 * MILLISECOND;
/// A gateway counts as present for this long after a heartbeat.
const PRESENCE: Micros = 3 * SECOND;
/// The most requests in one round trip. Redis is blocked while a script runs. A Consul call is slow, but its decisions
/// are computed in the gateway.
const REDIS_BATCH: usize = 512;
const CONSUL_BATCH: usize = 8192;

thread_local!(static OWN_LANES: RefCell<Vec<(Weak<Store>, Batcher)>> = RefCell::default());

pub struct Store {
    pub name: String,
    pub config: config::Store,
    pub(super) calls: Histogram,
    blank_session: Session,
    /// Workers share one batcher for Consul, or their check-and-sets would conflict. For Redis, each has its own.
    common_batcher: Option<Batcher>,
    is_up: AtomicBool,
    outage: Mutex<Option<Outage>>,
    gateways: AtomicUsize,
    resets: Mutex<Resets>,
    loss_reported_at: AtomicU64,
}

struct Outage {
    why: Failure,
    began: Micros,
    /// The requests that failed. On a cluster, their keys may be on the only node that is down.
    suspects: Vec<Group>,
}

impl Store {
    /// Call this on a local runtime.
    pub fn start(
        name: &str,
        config: &config::Store,
        dns_servers: &[SocketAddr],
        previous: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        if let Some(same) = previous.filter(|previous| previous.config == *config) {
            return same.clone();
        }
        let session = Session::new(name, config, dns_servers);
        METRICS.store_failures.with_label_values(&[name]);
        let store = Arc::new_cyclic(|store| Self {
            name: name.to_owned(),
            config: config.clone(),
            calls: METRICS.store_calls.with_label_values(&[name]),
            common_batcher: matches!(config.server, Server::Consul(_))
                .then(|| batcher::start(store.clone(), session.clone(), CONSUL_BATCH)),
            blank_session: session,
            is_up: true.into(),
            outage: Mutex::default(),
            gateways: previous.map_or(1, |previous| previous.gateways()).into(),
            resets: Mutex::default(),
            loss_reported_at: 0.into(),
        });
        tokio::task::spawn_local(heartbeat(Arc::downgrade(&store), store.session()));
        tokio::task::spawn_local(upkeep(Arc::downgrade(&store), store.session()));
        store
    }

    pub fn is_up(&self) -> bool {
        self.is_up.load(Relaxed)
    }

    pub fn failure(&self) -> Option<Failure> {
        self.outage.lock().as_ref().map(|outage| outage.why.clone())
    }

    pub fn down_since(&self) -> Option<Micros> {
        self.outage.lock().as_ref().map(|outage| outage.began)
    }

    /// How many gateways were last seen on this store and prefix, including this one.
    pub fn gateways(&self) -> usize {
        self.gateways.load(Relaxed)
    }

    /// `at` is on the store's clock.
    pub fn announce_reset(&self, counter: Fingerprint, at: Micros) {
        self.resets.lock().add(counter, at);
    }

    /// The counters that were reset in the last few seconds, through any gateway.
    pub fn recent_resets(&self) -> Arc<ResetTimes> {
        self.resets.lock().heard.clone()
    }

    /// A separate connection, for background work.
    pub fn session(&self) -> Session {
        self.blank_session.clone()
    }

    /// The requests are sent at once, even if the result is not awaited. `None` if the store failed.
    pub fn ask(self: &Arc<Self>, requests: Group) -> impl Future<Output = Option<Replies>> + use<> {
        let (reply_to, replies) = oneshot::channel();
        self.send(Job { requests, since: clock::now(), reply_to: Some(reply_to) });
        async { replies.await.ok() }
    }

    pub fn tell(self: &Arc<Self>, request: StoreRequest) {
        self.send(Job { requests: [request].into(), since: clock::now(), reply_to: None });
    }

    fn send(self: &Arc<Self>, job: Job) {
        if let Some(sender) = &self.common_batcher {
            return drop(sender.send(job));
        }
        OWN_LANES.with_borrow_mut(|batchers| {
            if let Some((_, sender)) = batchers.iter().find(|(store, _)| store.as_ptr() == Arc::as_ptr(self)) {
                return drop(sender.send(job));
            }
            batchers.retain(|(store, _)| store.strong_count() > 0);
            let sender = batcher::start(Arc::downgrade(self), self.session(), REDIS_BATCH);
            _ = sender.send(job);
            batchers.push((Arc::downgrade(self), sender));
        });
    }

    pub(super) fn fail(&self, why: &str, mut suspects: Vec<Group>) {
        METRICS.store_failures.with_label_values(&[&self.name]).inc();
        let mut outage = self.outage.lock();
        if let Some(outage) = &mut *outage {
            return why.clone_into(&mut outage.why);
        }
        suspects.truncate(64);
        for request in suspects.iter_mut().flatten() {
            // The request is repeated only as a probe, so it must not charge or restore a counter.
            (request.action, request.used_if_lost) = (Action::Peek, 0);
        }
        *outage = Some(Outage { why: why.to_owned(), began: clock::now(), suspects });
        self.is_up.store(false, Relaxed);
        let message = format!("store {} is down, so its limits follow `on_store_failure`: {why}", self.name);
        events::trouble(Kind::Store, &self.name, message);
    }

    pub(super) fn report_lost_counter(&self, now: Micros) {
        if self.loss_reported_at.try_update(Relaxed, Relaxed, |last| (now >= last + MINUTE).then_some(now)).is_ok() {
            let message = format!(
                "store {} has lost quota counters, by eviction or a restart; those that this gateway knows are put back",
                self.name
            );
            events::trouble(Kind::Store, &self.name, message);
        }
    }

    async fn beat(&self, session: &mut Session) -> Result<(), Failure> {
        let suspects = self.outage.lock().as_ref().map(|outage| outage.suspects.clone());
        session.keep_time().await?;
        let announcement = self.resets.lock().announcement();
        let presence = SharedEntry { name: &GATEWAY_ID, value: &announcement, ttl: PRESENCE, is_claim: false };
        let heartbeats = session.shared_map("gateways", &[presence]).await?;
        self.gateways.store(heartbeats.len().max(1), Relaxed);
        self.resets.lock().note_heartbeats(&heartbeats);
        if let Some(suspects) = suspects {
            session.decide(&suspects, None).await?;
            let mut outage = self.outage.lock();
            *outage = None;
            self.is_up.store(true, Relaxed);
            events::notice(
                Kind::Store,
                &self.name,
                format!("store {} is up, and its limits are shared again", self.name),
            );
        }
        Ok(())
    }
}

async fn heartbeat(store: Weak<Store>, mut session: Session) {
    let mut has_failed = false;
    while let Some(store) = store.upgrade() {
        let result = store.beat(&mut session).await;
        // One failure may be only a slow connect. If the store is really down, requests will notice.
        if let (Err(why), true) = (&result, has_failed) {
            store.fail(why, Vec::new());
        }
        has_failed = result.is_err();
        let pause = if has_failed || !store.is_up() { RETRY } else { HEARTBEAT };
        drop(store);
        clock::sleep(pause).await;
    }
}

async fn upkeep(store: Weak<Store>, mut session: Session) {
    let (mut known_policy, mut policy_due) = (None, 0);
    while let Some(name) = store.upgrade().map(|store| store.name.clone()) {
        session.upkeep().await;
        if clock::now() >= policy_due
            && let Ok(policy) = session.eviction_policy().await
        {
            if let Some(policy) = policy.as_ref().filter(|_| policy != known_policy) {
                let message = format!(
                    "store {name} evicts counters when it is full (maxmemory-policy is {policy}); set it to noeviction"
                );
                events::trouble(Kind::Store, &name, message);
            }
            (known_policy, policy_due) = (policy, clock::now() + MINUTE);
        }
        clock::sleep(SECOND).await;
    }
}
