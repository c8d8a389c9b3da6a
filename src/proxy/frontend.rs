//! Routes each request and runs its phases. Every request is recorded once, even if its client leaves early.

use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;

use http::header::{ALLOW, CONNECTION, CONTENT_LENGTH};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, Version};
use http_body::Body as _;

use super::completion::{Completion, Disposition, OpenRecord};
use super::{Route, admission, error_page};
use crate::base::clock;
use crate::base::sorted::Cursor;
use crate::config::plan::RoutePlan;
use crate::config::{Config, Networks};
use crate::features::fallback::queue;
use crate::features::fallback::tickets::Tickets;
use crate::features::headers::request_id;
use crate::features::phases::{Changes, Components, Exchange};
use crate::features::traces::Tracer;
use crate::features::{cors, https};
use crate::http::activity::Activity;
use crate::http::request_body::RequestBody;
use crate::http::routing::client::Standing;
use crate::http::routing::{Miss, Peer, Request, Router};
use crate::http::source::Source;
use crate::http::{Answer, Cause, Response, grpc, headers};
use crate::policy::{MILLISECOND, Micros};
use crate::telemetry::access_log::AccessLog;
use crate::telemetry::logging::Throttle;
use crate::telemetry::metrics::METRICS;
use crate::telemetry::route_metrics::{Outcome, RouteMetrics};
use crate::upstream::timeline::Reason;

pub struct Frontend {
    /// In the order of their names.
    pub routes: Vec<Arc<Route>>,
    /// Counts the requests that have no route.
    pub unrouted: Arc<RouteMetrics>,
    router: Router,
    tickets: Option<Tickets>,
    pub(super) trusted_proxies: Networks,
    answers_challenges: bool,
    adds_request_id: bool,
    preserves_header_case: bool,
    access_log: Option<Arc<AccessLog>>,
    pub tracer: Option<Arc<Tracer>>,
}

pub struct Handled {
    pub response: Response,
    /// Keep this until the body has been sent. Dropping it writes the log line and the trace.
    pub record: Option<Box<OpenRecord>>,
    pub answered: Micros,
}

impl Frontend {
    /// With `changes`, the routes of `previous` that they do not affect are kept, and not built again.
    pub fn new(
        config: &Config,
        components: &Components,
        access_log: Option<Arc<AccessLog>>,
        previous: Option<&Self>,
        changes: Option<&Changes>,
    ) -> Self {
        let live_flags = components.flags.values().filter(|flag| flag.may_be_on()).cloned().collect();
        let old_routes = previous.into_iter().flat_map(|previous| &previous.routes);
        let mut old_routes = Cursor::new(old_routes.map(|route| (route.name(), route)));
        let mut routes = Vec::with_capacity(config.routes.len());
        for (name, route) in &config.routes {
            let old = old_routes.find(name);
            let is_unaffected = changes.is_some_and(|changes| !changes.affect(route));
            let kept = old.filter(|old| is_unaffected && Arc::ptr_eq(&old.config, route));
            routes.push(kept.cloned().unwrap_or_else(|| {
                let plan = RoutePlan::compile(config, name, route);
                Arc::new(Route::new(&plan, config, components, &live_flags, old.map(Arc::as_ref)))
            }));
        }
        Self {
            routes,
            unrouted: previous.map_or_else(|| Arc::new(RouteMetrics::new("")), |previous| previous.unrouted.clone()),
            router: Router::new(config.routes.values()),
            tickets: Tickets::new(components),
            trusted_proxies: config.trusted_proxies.clone(),
            answers_challenges: config.acme.is_some(),
            adds_request_id: config.request_id,
            preserves_header_case: config.clients.preserve_header_case,
            access_log,
            tracer: config.tracing.as_ref().map(|tracing| {
                Tracer::start(tracing, &config.dns_servers, previous.and_then(|previous| previous.tracer.as_ref()))
            }),
        }
    }

    pub fn route(&self, name: &str) -> Option<&Route> {
        self.routes.binary_search_by(|route| route.name().cmp(name)).ok().map(|index| &*self.routes[index])
    }

