//! Joins limits to queues, and keeps the count of permits.
//!
//! Nobody is admitted ahead of a waiter of their class, or after their deadline. Every queued waker comes out exactly
//! once.

mod classes;
mod streams;

use super::class::Class;
use super::classifier::{CLASSES, Classifier, Flow, Prediction};
use super::controller::Demand;
use super::places::Places;
use super::queue::{Priority, Ticket, Waiter};
use super::round::Sample;
use super::settings::{Limit, Settings};
use super::slots::Slots;
use crate::policy::endpoint::Endpoint;
use crate::policy::{MILLISECOND, Micros};

/// For how many times `max_wait` a lost request marks its class as overloaded.
const OVERLOAD_MEMORY: u64 = 10;
/// A caller with fewer waiters than this is not named as the cause of a queue.
const BUSY_CALLER: usize = 4;
/// A fixed limit is there to keep a slow dependency from holding requests up.
const LONGEST_AT_A_BULKHEAD: Micros = 250 * MILLISECOND;
const SHORTEST_AT_A_THROTTLE: Micros = 2_000 * MILLISECOND;

#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    pub priority: Priority,
    /// Requests with the same value share one turn in the queue.
    pub caller: u64,
    pub endpoint: Endpoint,
}

/// One permit. It goes to [`Gate::release`] exactly once, and to no other call after that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pass(usize);

#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Admission<W> {
    Admitted(Pass),
    /// `displaced` lost its place in a full queue to this request, and must be told that it is shed.
    Queued {
        ticket: Ticket,
        deadline: Micros,
        displaced: Option<W>,
    },
    Refused,
}

/// How a wait ends, unless it is cancelled or displaced.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Turn<W> {
    Admitted(W, Pass),
    Expired(W),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The upstream has done real work.
    Answered,
    /// No answer came in time, so the true latency is at least this long.
    TimedOut,
    /// The client left and the upstream was told to stop, so the true latency is at least this long.
    Cancelled,
    /// A failure, a slow client or a sick server: how long it took says nothing about the service.
    Excused,
}

/// Why some requests are held back while others pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restraint {
    /// The requests whose paths start with the same `segments` segments are slow.
    SlowEndpoint { segments: usize },
    /// The caller's requests are slower than other callers' requests to the same endpoint.
    CostlyCaller,
    /// Most of the queue is this caller's, and other callers are served first.
    BusyCaller,
}

#[derive(Debug)]
pub struct Gate<W> {
    settings: Settings,
    classes: [Class<W>; CLASSES],
    classifier: Classifier,
    places: Places,
    slots: Slots,
    waiters: usize,
    next_serial: u64,
}

impl<W> Gate<W> {
    pub fn new(settings: Settings) -> Self {
        let mut gate = Self {
            settings,
            classes: std::array::from_fn(Class::new),
            classifier: Classifier::default(),
            places: Places::default(),
            slots: Slots::default(),
            waiters: 0,
            next_serial: 0,
        };
        gate.reconfigure(settings);
        gate
    }

    /// Keeps permits, measurements, and waiters with their deadlines, even where they exceed the new settings.
    pub fn reconfigure(&mut self, settings: Settings) {
        self.settings = settings;
        if let Limit::Adaptive { min, max } = settings.limit {
            for class in &mut self.classes {
                class.controller.set_bounds(min, max);
            }
        }
    }

    /// `waker` is called only if the request may have to wait.
    pub fn arrive(&mut self, now: Micros, arrival: Arrival, waker: impl FnOnce() -> W) -> Admission<W> {
        let Arrival { priority, caller, endpoint } = arrival;
        let flow = Flow { endpoint, caller };
        self.classifier.note_request(&flow);
        self.review(now);
        let prediction = self.predict(&flow);
        let index = prediction.class;
        self.classes[index].controller.note_arrival(now);
        self.classes[index].last_arrivals[priority as usize] = now;
        let is_next = self.classes[index].queue.len() == 0
            && self.has_room(now, index, priority)
            && !(self.slots.counts(endpoint) && self.are_slots_full());
        if is_next || self.may_test_a_silent_class(now, index, &flow) {
            return Admission::Admitted(self.admit(now, flow, prediction));
        }
        // Until the controller has found a queue in the upstream, the upstream may only have become slower.
        let oldest = self.places.oldest_first(index).next().filter(|_| self.classes[index].is_calm());
        let max_wait = self.max_wait_in(index, oldest.map_or(0, |(_, oldest)| now.saturating_sub(oldest.admitted_at)));
        if max_wait == 0 || self.settings.max_waiters == 0 {
            self.note_shed(now, index);
            return Admission::Refused;
        }
        let (ticket, deadline) = (Ticket { priority, serial: self.next_serial }, now.saturating_add(max_wait));
        self.next_serial += 1;
        self.enqueue(Waiter { waker: waker(), ticket, flow, since: now, deadline }, prediction);
        let loser = if self.waiters > self.settings.max_waiters { self.least_deserving() } else { None };
        let displaced = loser.and_then(|loser| self.cancel(now, loser));
        if loser == Some(ticket) { Admission::Refused } else { Admission::Queued { ticket, deadline, displaced } }
    }

