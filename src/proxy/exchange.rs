//! One request on its way through a route's stages.

use std::any::Any;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use http::Method;
use smallvec::SmallVec;

use super::Route;
use crate::config::keys::KeyPart;
use crate::features::fallback::flag::Flag;
use crate::features::rate_limit::Charge;
use crate::http::request_body::RequestBody;
use crate::http::routing::Request;
use crate::http::routing::keys::{Key, Routed};
use crate::http::{grpc, headers};
use crate::policy::Micros;
use crate::upstream::{Attempt, Upstream};

pub struct Exchange<'a> {
    pub request: &'a Request,
    pub route: &'a Route,
    pub upload: RequestBody,
    pub attempt: Attempt,
    pub charges: SmallVec<[Charge<'a>; 1]>,
    /// Its places under the route's in-flight limits, which serve for the main target and the fallbacks alike.
    pub in_flight_slots: Option<Rc<dyn Any>>,
    pub grpc_deadline: Option<grpc::Deadline>,
    /// The last one that was called.
    pub upstream: Option<&'a Upstream>,
    pub is_fallback: bool,
    /// The answer lacks some of its parts.
    pub is_incomplete: bool,
    pub is_queued: bool,
    pub role: Role<'a>,
}

#[derive(Clone, Copy)]
pub enum Role<'a> {
    Plain,
    /// Parts will be added to the answer, so it must come whole and uncompressed.
    Whole,
    /// A GET for one part, on the request's behalf.
    Part,
    /// A queued request, on its way at last.
    Delivery(&'a Delivery<'a>),
}

pub struct Delivery<'a> {
    /// Limits that are not charged again.
    pub waived: &'a [String],
    /// It has failed before in a way that may be its own fault, so a new failure says nothing of the upstream.
    pub is_suspect: bool,
    /// Awaited just before each send, which is not made if it gives false.
    pub before_send: &'a dyn Fn() -> LocalBoxFuture<'static, bool>,
}

impl<'a> Exchange<'a> {
    pub fn new(request: &'a Request, route: &'a Route, upload: RequestBody, now: Micros) -> Self {
        Self {
            request,
            route,
            upload,
            attempt: Attempt::new(now, route.config.priority),
            charges: SmallVec::new(),
            in_flight_slots: None,
            grpc_deadline: None,
            upstream: None,
            is_fallback: false,
            is_incomplete: false,
            is_queued: false,
            role: Role::Plain,
        }
    }

    pub fn now(&self) -> Micros {
        self.attempt.now
    }

    /// A stage that has waited calls this, so that the next sees the right time.
    pub fn read_clock(&mut self) {
        self.attempt.now = crate::base::clock::now();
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
        // A flag for some callers would hold up everybody's backlog.
        let is_covered = || !matches!(self.role, Role::Delivery(_)) && flag.covers(&self.key(&flag.config.key));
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
