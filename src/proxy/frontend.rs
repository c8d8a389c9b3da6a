//! What happens to every request around its route's stages: it is read and routed, its answer gets the gateway's
//! headers, and it is counted and logged exactly once, also when its client leaves first.

mod admission;

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::header::{ALLOW, CONNECTION, CONTENT_LENGTH};
use http::{HeaderValue, Method, StatusCode, Version};
use http_body::Body as _;
use hyper::body::Incoming;

use super::exchange::Exchange;
use super::{Components, Route, Stage, cors, error_page, limit_headers};
use crate::base::clock;
use crate::config::{Config, Networks, RateLimitHeaders};
use crate::features::auth::jwt::Verifier;
use crate::features::fallback::queue::Queue;
use crate::features::fallback::queue::relay::Relay;
use crate::features::fallback::stale::StaleCache;
use crate::http::activity::Activity;
use crate::http::headers::{self, X_REQUEST_ID};
use crate::http::request_body::{RequestBody, Rules};
use crate::http::routing::client::Standing;
use crate::http::routing::{Miss, Peer, Request, Router, keys};
use crate::http::{Answer, Cause, Response, grpc};
use crate::policy::Micros;
use crate::telemetry::access_log::{AccessLog, Entry, LimitEntry, OpenLine};
use crate::telemetry::logging::Throttle;
use crate::telemetry::metrics::METRICS;
use crate::telemetry::route_metrics::{Outcome, RouteMetrics};

/// How much of a body is kept where retries, fallbacks or keys may need it, and where only a lost connection can.
const KEPT_FOR_RESENDING: usize = 1 << 20;
const KEPT_OTHERWISE: usize = 64 << 10;

pub struct Frontend {
    /// In the order of their names.
    pub routes: Vec<Route>,
    pub unrouted: Arc<RouteMetrics>,
    router: Router,
    verifier: Option<Arc<Verifier>>,
    pub(super) trusted_proxies: Networks,
    pub(super) queue: Option<Arc<Queue>>,
    pub(super) relay: Option<Arc<Relay>>,
    stale: Option<Arc<StaleCache>>,
    request_id: bool,
    preserves_header_case: bool,
    limit_headers: RateLimitHeaders,
    body_timeout: Micros,
    access_log: Option<Arc<AccessLog>>,
}

pub struct Handled {
    pub response: Response,
    /// To be kept until the body has been sent.
    pub log_line: Option<Box<OpenLine>>,
}

/// A request that has yet to be counted.
struct Open<'a> {
    frontend: &'a Frontend,
    exchange: Exchange<'a>,
    arrived: Micros,
    is_counted: bool,
}

/// What the metrics and the log say became of a request.
#[derive(Clone, Copy)]
struct Fate {
    status: StatusCode,
    outcome: Outcome,
    cause: Option<Cause>,
}

impl From<Cause> for Fate {
    fn from(cause: Cause) -> Self {
        Self { status: cause.facts().status, outcome: cause.facts().outcome, cause: Some(cause) }
    }
}

impl Fate {
    /// With the response that the client is to get. `served` is the outcome if there was an answer.
    fn of(
        answer: Answer,
        served: Outcome,
        rate_limited_status: Option<StatusCode>,
        request: &Request,
    ) -> (Self, Response) {
        match answer {
            Ok(response) => (Self { status: response.status(), outcome: served, cause: None }, response),
            Err(refusal) => {
                let mut fate = Self::from(refusal.cause);
                fate.status =
                    rate_limited_status.filter(|_| refusal.cause == Cause::RateLimited).unwrap_or(fate.status);
                (fate, error_page::render(refusal, fate.status, request))
            }
        }
    }
}

