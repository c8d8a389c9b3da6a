//! A named circuit breaker. It has one [`Circuit`] for each upstream, route or server that it guards; circuits
//! outlive reloads.

mod circuit;

use std::sync::{Arc, Weak};

use http::StatusCode;
use http_body::Body as _;

pub use circuit::{Circuit, Pass};

use crate::base::clock;
use crate::config::Statuses;
use crate::config::breakers::{self as config, BreakerScope};
use crate::http::body::Ending;
use crate::http::{Answer, Cause, Response, grpc};
use crate::policy::Micros;
use crate::policy::breaker::State;
use crate::policy::endpoint::Scope;
use crate::telemetry::metrics::METRICS;
use circuit::{Registry, Verdict};

pub struct Breaker {
    pub name: Arc<str>,
    pub config: config::Breaker,
    circuits: Arc<Registry>,
}

impl Breaker {
    pub fn new(name: &str, config: &config::Breaker, previous: Option<&Self>) -> Self {
        let previous = previous.filter(|previous| previous.config.scope == config.scope);
        let breaker = match previous {
            Some(previous) => {
                Self { name: previous.name.clone(), config: config.clone(), circuits: previous.circuits.clone() }
            }
            None => Self { name: name.into(), config: config.clone(), circuits: Arc::default() },
        };
        breaker.circuits().iter().for_each(|circuit| circuit.reconfigure(config, clock::now()));
        for state in State::ALL {
            METRICS.breaker_transitions.with_label_values(&[name, state.name()]);
        }
        breaker
    }

    pub fn is_per_server(&self) -> bool {
        self.config.scope == BreakerScope::Server
    }

    /// The circuit lives for as long as somebody holds it.
    pub fn circuit(&self, guarded: &str) -> Arc<Circuit> {
        Circuit::of(&self.circuits, &self.name, guarded, self.config.settings)
    }

    pub fn circuits(&self) -> Vec<Arc<Circuit>> {
        let mut circuits = self.circuits.lock();
        circuits.retain(|_, circuit| circuit.strong_count() > 0);
        circuits.values().filter_map(Weak::upgrade).collect()
    }

    pub fn owns(&self, circuit: &Circuit) -> bool {
        Arc::ptr_eq(&self.name, &circuit.breaker)
    }

    /// The worst of its circuits' states.
    pub fn state(&self, now: Micros) -> State {
        self.circuits()
            .iter()
            .map(|circuit| circuit.state(now))
            .max()
            .or(self.config.settings.forced)
            .unwrap_or(State::Closed)
    }

    /// Also forgets what was normal, so that an upstream that has become slower for good can be learned anew.
    pub fn reset(&self, now: Micros) {
        for circuit in self.circuits() {
            circuit.reset(&self.config, now);
        }
    }

    /// Settles `pass` by `answer`, which took `latency`: at once for a failure or a probe, and otherwise when the
    /// body has ended, since it may still break. `request` is the method and path, if failures may be an endpoint's own.
    pub fn judge(
        self: &Arc<Self>,
        mut pass: Pass,
        request: Option<(&str, &str)>,
        answer: &mut Answer,
        latency: Micros,
        now: Micros,
    ) {
        if self.config.learns_error_rate || self.config.learns_response_time {
            let failed = answer
                .as_ref()
                .map_or_else(|refusal| refusal.cause.blames_upstream(), |response| is_failure(Some(self), response));
            if failed || answer.is_ok() {
                pass.circuit.learn(&self.config, now, latency, failed);
            }
        }
        let is_slow = self.slow_after(&pass).is_some_and(|threshold| latency > threshold);
        let endpoint = || request.map(|(method, path)| Scope::of_request(method, path));
        match answer {
            Err(refusal) if refusal.cause.blames_upstream() => {
                let was_received = matches!(refusal.cause, Cause::Timeout | Cause::ConnectionLost | Cause::BadAnswer);
                pass.settle(Verdict::Failure(endpoint().filter(|_| was_received)), now);
            }
            Err(_) => pass.settle(Verdict::Unknown, now),
            Ok(response) if is_slow || is_failure(Some(self), response) => {
                pass.settle(Verdict::Failure(endpoint()), now)
            }
            Ok(response) if pass.is_probe() || response.body().is_end_stream() => {
                pass.settle(Verdict::Success { latency }, now)
            }
            Ok(response) => {
                let statuses = self.config.failure_statuses.is_some().then(|| self.clone());
                // A stream can fail by its own doing. A body of known length is ready, and breaks only with its server.
                let endpoint =
                    response.body().size_hint().exact().is_none().then(|| endpoint().map(Box::new)).flatten();
                response.body_mut().watch(move |ending| {
                    if has_body_failed(statuses.as_deref(), ending) {
                        pass.settle(Verdict::Failure(endpoint.map(|endpoint| *endpoint)), clock::now());
                    } else {
                        pass.settle(Verdict::Success { latency }, now);
                    }
                });
            }
        }
    }

