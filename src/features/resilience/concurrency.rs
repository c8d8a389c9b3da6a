//! Holds a request until its route and its upstream have room for it, or sheds it. Its permits last until the
//! response body ends.

use std::sync::Arc;

use crate::config::keys::KeyPart;
use crate::features::phases::{Exchange, Stage};
use crate::features::store::memory::KeyHash;
use crate::http::routing::masking;
use crate::http::{Answer, Cause};
use crate::net::pressure;
use crate::policy::concurrency::{Arrival, Restraint};
use crate::policy::endpoint::{Endpoint, Scope};
use crate::telemetry::shedding::Culprit;
use crate::upstream::bulkhead::{Bulkhead, Entry, Permit};
use crate::upstream::timeline::Reason;

pub struct Concurrency<S> {
    /// Each with the key that tells its callers apart.
    bulkheads: Vec<(Arc<Bulkhead>, Vec<KeyPart>)>,
    next: S,
}

impl<S> Concurrency<S> {
    pub fn new(bulkheads: Vec<(Arc<Bulkhead>, Vec<KeyPart>)>, next: S) -> Self {
        Self { bulkheads, next }
    }
}

impl<S: Stage> Stage for Concurrency<S> {
    async fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> Answer {
        let priority = exchange.attempt.priority;
        if pressure::sheds(priority) {
            pressure::SHEDDING.note(priority, exchange.now());
            return Err(Cause::Overloaded.into());
        }
        for (bulkhead, fair_by) in &self.bulkheads {
            let (permit, has_waited): (Option<Permit>, _) = match enter(bulkhead, fair_by, exchange) {
                Entry::Admitted(permit) => (Some(permit), false),
                Entry::Shed => (None, false),
                Entry::Waiting(waiting) => {
                    let permit =
                        exchange.recorder().wait_for(Reason::Concurrency, &bulkhead.name, waiting.turn()).await;
                    exchange.read_clock();
                    (permit, true)
                }
            };
            let Some(permit) = permit else {
                exchange.recorder().note("tidegate.concurrency_limit", &bulkhead.name);
                exchange.attempt.work = Default::default();
                return Err(Cause::Overloaded.into());
            };
            exchange.attempt.work.hold(permit, has_waited);
        }
        let mut answer = self.next.call(exchange).await;
        let work = std::mem::take(&mut exchange.attempt.work);
        if !work.is_empty() && exchange.attempt.abandoned.is_none() {
            work.follow(&mut answer, &exchange.request_body, exchange.now());
        }
        answer
    }
}

fn enter(bulkhead: &Arc<Bulkhead>, fair_by: &[KeyPart], exchange: &Exchange) -> Entry {
    let (key, (method, path)) = (exchange.key(fair_by), exchange.method_and_path());
    let endpoint = Endpoint::new(exchange.route.hash, method, path);
    let arrival = Arrival { priority: exchange.attempt.priority, caller: KeyHash::of(&key).0, endpoint };
    let entry = bulkhead.enter(exchange.now(), arrival);
    if !matches!(entry, Entry::Admitted(_))
        && let Some(restraint) = bulkhead.restraint_to_report(exchange.now(), arrival)
    {
        let culprit = match restraint {
            Restraint::SlowEndpoint { segments } => {
                Culprit::SlowEndpoint(Scope::of_request(method, path).shortened_to(segments).to_string())
            }
            Restraint::CostlyCaller => Culprit::CostlyCaller(masking::caller(fair_by, &key)),
            Restraint::BusyCaller => Culprit::BusyCaller(masking::caller(fair_by, &key)),
        };
        bulkhead.shedding.blame(culprit, exchange.now());
    }
    entry
}
