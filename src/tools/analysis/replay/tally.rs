//! Counts what became of the requests, by route, limit, caller and time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::findings::{BreakerFindings, Caller, Findings, LimitFindings, RouteFindings, Step, Time};
use crate::features::rate_limit::{Charge, Decision};
use crate::policy::{MILLISECOND, Micros, SECOND};
use crate::tools::analysis::input::Reading;
use crate::tools::analysis::rules::Rules;
use crate::tools::analysis::timeline::Timeline;

const MAX_STEPS: usize = 360;
const TOP_CALLERS: usize = 10;
/// For each limit. Further callers count in its totals, but cannot be listed.
const MAX_CALLERS: usize = 1_000_000;
/// The timeline's count after those of the fates.
const DELAYED: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Admitted,
    Refused,
    BreakerOpen,
    Unrouted,
}

pub struct Tally {
    pub limits: Vec<LimitTally>,
    routes: Vec<[u64; 4]>,
    timeline: Timeline<5>,
    span: Option<(Micros, Micros)>,
}

#[derive(Default)]
pub struct LimitTally {
    pub is_logged: bool,
    totals: LimitFindings,
    callers: foldhash::HashMap<u64, Caller>,
}

impl LimitTally {
    pub fn count(&mut self, charge: &Charge, is_admitted: bool, is_logged: bool, name: impl FnOnce() -> String) {
        self.is_logged |= is_logged;
        self.totals.requests += 1;
        let (total, delayed) = match charge.decision() {
            Decision::Refused => (&mut self.totals.refused, false),
            Decision::ShadowRefused => (&mut self.totals.shadow_refused, false),
            Decision::Delayed if is_admitted => (&mut self.totals.delayed, true),
            Decision::Delayed | Decision::Allowed => return,
        };
        *total += 1;
        if delayed {
            self.totals.longest_wait_ms = self.totals.longest_wait_ms.max(charge.verdict.wait.div_ceil(MILLISECOND));
        }
        if self.callers.len() < MAX_CALLERS || self.callers.contains_key(&charge.key.0) {
            let caller =
                self.callers.entry(charge.key.0).or_insert_with(|| Caller { key: name(), refused: 0, delayed: 0 });
            *(if delayed { &mut caller.delayed } else { &mut caller.refused }) += 1;
        }
    }

    fn into_findings(self) -> LimitFindings {
        let mut top_keys: Vec<Caller> = self.callers.into_values().collect();
        let keys_refused = top_keys.iter().filter(|caller| caller.refused > 0).count() as u64;
        let rank = |caller: &Caller| Reverse((caller.refused, caller.delayed));
        top_keys.sort_unstable_by(|a, b| (rank(a), &a.key).cmp(&(rank(b), &b.key)));
        top_keys.truncate(TOP_CALLERS);
        LimitFindings { keys_refused, top_keys, ..self.totals }
    }
}

impl Tally {
    pub fn new(rules: &Rules) -> Self {
        Self {
            limits: rules.limits.0.iter().map(|_| LimitTally::default()).collect(),
            routes: vec![[0; 4]; rules.routes.len()],
            timeline: Timeline::new(MAX_STEPS),
            span: None,
        }
    }

    pub fn count(&mut self, time: Micros, route: Option<usize>, fate: Fate) {
        self.span.get_or_insert((time, time)).1 = time;
        self.timeline.at(time)[fate as usize] += 1;
        if let Some(route) = route {
            self.routes[route][fate as usize] += 1;
        }
    }

    pub fn count_delay(&mut self, time: Micros) {
        self.timeline.at(time)[DELAYED] += 1;
    }

    pub fn into_findings(
        self,
        rules: &Rules,
        circuit_breakers: BTreeMap<String, BreakerFindings>,
        reading: &Reading,
        notes: Vec<String>,
    ) -> Findings {
        let step = |(time, &[admitted, refused, breaker_open, unrouted, delayed]): (Micros, &[u64; 5])| Step {
            time: Time(time),
            admitted,
            delayed,
            refused,
            breaker_open,
            unrouted,
        };
        let route = |counts: [u64; 4]| RouteFindings {
            requests: counts.iter().sum(),
            refused: counts[Fate::Refused as usize],
            breaker_open: counts[Fate::BreakerOpen as usize],
        };
        let timeline: Vec<Step> = self.timeline.times().zip(&self.timeline.counts).map(step).collect();
        let sum = |of: fn(&Step) -> u64| timeline.iter().map(of).sum();
        let (from, until) = self.span.unwrap_or_default();
        Findings {
            requests: sum(Step::requests),
            admitted: sum(|step| step.admitted),
            refused: sum(|step| step.refused),
            breaker_open: sum(|step| step.breaker_open),
            unrouted: sum(|step| step.unrouted),
            delayed: sum(|step| step.delayed),
            skipped_lines: reading.skipped.count,
            late_lines: reading.late_lines,
            from: Time(from),
            until: Time(until),
            limits: rules
                .config
                .rate_limits
                .keys()
                .cloned()
                .zip(self.limits.into_iter().map(LimitTally::into_findings))
                .collect(),
            circuit_breakers,
            routes: rules.config.routes.keys().cloned().zip(self.routes.into_iter().map(route)).collect(),
            notes,
            step_seconds: self.timeline.step / SECOND,
            timeline,
            against: None,
        }
    }
}
