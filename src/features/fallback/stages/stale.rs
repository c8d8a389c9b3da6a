//! A route's `stale` step: keeps the main target's good answers, and finds one when that target fails.

use std::sync::Arc;

use http::{HeaderMap, Method};

use crate::config::degradation::Stale;
use crate::features::fallback::stale::{Asked, PathIndex, StaleCache};
use crate::features::headers::{headers_for, request_values};
use crate::features::phases::Exchange;
use crate::http::{Response, headers};
use crate::upstream::Upstream;

pub struct StaleStep {
    pub copies: Arc<StaleCache>,
    pub rules: Stale,
    /// The main target's upstream.
    pub upstream: Option<Arc<Upstream>>,
}

/// What was known before a GET was sent. It is needed to store the answer.
pub struct PendingCopy {
    path_index: PathIndex,
    sent: HeaderMap,
}

impl StaleStep {
    /// `None` if the request's answer is not one to keep.
    pub fn begin(&self, exchange: &Exchange) -> Option<Box<PendingCopy>> {
        (exchange.request.method == Method::GET && is_plain_read(exchange)).then(|| {
            Box::new(PendingCopy { path_index: self.copies.path_index(exchange.request), sent: self.sent(exchange) })
        })
    }

    pub fn keep(&self, pending: PendingCopy, exchange: &Exchange, response: &mut Response) {
        // If a flag changed while the request was under way, we cannot tell which value the upstream saw.
        if exchange.route.live_flags.is_empty() || self.sent(exchange) == pending.sent {
            self.copies.observe(pending.path_index, self.asked(exchange, &pending.sent), response, exchange.now());
        }
        headers::recycle(pending.sent);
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
        headers_for(exchange, true)(&mut sent);
        if let Some(upstream) = &self.upstream {
            headers::edit_request(
                &upstream.config.request_headers,
                exchange.method(),
                &request_values(exchange),
                &mut sent,
            );
        }
        sent
    }
}

/// NTLM and Negotiate sign in a whole connection, so a request on one does not show whose answer it gets.
fn is_plain_read(exchange: &Exchange) -> bool {
    let request = exchange.request;
    matches!(request.method, Method::GET | Method::HEAD)
        && exchange.request_body.is_empty()
        && request.upgrade.is_none()
        && request.sign_in().is_none()
}
