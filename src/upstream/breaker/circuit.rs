//! One state of a breaker. If the failures that would open it all come from one endpoint, that endpoint gets a circuit of
//! its own, which opens instead, and the rest of the service is still served.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::config::breakers as config;
use crate::policy::auto_thresholds::{AutoThresholds, Thresholds};
use crate::policy::breaker::{self as policy, Outcome, State, Ticket};
use crate::policy::endpoint::Scope;
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::telemetry::events::{self, Kind};
use crate::telemetry::metrics::METRICS;

/// With more failing endpoints than this, the service is failing.
const MOST_ENDPOINTS: usize = 16;
const FAILURES_KEPT: usize = 10;
/// An upstream that has answered nobody for this long, and for ten times its slowest recent answer, is hung.
const SHORTEST_HANG: Micros = 3 * SECOND;
/// A client that leaves sooner than this has not given up on the upstream.
const SHORTEST_GIVING_UP: Micros = 100 * MILLISECOND;

/// A breaker's circuits, by what they guard.
pub(super) type Registry = Mutex<BTreeMap<String, Weak<Circuit>>>;

pub struct Circuit {
    pub breaker: Arc<str>,
    /// The upstream, route, server or endpoint.
    pub guarded: String,
    registry: Weak<Registry>,
    inner: Mutex<Inner>,
    /// Only for `auto` thresholds.
    normal: Mutex<Option<Box<AutoThresholds>>>,
}

struct Inner {
    policy: policy::Breaker,
    /// Where the latest failures came from.
    failures: VecDeque<Option<Scope>>,
    /// The endpoints whose own circuits are not closed.
    endpoints: Vec<(Scope, Arc<Circuit>)>,
    last_success: Micros,
    slowest_success: Micros,
}

/// How a request ended.
pub(super) enum Verdict {
    Success {
        latency: Micros,
    },
    /// With its endpoint, unless the failure was the whole server's.
    Failure(Option<Scope>),
    Unknown,
}

impl Circuit {
    /// The circuit lives for as long as somebody holds it.
    pub(super) fn of(
        registry: &Arc<Registry>,
        breaker: &Arc<str>,
        guarded: &str,
        settings: policy::Settings,
    ) -> Arc<Self> {
        let mut circuits = registry.lock();
        circuits.get(guarded).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (policy, failures, endpoints) = (policy::Breaker::new(settings), VecDeque::new(), Vec::new());
            let circuit = Arc::new(Self {
                breaker: breaker.clone(),
                guarded: guarded.to_owned(),
                registry: Arc::downgrade(registry),
                inner: Mutex::new(Inner { policy, failures, endpoints, last_success: 0, slowest_success: 0 }),
                normal: Mutex::default(),
            });
            circuits.insert(guarded.to_owned(), Arc::downgrade(&circuit));
            circuit
        })
    }

    /// Lets a request through, or says how long until one may pass.
    pub fn admit(self: &Arc<Self>, now: Micros, method: &str, path: &str) -> Result<Pass, Micros> {
        self.change(|inner| {
            inner.forget_recovered_endpoints(now);
            match inner.endpoints.iter().find(|(scope, _)| scope.covers(method, path)) {
                Some((_, endpoint)) => endpoint.admit(now, method, path),
                None => Ok(Pass { ticket: Some(inner.policy.admit(now)?), circuit: self.clone() }),
            }
        })
    }

    pub fn state(&self, now: Micros) -> State {
        self.change(|inner| {
            inner.forget_recovered_endpoints(now);
            inner.policy.advance(now);
            inner.policy.state()
        })
    }

    /// The worst of its own state and its endpoints'.
    pub fn worst_state(&self, now: Micros) -> State {
        let own = self.state(now);
        self.inner.lock().endpoints.iter().map(|(_, endpoint)| endpoint.state(now)).fold(own, State::max)
    }

    /// When it last changed state; 0 if never.
    pub fn since(&self) -> Micros {
        self.inner.lock().policy.since()
    }

    pub fn grant_probing(&self, until: Micros) {
        self.inner.lock().policy.grant_probing(until);
    }

    pub fn take_wish_to_probe(&self) -> bool {
        self.inner.lock().policy.take_wish_to_probe()
    }

    /// The `auto` thresholds, once they come from answers.
    pub fn learned(&self) -> Option<Thresholds> {
        self.normal.lock().as_ref().filter(|normal| normal.is_learned()).map(|normal| normal.thresholds())
    }

    pub(super) fn learn(&self, config: &config::Breaker, now: Micros, latency: Micros, failed: bool) {
        let has_changed = self.normal.lock().get_or_insert_default().record(now, latency, failed);
        if has_changed {
            self.reconfigure(config, now);
        }
    }

    pub(super) fn reset(&self, config: &config::Breaker, now: Micros) {
        self.normal.lock().take();
        self.reconfigure(config, now);
        self.change(|inner| inner.policy.reset(now));
    }

    pub(super) fn reconfigure(&self, config: &config::Breaker, now: Micros) {
        let learned = self.learned().filter(|_| config.learns_error_rate).map(|learned| learned.error_rate);
        let error_rate_threshold = learned.or(config.settings.error_rate_threshold);
        self.change(|inner| {
            inner.policy.reconfigure(policy::Settings { error_rate_threshold, ..config.settings }, now)
        });
    }

    fn settle(&self, ticket: Ticket, verdict: Verdict, now: Micros) {
        self.change(|inner| {
            let outcome = inner.record(verdict, now);
            let Inner { policy, failures, endpoints, .. } = inner;
            let mut failing = None;
            policy.settle_unless_explained(ticket, outcome, now, |count| {
                let latest = failures.len().saturating_sub(count);
                failing = Scope::common_to(&failures.make_contiguous()[latest..])
                    .filter(|_| endpoints.len() < MOST_ENDPOINTS);
                failing.is_some()
            });
            if let Some(scope) = failing {
                self.open_endpoint(inner, scope, now);
            }
        });
    }

    #[cold]
    fn open_endpoint(&self, inner: &mut Inner, scope: Scope, now: Micros) {
        inner.failures.clear();
        let Some(registry) = self.registry.upgrade() else { return };
        let endpoint =
            Self::of(&registry, &self.breaker, &format!("{}: {scope}", self.guarded), inner.policy.settings());
        endpoint.change(|endpoint| endpoint.policy.open(now));
        inner.endpoints.push((scope, endpoint));
    }

    fn change<T>(&self, change: impl FnOnce(&mut Inner) -> T) -> T {
        let mut inner = self.inner.lock();
        let before = inner.policy.state();
        let result = change(&mut inner);
        if inner.policy.state() != before {
            inner.failures.clear();
            inner.endpoints.clear();
            self.report(inner.policy.state());
        }
        result
    }

    #[cold]
    fn report(&self, state: State) {
        if let Some(normal) = &mut *self.normal.lock() {
            normal.note_outage();
        }
        METRICS.breaker_transitions.with_label_values(&[&*self.breaker, state.name()]).inc();
        let whose = if *self.breaker == self.guarded { String::new() } else { format!(" for {}", self.guarded) };
        let message = format!("circuit breaker {} is {}{whose}", self.breaker, state.name().replace('_', "-"));
        let record = if state == State::Open { events::trouble } else { events::notice };
        record(Kind::CircuitBreaker, &self.breaker, message);
    }
}