    /// Ends a wait because the client left or the deadline came. `None` means that the waker was already handed out,
    /// perhaps with a pass that still has to be released.
    pub fn cancel(&mut self, now: Micros, ticket: Ticket) -> Option<W> {
        let (index, waiter) =
            (0..CLASSES).find_map(|index| Some((index, self.classes[index].queue.remove(ticket)?)))?;
        self.waiters -= 1;
        self.note_shed(now, index);
        Some(waiter.waker)
    }

    /// Reports how the upstream's work ended. Only the first call counts. Call it even if the client left, since the
    /// upstream did the work all the same.
    pub fn answer(&mut self, now: Micros, pass: Pass, outcome: Outcome) {
        let place = self.places.get(pass.0);
        let Some(counted_in) = place.class else { return };
        let (latency, load) = (now.saturating_sub(place.admitted_at), place.load);
        let client_left = place.client_left || outcome == Outcome::Cancelled;
        // Idle streams end only when their clients leave.
        let says_nothing = outcome == Outcome::Excused || (outcome == Outcome::Cancelled && place.is_unknown);
        if let Some(since) = place.output_since {
            self.slots.note_end(now.saturating_sub(since));
        }
        self.places.stop_counting(pass.0);
        if says_nothing {
            return;
        }
        if outcome == Outcome::Answered && !client_left {
            self.classes[counted_in].given_up = 0;
        }
        let Some(index) = self.classify(now, pass.0, counted_in, outcome) else { return };
        let is_throttling = self.classes[index + 1..].iter().any(|slower| slower.throttle.cap().is_some());
        let may_be_crowded_out = is_throttling && self.may_be_crowded_out(now, index, latency);
        let class = &mut self.classes[index];
        class.patience.record(latency);
        if outcome == Outcome::Answered {
            class.gauge.record(now, latency, self.places.in_class(index), is_throttling, may_be_crowded_out);
        }
        // A throttled class shares its workers with a quicker one, whose latency is the better guide.
        if index == counted_in && self.is_adaptive() && !self.classes[index].throttle.is_active() {
            let sample = Sample { latency, load, client_left, timed_out: outcome == Outcome::TimedOut };
            let class = &mut self.classes[index];
            let demand = Demand { unanswered: self.places.in_class(index), queued: class.queue.len() > 0 };
            class.controller.record(now, sample, demand);
        }
        if client_left {
            self.note_overload(now, index);
        }
    }

    /// Gives the permit back. A pass that was never answered teaches nothing.
    pub fn release(&mut self, pass: Pass) {
        self.places.remove(pass.0);
    }

    /// The next waiter to wake. Any other call may have made room, and so may the passing of time. Call this after each
    /// until it gives `None`.
    pub fn next_turn(&mut self, now: Micros) -> Option<Turn<W>> {
        if self.waiters == 0 {
            return None;
        }
        self.review(now);
        loop {
            let may_go = |index: &usize| {
                let class = &self.classes[*index];
                class.queue.highest_priority().is_some_and(|priority| self.has_room(now, *index, priority))
                    && !(now < class.streams_wait_until && self.are_slots_full())
            };
            let index =
                (0..CLASSES).filter(may_go).min_by_key(|index| self.classes[*index].queue.highest_priority())?;
            let class = &mut self.classes[index];
            let waiter = class.queue.pop(now, now < class.overloaded_until)?;
            self.waiters -= 1;
            if now >= waiter.deadline {
                self.note_shed(now, index);
                return Some(Turn::Expired(waiter.waker));
            }
            // Its endpoint may have changed class while it waited.
            let prediction = self.predict(&waiter.flow);
            if prediction.class == index {
                return Some(Turn::Admitted(waiter.waker, self.admit(now, waiter.flow, prediction)));
            }
            self.enqueue(waiter, prediction);
        }
    }

    /// The number of permits now. Slower classes and finished work come on top of the quickest class's limit.
    pub fn limit(&self) -> u32 {
        match self.settings.limit {
            Limit::Fixed(limit) => limit,
            Limit::Adaptive { max, .. } => {
                let others = self.places.len() - self.places.in_class(0);
                let by_slots =
                    self.cap_and_streams().map(|(cap, streams)| cap.saturating_add(self.places.len() - streams));
                self.limit_of(0).saturating_add(others).min(by_slots.unwrap_or(max)).min(max)
            }
        }
    }

    pub fn in_flight(&self) -> u32 {
        self.places.len()
    }

    pub fn has_waiters(&self) -> bool {
        self.waiters > 0
    }

