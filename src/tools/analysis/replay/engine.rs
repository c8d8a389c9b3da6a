//! Takes each request through its route's limits and breaker, and tells them the result when its answer would have come.

use smallvec::SmallVec;

use super::Findings;
use super::circuits::Circuits;
use super::tally::{Fate, Tally};
use crate::features::rate_limit::{self, Charge};
use crate::http::Cause;
use crate::http::routing::Request;
use crate::tools::analysis::event_queue::EventQueue;
use crate::tools::analysis::input::{Reading, Record, Reply};
use crate::tools::analysis::rules::{Destination, Rules, Sweeper};
use crate::tools::analysis::{caveats, secrets};

pub struct Replay<'a> {
    rules: &'a Rules<'a>,
    circuits: Circuits<'a>,
    /// Charges, each with what it becomes when its answer ends.
    settlements: EventQueue<(Charge<'a>, u64)>,
    sweeper: Sweeper,
    tally: Tally,
}

impl<'a> Replay<'a> {
    pub fn new(rules: &'a Rules<'a>) -> Self {
        let (settlements, sweeper) = Default::default();
        Self { rules, circuits: Circuits::new(rules), settlements, sweeper, tally: Tally::new(rules) }
    }

    pub fn handle(&mut self, record: &Record) -> Fate {
        while let Some((time, (charge, cost))) = self.settlements.take_due(record.time) {
            charge.settle_in_memory(cost, time);
        }
        self.circuits.catch_up(record.time);
        self.sweeper.follow(&self.rules.limits, record.time);
        let request = self.rules.request(record);
        let (fate, route) = match request.as_ref().map(|request| (request, self.rules.destination(request))) {
            Some((request, Destination::Route(route))) => (self.guard(record, request, route), Some(route)),
            Some((_, Destination::Preflight)) => (Fate::Admitted, None),
            Some((_, Destination::Nowhere)) | None => (Fate::Unrouted, None),
        };
        self.tally.count(record.time, route, fate);
        fate
    }

    fn guard(&mut self, record: &Record, request: &Request, route: usize) -> Fate {
        let (rules, now) = (self.rules, record.time);
        let plan = &rules.routes[route];
        let routed = plan.routed(request);
        let (mut charges, mut owed_to) = (SmallVec::<[Charge; 4]>::new(), SmallVec::<[usize; 4]>::new());
        for index in &plan.limits {
            if let Some(charge) = rules.charge(*index, record, routed, plan.config.cost) {
                charges.push(charge);
                owed_to.push(*index);
            }
        }
        let settled = rate_limit::settle(&mut charges, now);
        for (charge, index) in charges.iter().zip(owed_to.iter().copied()) {
            let logged = rules.logged(index, record);
            self.tally.limits[index].count(charge, settled.is_ok(), logged.is_some(), || {
                match logged.filter(|logged| logged.key == charge.key.0) {
                    Some(logged) => format!("key {:016x} from {}", logged.key, request.client.address),
                    None => secrets::caller(routed, &charge.limit.config.key, record.client_name.as_deref()),
                }
            });
        }
        let Ok(wait) = settled else { return Fate::Refused };
        if wait > 0 {
            self.tally.count_delay(now);
        }
        let latency = record.upstream_latency(wait);
        let (fate, reply, answered) =
            if self.circuits.admit(route, request, now, now + wait + latency, record.reply, latency) {
                (Fate::Admitted, record.reply, now + wait + latency)
            } else {
                (Fate::BreakerOpen, Reply::Status(Cause::BreakerOpen.facts().status), now + wait)
            };
        for (charge, index) in charges.drain(..).zip(owed_to) {
            let was_never_sent = matches!(fate, Fate::BreakerOpen) && charge.limit.config.counts.is_some();
            let cost = if was_never_sent { Some(0) } else { rules.final_cost(index, record, reply, plan.config.cost) };
            if let Some(cost) = cost {
                self.settlements.add(answered, (charge, cost));
            }
        }
        fate
    }

    pub fn finish(self, reading: &Reading) -> Findings {
        let mut notes = reading.notes();
        notes.extend(caveats::of(self.rules, reading, |limit| self.tally.limits[limit].is_logged));
        self.tally.into_findings(self.rules, self.circuits.finish(), reading, notes)
    }
}
