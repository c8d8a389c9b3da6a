//! Plays a scenario against real gateways' policies, event by event. The same seed gives the same result.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;
use tidegate::policy::concurrency::{Admission, Arrival, Outcome, Pass, Ticket, Turn};
use tidegate::policy::endpoint::Endpoint;
use tidegate::policy::outlier::Ending;
use tidegate::policy::{MINUTE, Micros, SECOND};

use crate::gateway::{Gateway, Sent};
use crate::rate_limit::Limiter;
use crate::scenario::{Group, Phase, Scenario, Sickness, Style, Work, exponential};
use crate::tally::{Tallies, Tally};
use crate::upstream::Upstream;

const TIME_TO_FAIL: Micros = 200;
const TIMEOUT: Micros = MINUTE;
/// A client waits up to this many of its deadlines before it tries again.
const RETRY_PAUSE: f64 = 0.4;

struct Request {
    arrived: Micros,
    leaves: Micros,
    phase: usize,
    group: usize,
    gateway: usize,
    arrival: Arrival,
    /// 0 for a first try. Retries are not counted as offered, but their answers are counted as good.
    retry: u32,
    ticket: Option<Ticket>,
    sent: Option<Sent>,
    is_streaming: bool,
    /// The time from getting a worker to the first token, if it streams tokens.
    prefill: Option<Micros>,
    /// Its client has had an answer or a refusal, or has left.
    is_over: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    EnterPhase(usize),
    Arrive,
    StopWaiting(usize),
    Fail(usize),
    AnswerPoll(usize),
    FirstToken(usize),
    Leave(usize),
    Check(usize),
    TimeOut(usize),
    Retry(usize),
}

struct World<'a> {
    scenario: &'a Scenario,
    /// Apart from `work`, so that a seed offers the same traffic whatever the gateways decide.
    traffic: Rng,
    work: Rng,
    now: Micros,
    phase: usize,
    events: BinaryHeap<Reverse<(Micros, Event)>>,
    limiter: Option<Limiter>,
    gateways: Vec<Gateway>,
    servers: Vec<Upstream>,
    requests: Vec<Request>,
    tallies: Vec<Vec<Tally>>,
    first_tokens: Vec<Vec<Micros>>,
}

pub fn run(scenario: &Scenario, seed: u64) -> Tallies {
    let mut traffic = Rng::with_seed(seed);
    let mut world = World {
        scenario,
        work: traffic.fork(),
        traffic,
        now: 0,
        phase: 0,
        events: BinaryHeap::from([Reverse((0, Event::EnterPhase(0))), Reverse((0, Event::Arrive))]),
        limiter: scenario.rate_limit.map(Limiter::new),
        gateways: (0..scenario.gateways).map(|_| Gateway::new(scenario)).collect(),
        servers: scenario
            .weights
            .iter()
            .map(|_| Upstream::new(scenario.phases[0], scenario.processor_sharing))
            .collect(),
        requests: Vec::new(),
        tallies: vec![vec![Tally::default(); scenario.groups.len()]; scenario.phases.len()],
        first_tokens: vec![Vec::new(); scenario.phases.len()],
    };
    while world.step().is_some() {}
    for Gateway { gate, .. } in &world.gateways {
        assert_eq!(gate.in_flight(), 0, "a permit leaked");
        assert!(!gate.has_waiters(), "a waiter was forgotten");
    }
    Tallies { counts: world.tallies, first_tokens: world.first_tokens }
}

fn sickness(phase: &Phase, server: usize) -> Option<Sickness> {
    phase.sick.filter(|(count, _)| server < *count).map(|(_, sickness)| sickness)
}

