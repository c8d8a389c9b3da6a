//! Gets one answer from an upstream. Two problems are dealt with here, with no retry being spent: a server that cannot
//! be reached is passed over, and a request that met a connection just as it closed is sent on a new one if that
//! is safe.

mod attempt;
mod blame;
mod expectation;
mod head;
mod outgoing;
mod start;
mod supervision;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::header::UPGRADE;
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body::Body as _;

pub use attempt::Attempt;
pub use outgoing::{AddHeaders, Outgoing};

use super::choice::{Choice, Tried};
use super::connect::ConnectError;
use super::pool::{self, Lease, Pool, SignIn};
use super::server::InFlight;
use super::timeline::OpenTry;
use super::waits::Wait;
use super::{Server, Upstream};
use crate::base::clock;
use crate::config::upstreams::Protocol;
use crate::http::body::Ending;
use crate::http::source::Source;
use crate::http::{Answer, Body, Cause, content, headers};
use crate::net::pressure;
use crate::policy::concurrency::Priority;
use crate::policy::endpoint::Endpoint;
use crate::policy::outlier::Candidate;
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::upstream::breaker::Breaker;
use expectation::Expectation;
use head::Head;
use start::Try;

/// How long one of several servers gets to accept a connection, unless half the timeout is less.
const CONNECT_TIMEOUT: Micros = 5 * SECOND;

/// How a request ended on one server.
enum Failure {
    /// Nothing was sent, so another server can be tried.
    Unreachable(Cause),
    Final(Cause),
}

impl Failure {
    fn cause(self) -> Cause {
        let (Self::Unreachable(cause) | Self::Final(cause)) = self;
        cause
    }
}

impl Upstream {
    /// `breaker` is one with `scope: server`.
    pub async fn send(&self, request: &Outgoing<'_>, breaker: Option<&Arc<Breaker>>, attempt: &mut Attempt) -> Answer {
        attempt.tried.unreachable.clear();
        let mut last_cause = Cause::NoAddress;
        if self.members.load().list.is_empty() {
            Box::pin(clock::within(attempt.timeout, self.resolving.read())).await;
            attempt.now = clock::now();
            if self.config.servers.is_empty() && self.config.registries.is_empty() {
                last_cause = Cause::NoServers;
            }
        }
        while let Some(choice) = self.next_server(request, breaker, attempt) {
            let id = choice.server.0.id;
            if let Some(outliers) = self.outliers.as_ref().filter(|_| choice.detects_outliers) {
                let endpoint = Endpoint::new(request.route, request.method.as_str(), request.target.path());
                attempt.work.begin_try(outliers.start(&choice.server.0, endpoint, attempt.now), attempt.now);
            }
            let result = if attempt.work.is_empty() && !self.may_hedge(&choice, request, attempt) {
                self.try_server(choice, request, breaker, attempt).await
            } else {
                Box::pin(self.try_supervised(choice, request, breaker, attempt)).await
            };
            let answer = match result {
                Err(cause) if attempt.now < attempt.try_deadline(request.upload) => {
                    last_cause = cause;
                    attempt.tried.unreachable.push(id);
                    continue;
                }
                Err(cause) => Err(cause.into()),
                Ok(answer) => answer,
            };
            attempt.tried.used.push(id);
            return answer;
        }
        Err(if self.is_wholly_drained() { Cause::Drained } else { last_cause }.into())
    }

    fn next_server(&self, request: &Outgoing<'_>, breaker: Option<&Arc<Breaker>>, attempt: &Attempt) -> Option<Choice> {
        let candidate = || Candidate {
            is_precious: !request.is_repeatable
                || attempt.priority == Priority::Critical
                || !attempt.tried.used.is_empty(),
            is_limited: attempt.work.holds_permits(),
            has_waited: attempt.work.has_waited(),
        };
        let breaker = breaker.map(|breaker| &**breaker);
        self.signed_in_server(request, &attempt.tried)
            .or_else(|| self.choose(request.affinity, breaker, &attempt.tried, &candidate, attempt.now))
    }

