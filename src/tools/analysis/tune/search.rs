//! Finds each rule's lowest rate and burst. No rule may refuse more than the budget's share of its own requests, nor
//! all together more than that share of theirs.
//!
//! Rules come into force one at a time, each with its part of the budget, so that the first cannot use it all; a
//! second round lets each take up what the others left.

use std::collections::BTreeMap;
use std::sync::Arc;

use indicatif::ProgressBar;

use super::demand::{Demand, Knob, Refusals};
use crate::config::limits::Limit;
use crate::policy::limiter::Rule;
use crate::policy::rate::{MAX_COUNT, Period, Rate};
use crate::policy::{HOUR, MINUTE, Micros};
use crate::tools::analysis::progress;

/// A bucket's rate is written in a longer unit until a step of one is at most a hundredth of it.
const FINE_COUNT: u64 = 100;

pub struct Choice {
    pub limit: usize,
    pub label: Option<String>,
    pub before: Rule,
    pub after: Rule,
    pub requests: u64,
    pub refused: u64,
    /// Whether a rate 5% lower would break the budget.
    pub is_tight: bool,
}

pub fn allowed(budget: f64, requests: u64) -> u64 {
    (budget * requests as f64 + 1e-9) as u64
}

/// Changes `limits` to the tightest, and says what was chosen for each rule.
pub fn tightest(demand: &Demand, limits: &mut BTreeMap<String, Arc<Limit>>, budget: f64) -> Vec<Choice> {
    let knobs = &demand.knobs;
    let before: Vec<Rule> = knobs.iter().map(|knob| *rule_of(limits, knob)).collect();
    let used: Vec<usize> = (0..knobs.len()).filter(|knob| knobs[*knob].requests > 0).collect();
    let rounds = if used.len() > 1 { 2 } else { 1 };
    let progress = progress::bar("tuning", (rounds * used.len() * 3) as u64);
    let mut search = Search { demand, limits, budget, in_force: 0, most_refused: 0, progress };
    let all_asks: u64 = knobs.iter().map(|knob| knob.requests).sum();
    for knob in &used {
        let asks: u64 = knobs[..=*knob].iter().map(|knob| knob.requests).sum();
        search.in_force = knob + 1;
        search.most_refused = allowed(budget * (asks as f64 / all_asks as f64), demand.requests);
        search.tighten(*knob, before[*knob]);
    }
    for knob in used.iter().filter(|_| rounds > 1) {
        search.tighten(*knob, before[*knob]);
    }
    let refusals = demand.refusals(search.limits, knobs.len(), |_| false);
    let choice = |(index, knob): (usize, &Knob)| {
        let after = *rule_of(search.limits, knob);
        let lower = Rule { rate: Rate { count: slightly_lower(after.rate.count), ..after.rate }, ..after };
        let is_tight = knob.requests > 0 && !search.holds(index, lower);
        let (&Knob { limit, requests, .. }, refused) = (knob, refusals.by_knob[index]);
        Choice { limit, label: knob.label.clone(), before: before[index], after, requests, refused, is_tight }
    };
    knobs.iter().enumerate().map(choice).collect()
}

struct Search<'a> {
    demand: &'a Demand,
    limits: &'a mut BTreeMap<String, Arc<Limit>>,
    budget: f64,
    in_force: usize,
    most_refused: u64,
    progress: ProgressBar,
}

