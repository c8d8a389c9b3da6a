//! A route's `stale` step: keeps the main target's good answers, and finds one when that target fails.

use http::Method;

use crate::features::cache::{PendingCopy, RouteCopies, is_plain_read};
use crate::features::phases::Exchange;
use crate::http::Response;
use crate::policy::Micros;

pub struct StaleStep {
    pub copies: RouteCopies,
    pub max_age: Micros,
}

impl StaleStep {
    /// `None` if the request's answer is not one to keep, or if the route's cache will keep it.
    pub fn begin(&self, exchange: &Exchange) -> Option<Box<PendingCopy>> {
        let is_kept_here = exchange.request.method == Method::GET && exchange.route.config.cache.is_none();
        (is_kept_here && is_plain_read(exchange)).then(|| Box::new(self.copies.begin(exchange)))
    }

    pub fn keep(&self, pending: PendingCopy, exchange: &Exchange, response: &mut Response) {
        let is_good = matches!(response.status().as_u16(), 200 | 203 | 204);
        if let Some(writer) = self.copies.writer(&pending, exchange, response, is_good) {
            response.body_mut().watch(writer);
        }
    }

    /// `None` if the copy is older than `max_age`, or than its `Cache-Control` allows.
    pub fn find(&self, exchange: &Exchange) -> Option<Response> {
        if !is_plain_read(exchange) {
            return None;
        }
        let (keys, now) = (self.copies.keys(&self.copies.begin(exchange), exchange), exchange.now());
        let copy = self.copies.store.latest(keys, &exchange.request.headers)?;
        let is_recent = now.saturating_sub(copy.received()) <= self.max_age && copy.age(now) <= copy.terms.oldest;
        (is_recent && copy.status.is_success()).then(|| copy.response(now))
    }
}