    pub fn route_for(&self, request: &Request) -> Option<&Route> {
        self.router.find(request, &request.method).ok().map(|index| &*self.routes[index])
    }

    pub fn has_ambiguous_path(&self, request: &Request) -> bool {
        self.router.find(request, &request.method).is_err_and(|miss| miss.cause() == Cause::AmbiguousPath)
    }

    pub async fn handle(&self, request: http::Request<Source>, peer: Rc<Peer>, activity: &Rc<Activity>) -> Handled {
        let arrived = clock::now();
        let (head, source) = request.into_parts();
        let mut request = self.read_head(head, peer, arrived);

        // Routing.
        let found = match self.ticket_in(&request).filter(|_| https::redirect(&request).is_none()) {
            None => self.find_route(&request, arrived),
            Some((tickets, ticket)) => {
                let cors_of = |route: &str| self.route(route)?.config.cors.as_deref();
                let answer = Box::pin(tickets.answer(ticket, &request, cors_of)).await;
                Err(self.answer_directly(answer, &request, &self.unrouted, arrived))
            }
        };
        let route = match found {
            Ok(route) => route,
            Err(handled) => {
                activity.left_unread.set(!source.is_end_stream());
                return *handled;
            }
        };
        request.upgrade = request.upgrade_among(&route.config.upgrades);
        let reservation = admission::reserve_request(route, &request, source.size_hint().lower(), arrived);
        // After a stall, many waiting requests are from clients that have given up.
        let body = if activity.has_left.get() {
            Err(Cause::ClientLeft)
        } else {
            RequestBody::from_client(source, activity, route.body_rules)
        };
        let body = match body {
            Ok(body) if reservation.is_some() => body.with_priority(route.config.priority),
            refused => {
                let answer = Err(refused.err().unwrap_or(Cause::Overloaded).into());
                return InProgress::new(self, route, &request, RequestBody::default(), arrived, arrived).finish(answer);
            }
        };

        // Request filters.
        let (passed, now) = match route.request_filters.pass_if_empty() {
            Some(passed) => (passed, arrived),
            None => {
                let filtered = Filtered { frontend: self, route, request: &mut request, arrived };
                let flow = route.request_filters.run(filtered.request, &body).await;
                std::mem::forget(filtered);
                match flow {
                    ControlFlow::Continue(passed) if passed.has_waited => (passed, clock::now()),
                    ControlFlow::Continue(passed) => (passed, arrived),
                    ControlFlow::Break(answer) => {
                        return Box::pin(self.finish_early(answer, route, &request, body, arrived)).await;
                    }
                }
            }
        };

        // The guard stack.
        let mut in_progress = InProgress::new(self, route, &request, body, arrived, now);
        let exchange = &mut in_progress.exchange;
        if let Some(timeout) = route.stream_timeout.filter(|_| request.is_grpc) {
            exchange.request_body.treat_as_stream(timeout);
            exchange.grpc_deadline = grpc::Deadline::of(&request.headers, arrived);
        }
        let answer = route.guards.serve(passed, exchange).await;
        drop(reservation);
        let answer = answer.and_then(|response| admission::reserve_answer(response, exchange));

        // Response filters, and the completion record.
        in_progress.finish(answer)
    }

    /// Completes a request that a request filter has answered.
    async fn finish_early(
        &self,
        mut answer: Answer,
        route: &Route,
        request: &Request,
        body: RequestBody,
        arrived: Micros,
    ) -> Handled {
        let mut in_progress = InProgress::new(self, route, request, body, arrived, clock::now());
        if let Some(refusals) = &route.auth_refusals {
            answer = refusals.conclude(answer, &mut in_progress.exchange).await;
        }
        in_progress.finish(answer)
    }