impl World<'_> {
    fn step(&mut self) -> Option<()> {
        self.schedule_first_tokens();
        let finish =
            self.servers.iter().zip(0..).filter_map(|(server, index)| Some((server.next_finish()?, index))).min();
        let event = self.events.peek().map(|Reverse((at, _))| *at);
        self.now = finish.map(|(at, _)| at).into_iter().chain(event).min()?;
        for server in &mut self.servers {
            server.advance(self.now);
        }
        if let Some((_, server)) = finish.filter(|(at, _)| *at == self.now) {
            let id = self.servers[server].finish();
            self.end(id, Outcome::Answered);
            return Some(());
        }
        match self.events.pop()?.0.1 {
            Event::EnterPhase(index) => self.enter_phase(index),
            Event::Arrive => self.arrive(),
            Event::StopWaiting(id) => self.stop_waiting(id),
            Event::Fail(id) => self.end(id, Outcome::Excused),
            Event::AnswerPoll(id) => self.end(id, Outcome::Answered),
            Event::FirstToken(id) => self.first_token(id),
            Event::TimeOut(id) => self.end(id, Outcome::TimedOut),
            Event::Leave(id) => self.leave(id),
            Event::Check(id) => self.check(id),
            Event::Retry(id) => {
                let Request { group, arrival, gateway, retry, .. } = self.requests[id];
                self.offer(group, arrival, gateway, retry + 1);
            }
        }
        Some(())
    }

    fn schedule(&mut self, at: Micros, event: Event) {
        self.events.push(Reverse((at, event)));
    }

    fn schedule_first_tokens(&mut self) {
        for id in self.servers.iter_mut().flat_map(|server| server.started.drain(..)) {
            if let Some(prefill) = self.requests[id].prefill {
                self.events.push(Reverse((self.now + prefill, Event::FirstToken(id))));
            }
        }
    }

    fn first_token(&mut self, id: usize) {
        let Request { gateway, phase, arrived, sent: Some(ref sent), .. } = self.requests[id] else { return };
        self.first_tokens[phase].push(self.now - arrived);
        self.gateways[gateway].gate.start_output(self.now, sent.pass);
        self.take_turns(gateway);
    }

    fn enter_phase(&mut self, index: usize) {
        self.phase = index;
        let Some(&phase) = self.scenario.phases.get(index) else { return };
        for (number, (server, weight)) in self.servers.iter_mut().zip(&self.scenario.weights).enumerate() {
            let healthy = Phase { workers: phase.workers * weight, ..phase };
            server.enter(match sickness(&phase, number) {
                Some(Sickness::TimesSlower(times)) => {
                    Phase { service: (phase.service as f64 * times) as Micros, ..healthy }
                }
                Some(Sickness::OneWorker) => Phase { workers: 1, ..healthy },
                _ => healthy,
            });
        }
        self.schedule(self.now + phase.length, Event::EnterPhase(index + 1));
    }

    fn arrive(&mut self) {
        let Some(phase) = self.scenario.phases.get(self.phase) else { return };
        let gap = exponential(&mut self.traffic) * SECOND as f64 / phase.rate;
        self.schedule(self.now + gap.round() as Micros, Event::Arrive);

        let mut draw = self.traffic.f64();
        let drawn = self.scenario.groups.iter().position(|group| {
            draw -= group.share;
            draw < 0.0
        });
        let group = drawn.unwrap_or(0);
        let Group { priority, callers, path, first_phase, .. } = self.scenario.groups[group];
        let caller = ((group as u64) << 32) + self.traffic.u64(..callers);
        let gateway = self.traffic.usize(..self.gateways.len());
        let endpoint = if path.contains('*') {
            let name: String = (0..2).map(|_| self.traffic.lowercase()).collect();
            Endpoint::new(0, "GET", &path.replace('*', &name))
        } else {
            Endpoint::new(0, "GET", path)
        };
        if self.phase >= first_phase {
            self.offer(group, Arrival { priority, caller, endpoint }, gateway, 0);
        }
    }

    fn deadline(&self, group: usize) -> Micros {
        self.scenario.groups[group].deadline.unwrap_or(self.scenario.deadline)
    }

    fn offer(&mut self, group: usize, arrival: Arrival, gateway: usize, retry: u32) {
        let (id, arrived, phase) = (self.requests.len(), self.now, self.phase);
        if phase == self.scenario.phases.len() {
            return;
        }
        let leaves = arrived + self.scenario.groups[group].leaves_after.unwrap_or(self.deadline(group));
        let (ticket, sent, is_streaming, is_over) = (None, None, false, false);
        self.requests.push(Request {
            arrived,
            leaves,
            phase,
            group,
            gateway,
            arrival,
            retry,
            ticket,
            sent,
            is_streaming,
            prefill: None,
            is_over,
        });
        self.tallies[phase][group].offered += f64::from(retry == 0);
        if self.limiter.as_mut().is_some_and(|limiter| !limiter.admits(self.now)) {
            return self.shed(id);
        }
        match self.gateways[gateway].gate.arrive(self.now, arrival, || id) {
            Admission::Admitted(pass) => self.send(id, pass),
            Admission::Queued { ticket, deadline, displaced } => {
                self.requests[id].ticket = Some(ticket);
                self.schedule(deadline.min(leaves), Event::StopWaiting(id));
                if let Some(displaced) = displaced {
                    self.shed(displaced);
                }
            }
            Admission::Refused => self.shed(id),
        }
        self.take_turns(gateway);
    }

    fn stop_waiting(&mut self, id: usize) {
        let Request { gateway, ticket, .. } = self.requests[id];
        if self.gateways[gateway].gate.cancel(self.now, ticket.unwrap()).is_some() {
            self.shed(id);
        }
    }

    fn shed(&mut self, id: usize) {
        let request = &self.requests[id];
        self.tallies[request.phase][request.group].shed += f64::from(request.retry == 0);
        self.finish_for_client(id, false);
    }

    fn send(&mut self, id: usize, pass: Pass) {
        let (now, request) = (self.now, &mut self.requests[id]);
        let (group, phase) = (self.scenario.groups[request.group], self.scenario.phases[request.phase]);
        let gateway = &mut self.gateways[request.gateway];
        let mut sent = gateway.send(now, pass, request.arrival.endpoint, request.ticket.is_some());
        let (server, leaves, cost) = (sent.server, request.leaves, group.costs[request.phase.min(1)]);
        let sickness = sickness(&phase, server);
        request.is_streaming = match sickness {
            Some(Sickness::Hung) => false,
            Some(Sickness::HungAfterHead) => true,
            _ => matches!(group.style, Style::Stream | Style::Tokens(_) | Style::IdleStream),
        };
        if request.is_streaming {
            gateway.start_stream(now, &mut sent);
        }
        let next_check = sent.tried.map(|tried| tried.next_check(now));
        request.sent = Some(sent);
        if let Some(next_check) = next_check {
            self.schedule(next_check, Event::Check(id));
        }
        self.schedule(leaves + 1, Event::Leave(id));

        let failing = if let Some(Sickness::Failing(share)) = sickness { share } else { phase.failing };
        if self.work.f64() < failing {
            return self.schedule(now + TIME_TO_FAIL, Event::Fail(id));
        }
        match (sickness, group.style) {
            (Some(Sickness::Hung | Sickness::HungAfterHead), _) => self.schedule(now + TIMEOUT, Event::TimeOut(id)),
            (_, Style::IdleStream) => {}
            (_, Style::LongPoll(mean)) => {
                let length = mean as f64 * Work::Even.draw(&mut self.work);
                self.schedule(now + length as Micros, Event::AnswerPoll(id));
            }
            (_, Style::Tokens(mean)) => {
                let prefill = mean as f64 * self.scenario.work.draw(&mut self.work);
                self.requests[id].prefill = Some(prefill as Micros);
                let output = cost * self.scenario.work.draw(&mut self.work);
                self.servers[server].submit(id, prefill / phase.service as f64 + output);
            }
            _ => self.servers[server].submit(id, cost * self.scenario.work.draw(&mut self.work)),
        }
    }

    fn check(&mut self, id: usize) {
        let request = &mut self.requests[id];
        let (gateway, Some(sent)) = (request.gateway, &mut request.sent) else { return };
        self.gateways[gateway].check(self.now, sent);
        let next_check = sent.tried.unwrap().next_check(self.now);
        self.schedule(next_check, Event::Check(id));
        self.take_turns(gateway);
    }

    fn leave(&mut self, id: usize) {
        let Request { gateway, is_streaming, sent: Some(ref sent), .. } = self.requests[id] else { return };
        self.gateways[gateway].leave(self.now, sent);
        if is_streaming {
            return self.end(id, Outcome::Cancelled);
        }
        self.finish_for_client(id, false);
        self.take_turns(gateway);
    }

    fn end(&mut self, id: usize, outcome: Outcome) {
        let request = &mut self.requests[id];
        let Some(sent) = request.sent.take() else { return };
        let Request { gateway, group, arrived, leaves, .. } = *request;
        let ending = match outcome {
            Outcome::Answered if self.now > leaves => Ending::AnsweredTooLate,
            Outcome::Answered => Ending::Answered,
            Outcome::Cancelled => Ending::Cancelled,
            Outcome::TimedOut | Outcome::Excused => Ending::Failed,
        };
        let is_in_time = ending == Ending::Answered && self.now - arrived <= self.deadline(group);
        let is_good =
            is_in_time || (self.scenario.groups[group].style == Style::IdleStream && ending == Ending::Cancelled);
        if let Some(limiter) = &mut self.limiter {
            limiter.answer(is_good, outcome == Outcome::Excused);
        }
        self.gateways[gateway].end(self.now, sent, outcome, ending);
        self.finish_for_client(id, is_good);
        self.take_turns(gateway);
    }

    fn finish_for_client(&mut self, id: usize, is_good: bool) {
        if std::mem::replace(&mut self.requests[id].is_over, true) {
            return;
        }
        let Request { phase, group, retry, .. } = self.requests[id];
        self.tallies[phase][group].good += f64::from(is_good);
        if !is_good && retry < self.scenario.groups[group].retries {
            let pause = RETRY_PAUSE * self.deadline(group) as f64 * self.work.f64();
            self.schedule(self.now + pause as Micros, Event::Retry(id));
        }
    }

    fn take_turns(&mut self, gateway: usize) {
        while let Some(turn) = self.gateways[gateway].gate.next_turn(self.now) {
            match turn {
                Turn::Admitted(id, pass) => self.send(id, pass),
                Turn::Expired(id) => self.shed(id),
            }
        }
    }
}
