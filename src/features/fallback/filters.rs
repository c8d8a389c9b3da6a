//! The response filters that fallbacks need.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::header::{CACHE_CONTROL, CONTENT_LOCATION, LOCATION};
use http::{HeaderMap, HeaderValue, StatusCode, Uri};

use super::stale::StaleCache;
use crate::features::phases::{Exchange, ResponseFilter};
use crate::http::Response;
use crate::http::routing::Request;
use crate::http::routing::request::host_name;

/// Tells the stale cache and the queue about writes that succeeded.
pub struct TrackWrites {
    pub stale: Option<Arc<StaleCache>>,
}

impl TrackWrites {
    /// A successful write makes the copies of its path wrong, whichever route keeps them.
    pub fn invalidate_copies(&self, request: &Request, status: StatusCode) {
        if let Some(stale) = &self.stale
            && !request.method.is_safe()
            && status.as_u16() < 400
        {
            stale.forget(&request.host_name(), request.target.path());
        }
    }

    /// A write may also have changed the resources that its response points to (RFC 9111, 4.4). Only those on its own
    /// host count, so that one site cannot drop another's copies.
    fn invalidate_locations(&self, request: &Request, response: &HeaderMap) {
        let Some(stale) = &self.stale else { return };
        let host = request.host_name();
        for location in [LOCATION, CONTENT_LOCATION].iter().filter_map(|name| response.get(name)) {
            if let Ok(url) = Uri::try_from(location.as_bytes())
                && url.host().is_none_or(|named| host_name(named) == host)
            {
                stale.forget(&host, url.path());
            }
        }
    }
}

impl ResponseFilter for TrackWrites {
    fn on_response(&self, exchange: &Exchange, response: &mut Response) {
        if exchange.request.method.is_safe() || exchange.is_refused {
            return;
        }
        if !exchange.is_fallback || response.body().is_from_upstream() {
            self.invalidate_copies(exchange.request, response.status());
            // A redirect does not count, or each login would drop everyone's copies of the page that it leads to.
            if response.status().is_success() {
                self.invalidate_locations(exchange.request, response.headers());
            }
        }
        if !exchange.is_fallback && response.status().is_success() {
            exchange.route.metrics.writes_served.fetch_add(1, Relaxed);
        }
    }
}

/// Stops caches from keeping a fallback's answer, or one that lacks some of its parts.
pub struct ForbidCaching;

impl ResponseFilter for ForbidCaching {
    fn on_response(&self, exchange: &Exchange, response: &mut Response) {
        if exchange.is_fallback || exchange.is_incomplete {
            response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        }
    }
}
