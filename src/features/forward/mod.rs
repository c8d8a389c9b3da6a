//! The last stage. It turns the client's request into the upstream's, and sends it.

mod destination;

use std::borrow::Cow;
use std::sync::Arc;

use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::features::phases::{Exchange, Role, Stage};
pub use destination::Destination;

use crate::base::clock;
use crate::config::pattern::PathTemplate;
use crate::config::upstreams::Balance;
use crate::features::headers::headers_for;
use crate::http::routing::keys::Routed;
use crate::http::routing::text;
use crate::http::{Answer, Cause};
use crate::policy::balance;
use crate::upstream::breaker::Breaker;
use crate::upstream::{Outgoing, Upstream};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Forward {
    upstream: Arc<Upstream>,
    per_server: Option<Arc<Breaker>>,
    path: Option<PathTemplate>,
    /// The headers that a route sets, such as an API key, are meant for its main target alone.
    is_main: bool,
}

impl Forward {
    pub fn new(
        upstream: &Arc<Upstream>,
        breaker: Option<Arc<Breaker>>,
        path: Option<PathTemplate>,
        is_main: bool,
    ) -> Self {
        Self {
            upstream: upstream.clone(),
            per_server: breaker.filter(|breaker| breaker.is_per_server()),
            path,
            is_main,
        }
    }

    fn target<'a>(&self, exchange: &Exchange<'a>) -> Cow<'a, Uri> {
        let (request, route) = (exchange.request, &exchange.route.config);
        match &self.path {
            Some(template) if matches!(exchange.role, Role::Part) => {
                Cow::Owned(fill(template, exchange.routed()).parse().unwrap_or_default())
            }
            Some(template) => Cow::Owned(request.with_path(&fill(template, exchange.routed()))),
            None if route.replace_prefix.is_some() => {
                Cow::Owned(request.with_path(&text::rewritten(route, request.target.path()).unwrap_or_default()))
            }
            None => Cow::Borrowed(&request.target),
        }
    }

    fn affinity(&self, exchange: &Exchange) -> u64 {
        let Balance::ConsistentHash(parts) = &self.upstream.config.balance else { return 0 };
        balance::stable_hash(&exchange.key(parts))
    }
}

/// Values are escaped, so none can add a segment or a query of its own.
fn fill(template: &PathTemplate, routed: Routed) -> String {
    let mut path = String::new();
    for (literal, param) in &template.pieces {
        path += literal;
        for (index, segment) in param.iter().flat_map(|name| routed.param_segments(name)).enumerate() {
            path.extend((index > 0).then_some("/").into_iter().chain(percent_encode(&segment, ESCAPED)));
        }
    }
    path
}

impl Stage for Forward {
    async fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        if let Role::Redelivery(delivery) = exchange.role
            && !(delivery.before_send)().await
        {
            return Err(Cause::QueueFull.into());
        }
        let (role, method) = (exchange.role, exchange.method());
        let (request, target) = (exchange.request, self.target(exchange));
        exchange.upstream = Some(&self.upstream);
        let outgoing = Outgoing {
            method,
            target: &target,
            client_host: request.host.as_ref(),
            add_headers: &headers_for(exchange, self.is_main),
            is_repeatable: exchange.is_repeatable_on(&self.upstream),
            is_grpc: request.is_grpc,
            grpc_deadline: exchange.grpc_deadline,
            header_case: request.header_case.as_ref(),
            expects_continue: request.expects_continue,
            upgrade: request.upgrade.as_ref().filter(|_| !matches!(role, Role::Part)),
            sign_in: request.sign_in(),
            route: exchange.route.hash,
            affinity: self.affinity(exchange),
            upload: &exchange.request_body,
        };
        let (per_server, now) = (self.per_server.as_ref(), exchange.now());
        let Some(deadline) = exchange.grpc_deadline else {
            return self.upstream.send(&outgoing, per_server, &mut exchange.attempt).await;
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