impl Search<'_> {
    fn tighten(&mut self, knob: usize, written: Rule) {
        let with_count = |rule: Rule, count| Rule { rate: Rate { count, ..rule.rate }, ..rule };
        let best = if written.algorithm.is_bucket() {
            // First with the burst in its written proportion to the rate, then each of the two alone.
            let (least_burst, fine) = (self.demand.knobs[knob].least_capacity, in_unit(written.rate, HOUR));
            let burst_at = |count| (written.capacity() as f64 * count as f64 / fine.count as f64).ceil() as u64;
            let scaled = |count| {
                let burst = Some(burst_at(count).clamp(least_burst, MAX_COUNT));
                Rule { rate: Rate { count, ..fine }, burst, ..written }
            };
            // A count per hour can overflow where a count per second does not.
            let rough = match self.lowest(knob, 1, fine.count, scaled) {
                MAX_COUNT => written,
                count => Rule { rate: readable(scaled(count).rate, written.rate.period), ..scaled(count) },
            };
            // Without a floor, a burst that covers a short log would leave no need for any rate.
            let count = self.lowest(knob, rough.rate.count.div_ceil(2), rough.rate.count, |it| with_count(rough, it));
            let with_burst = |burst| Rule { burst: Some(burst), ..with_count(rough, count) };
            with_burst(self.lowest(knob, least_burst, rough.capacity(), with_burst))
        } else {
            self.progress.inc(2);
            with_count(written, self.lowest(knob, 1, written.rate.count, |count| with_count(written, count)))
        };
        // The search takes it that more room never means more refusals, which is not quite so where limits meet.
        if self.holds(knob, best) {
            *rule_of(self.limits, &self.demand.knobs[knob]) = best;
        }
    }

    /// The lowest number from `least` up whose rule holds, looked for from `guess`.
    fn lowest(&mut self, knob: usize, least: u64, guess: u64, rule: impl Fn(u64) -> Rule) -> u64 {
        let (mut low, mut high) = (least, guess.max(least));
        while high < MAX_COUNT && !self.holds(knob, rule(high)) {
            (low, high) = (high + 1, (2 * high).min(MAX_COUNT));
        }
        // A window's count is a promise to the last unit; a bucket's rate and burst need only three digits.
        let is_bucket = rule(high).algorithm.is_bucket();
        while low + if is_bucket { high / 500 } else { 0 } < high {
            let middle = low.midpoint(high);
            if self.holds(knob, rule(middle)) { high = middle } else { low = middle + 1 }
        }
        self.progress.inc(1);
        high
    }

    fn holds(&mut self, knob: usize, rule: Rule) -> bool {
        let knobs = &self.demand.knobs;
        if rule.rate.count == 0 || rule.capacity() < knobs[knob].least_capacity {
            return false;
        }
        let kept = std::mem::replace(rule_of(self.limits, &knobs[knob]), rule);
        let is_over = |refusals: &Refusals| {
            let mut each = refusals.by_knob.iter().zip(knobs);
            refusals.total > self.most_refused
                || each.any(|(refused, knob)| *refused > allowed(self.budget, knob.requests))
        };
        let holds = !is_over(&self.demand.refusals(self.limits, self.in_force, is_over));
        *rule_of(self.limits, &knobs[knob]) = kept;
        holds
    }
}

fn slightly_lower(count: u64) -> u64 {
    count * 95 / 100
}

fn rule_of<'a>(limits: &'a mut BTreeMap<String, Arc<Limit>>, knob: &Knob) -> &'a mut Rule {
    let limit = Arc::make_mut(limits.values_mut().nth(knob.limit).expect("knobs are made from these limits"));
    let of_tiers = limit.tiers.iter_mut().flat_map(|tiers| &mut tiers.rules).filter_map(|(_, rule)| rule.as_mut());
    std::iter::once(&mut limit.rule).chain(of_tiers).nth(knob.tier).expect("knobs are made from these tiers")
}

/// The same rate per `unit`, if that is longer and leaves it room to grow.
fn in_unit(rate: Rate, unit: Micros) -> Rate {
    let finer = Rate { count: rate.count_in(unit), period: Period::Span(unit) };
    if unit > rate.period.length() && finer.count < MAX_COUNT / 16 { finer } else { rate }
}

/// No lower than `rate`, in the `written` period if that is fine enough.
fn readable(rate: Rate, written: Period) -> Rate {
    let periods = [written, Period::Span(MINUTE)].into_iter().filter(|it| it.length() <= rate.period.length());
    let mut rates = periods.map(|period| {
        let count = (u128::from(rate.count) * u128::from(period.length())).div_ceil(rate.period.length().into());
        Rate { count: count as u64, period }
    });
    rates.find(|rate| rate.count >= FINE_COUNT).unwrap_or(rate)
}