    fn read_head(&self, mut head: Parts, peer: Rc<Peer>, arrived: Micros) -> Request {
        let header_case = self.preserves_header_case.then(|| std::mem::take(&mut head.extensions));
        let mut request = Request::new(head, peer, &self.trusted_proxies);
        request.header_case = header_case;
        request.id = self.adds_request_id.then(|| request.id.take().unwrap_or_else(request_id::generate));
        if request.client.standing == Standing::UntrustedProxy {
            warn_of_untrusted_proxy(&request);
        }
        match &self.tracer {
            Some(tracer) => tracer.begin(&mut request, self.access_log.is_some(), arrived),
            None => request.timeline = self.access_log.as_ref().map(|_| Box::default()),
        }
        request
    }

    fn record(&self, completion: &Completion) -> Option<Box<OpenRecord>> {
        completion.record(self.access_log.as_ref(), self.tracer.as_deref())
    }

    fn ticket_in<'a>(&'a self, request: &'a Request) -> Option<(&'a Tickets, &'a str)> {
        Some((self.tickets.as_ref()?, Tickets::named_by(request)?))
    }

    /// The request's route, or else the gateway's own answer to it.
    fn find_route(&self, request: &Request, arrived: Micros) -> Result<&Route, Box<Handled>> {
        let refuse = |cause: Cause| self.answer_directly(Err(cause.into()), request, &self.unrouted, arrived);
        if request.is_for_gateway() {
            if request.method != Method::OPTIONS {
                return Err(refuse(Cause::Unsupported));
            }
            return Err(self.answer_directly(Ok(Response::default()), request, &self.unrouted, arrived));
        }
        if let Some(cause) = request.defect {
            return Err(refuse(cause));
        }
        let challenge = if self.answers_challenges { https::answer_challenge(request) } else { None };
        if let Some(answer) = challenge.map(Ok).or_else(|| https::redirect(request)) {
            return Err(self.answer_directly(answer, request, &self.unrouted, arrived));
        }
        if let Some(method) = cors::preflight_method(request)
            && let Ok(index) = self.router.find(request, &method)
            && let Some(rules) = &self.routes[index].config.cors
        {
            let preflight = cors::answer_preflight(rules, request, &method);
            return Err(self.answer_directly(Ok(preflight), request, &self.routes[index].metrics, arrived));
        }
        match self.router.find(request, &request.method) {
            Ok(index) => Ok(&self.routes[index]),
            Err(Miss::WrongMethod(allowed)) => {
                let mut handled = refuse(Cause::WrongMethod);
                handled.response.headers_mut().insert(ALLOW, headers::list(allowed.iter().map(Method::as_str)));
                Err(handled)
            }
            Err(miss) => Err(refuse(miss.cause())),
        }
    }

    /// Completes a request that is answered during routing, and so meets no filter or guard.
    fn answer_directly(
        &self,
        answer: Answer,
        request: &Request,
        route: &RouteMetrics,
        arrived: Micros,
    ) -> Box<Handled> {
        let (disposition, mut response) = render(answer, Outcome::Proxied, None, request);
        request_id::echo(request, &mut response);
        fit_to_protocol(request, &mut response);
        // Anyone who has a ticket can read its result, so it stays out of the log.
        let masked_path = self.ticket_in(request).map(|_| queue::LOCATION);
        let latency = clock::now() - arrived;
        let completion = Completion { request, masked_path, route, exchange: None, disposition, arrived, latency };
        Box::new(Handled { response, record: self.record(&completion), answered: arrived + latency })
    }

    /// Records a request whose head hyper could not read. hyper has already answered it.
    pub fn note_unreadable(&self, cause: Cause, peer: Rc<Peer>) {
        static WARNINGS: Throttle = Throttle::new();
        let facts = cause.facts();
        if WARNINGS.is_due() {
            tracing::warn!("refused a request from {} ({}): {}", peer.address, facts.name, facts.detail);
        }
        METRICS.unreadable_requests.with_label_values(&[facts.name]).inc();
        let (mut unknown, ()) = http::Request::new(()).into_parts();
        unknown.method = Method::from_bytes(b"-").unwrap_or_default();
        let completion = Completion {
            request: &Request::new(unknown, peer, &self.trusted_proxies),
            masked_path: None,
            route: &self.unrouted,
            exchange: None,
            disposition: cause.into(),
            arrived: clock::now(),
            latency: 0,
        };
        self.record(&completion);
    }
}

