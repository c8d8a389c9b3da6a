//! One address of an upstream, and what is known of its health. All workers share it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use http::HeaderValue;
use parking_lot::Mutex;

use super::Address;
use super::connect::Connector;
use super::server_counts::ServerCounts;
use super::waits::Waits;
use crate::base::clock;
use crate::config::upstreams::{self as config, Origin};
use crate::policy::{Micros, SECOND, balance};
use crate::telemetry::logging::Throttle;
use crate::upstream::breaker::{Breaker, Circuit};

pub struct Server {
    pub origin: Origin,
    pub base_path: String,
    /// Without any secret.
    pub shown_url: String,
    pub address: Address,
    /// The address as text, for logs and metrics.
    pub name: String,
    /// Names its connection pools; never reused.
    pub(super) id: u64,
    /// The same on every gateway, for consistent hashing.
    pub(super) fingerprint: u64,
    /// Its own name, as a `Host` header.
    pub host: HeaderValue,
    pub(super) connector: Arc<Connector>,
    pub(super) complaints: Throttle,
    pub waits: Waits,
    pub counts: ServerCounts,
    in_flight: AtomicU32,
    healthy: AtomicBool,
    is_drained: AtomicBool,
    is_ejected: AtomicBool,
    is_ejection_reported: AtomicBool,
    ejection_reports: Throttle,
    /// After a failure to connect, the time before which it is not tried again; otherwise 0.
    avoided_until: AtomicU64,
    /// When it last came back or joined; 0 if it was there from the start.
    returned_at: AtomicU64,
    /// After it has left an `Expect` unanswered, the time before which it is sent no other.
    pub(super) ignores_expect_until: AtomicU64,
    circuits: Mutex<Vec<Arc<Circuit>>>,
}

impl Server {
    pub(super) fn new(
        endpoint: &config::Server,
        address: Address,
        connector: &Arc<Connector>,
        is_joining: bool,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            origin: endpoint.origin.clone(),
            base_path: endpoint.base_path.clone(),
            shown_url: endpoint.to_string(),
            id: NEXT_ID.fetch_add(1, Relaxed),
            fingerprint: balance::stable_hash(address.to_string().as_bytes()),
            name: address.to_string(),
            address,
            host: connector.host_header(&endpoint.origin),
            connector: connector.clone(),
            complaints: Throttle::new(),
            waits: Waits::default(),
            counts: ServerCounts::default(),
            in_flight: 0.into(),
            healthy: true.into(),
            is_drained: false.into(),
            is_ejected: false.into(),
            is_ejection_reported: false.into(),
            ejection_reports: Throttle::new(),
            avoided_until: 0.into(),
            returned_at: if is_joining { clock::now() } else { 0 }.into(),
            ignores_expect_until: 0.into(),
            circuits: Mutex::default(),
        })
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight.load(Relaxed)
    }

    pub fn is_up(&self) -> bool {
        self.is_healthy() && self.is_reachable() && !self.is_ejected()
    }

    /// Whether it is up, and not drained.
    pub(super) fn takes_requests(&self) -> bool {
        self.is_up() && !self.is_drained()
    }

    pub fn is_drained(&self) -> bool {
        self.is_drained.load(Relaxed)
    }

    pub(super) fn set_drained(&self, is_drained: bool) {
        if self.is_drained.swap(is_drained, Relaxed) && !is_drained {
            self.returned_at.store(clock::now(), Relaxed);
        }
    }

    pub fn is_reachable(&self) -> bool {
        self.avoided_until.load(Relaxed) == 0
    }

    pub(super) fn is_ejected(&self) -> bool {
        self.is_ejected.load(Relaxed)
    }

    /// Gives whether it was.
    pub(super) fn set_ejected(&self, is_ejected: bool) -> bool {
        self.is_ejected.swap(is_ejected, Relaxed)
    }

    /// Whether to report now that it is ejected. A server that comes and goes must not flood the log.
    pub(super) fn begin_ejection_report(&self) -> bool {
        let is_due = !self.is_ejection_reported.load(Relaxed) && self.ejection_reports.is_due();
        self.is_ejection_reported.fetch_or(is_due, Relaxed);
        is_due
    }

    /// Whether its ejection was reported, and so lasted long enough for a slow start.
    pub(super) fn end_ejection_report(&self, now: Micros) -> bool {
        let was_reported = self.is_ejection_reported.swap(false, Relaxed);
        if was_reported {
            self.returned_at.store(now, Relaxed);
        }
        was_reported
    }

    pub fn is_healthy(&self) -> bool {
        self.healthy.load(Relaxed)
    }

    pub(super) fn set_healthy(&self, healthy: bool) {
        if !self.healthy.swap(healthy, Relaxed) && healthy {
            self.returned_at.store(clock::now(), Relaxed);
        }
    }

    pub(super) fn returned_at(&self) -> Micros {
        self.returned_at.load(Relaxed)
    }

    /// Whether a request may go to it. Once an unreachable server has been avoided long enough, one request may.
    pub(super) fn claim_turn(&self, now: Micros) -> bool {
        let until = self.avoided_until.load(Relaxed);
        self.is_healthy()
            && (until == 0
                || (now >= until && self.avoided_until.compare_exchange(until, now + SECOND, Relaxed, Relaxed).is_ok()))
    }

    /// The longer it took to fail, the longer it is avoided.
    pub(super) fn note_unreachable(&self, tried_at: Micros) {
        let now = clock::now();
        self.avoided_until.store(now + (5 * (now - tried_at)).clamp(SECOND, 30 * SECOND), Relaxed);
    }

    pub(super) fn note_reached(&self) {
        if self.avoided_until.swap(0, Relaxed) != 0 {
            self.returned_at.store(clock::now(), Relaxed);
        }
    }

    pub(super) fn circuit(&self, breaker: &Breaker, upstream: &str) -> Arc<Circuit> {
        let mut circuits = self.circuits.lock();
        circuits.iter().find(|circuit| breaker.owns(circuit)).cloned().unwrap_or_else(|| {
            circuits.retain(|circuit| circuit.breaker != breaker.name);
            circuits.push_mut(breaker.circuit(&format!("{upstream} at {}", self.address))).clone()
        })
    }
}

/// Counts as one request on the server for as long as it lives.
pub(super) struct InFlight(pub Arc<Server>);

impl InFlight {
    pub fn on(server: &Arc<Server>) -> Self {
        server.in_flight.fetch_add(1, Relaxed);
        Self(server.clone())
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}