impl Frontend {
    pub fn new(
        config: &Config,
        components: &Components,
        access_log: Option<Arc<AccessLog>>,
        previous: Option<&Self>,
    ) -> Self {
        let live_flags = components.flags.values().filter(|flag| flag.may_be_on()).cloned().collect();
        let route = |(name, route): (&String, _)| {
            let plan = crate::config::plan::RoutePlan::compile(config, name, route);
            Route::new(&plan, components, &live_flags, previous.and_then(|previous| previous.route(name)))
        };
        Self {
            routes: config.routes.iter().map(route).collect(),
            unrouted: previous.map_or_else(|| Arc::new(RouteMetrics::new("")), |previous| previous.unrouted.clone()),
            router: Router::new(config.routes.values()),
            verifier: components.verifier.clone(),
            queue: components.queue.clone(),
            relay: components.relay.clone(),
            stale: components.stale.clone(),
            trusted_proxies: config.trusted_proxies.clone(),
            request_id: config.request_id,
            preserves_header_case: config.clients.preserve_header_case,
            limit_headers: config.rate_limit_headers,
            body_timeout: config.clients.body_timeout,
            access_log,
        }
    }

    pub fn route(&self, name: &str) -> Option<&Route> {
        self.routes.binary_search_by(|route| route.name().cmp(name)).ok().map(|index| &self.routes[index])
    }

    pub fn route_for(&self, request: &Request) -> Option<&Route> {
        self.router.find(request, &request.method).ok().map(|index| &self.routes[index])
    }

    pub fn has_ambiguous_path(&self, request: &Request) -> bool {
        self.router.find(request, &request.method).is_err_and(|miss| miss.cause() == Cause::AmbiguousPath)
    }

    pub async fn handle(&self, request: http::Request<Incoming>, peer: Rc<Peer>, activity: &Rc<Activity>) -> Handled {
        let arrived = clock::now();
        let (mut head, incoming) = request.into_parts();
        let header_case = self.preserves_header_case.then(|| std::mem::take(&mut head.extensions));
        let mut request = Request::new(head, peer, &self.trusted_proxies);
        request.header_case = header_case;
        request.id = self.request_id.then(|| request.id.take().unwrap_or_else(new_request_id));
        if request.client.standing == Standing::UntrustedProxy {
            warn_of_untrusted_proxy(&request);
        }
        let found = match self.ticket_in(&request) {
            None => self.find_route(&request, arrived),
            Some(ticket) => Err(self.answered(
                Box::pin(self.answer_ticket(ticket, &request)).await,
                &request,
                &self.unrouted,
                arrived,
            )),
        };
        let route = match found {
            Ok(route) => route,
            Err(handled) => {
                activity.left_unread.set(!incoming.is_end_stream());
                return *handled;
            }
        };

        request.upgrade = request.upgrade_among(&route.config.upgrades);
        let keep = if route.resends || !route.body_parts.is_empty() { KEPT_FOR_RESENDING } else { KEPT_OTHERWISE };
        let rules = Rules { max_size: route.config.max_body_size, keep, timeout: self.body_timeout };
        let reservation = admission::reserve_request(route, &request, incoming.size_hint().lower(), arrived);
        let mut upload = RequestBody::from_client(incoming, activity, rules).and_then(|upload| match reservation {
            Some(_) => Ok(upload.with_priority(route.config.priority)),
            None => Err(Cause::Overloaded),
        });
        let mut now = arrived;
        if route.reads_token || !route.body_parts.is_empty() {
            upload = Box::pin(self.identify(&mut request, route, upload)).await;
            now = clock::now();
        }

        let exchange = Exchange::new(&request, route, upload.clone().unwrap_or_default(), now);
        let mut open = Open { frontend: self, exchange, arrived, is_counted: false };
        let answer = match upload {
            Ok(upload) => {
                if let Some(timeout) = route.stream_timeout.filter(|_| request.is_grpc) {
                    upload.treat_as_stream(timeout);
                    open.exchange.grpc_deadline = grpc::Deadline::of(&request.headers, arrived);
                }
                let answer = route.stages.call(&mut open.exchange).await;
                drop(reservation);
                answer.and_then(|response| admission::reserve_answer(response, &open.exchange))
            }
            Err(cause) => Err(cause.into()),
        };
        open.finish(answer)
    }

