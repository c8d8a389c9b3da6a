//! Answers requests for the `Location` of a queued request. Anyone who has that address may read it.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Method};

use super::queue::relay::{Relay, Shown};
use super::queue::{self, Queue};
use crate::config::cors::Cors;
use crate::features::cors;
use crate::features::phases::Components;
use crate::http::routing::Request;
use crate::http::{Answer, Cause, Response};

pub struct Tickets {
    queue: Option<Arc<Queue>>,
    /// Asks the fleet's other gateways.
    relay: Option<Arc<Relay>>,
}

impl Tickets {
    /// `None` if the gateway has neither a queue nor a fleet.
    pub fn new(components: &Components) -> Option<Self> {
        let (queue, relay) = (components.queue.clone(), components.relay.clone());
        (queue.is_some() || relay.is_some()).then_some(Self { queue, relay })
    }

    /// The ticket that the request asks about, if any.
    pub fn named_by(request: &Request) -> Option<&str> {
        request.target.path().strip_prefix(queue::LOCATION)
    }

    /// `cors_of` finds the CORS rules of the route that queued the request.
    pub async fn answer<'a>(
        &self,
        ticket: &str,
        request: &Request,
        cors_of: impl Fn(&str) -> Option<&'a Cors>,
    ) -> Answer {
        let issuer = queue::issuer_of(ticket).ok_or(Cause::NoTicket)?;
        let shown = match (self.queue.as_ref().filter(|queue| queue.id == issuer), &self.relay) {
            (Some(queue), _) => queue.look_up(ticket).ok(),
            (None, Some(relay)) => relay.ask(ticket).await,
            (None, None) => Some(None),
        };
        let Shown { route, json } = shown.ok_or(Cause::QueueAway)?.ok_or(Cause::NoTicket)?;
        let rules = cors_of(&route);
        if let Some((rules, method)) = rules.zip(cors::preflight_method(request)) {
            return Ok(cors::answer_preflight(rules, request, &method));
        }
        if !matches!(request.method, Method::GET | Method::HEAD) {
            return Err(Cause::NoTicket.into());
        }
        let mut response = Response::new(Bytes::from(json).into());
        let out = response.headers_mut();
        out.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        out.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if let Some(rules) = rules {
            cors::add_headers(rules, request, out);
        }
        Ok(response)
    }
}
