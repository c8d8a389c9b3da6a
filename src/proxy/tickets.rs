//! Answers the `Location` of a queued request. Whoever has the address may read it.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Method};

use super::{Frontend, cors};
use crate::features::fallback::queue;
use crate::features::fallback::queue::relay::Shown;
use crate::http::routing::Request;
use crate::http::{Answer, Cause, Response};

impl Frontend {
    /// The ticket that the request asks about, on a gateway that has a queue or a fleet.
    pub(super) fn ticket_in<'a>(&self, request: &'a Request) -> Option<&'a str> {
        (self.queue.is_some() || self.relay.is_some()).then(|| request.target.path().strip_prefix(queue::LOCATION))?
    }

    pub(super) async fn answer_ticket(&self, ticket: &str, request: &Request) -> Answer {
        let issuer = queue::issuer_of(ticket).ok_or(Cause::NoTicket)?;
        let shown = match (self.queue.as_ref().filter(|queue| queue.id == issuer), &self.relay) {
            (Some(queue), _) => queue.look_up(ticket).ok(),
            (None, Some(relay)) => relay.ask(ticket).await,
            (None, None) => Some(None),
        };
        let Shown { route, json } = shown.ok_or(Cause::QueueAway)?.ok_or(Cause::NoTicket)?;
        let rules = self.route(&route).and_then(|route| route.config.cors.as_ref());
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
            cors::mark(rules, request, out);
        }
        Ok(response)
    }
}
