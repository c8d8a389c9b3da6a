//! What the recorded requests ask of each limit, kept compactly so that many rates can be tried on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use smallvec::SmallVec;

use crate::config::limits::{self as config, Counts};
use crate::features::rate_limit::{self, Charge, Tier};
use crate::policy::Micros;
use crate::tools::analysis::event_queue::EventQueue;
use crate::tools::analysis::input::Record;
use crate::tools::analysis::report::number;
use crate::tools::analysis::rules::{Destination, Limits, Rules, Sweeper};

/// At 40 bytes each.
const MAX_ASKS: usize = 50_000_000;

/// A rule that can be tuned: a limit's own, or one of its tiers'.
pub struct Knob {
    pub limit: usize,
    /// Among the limit's tiers that have a rate; 0 is its own rule.
    pub tier: usize,
    pub label: Option<String>,
    pub requests: u64,
    /// With less, a shard could not admit the costliest route, and the file would not be valid.
    pub least_capacity: u64,
}

/// One request's charge to one knob.
struct Ask {
    time: Micros,
    key: u64,
    knob: u32,
    cost: u32,
    /// What the cost becomes when the answer has ended, and how long after its turn that is.
    final_cost: u32,
    settles_after: u32,
    ends_request: bool,
}

pub struct Demand {
    pub knobs: Vec<Knob>,
    /// Those that meet any limit.
    pub requests: u64,
    pub is_logged: Vec<bool>,
    first_knob: Vec<usize>,
    asks: Vec<Ask>,
}

/// Requests refused in all, and by each knob.
pub struct Refusals {
    pub total: u64,
    pub by_knob: Vec<u64>,
}

impl Demand {
    pub fn new(rules: &Rules) -> Self {
        let (mut knobs, mut first_knob) = (Vec::new(), Vec::new());
        for (index, limit) in rules.limits.0.iter().enumerate() {
            let payers = rules.routes.iter().filter(|plan| plan.all_rate_limits.contains(&&*limit.name));
            let least_capacity =
                payers.map(|plan| plan.config.cost).fold(1, u64::max) * u64::from(limit.config.shards());
            first_knob.push(knobs.len());
            let knob = |(tier, Tier { label, .. }): (usize, &Tier)| Knob {
                limit: index,
                tier,
                label: label.clone(),
                requests: 0,
                least_capacity,
            };
            knobs.extend(limit.all_tiers().enumerate().map(knob));
        }
        Self { knobs, requests: 0, is_logged: vec![false; first_knob.len()], first_knob, asks: Vec::new() }
    }

    /// Gives the request's route.
    pub fn add(&mut self, rules: &Rules, record: &Record) -> Result<Option<usize>> {
        let Some(request) = rules.request(record) else { return Ok(None) };
        let Destination::Route(route) = rules.destination(&request) else { return Ok(None) };
        let (plan, before) = (&rules.routes[route], self.asks.len());
        for index in &plan.limits {
            let Some(charge) = rules.charge(*index, record, plan.routed(&request), plan.config.cost) else { continue };
            let tier = charge.limit.all_tiers().position(|tier| std::ptr::eq(tier, charge.tier));
            let knob = self.first_knob[*index] + tier.unwrap_or(0);
            self.knobs[knob].requests += 1;
            self.is_logged[*index] |= rules.logged(*index, record).is_some();
            let final_cost = rules.final_cost(*index, record, record.reply, plan.config.cost);
            // The charge itself is cut to the limit as it is written, but other sizes will be tried.
            let cost = match charge.limit.config.counts {
                Some(Counts::Reported { reserve, .. }) => reserve.saturating_mul(plan.config.cost),
                Some(_) => final_cost.map_or(charge.cost, |cost| cost.max(1)),
                None => charge.cost,
            };
            self.asks.push(Ask {
                time: record.time,
                key: charge.key.0,
                knob: knob as u32,
                cost: saturated(cost),
                final_cost: saturated(final_cost.unwrap_or(cost)),
                settles_after: saturated(record.upstream_latency(0)),
                ends_request: false,
            });
        }
        if let Some(last) = self.asks[before..].last_mut() {
            last.ends_request = true;
            self.requests += 1;
        }
        ensure!(
            self.asks.len() <= MAX_ASKS,
            "the logs hold over {} charges; tune on fewer days",
            number(MAX_ASKS as u64)
        );
        Ok(Some(route))
    }

    /// What `configs` refuse with only the first `knobs` knobs in force. It gives up, with what it has counted, as
    /// soon as `is_over` says so.
    pub fn refusals(
        &self,
        configs: &BTreeMap<String, Arc<config::Limit>>,
        knobs: usize,
        is_over: impl Fn(&Refusals) -> bool,
    ) -> Refusals {
        let limits = Limits::new(configs);
        let tiers: Vec<_> =
            limits.0.iter().flat_map(|limit| limit.all_tiers().map(move |tier| (limit, tier))).collect();
        let (mut sweeper, mut settlements) = (Sweeper::default(), EventQueue::<(Charge, u64)>::default());
        let mut refusals = Refusals { total: 0, by_knob: vec![0; self.knobs.len()] };
        let mut charges = SmallVec::<[Charge; 4]>::new();
        for request in self.asks.split_inclusive(|ask| ask.ends_request) {
            let (now, asks) = (request[0].time, || request.iter().filter(|ask| (ask.knob as usize) < knobs));
            while let Some((time, (charge, cost))) = settlements.take_due(now) {
                charge.settle_in_memory(cost, time);
            }
            sweeper.follow(&limits, now);
            charges.clear();
            charges.extend(asks().map(|ask| {
                let (limit, tier) = tiers[ask.knob as usize];
                let mut charge = Charge::new(limit, tier, &ask.key.to_le_bytes(), ask.cost.into());
                if let Some(counts) = &limit.config.counts {
                    charge.reserve(ask.cost.into(), matches!(counts, Counts::Reported { .. }));
                }
                charge
            }));
            let Ok(wait) = rate_limit::settle(&mut charges, now) else {
                refusals.total += 1;
                for (ask, charge) in asks().zip(&charges) {
                    refusals.by_knob[ask.knob as usize] += u64::from(!charge.verdict.admitted);
                }
                if is_over(&refusals) {
                    break;
                }
                continue;
            };
            for (ask, charge) in asks().zip(charges.drain(..)) {
                if u64::from(ask.final_cost) != charge.cost {
                    settlements.add(now + wait + Micros::from(ask.settles_after), (charge, ask.final_cost.into()));
                }
            }
        }
        refusals
    }
}

fn saturated(number: u64) -> u32 {
    u32::try_from(number).unwrap_or(u32::MAX)
}