/// A request that is in its route's filters. If this is dropped, the request is recorded as one whose client left.
struct Filtered<'a> {
    frontend: &'a Frontend,
    route: &'a Route,
    request: &'a mut Request,
    arrived: Micros,
}

impl Drop for Filtered<'_> {
    fn drop(&mut self) {
        InProgress::new(self.frontend, self.route, self.request, RequestBody::default(), self.arrived, clock::now());
    }
}

/// A routed request. If it is dropped before it is finished, it is recorded as one whose client left.
struct InProgress<'a> {
    frontend: &'a Frontend,
    route: &'a Route,
    exchange: Exchange<'a>,
    arrived: Micros,
    is_recorded: bool,
}

impl<'a> InProgress<'a> {
    fn new(
        frontend: &'a Frontend,
        route: &'a Route,
        request: &'a Request,
        body: RequestBody,
        arrived: Micros,
        now: Micros,
    ) -> Self {
        let exchange = Exchange::new(request, route, body, now);
        // Most filters decide at once, and that is not worth a span.
        if now - arrived >= MILLISECOND {
            exchange.recorder().add_wait(Reason::RequestFilters, "", arrived, now);
        }
        Self { frontend, route, exchange, arrived, is_recorded: false }
    }

    fn finish(&mut self, answer: Answer) -> Handled {
        self.exchange.is_refused = answer.is_err();
        let Exchange { request, ref request_body, is_fallback, .. } = self.exchange;
        request_body.stop_keeping();
        let if_served = if is_fallback {
            Outcome::Fallback
        } else if request.auth_refusal().is_some() {
            Outcome::Denied
        } else {
            Outcome::Proxied
        };
        let (disposition, mut response) = render(answer, if_served, self.route.config.rate_limited_status, request);
        if request.expects_continue && request_body.is_unasked() {
            // The client may now send its body or leave it out, so we cannot tell where its next request begins.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.route.response_filters.run(&self.exchange, &mut response);
        fit_to_protocol(request, &mut response);
        Handled { response, record: self.record(disposition), answered: self.exchange.now() }
    }

    fn record(&mut self, disposition: Disposition) -> Option<Box<OpenRecord>> {
        self.is_recorded = true;
        let completion = Completion {
            request: self.exchange.request,
            masked_path: None,
            route: &self.route.metrics,
            exchange: Some(&self.exchange),
            disposition,
            arrived: self.arrived,
            latency: self.exchange.now() - self.arrived,
        };
        self.frontend.record(&completion)
    }
}

impl Drop for InProgress<'_> {
    fn drop(&mut self) {
        if !self.is_recorded {
            self.exchange.read_clock();
            self.record(Cause::ClientLeft.into());
        }
    }
}

/// Turns a refusal into an error page. A response stays as it is, and gets the outcome `if_served`.
fn render(
    answer: Answer,
    if_served: Outcome,
    rate_limited_status: Option<StatusCode>,
    request: &Request,
) -> (Disposition, Response) {
    match answer {
        Ok(response) => (Disposition { status: response.status(), outcome: if_served, cause: None }, response),
        Err(refusal) => {
            let mut disposition = Disposition::from(refusal.cause);
            if let Some(status) = rate_limited_status.filter(|_| refusal.cause == Cause::RateLimited) {
                disposition.status = status;
            }
            (disposition, error_page::render(refusal, disposition.status, request))
        }
    }
}

/// Sets the version, agrees to an upgrade, and takes the body off the answer to a HEAD.
fn fit_to_protocol(request: &Request, response: &mut Response) {
    *response.version_mut() = Version::HTTP_11;
    if let Some(protocol) = request.upgrade.as_ref().filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        headers::add_upgrade(protocol, response.headers_mut());
    }
    if request.method == Method::HEAD && !response.body().is_end_stream() {
        let body = std::mem::take(response.body_mut());
        if let Some(length) = body.size_hint().exact() {
            response.headers_mut().insert(CONTENT_LENGTH, headers::number(length));
        }
    }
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