    /// The request's route, or the answer to one that needs no stages.
    fn find_route(&self, request: &Request, arrived: Micros) -> Result<&Route, Box<Handled>> {
        let refused = |cause: Cause| self.answered(Err(cause.into()), request, &self.unrouted, arrived);
        if request.is_for_gateway() {
            let answer = if request.method == Method::OPTIONS {
                Ok(Response::default())
            } else {
                Err(Cause::Unsupported.into())
            };
            return Err(self.answered(answer, request, &self.unrouted, arrived));
        }
        if let Some(cause) = request.defect {
            return Err(refused(cause));
        }
        if let Some(method) = cors::preflight_method(request)
            && let Ok(index) = self.router.find(request, &method)
            && let Some(rules) = &self.routes[index].config.cors
        {
            let preflight = cors::answer_preflight(rules, request, &method);
            return Err(self.answered(Ok(preflight), request, &self.routes[index].metrics, arrived));
        }
        match self.router.find(request, &request.method) {
            Ok(index) => Ok(&self.routes[index]),
            Err(Miss::WrongMethod(allowed)) => {
                let mut handled = refused(Cause::WrongMethod);
                handled.response.headers_mut().insert(ALLOW, headers::list(allowed.iter().map(Method::as_str)));
                Err(handled)
            }
            Err(miss) => Err(refused(miss.cause())),
        }
    }

    /// Counts a request that needed no stages.
    fn answered(&self, answer: Answer, request: &Request, metrics: &RouteMetrics, arrived: Micros) -> Box<Handled> {
        let (fate, response) = Fate::of(answer, Outcome::Proxied, None, request);
        metrics.record(fate.status, fate.outcome, clock::now() - arrived);
        let log_line = self.begin_log_line(request, metrics.route(), None, fate, arrived);
        Box::new(Handled { response: complete(response, request), log_line })
    }

    /// Counts and logs a request whose head hyper could not read, and has answered itself.
    pub fn note_unreadable(&self, cause: Cause, peer: Rc<Peer>) {
        static COMPLAINTS: Throttle = Throttle::new();
        let (fate, facts) = (Fate::from(cause), cause.facts());
        if COMPLAINTS.is_due() {
            tracing::warn!("refused a request from {} ({}): {}", peer.address, facts.name, facts.detail);
        }
        METRICS.unreadable_requests.with_label_values(&[facts.name]).inc();
        self.unrouted.record(fate.status, fate.outcome, 0);
        let (mut unknown, ()) = http::Request::new(()).into_parts();
        unknown.method = Method::from_bytes(b"-").unwrap_or_default();
        let request = Request::new(unknown, peer, &self.trusted_proxies);
        self.begin_log_line(&request, "", None, fate, clock::now());
    }

    /// A write that went through makes the stale copies of its path untrue, whichever route keeps them.
    pub(super) fn note_write(&self, request: &Request, status: StatusCode) {
        if let Some(copies) = self.stale.as_ref().filter(|_| !request.method.is_safe() && status.as_u16() < 400) {
            copies.forget(request);
        }
    }

    /// Reads the token and the body fields that the route's keys need.
    async fn identify(
        &self,
        request: &mut Request,
        route: &Route,
        upload: Result<RequestBody, Cause>,
    ) -> Result<RequestBody, Cause> {
        let upload = upload?;
        if let Some(verifier) = self.verifier.as_ref().filter(|_| route.reads_token) {
            request.claims = verifier.claims(request).await;
        }
        if !route.body_parts.is_empty() && !request.is_grpc {
            let fields = upload.inspect(|body| keys::body_fields(request, body, &route.body_parts)).await?;
            request.body_fields = fields.unwrap_or_default();
        }
        Ok(upload)
    }