    pub fn waiting(&self, priority: Priority) -> usize {
        self.classes.iter().map(|class| class.queue.waiting(priority)).sum()
    }

    /// How long a quick request that arrives now may wait.
    pub fn max_wait(&self) -> Micros {
        self.max_wait_in(0, 0)
    }

    /// Whether requests like this one are being held back for the sake of others.
    pub fn restraint(&self, arrival: Arrival) -> Option<Restraint> {
        let flow = Flow { endpoint: arrival.endpoint, caller: arrival.caller };
        let Prediction { class: index, level, .. } = self.predict(&flow);
        let class = &self.classes[index];
        if class.throttle.cap().is_some_and(|cap| self.places.in_class(index) >= cap) {
            let is_callers_own = level == flow.endpoint.levels().len();
            let segments = flow.endpoint.segments_at(level);
            return Some(if is_callers_own { Restraint::CostlyCaller } else { Restraint::SlowEndpoint { segments } });
        }
        let own_waiters = class.queue.waiters_of(arrival.priority, arrival.caller);
        let has_most = own_waiters >= BUSY_CALLER && 3 * own_waiters > 2 * class.queue.len();
        (has_most && self.places.callers(index) > 1).then_some(Restraint::BusyCaller)
    }

    fn max_wait_in(&self, index: usize, least_latency: Micros) -> Micros {
        let usual = match self.settings.limit {
            Limit::Fixed(_) => self.classes[0].patience.max_wait(0).min(LONGEST_AT_A_BULKHEAD),
            // Waiting for an answer that will come too late only delays the fallback.
            Limit::Adaptive { .. } if self.classes[index].is_futile() => self.classes[0].patience.max_wait(0),
            // A throttle is often lifted within a moment, and that must cost no request.
            Limit::Adaptive { .. } if self.classes[index].throttle.cap().is_some() => {
                self.classes[index].patience.max_wait(least_latency).max(SHORTEST_AT_A_THROTTLE)
            }
            Limit::Adaptive { .. } => self.classes[index].patience.max_wait(least_latency),
        };
        self.settings.max_wait.unwrap_or(usual)
    }

    /// Stragglers may be long polls, so they come on top of the limit while all is well.
    fn limit_of(&self, index: usize) -> u32 {
        let class = &self.classes[index];
        let is_well = class.is_calm() && !class.gauge.is_unusually_slow();
        class.controller.limit().saturating_add(if is_well { self.places.stragglers(index) } else { 0 })
    }

    fn is_adaptive(&self) -> bool {
        matches!(self.settings.limit, Limit::Adaptive { .. })
    }

    fn has_room(&self, now: Micros, index: usize, priority: Priority) -> bool {
        match self.settings.limit {
            Limit::Fixed(limit) => self.places.len() < limit,
            Limit::Adaptive { max, .. } => {
                self.places.len() < max
                    && self.places.in_class(index) < self.limit_of(index)
                    && !self.is_throttled(now, index, priority)
            }
        }
    }

    fn admit(&mut self, now: Micros, flow: Flow, prediction: Prediction) -> Pass {
        self.classes[prediction.class].last_admission = now;
        let stream_load = self.stream_load(flow.endpoint);
        Pass(self.places.insert(now, flow, prediction.class, prediction.cost.is_none(), stream_load))
    }

    fn enqueue(&mut self, waiter: Waiter<W>, prediction: Prediction) {
        let class = &mut self.classes[prediction.class];
        let cost = prediction.cost.unwrap_or_else(|| class.gauge.current() as Micros);
        if self.slots.counts(waiter.flow.endpoint) {
            class.streams_wait_until = class.streams_wait_until.max(waiter.deadline);
        }
        class.queue.push(waiter, cost);
        self.waiters += 1;
    }

    /// The lowest priority loses, and within it the class with the most waiters.
    fn least_deserving(&self) -> Option<Ticket> {
        let losers = self.classes.iter().filter_map(|class| Some((class.queue.least_deserving()?, class.queue.len())));
        losers.max_by_key(|(ticket, waiters)| (ticket.priority, *waiters)).map(|(ticket, _)| ticket)
    }

    fn note_shed(&mut self, now: Micros, index: usize) {
        self.slots.note_shed();
        // What the throttle holds back says nothing about the class's own limit.
        if self.classes[index].throttle.cap().is_none() {
            self.classes[index].controller.note_shed();
            self.classes[index].distressed_until = now.saturating_add(self.max_wait_in(index, 0));
        }
        self.note_overload(now, index);
    }

    fn note_overload(&mut self, now: Micros, index: usize) {
        let memory = self.max_wait_in(index, 0).saturating_mul(OVERLOAD_MEMORY);
        self.classes[index].overloaded_until = now.saturating_add(memory);
    }
}

#[cfg(test)]
mod tests;
