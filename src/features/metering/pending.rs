//! A request whose cost is not known yet. However it ends, each of its limits is settled exactly once.

use std::sync::Arc;

use super::reading::{Bill, Outcome};
use crate::features::phases::{Exchange, Role};
use crate::features::rate_limit::{Limit, Reservation};
use crate::http::Answer;
use crate::upstream::breaker::status_of;

pub struct Pending<'a, 'e> {
    pub exchange: &'e mut Exchange<'a>,
    /// For each limit, the position of its charge in the exchange. An unlimited tier or an exempt caller has none.
    limits: Vec<(&'a Arc<Limit>, Option<usize>)>,
}

impl<'a, 'e> Pending<'a, 'e> {
    /// `limits` are those that have `counts` or `usage`. The exchange's charges from `first` on have just been admitted.
    pub fn new(limits: &'a [Arc<Limit>], first: usize, exchange: &'e mut Exchange<'a>) -> Self {
        let mut pending = Vec::new();
        for limit in limits {
            if limit.config.counts.is_none() {
                // A request counts when it is accepted, and not again when it is delivered from the queue.
                let is_live = !matches!(exchange.role, Role::Redelivery(_));
                if is_live && exchange.route.config.cost > 0 && limit.applies_to(exchange.routed()) {
                    pending.push((limit, None));
                }
                continue;
            }
            let mut position = exchange.charges.iter().rposition(|charge| std::ptr::eq(charge.limit, &**limit));
            // A stage further out may have charged the same limit, and then it settles it too.
            if position.is_some_and(|position| position < first)
                || super::estimate(limit, exchange).is_none()
                || !limit.applies_to(exchange.routed())
            {
                continue;
            }
            // A delivery from the queue is not judged by a limit that admitted it earlier, but its cost counts.
            if position.is_none()
                && let Some(mut charge) = limit.charge_for(exchange.routed(), 0)
            {
                charge.set_aside();
                position = Some(exchange.charges.len());
                exchange.charges.push(charge);
            }
            pending.push((limit, position));
        }
        Self { exchange, limits: pending }
    }

    /// Settles what is known by now, and leaves the rest to the answer's body.
    pub fn conclude(mut self, answer: &mut Answer) {
        if self.limits.is_empty() {
            return;
        }
        let (exchange, status) = (&*self.exchange, status_of(answer));
        let is_counted =
            |limit: &Limit| limit.config.count_statuses.as_ref().is_none_or(|counted| counted.contains(status));
        self.limits.retain(|(limit, _)| exchange.is_queued || is_counted(limit));
        match answer {
            // A queued request is counted when it is delivered.
            Ok(_) if exchange.is_queued => self.settle(&mut Outcome::NotSent),
            Ok(response) => self.settle(&mut Outcome::Answered(response)),
            Err(_) => {}
        }
    }

    fn settle(&mut self, outcome: &mut Outcome) {
        for (limit, position) in std::mem::take(&mut self.limits) {
            let exchange = &mut *self.exchange;
            let reservation = position.map(|position| Reservation::of(&exchange.charges[position], limit));
            let cost = Bill::new(limit, reservation, exchange).settle(outcome);
            if let Some(position) = position {
                exchange.charges[position].hand_over(cost);
            }
        }
    }
}

impl Drop for Pending<'_, '_> {
    /// The gateway has no answer, or the client has left.
    fn drop(&mut self) {
        self.settle(&mut if self.exchange.attempt.may_have_arrived { Outcome::Unanswered } else { Outcome::NotSent });
    }
}