    fn begin_log_line(
        &self,
        request: &Request,
        route: &str,
        exchange: Option<&Exchange>,
        fate: Fate,
        arrived: Micros,
    ) -> Option<Box<OpenLine>> {
        let log = self.access_log.as_ref()?;
        let limits =
            exchange.iter().flat_map(|exchange| &exchange.charges).filter(|charge| charge.is_judged()).map(|charge| {
                let entry = LimitEntry {
                    key: charge.key.0,
                    tier: charge.tier.label.as_deref(),
                    decision: charge.decision().name(),
                };
                (&*charge.limit.name, entry)
            });
        Some(Box::new(log.begin(&Entry {
            time: arrived,
            time_us: arrived,
            client: request.client.address,
            method: request.method.as_str(),
            host: &if request.defect.is_some() { "".into() } else { request.host_name() },
            // A ticket is all that it takes to read a result.
            path: self.ticket_in(request).map_or(request.target.path(), |_| crate::features::fallback::queue::LOCATION),
            protocol: match request.version {
                Version::HTTP_2 => "HTTP/2",
                Version::HTTP_10 => "HTTP/1.0",
                _ => "HTTP/1.1",
            },
            route,
            status: fate.status.as_u16(),
            outcome: fate.outcome.name(),
            error: fate.cause.map(|cause| cause.facts().name),
            upstream: exchange.and_then(|exchange| Some(&*exchange.upstream?.name)),
            request_id: request.id.as_ref().and_then(|id| id.to_str().ok()),
            latency_us: exchange.map_or(0, |exchange| exchange.now() - arrived),
            limits: &limits.collect::<smallvec::SmallVec<[_; 4]>>(),
        })))
    }
}

impl Open<'_> {
    fn finish(&mut self, answer: Answer) -> Handled {
        let Exchange { request, route, ref upload, ref charges, is_fallback, .. } = self.exchange;
        upload.stop_keeping();
        let served = if is_fallback { Outcome::Fallback } else { Outcome::Proxied };
        let (fate, mut response) = Fate::of(answer, served, route.config.rate_limited_status, request);
        if request.expects_continue && upload.is_unasked() {
            // The client may now send its body or leave it out, so where its next request begins is not known.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if response.body().is_from_upstream() || !is_fallback {
            self.frontend.note_write(request, fate.status);
        }
        if !is_fallback && !request.method.is_safe() && fate.status.is_success() {
            route.metrics.writes_served.fetch_add(1, Relaxed);
        }
        limit_headers::add(self.frontend.limit_headers, charges, response.headers_mut());
        if let Some(rules) = &route.config.cors {
            cors::mark(rules, request, response.headers_mut());
        }
        let mut response = complete(response, request);
        route.config.response_headers.apply(response.headers_mut());
        if is_fallback || self.exchange.is_incomplete {
            // After the edits: no CDN may keep a stand-in, whatever the route says of its real answers.
            response.headers_mut().insert(http::header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        }
        Handled { response, log_line: self.count(fate) }
    }

    fn count(&mut self, fate: Fate) -> Option<Box<OpenLine>> {
        self.is_counted = true;
        let exchange = &self.exchange;
        exchange.route.metrics.record(fate.status, fate.outcome, exchange.now() - self.arrived);
        self.frontend.begin_log_line(exchange.request, exchange.route.name(), Some(exchange), fate, self.arrived)
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        if !self.is_counted {
            self.exchange.read_clock();
            self.count(Cause::ClientLeft.into());
        }
    }
}

fn complete(mut response: Response, request: &Request) -> Response {
    *response.version_mut() = Version::HTTP_11;
    if let Some(id) = &request.id {
        response.headers_mut().insert(&X_REQUEST_ID, id.clone());
    }
    if let Some(protocol) = request.upgrade.as_ref().filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        headers::add_upgrade(protocol, response.headers_mut());
    }
    if request.method == Method::HEAD && !response.body().is_end_stream() {
        let length = std::mem::take(response.body_mut()).size_hint().exact();
        if let Some(length) = length {
            response.headers_mut().insert(CONTENT_LENGTH, headers::number(length));
        }
    }
    response
}

fn new_request_id() -> HeaderValue {
    let mut digits = [0; 32];
    _ = hex::encode_to_slice(fastrand::u128(..).to_le_bytes(), &mut digits);
    headers::value(|text| text.extend_from_slice(&digits))
}

fn warn_of_untrusted_proxy(request: &Request) {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        let peer = request.peer.address;
        tracing::warn!(
            "{peer} forwards for others but is not trusted, so all its clients count as one and none is exempt; \
             if it is your load balancer, add `trusted_proxies: [{peer}]`"
        );
    });
}
