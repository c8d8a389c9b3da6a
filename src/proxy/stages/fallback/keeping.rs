//! A route's `stale` step: keeps the main target's good answers, and finds one when it is in trouble.

use std::sync::Arc;

use http::{HeaderMap, Method};

use crate::config::degradation::Stale;
use crate::features::fallback::stale::{Asked, PathIndex, StaleCache};
use crate::http::{Response, headers};
use crate::proxy::Exchange;
use crate::proxy::stages::forward;
use crate::upstream::Upstream;

pub struct Keeper {
    pub copies: Arc<StaleCache>,
    pub rules: Stale,
    /// The main target's.
    pub upstream: Option<Arc<Upstream>>,
}

/// What was so before a GET was sent.
pub struct Keeping {
    shelf: PathIndex,
    sent: HeaderMap,
}

impl Keeper {
    /// `None` if the request's answer is not one to keep.
    pub fn begin(&self, exchange: &Exchange) -> Option<Box<Keeping>> {
        (exchange.request.method == Method::GET && is_plain_read(exchange))
            .then(|| Box::new(Keeping { shelf: self.copies.shelf(exchange.request), sent: self.sent(exchange) }))
    }

    pub fn keep(&self, keeping: Keeping, exchange: &Exchange, response: &mut Response) {
        // If a flag has turned meanwhile, nobody knows which way the upstream saw it.
        if exchange.route.live_flags.is_empty() || self.sent(exchange) == keeping.sent {
            self.copies.observe(keeping.shelf, self.asked(exchange, &keeping.sent), response, exchange.now());
        }
        headers::recycle(keeping.sent);
    }

    pub fn find(&self, exchange: &Exchange) -> Option<Response> {
        is_plain_read(exchange).then(|| self.copies.find(self.asked(exchange, &self.sent(exchange)), exchange.now()))?
    }

    fn asked<'a>(&'a self, exchange: &'a Exchange, sent: &'a HeaderMap) -> Asked<'a> {
        let upstream = self.upstream.as_ref().map_or("", |upstream| &upstream.name);
        Asked { routed: exchange.routed(), upstream, sent, rules: &self.rules }
    }

    fn sent(&self, exchange: &Exchange) -> HeaderMap {
        let mut sent = headers::spare_map();
        forward::headers_for(exchange, true)(&mut sent);
        if let Some(upstream) = &self.upstream {
            headers::edit_request(&upstream.config.request_headers, exchange.method(), &mut sent);
        }
        sent
    }
}

/// On a connection that has signed in, nothing in a request says whose its answer is.
fn is_plain_read(exchange: &Exchange) -> bool {
    let request = exchange.request;
    matches!(request.method, Method::GET | Method::HEAD)
        && exchange.upload.is_empty()
        && request.upgrade.is_none()
        && request.sign_in().is_none()
}
