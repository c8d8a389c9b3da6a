//! The gateway's breakers, told of each logged answer at the time when it came.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::{Method, Uri};

use super::findings::{BreakerFindings, Opening, Time};
use crate::config::breakers as config;
use crate::http::routing::Request;
use crate::policy::Micros;
use crate::policy::breaker::{Settings, State};
use crate::tools::analysis::event_queue::EventQueue;
use crate::tools::analysis::input::Reply;
use crate::tools::analysis::rules::{Plan, Rules};
use crate::upstream::breaker::{Breaker, Circuit, Pass};

/// Later ones are counted, but not listed.
const MAX_OPENINGS: usize = 1000;

pub struct Circuits<'a> {
    watched: Vec<Watched>,
    of_route: Vec<Option<usize>>,
    findings: BTreeMap<&'a str, BreakerFindings>,
    in_flight: EventQueue<InFlight>,
}

struct Watched {
    breaker: Arc<Breaker>,
    circuit: Arc<Circuit>,
    /// From when it opens until it closes, through any failed probes.
    opening: Option<Opening>,
}

struct InFlight {
    circuit: usize,
    pass: Pass,
    /// The method and path.
    request: (Method, Uri),
    reply: Reply,
    latency: Micros,
}

impl<'a> Circuits<'a> {
    pub fn new(rules: &Rules<'a>) -> Self {
        let configs = &rules.config.circuit_breakers;
        let alone = |(name, config): (&'a String, &Arc<config::Breaker>)| {
            // `single_probe` needs a fleet to pick the gateway that probes, and a replay has none.
            let settings = Settings { single_probe: false, ..config.settings };
            (&**name, Arc::new(Breaker::new(name, &config::Breaker { settings, ..(**config).clone() }, None)))
        };
        let breakers: BTreeMap<&str, _> = configs.iter().map(alone).collect();
        let mut watched: Vec<Watched> = Vec::new();
        let watch = |plan: &Plan| {
            let planned = plan.main.breaker()?;
            let breaker = breakers[planned.name].clone();
            let circuit = breaker.circuit(&planned.circuit);
            watched.iter().position(|known| Arc::ptr_eq(&known.circuit, &circuit)).or_else(|| {
                watched.push(Watched { breaker, circuit, opening: None });
                Some(watched.len() - 1)
            })
        };
        let of_route = rules.routes.iter().map(watch).collect();
        let findings = breakers.keys().map(|name| (*name, BreakerFindings::default())).collect();
        Self { watched, of_route, findings, in_flight: EventQueue::default() }
    }

    /// Whether a request on `route` gets past its breaker at `now`.
    pub fn admit(
        &mut self,
        route: usize,
        request: &Request,
        now: Micros,
        answered: Micros,
        reply: Reply,
        latency: Micros,
    ) -> bool {
        let Some(circuit) = self.of_route[route] else { return true };
        let watched = &mut self.watched[circuit];
        let Ok(pass) = watched.circuit.admit(now, request.method.as_str(), request.target.path()) else {
            if let Some(opening) = &mut watched.opening {
                opening.refused += 1;
            }
            return false;
        };
        let in_flight =
            InFlight { circuit, pass, request: (request.method.clone(), request.target.clone()), reply, latency };
        if answered == now {
            self.settle(in_flight, now)
        } else {
            self.in_flight.add(answered, in_flight)
        };
        true
    }

    pub fn catch_up(&mut self, now: Micros) {
        while let Some((answered, in_flight)) = self.in_flight.take_due(now) {
            self.settle(in_flight, answered);
        }
    }

    fn settle(&mut self, InFlight { circuit, pass, request: (method, target), reply, latency }: InFlight, now: Micros) {
        let Watched { breaker, circuit, opening } = &mut self.watched[circuit];
        breaker.judge(pass, Some((method.as_str(), target.path())), &mut reply.answer(), latency, now);
        match (circuit.worst_state(now), &opening) {
            (State::Open, None) => {
                *opening = Some(Opening { guarded: circuit.guarded.clone(), from: Time(now), until: None, refused: 0 });
            }
            (State::Closed, Some(_)) => {
                let closed = opening.take().map(|opening| Opening { until: Some(Time(now)), ..opening });
                record(self.findings.get_mut(&*breaker.name), closed);
            }
            _ => {}
        }
    }

    pub fn finish(mut self) -> BTreeMap<String, BreakerFindings> {
        self.catch_up(Micros::MAX);
        for Watched { breaker, opening, .. } in self.watched {
            record(self.findings.get_mut(&*breaker.name), opening);
        }
        for findings in self.findings.values_mut() {
            findings.openings.sort_by_key(|opening| opening.from.0);
        }
        self.findings.into_iter().map(|(name, findings)| (name.to_owned(), findings)).collect()
    }
}

fn record(findings: Option<&mut BreakerFindings>, opening: Option<Opening>) {
    if let Some((findings, opening)) = findings.zip(opening) {
        findings.opened += 1;
        findings.refused += opening.refused;
        findings.openings.extend((findings.openings.len() < MAX_OPENINGS).then_some(opening));
    }
}