    /// Judges a request that nobody waits for any more. If it is too early to tell whether the upstream is hung, this
    /// gives a time, and what to call if there is still no answer then.
    pub fn judge_abandoned(
        &self,
        mut pass: Pass,
        (method, path): (&str, &str),
        sent_at: Micros,
        now: Micros,
    ) -> Option<(Micros, impl FnOnce() + use<>)> {
        let (waited, endpoint) = (now.saturating_sub(sent_at), Some(Scope::of_request(method, path)));
        let hung_after = pass.hung_after(sent_at, waited);
        let limit = self.slow_after(&pass).into_iter().chain(hung_after).min()?;
        if waited > limit {
            pass.settle(Verdict::Failure(endpoint), now);
            return None;
        }
        let is_worth_waiting = hung_after.is_some() && !pass.is_probe();
        let fail = move || {
            if pass.hung_after(sent_at, waited).is_some() {
                pass.settle(Verdict::Failure(endpoint), clock::now());
            }
        };
        is_worth_waiting.then_some((sent_at + limit, fail))
    }

    fn slow_after(&self, pass: &Pass) -> Option<Micros> {
        let learned = self.config.learns_response_time.then(|| pass.circuit.learned()).flatten();
        learned.map(|learned| learned.response_time).or(self.config.response_time_threshold)
    }
}

/// Whether a response's head says that the upstream failed, by the lights of `breaker` if there is one.
pub fn is_failure(breaker: Option<&Breaker>, response: &Response) -> bool {
    fails(breaker, effective_status(response))
}

/// Whether a body broke off, or ended with a gRPC status that is a failure.
pub fn has_body_failed(breaker: Option<&Breaker>, ending: Ending) -> bool {
    match ending {
        Ending::Complete(status) => status.is_some_and(|status| fails(breaker, status)),
        Ending::Broken => true,
        Ending::Abandoned => false,
    }
}

/// The status, or the equivalent of the gRPC status in an answer that consists of trailers alone.
pub fn effective_status(response: &Response) -> StatusCode {
    let may_be_grpc = response.version() == http::Version::HTTP_2 && response.status() == StatusCode::OK;
    may_be_grpc.then(|| grpc::http_status(response.headers())).flatten().unwrap_or(response.status())
}

pub fn status_of(answer: &Answer) -> StatusCode {
    answer.as_ref().map_or_else(|refusal| refusal.cause.facts().status, effective_status)
}

fn fails(breaker: Option<&Breaker>, status: StatusCode) -> bool {
    let listed: Option<&Statuses> = breaker.and_then(|breaker| breaker.config.failure_statuses.as_ref());
    // Any client can provoke these two, with an unknown method or version.
    let is_provoked = matches!(status, StatusCode::NOT_IMPLEMENTED | StatusCode::HTTP_VERSION_NOT_SUPPORTED);
    listed.map_or(status.is_server_error() && !is_provoked, |listed| listed.contains(status))
}
