//! Charges a request to the limits of its route and its upstream, and holds it until its turn.

use std::sync::Arc;

use crate::base::clock;
use crate::features::metering::{self, Pending};
use crate::features::phases::{Exchange, Role, Stage};
use crate::features::rate_limit::{self, Charge, Limit};
use crate::http::{Answer, load_report};
use crate::upstream::breaker::status_of;
use crate::upstream::timeline::Reason;

pub struct RateLimits<S> {
    /// In the order of their names, which is the order in which their counters are locked.
    limits: Vec<Arc<Limit>>,
    /// Those of them that have `counts` or `usage`.
    metered: Box<[Arc<Limit>]>,
    pub next: S,
}

impl<S> RateLimits<S> {
    pub fn new(limits: Vec<Arc<Limit>>, next: S) -> Self {
        debug_assert!(limits.is_sorted_by(|a, b| a.name < b.name));
        Self {
            metered: limits
                .iter()
                .filter(|limit| limit.config.counts.is_some() || limit.config.usage)
                .cloned()
                .collect(),
            limits,
            next,
        }
    }

    fn add_charges<'a>(&'a self, exchange: &mut Exchange<'a>) {
        let (routed, cost) = (exchange.routed(), exchange.route.config.cost);
        let waived = if let Role::Redelivery(delivery) = exchange.role { delivery.waived } else { &[] };
        for limit in self.limits.iter().filter(|limit| cost > 0 && !waived.contains(&limit.name)) {
            // A fallback may share a limit with the main target; the request pays once.
            let earlier = exchange.charges.iter_mut().rfind(|charge| std::ptr::eq(charge.limit, &**limit));
            if !earlier.as_ref().is_some_and(|charge| charge.is_paid()) {
                if let Some(earlier) = earlier {
                    earlier.set_aside();
                }
                let charge = if limit.config.counts.is_some() {
                    metering::reserving_charge(limit, exchange)
                } else {
                    limit.charge_for(routed, cost)
                };
                exchange.charges.extend(charge);
            }
        }
    }

    /// Gets the answer from `next`, if the limits admit the request.
    pub async fn call_around<'a>(
        &'a self,
        exchange: &mut Exchange<'a>,
        next: impl AsyncFnOnce(&mut Exchange<'a>) -> Answer,
    ) -> Answer {
        let first = exchange.charges.len();
        self.add_charges(exchange);
        let now = exchange.now();
        if !rate_limit::settle_here(&mut exchange.charges[first..], now) {
            exchange
                .recorder()
                .wait_for(Reason::Store, "", rate_limit::settle_on_stores(&mut exchange.charges[first..]))
                .await;
            exchange.read_clock();
        }
        let now = exchange.now();
        for charge in exchange.charges[first..].iter().filter(|charge| charge.is_judged() && !charge.verdict.admitted) {
            charge.note_refused(now, || exchange.key(&charge.limit.config.key));
        }
        let wait = rate_limit::conclude(&mut exchange.charges[first..], now)?;
        if wait > 0 {
            let limit = slowest_limit(&exchange.charges[first..]);
            exchange.recorder().wait_for(Reason::RateLimit, limit, clock::sleep_until(now + wait)).await;
            exchange.read_clock();
        }
        let mut trials: Vec<_> =
            exchange.charges[first..].iter().filter_map(|charge| charge.limit.begin_trial(exchange.now())).collect();
        let pending = Pending::new(&self.metered, first, exchange);
        let mut answer = next(pending.exchange).await;
        pending.conclude(&mut answer);
        for trial in &mut trials {
            trial.has_failed = status_of(&answer).is_server_error();
        }
        drop(trials);
        if let Ok(response) = &mut answer
            && self.limits.iter().filter(|limit| limit.note_load_report(response.headers())).count() > 0
        {
            response.headers_mut().remove(&load_report::HEADER);
        }
        // A client that hangs up never gets here, and so stays charged.
        let now = exchange.now();
        for charge in &mut exchange.charges[first..] {
            let Some(counted) = &charge.limit.config.count_statuses else { continue };
            // What a queued request will be answered is not known, so it counts.
            if !exchange.is_queued && !counted.contains(status_of(&answer)) {
                charge.refund(now);
            }
        }
        answer
    }
}

impl<S: Stage> Stage for RateLimits<S> {
    fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> impl Future<Output = Answer> {
        self.call_around(exchange, async |exchange| self.next.call(exchange).await)
    }
}

/// The name of the limit that holds a request longest.
fn slowest_limit<'a>(charges: &[Charge<'a>]) -> &'a str {
    let enforced = charges.iter().filter(|charge| charge.is_enforced());
    enforced.max_by_key(|charge| charge.verdict.wait).map_or("", |charge| &charge.limit.name)
}
