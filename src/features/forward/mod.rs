//! The last stage. It turns the client's request into the upstream's, and sends it.

mod buffer;
mod destination;
mod location;

use std::borrow::Cow;
use std::sync::Arc;

use http::Uri;

use crate::features::phases::{Exchange, Role, Stage};
pub use buffer::BufferRequest;
pub use destination::Destination;

use crate::base::clock;
use crate::config::routes::LocationRule;
use crate::config::template::Template;
use crate::config::upstreams::Balance;
use crate::features::headers::{headers_for, request_values};
use crate::http::routing::{readings, rewrite};
use crate::http::{Answer, Cause, Response};
use crate::policy::balance;
use crate::upstream::breaker::Breaker;
use crate::upstream::{Outgoing, Upstream};
use location::Locations;

pub struct Forward {
    upstream: Arc<Upstream>,
    per_server: Option<Arc<Breaker>>,
    path: Option<Template>,
    /// The headers that a route sets, such as an API key, are meant for its main target alone.
    is_main: bool,
    has_base_path: bool,
}

impl Forward {
    pub fn new(upstream: &Arc<Upstream>, breaker: Option<Arc<Breaker>>, path: Option<Template>, is_main: bool) -> Self {
        Self {
            upstream: upstream.clone(),
            per_server: breaker.filter(|breaker| breaker.is_per_server()),
            path,
            is_main,
            has_base_path: upstream.config.has_base_path(),
        }
    }

    fn target<'a>(&self, exchange: &Exchange<'a>) -> Result<Cow<'a, Uri>, Cause> {
        let (request, route) = (exchange.request, &exchange.route.config);
        let target = match &self.path {
            Some(path) => Cow::Owned(rewrite::filled(path, !matches!(exchange.role, Role::Part), route, request)?),
            None => rewrite::target(route, request)?,
        };
        // `/..%2Fadmin` would lead out of the base path.
        if self.has_base_path && readings::hides_dots(target.path()) {
            return Err(Cause::AmbiguousPath);
        }
        Ok(target)
    }

    fn rewrite_locations(&self, exchange: &Exchange, response: &mut Response) {
        let route = &exchange.route.config;
        let moves_paths = self.has_base_path || route.replace_prefix.is_some();
        let rules = match &route.rewrite_location {
            Some(rules) => &rules[..],
            None if moves_paths && route.rewrite.is_none() => &[LocationRule::Upstream],
            None => return,
        };
        // A path of a fallback's own says nothing about where the upstream's other paths are.
        if self.path.is_none() {
            Locations { route, request: exchange.request, upstream: &self.upstream }
                .rewrite(rules, response.headers_mut());
        }
    }

    fn affinity(&self, exchange: &Exchange) -> u64 {
        let Balance::ConsistentHash(parts) = &self.upstream.config.balance else { return 0 };
        balance::stable_hash(&exchange.key(parts))
    }
}

impl Stage for Forward {
    async fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        if let Role::Redelivery(delivery) = exchange.role
            && !(delivery.before_send)().await
        {
            return Err(Cause::QueueFull.into());
        }
        let (role, method) = (exchange.role, exchange.method());
        let (request, target) = (exchange.request, self.target(exchange)?);
        exchange.upstream = Some(&self.upstream);
        let outgoing = Outgoing {
            method,
            target: &target,
            client_host: request.host.as_ref(),
            add_headers: &headers_for(exchange, self.is_main),
            request_values: &request_values(exchange),
            is_under_base_path: self.has_base_path,
            is_repeatable: exchange.is_repeatable_on(&self.upstream),
            is_grpc: request.is_grpc,
            grpc_deadline: exchange.grpc_deadline,
            header_case: request.header_case.as_ref(),
            expects_continue: request.expects_continue,
            upgrade: request.upgrade.as_ref().filter(|_| !matches!(role, Role::Part)),
            sign_in: request.sign_in(),
            route: exchange.route.hash,
            affinity: self.affinity(exchange),
            recorder: exchange.recorder(),
            upload: &exchange.request_body,
        };
        let (per_server, now) = (self.per_server.as_ref(), exchange.now());
        let Some(deadline) = exchange.grpc_deadline else {
            let mut answer = self.upstream.send(&outgoing, per_server, &mut exchange.attempt).await;
            if let Ok(response) = &mut answer {
                self.rewrite_locations(exchange, response);
            }
            return answer;
        };
        if now >= deadline.due {
            return Err(Cause::DeadlinePassed.into());
        }
        let sending = Box::pin(self.upstream.send(&outgoing, per_server, &mut exchange.attempt));
        let answer = clock::within(deadline.due - now, sending).await;
        exchange.read_clock();
        answer.unwrap_or(Err(Cause::DeadlinePassed.into()))
    }
}
