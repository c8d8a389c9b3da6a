//! The rate limit service: other proxies and services ask, and the gateway's limits decide. A caller has the same
//! counters here as in requests that the gateway proxies.

mod descriptor;
mod envoy;
mod messages;
mod over_grpc;
mod over_http;

use std::rc::Rc;

use http::HeaderMap;
use http::header::RETRY_AFTER;

use crate::base::clock;
use crate::config::Config;
use crate::features::phases::Components;
use crate::features::rate_limit::{self, Charge};
use crate::features::usage::Totals;
use crate::http::activity::Activity;
use crate::http::routing::keys::Key;
use crate::http::routing::masking;
use crate::http::source::Source;
use crate::http::{Cause, Refusal, Response, headers};
use crate::policy::SECOND;
use crate::proxy::Frontend;

#[derive(Clone, Copy)]
pub struct Decider<'a> {
    pub config: &'a Config,
    pub components: &'a Components,
    pub frontend: &'a Frontend,
    pub is_ready: &'a Readiness,
}

/// Says whether the gateway wants traffic.
pub type Readiness = dyn Fn() -> bool + Send + Sync;

pub struct Decided {
    pub response: Response,
    /// Its body is to be followed by the trailer that says a gRPC call went well.
    pub owes_grpc_status: bool,
}

/// The charges for one call, each with its key.
#[derive(Default)]
struct Charges<'a> {
    charges: Vec<Charge<'a>>,
    keys: Vec<Key>,
}

impl Decider<'_> {
    pub async fn handle(self, request: http::Request<Source>, activity: &Rc<Activity>) -> Decided {
        // After a stall, many waiting calls are from proxies that have given up and decided for themselves.
        if activity.has_left.get() {
            let mut response = Response::default();
            *response.status_mut() = Cause::ClientLeft.facts().status;
            return Decided { response, owes_grpc_status: false };
        }
        if over_grpc::is_call(&request) {
            return self.answer_grpc(request, activity).await;
        }
        let (head, body) = request.into_parts();
        activity.left_unread.set(!http_body::Body::is_end_stream(&body));
        Decided { response: self.answer_http(head).await, owes_grpc_status: false }
    }

    /// The rate limit headers and `Retry-After`.
    fn limit_headers(self, owed: &Charges, outcome: Result<(), Refusal>) -> HeaderMap {
        let mut out = headers::spare_map();
        rate_limit::headers::add(self.config.rate_limit_headers, &owed.charges, &mut out);
        if let Some(wait) = outcome.err().and_then(|refusal| refusal.retry_after) {
            out.insert(RETRY_AFTER, headers::number(wait.div_ceil(SECOND).max(1)));
        }
        out
    }
}

impl<'a> Charges<'a> {
    /// Gives the charge's position. A counter that is named twice is charged once.
    fn add(&mut self, charge: Charge<'a>, key: Key) -> usize {
        let same =
            self.charges.iter().position(|other| std::ptr::eq(other.tier, charge.tier) && other.key == charge.key);
        let Some(index) = same else {
            self.charges.push(charge);
            self.keys.push(key);
            return self.charges.len() - 1;
        };
        self.charges[index].cost = self.charges[index].cost.max(charge.cost);
        index
    }

    /// Adds the charge at `index` to its limit's usage, if the limit records that.
    fn record_use(&self, index: usize) {
        let Charge { limit, cost, .. } = self.charges[index];
        limit.count_settled(cost);
        if let Some(usage) = &limit.usage {
            usage.add(&masking::billed_caller(&limit.config.key, &self.keys[index]), Totals::of_request(cost));
        }
    }

    fn record_paid_use(&self) {
        for index in (0..self.charges.len()).filter(|index| self.charges[*index].is_paid()) {
            self.record_use(index);
        }
    }

    /// Charges all or none, and waits for the turn.
    async fn settle(&mut self) -> Result<(), Refusal> {
        if self.charges.iter().any(exceeds_capacity) {
            return Err(Refusal { cause: Cause::RateLimited, retry_after: None });
        }
        let mut now = clock::now();
        // Counters are locked together in the order of their limits' names, and one limit's never twice.
        for run in self.charges.chunk_by_mut(|a, b| a.limit.name < b.limit.name) {
            if !rate_limit::settle_here(run, now) {
                Box::pin(rate_limit::settle_on_stores(run)).await;
                now = clock::now();
            }
        }
        for (charge, key) in self.charges.iter().zip(&self.keys) {
            if charge.is_judged() && !charge.verdict.admitted {
                charge.note_refused(now, || key.clone());
            }
        }
        let wait = rate_limit::conclude(&mut self.charges, now)?;
        if wait > 0 {
            Box::pin(clock::sleep_until(now + wait)).await;
        }
        Ok(())
    }
}

/// A route's cost is checked when the file is loaded; one that comes with a call has to be checked here.
fn exceeds_capacity(charge: &Charge) -> bool {
    let shards = charge.limit.config.shards();
    charge.is_enforced() && charge.cost > charge.tier.rule.shard(shards - 1, shards).capacity()
}