impl Inner {
    fn record(&mut self, verdict: Verdict, now: Micros) -> Outcome {
        match verdict {
            Verdict::Success { latency } => {
                self.last_success = self.last_success.max(now);
                self.slowest_success = latency.max(self.slowest_success - self.slowest_success / 128);
                Outcome::Success
            }
            // It was sent before its endpoint's circuit opened.
            Verdict::Failure(Some(scope)) if self.endpoints.iter().any(|(open, _)| open.contains(&scope)) => {
                Outcome::Unknown
            }
            Verdict::Failure(scope) => {
                if self.failures.len() == FAILURES_KEPT {
                    self.failures.pop_front();
                }
                self.failures.push_back(scope);
                Outcome::Failure
            }
            Verdict::Unknown => Outcome::Unknown,
        }
    }

    /// An endpoint that nobody calls any more would otherwise stay half-open for ever.
    fn forget_recovered_endpoints(&mut self, now: Micros) {
        let window = self.policy.settings().window;
        self.endpoints.retain(|(_, endpoint)| {
            if endpoint.state(now) == State::HalfOpen && now > endpoint.since() + window {
                endpoint.change(|endpoint| endpoint.policy.reset(now));
            }
            endpoint.state(now) != State::Closed
        });
    }
}

/// One request's admission. Dropped unsettled, it counts for nothing and frees its place as a probe.
pub struct Pass {
    pub(super) circuit: Arc<Circuit>,
    ticket: Option<Ticket>,
}

impl Pass {
    pub(super) fn is_probe(&self) -> bool {
        self.ticket.is_some_and(|ticket| ticket.is_probe)
    }

    pub(super) fn settle(&mut self, verdict: Verdict, now: Micros) {
        if let Some(ticket) = self.ticket.take() {
            self.circuit.settle(ticket, verdict, now);
        }
    }

    /// How long a request that was sent at `sent_at` must go unanswered to show that the upstream is hung. `None` if
    /// others have been answered since, or if `waited` is nothing unusual.
    pub(super) fn hung_after(&self, sent_at: Micros, waited: Micros) -> Option<Micros> {
        let inner = self.circuit.inner.lock();
        let is_suspect = inner.last_success < sent_at && waited >= SHORTEST_GIVING_UP.max(2 * inner.slowest_success);
        is_suspect.then(|| SHORTEST_HANG.max(10 * inner.slowest_success))
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.settle(Verdict::Unknown, 0);
    }
}
