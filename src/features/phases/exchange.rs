//! The state of one request, which the stages and the response filters share.

use std::any::Any;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use http::Method;
use smallvec::SmallVec;

use super::{CacheUse, RouteInfo};
use crate::config::header_edits::HeaderEdits;
use crate::config::keys::KeyPart;
use crate::features::fallback::flag::Flag;
use crate::features::rate_limit::Charge;
use crate::http::request_body::RequestBody;
use crate::http::routing::Request;
use crate::http::routing::keys::{Key, Routed};
use crate::http::{grpc, headers};
use crate::policy::Micros;
use crate::telemetry::access_log::SettledCosts;
use crate::upstream::timeline::Recorder;
use crate::upstream::{Attempt, Upstream};

pub struct Exchange<'a> {
    pub request: &'a Request,
    pub route: &'a RouteInfo,
    pub request_body: RequestBody,
    pub attempt: Attempt,
    pub charges: SmallVec<[Charge<'a>; 1]>,
    pub settled_costs: Option<Box<SettledCosts>>,
    /// Its slots in the route's in-flight limits. The main target and the fallbacks use the same ones.
    pub in_flight_slots: Option<Rc<dyn Any>>,
    pub grpc_deadline: Option<grpc::Deadline>,
    /// The upstream that was called last.
    pub upstream: Option<&'a Upstream>,
    /// The response is the gateway's own error page.
    pub is_refused: bool,
    pub is_fallback: bool,
    /// The answer lacks some of its parts.
    pub is_incomplete: bool,
    pub is_queued: bool,
    pub cache: CacheUse,
    pub role: Role<'a>,
}

#[derive(Clone, Copy)]
pub enum Role<'a> {
    /// A client's request.
    Live,
    /// Parts will be added to the answer, so it must come whole and uncompressed.
    MainWithParts,
    /// A GET for one part, on the request's behalf.
    Part,
    /// A request that is being delivered from the queue.
    Redelivery(&'a Redelivery<'a>),
    /// A copy for a mirror. These are the `request_headers` of the upstream that had the real request.
    Mirror(&'a HeaderEdits),
}

pub struct Redelivery<'a> {
    /// Limits that are not charged again.
    pub waived: &'a [String],
    /// This request has failed before, perhaps through its own fault. So a 500 does not count against the upstream.
    pub is_suspect: bool,
    /// Awaited just before each send. If it returns false, nothing is sent.
    pub before_send: &'a dyn Fn() -> LocalBoxFuture<'static, bool>,
}

impl<'a> Exchange<'a> {
    pub fn new(request: &'a Request, route: &'a RouteInfo, request_body: RequestBody, now: Micros) -> Self {
        Self {
            request,
            route,
            request_body,
            attempt: Attempt::new(now, route.config.priority),
            charges: SmallVec::new(),
            settled_costs: None,
            in_flight_slots: None,
            grpc_deadline: None,
            upstream: None,
            is_refused: false,
            is_fallback: false,
            is_incomplete: false,
            is_queued: false,
            cache: CacheUse::default(),
            role: Role::Live,
        }
    }

    pub fn now(&self) -> Micros {
        self.attempt.now
    }

    /// A stage that has waited calls this, so that the next sees the right time.
    pub fn read_clock(&mut self) {
        self.attempt.now = crate::base::clock::now();
    }

    pub fn recorder(&self) -> Recorder<'a> {
        Recorder { timeline: self.request.timeline.as_deref(), is_for_part: matches!(self.role, Role::Part) }
    }

    pub fn routed(&self) -> Routed<'a> {
        Routed { request: self.request, route_name: self.route.name(), pattern: &self.route.config.pattern }
    }

    pub fn method(&self) -> &'a Method {
        if matches!(self.role, Role::Part) { &Method::GET } else { &self.request.method }
    }

    /// What tells the endpoints of a route's upstream apart.
    pub fn method_and_path(&self) -> (&'a str, &'a str) {
        (self.method().as_str(), self.request.target.path())
    }

    pub fn is_flagged(&self, flag: &Flag) -> bool {
        // The queue is delivered in order, so a flag that stopped some callers' requests would stop everybody's.
        let is_covered = || !matches!(self.role, Role::Redelivery(_)) && flag.covers(&self.key(&flag.config.key));
        flag.is_on() && (flag.config.percent >= 100.0 || is_covered())
    }

    pub fn key(&self, parts: &[KeyPart]) -> Key {
        let mut key = Key::new();
        self.routed().write_key(parts, &mut key);
        key
    }

    /// Whether `upstream` can take the request twice without harm.
    pub fn is_repeatable_on(&self, upstream: &Upstream) -> bool {
        self.method().is_idempotent()
            || (upstream.config.idempotency_keys && headers::has_idempotency_key(&self.request.headers))
    }
}