    /// Sends the request to one server, and reports how that went. It fails only if the server could not be reached.
    async fn try_server(
        &self,
        choice: Choice,
        request: &Outgoing<'_>,
        breaker: Option<&Arc<Breaker>>,
        attempt: &mut Attempt,
    ) -> Result<Answer, Cause> {
        let started = attempt.now - request.upload.time_on_client();
        let server = choice.server.0.clone();
        let recorded = request.recorder.begin_try(&self.name, &server, request, attempt.now);
        let result = self.send_to(choice.server, choice.is_only_server, request, recorded.as_ref(), attempt).await;
        // An answer has just read the clock.
        if result.is_err() {
            attempt.now = clock::now();
        }
        if let Some(counters) = &self.attempts {
            counters[usize::from(result.is_err())].fetch_add(1, Relaxed);
        }
        let is_unreachable = matches!(result, Err(Failure::Unreachable(_)));
        let mut answer = result.map_err(|failure| failure.cause().into());
        blame::excuse_missed_deadline(&mut answer, request, attempt.now);
        attempt.latency = attempt.now.saturating_sub(started + request.upload.time_on_client());
        self.report_try(&server, recorded, &answer, attempt);
        if let Some((breaker, pass)) = breaker.zip(choice.pass) {
            breaker.judge(pass, None, &mut answer, attempt.latency, attempt.now);
        }
        self.failures.note(&answer, attempt.now);
        attempt.work.judge_try(&answer, attempt.now);
        attempt.was_on_sick_server = attempt.work.is_on_sick_server();
        attempt.has_tried_rotation |= !attempt.was_on_sick_server;
        match answer {
            Err(refusal) if is_unreachable => Err(refusal.cause),
            answer => Ok(answer),
        }
    }

    fn report_try(&self, server: &Server, recorded: Option<OpenTry>, answer: &Answer, attempt: &Attempt) {
        server.counts.record(answer, attempt.latency);
        if let Some(recorded) = recorded {
            recorded.finish(answer, attempt.now);
        }
        // The other failures are reported where their details are known.
        if answer.as_ref().is_err_and(|refusal| refusal.cause == Cause::Timeout) {
            self.complain(server, &format!("no answer in {} ms", attempt.latency / MILLISECOND));
        }
    }

    /// A client stays with the server that it has signed in to, for as long as that one serves it.
    fn signed_in_server(&self, request: &Outgoing<'_>, tried: &Tried) -> Option<Choice> {
        let SignIn { pools, client, .. } = request.sign_in?;
        let members = self.members.load();
        let mut servers = members.list.iter().map(|member| &member.server);
        let server = servers.find(|server| pools.find(server, client).is_some() && server.takes_requests())?;
        let is_only_server = members.list.len() == 1;
        let detects_outliers = members.detects_outliers;
        (!tried.contains(server.id)).then(|| Choice {
            server: InFlight::on(server),
            pass: None,
            is_only_server,
            detects_outliers,
        })
    }

    /// One request to one server, whatever its health, as a health check needs it.
    pub(super) async fn probe(
        &self,
        server: &Arc<Server>,
        request: &Outgoing<'_>,
        timeout: Micros,
    ) -> Result<StatusCode, Cause> {
        let mut attempt = Attempt::started(timeout);
        match self.send_to(InFlight::on(server), true, request, None, &mut attempt).await {
            Ok(response) => {
                let status = response.status();
                // Read to the end, so that the connection serves the next check too.
                clock::within(timeout, response.into_body().gather(64 << 10)).await;
                Ok(status)
            }
            Err(failure) => Err(failure.cause()),
        }
    }

    async fn send_to(
        &self,
        in_flight: InFlight,
        is_only_server: bool,
        request: &Outgoing<'_>,
        recorded: Option<&OpenTry<'_>>,
        attempt: &mut Attempt,
    ) -> Result<crate::http::Response, Failure> {
        let (server, upload) = (&*in_flight.0, request.upload);
        let private_pool = request.private_pool(server);
        let protocol = request.protocol(server, private_pool.is_some());
        // A refusal with the body unsent closes the connection, and a sign-in has to survive one.
        let mut may_expect =
            request.expects_continue && private_pool.is_none() && Expectation::is_heeded_by(server, attempt.now);
        let pool = private_pool.unwrap_or_else(|| Pool::shared(server));
        let mut pooled = pool.reuse(protocol, attempt.now);
        let mut may_resend = true;
        loop {
            let lease = match pooled.take() {
                Some(lease) => lease,
                None if pressure::lacks_files(attempt.priority) => {
                    pressure::SHEDDING.note(attempt.priority, attempt.now);
                    return Err(Failure::Final(Cause::Overloaded));
                }
                None => {
                    let time_left = attempt.try_deadline(upload).saturating_sub(clock::now());
                    let usual = if is_only_server { time_left } else { CONNECT_TIMEOUT.min(attempt.timeout / 2) };
                    let patience = self.config.connect_timeout.unwrap_or(usual).min(time_left);
                    let wait = Wait { route: request.route, since: attempt.now, timeout: attempt.timeout };
                    Box::pin(self.connect(server, &pool, protocol, patience, wait, recorded)).await?
                }
            };
            let (sending, expectation) = {
                let body = upload.open().ok_or(Failure::Final(upload.fault().unwrap_or(Cause::ConnectionLost)))?;
                let start = Try { config: &self.config, server: &in_flight.0, request, recorded };
                start.send(lease.link(), body, may_expect && upload.is_unasked()).map_err(Failure::Final)?
            };
            let arrived_before = std::mem::replace(&mut attempt.may_have_arrived, true);

            let error = match Head::new(sending, &in_flight, request, attempt).await {
                Some(Ok(response))
                    if expectation.is_some()
                        && response.status() == StatusCode::EXPECTATION_FAILED
                        && upload.can_send() =>
                {
                    (may_expect, attempt.may_have_arrived) = (false, arrived_before);
                    continue;
                }
                Some(Ok(response)) => {
                    attempt.now = clock::now();
                    let mut response = self.receive(response, lease, in_flight, request, attempt.now)?;
                    if let Some(expectation) = expectation {
                        expectation.settle(&mut response);
                    }
                    return Ok(response);
                }
                Some(Err(error)) => error,
                None => return Err(Failure::Final(Cause::Timeout)),
            };
            if let Some(fault) = upload.fault() {
                return Err(Failure::Final(fault));
            }
            let is_unprocessed = error.is_unprocessed();
            attempt.may_have_arrived = arrived_before || !is_unprocessed;
            // The reset of one stream leaves its connection fit for other requests.
            let is_connection_fit = !is_unprocessed && error.stream_reset().is_some();
            let met_closing =
                lease.is_reused && !is_connection_fit && !error.is_malformed_answer() && request.is_repeatable;
            if !is_connection_fit {
                lease.retire();
            }
            if !(std::mem::take(&mut may_resend) && (is_unprocessed || met_closing) && upload.can_send()) {
                self.complain(server, &error.to_string());
                return Err(Failure::Final(blame::cause_of(&error, request, clock::now())));
            }
        }
    }

