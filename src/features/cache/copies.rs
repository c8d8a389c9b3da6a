//! One route's way into the store of copies. Its `cache` and its `stale` step both use this, so they agree on who may
//! have a copy.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, Method};

use crate::config::routes::Route;
use crate::features::fallback::stale::{Asked, CopyWriter, Keys, PathIndex, StaleCache};
use crate::features::headers::{headers_for, request_values};
use crate::features::phases::Exchange;
use crate::http::routing::rewrite;
use crate::http::{Response, headers};
use crate::policy::Micros;
use crate::upstream::{AddHeaders, Upstream};

pub struct RouteCopies {
    pub store: Arc<StaleCache>,
    ignore_headers: Vec<HeaderName>,
    /// The main target's upstream.
    upstream: Option<Arc<Upstream>>,
}

/// What was known before a GET was sent. It is needed to store the answer.
pub struct PendingCopy {
    path_index: PathIndex,
    sent: HeaderMap,
    sent_path: Option<String>,
    sent_at: Micros,
}

impl RouteCopies {
    pub fn new(store: Arc<StaleCache>, route: &Route, upstream: Option<Arc<Upstream>>) -> Self {
        let of_cache = route.cache.iter().flat_map(|cache| &cache.ignore_headers);
        let of_stale = route.stale().into_iter().flat_map(|stale| &stale.ignore_headers);
        Self { store, ignore_headers: of_cache.chain(of_stale).cloned().collect(), upstream }
    }

    /// Call this before the request is sent.
    pub fn begin(&self, exchange: &Exchange) -> PendingCopy {
        let path_index = self.store.path_index(exchange.request);
        let sent_path = rewrite::changed_path(&exchange.route.config, exchange.request);
        PendingCopy { path_index, sent: self.sent(exchange), sent_path, sent_at: exchange.now() }
    }

    pub fn keys(&self, pending: &PendingCopy, exchange: &Exchange) -> Keys {
        self.store.keys(&pending.path_index, self.asked(exchange, pending))
    }

    /// `None` if the response is not to be kept. It may then have made the request's copies wrong, which are dropped.
    pub fn writer(
        &self,
        pending: &PendingCopy,
        exchange: &Exchange,
        response: &Response,
        is_wanted: bool,
    ) -> Option<CopyWriter> {
        // If a flag changed while the request was under way, we cannot tell which value the upstream saw.
        if !exchange.route.live_flags.is_empty() && self.sent(exchange) != pending.sent {
            return None;
        }
        let (asked, call) = (self.asked(exchange, pending), pending.sent_at..exchange.now());
        self.store.writer(pending.path_index.clone(), asked, response, is_wanted, call)
    }

    fn asked<'a>(&'a self, exchange: &'a Exchange, pending: &'a PendingCopy) -> Asked<'a> {
        let (sent, sent_path) = (&pending.sent, pending.sent_path.as_deref());
        let upstream = self.upstream.as_ref().map_or("", |upstream| &upstream.name);
        Asked { routed: exchange.routed(), upstream, sent, sent_path, ignore_headers: &self.ignore_headers }
    }

    fn sent(&self, exchange: &Exchange) -> HeaderMap {
        let mut sent = headers::spare_map();
        headers_for(exchange, true).add_to(&mut sent);
        if let Some(upstream) = &self.upstream {
            let edits = &upstream.config.request_headers;
            headers::edit_request(edits, exchange.method(), &request_values(exchange), &mut sent);
        }
        sent
    }
}

impl Drop for PendingCopy {
    fn drop(&mut self) {
        headers::recycle(std::mem::take(&mut self.sent));
    }
}

/// NTLM and Negotiate sign in a whole connection, so a request on one does not show whose answer it gets.
pub fn is_plain_read(exchange: &Exchange) -> bool {
    let request = exchange.request;
    matches!(request.method, Method::GET | Method::HEAD)
        && exchange.request_body.is_empty()
        && request.upgrade.is_none()
        && request.sign_in().is_none()
}