    async fn connect(
        &self,
        server: &Server,
        pool: &std::rc::Rc<Pool>,
        protocol: Protocol,
        patience: Micros,
        wait: Wait,
        recorded: Option<&OpenTry<'_>>,
    ) -> Result<Lease, Failure> {
        let _connecting = recorded.map(OpenTry::connecting);
        let (started, _listed) = (clock::now(), server.waits.list(wait));
        let connected = clock::within(patience, pool.connect(server, protocol)).await;
        let ConnectError { cause, reason } = match connected {
            Some(Ok(lease)) => {
                server.note_reached();
                return Ok(lease);
            }
            Some(Err(error)) => error,
            None => ConnectError::new(Cause::ConnectTimeout, "timed out"),
        };
        self.complain(server, &format!("cannot connect: {reason}"));
        if !cause.blames_upstream() {
            return Err(Failure::Final(cause));
        }
        server.note_unreachable(started);
        Err(Failure::Unreachable(cause))
    }

    fn receive(
        &self,
        response: http::Response<Source>,
        lease: Lease,
        in_flight: InFlight,
        request: &Outgoing<'_>,
        answered_at: Micros,
    ) -> Result<crate::http::Response, Failure> {
        let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if is_upgrade && !switches_to(request.upgrade, response.headers()) {
            self.complain(&in_flight.0, "it switched to a protocol that was not offered");
            return Err(Failure::Final(Cause::BadAnswer));
        }
        // Some model servers close the connection after a stream without saying so, and a POST cannot be sent again.
        let may_close = response.body().size_hint().exact().is_none() && content::is_event_stream(response.headers());
        let max_idle = if may_close { 0 } else { pool::max_idle(response.headers()) };
        let mut response =
            response.map(|source| Body::from_upstream(source, is_upgrade, request.upload, self.config.idle_timeout));
        headers::strip_hop_by_hop(response.headers_mut());
        if response.status().is_client_error() && !request.upload.is_empty() {
            response.body_mut().mark_as_refusing_upload();
        }
        if !in_flight.0.is_reachable() {
            in_flight.0.note_reached();
        }
        request.upload.treat_as_stream(self.config.idle_timeout);
        response.body_mut().watch(move |ending| {
            drop(in_flight);
            if matches!(ending, Ending::Complete(_)) {
                // The server counts idle time from the end of its answer, which is no earlier than its head.
                lease.give_back(answered_at, max_idle);
            }
        });
        Ok(response)
    }

    #[cold]
    fn complain(&self, server: &Server, reason: &str) {
        if server.complaints.is_due() {
            tracing::warn!("upstream {} at {}: {reason}", self.name, server.address);
        }
    }
}

/// Whether a 101 names no protocol but the one that was offered.
fn switches_to(offered: Option<&HeaderValue>, response: &HeaderMap) -> bool {
    offered.is_some_and(|offered| {
        headers::items(response, &UPGRADE).all(|item| item.eq_ignore_ascii_case(offered.as_bytes()))
    })
}
