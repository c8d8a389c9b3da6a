//! A limit on the requests in flight to an upstream or on a route. Permits and measurements outlive reloads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::sync::oneshot;

use crate::base::clock;
use crate::config::concurrency::PRIORITIES;
use crate::policy::concurrency::{
    self as policy, Admission, Arrival, Gate, Outcome, Priority, Restraint, Settings, Ticket, Turn,
};
use crate::policy::{MILLISECOND, Micros};
use crate::telemetry::metrics::METRICS;
use crate::telemetry::shedding::Shedding;

const RESTRAINT_INTERVAL: Micros = 50 * MILLISECOND;
/// Time alone can make room, so a waiter has the gate look again this often.
const REVIEW_INTERVAL: Micros = 250 * MILLISECOND;

pub struct Bulkhead {
    /// `upstream` or `route`.
    pub scope: &'static str,
    pub name: String,
    pub shedding: Shedding,
    restraint_reported_at: AtomicU64,
    /// A waiter whose sender is dropped has been shed.
    gate: Mutex<Gate<oneshot::Sender<policy::Pass>>>,
}

pub enum Entry {
    Admitted(Permit),
    Waiting(Waiting),
    Shed,
}

pub struct Standing {
    pub limit: u32,
    pub in_flight: u32,
    pub waiting: [usize; PRIORITIES.len()],
}

impl Bulkhead {
    pub fn new(scope: &'static str, name: &str, settings: Settings, previous: Option<&Arc<Self>>) -> Arc<Self> {
        if let Some(kept) = previous {
            kept.change(|gate| gate.reconfigure(settings));
            return kept.clone();
        }
        let shed: [IntCounter; 3] =
            PRIORITIES.map(|(priority, _)| METRICS.shed.with_label_values(&[scope, name, priority]));
        let shedding = Shedding::new(format!("{scope} {name}"), shed);
        Arc::new(Self {
            scope,
            name: name.to_owned(),
            shedding,
            restraint_reported_at: 0.into(),
            gate: Mutex::new(Gate::new(settings)),
        })
    }

    pub fn enter(self: &Arc<Self>, now: Micros, arrival: Arrival) -> Entry {
        let (mut turn, priority) = (None, arrival.priority);
        let admission = self.change(|gate| {
            gate.arrive(now, arrival, || {
                let (sender, receiver) = oneshot::channel();
                turn = Some(receiver);
                sender
            })
        });
        match (admission, turn) {
            (Admission::Admitted(pass), _) => Entry::Admitted(Permit { bulkhead: self.clone(), pass }),
            (Admission::Queued { ticket, deadline, .. }, Some(turn)) => {
                Entry::Waiting(Waiting { bulkhead: self.clone(), ticket, deadline, priority, turn, is_admitted: false })
            }
            _ => {
                self.shedding.note(priority, now);
                Entry::Shed
            }
        }
    }

    /// Why a request that was not admitted at once is held back while others pass. To keep the cost of naming the cause
    /// low, this answers only now and then.
    pub fn restraint_to_report(&self, now: Micros, arrival: Arrival) -> Option<Restraint> {
        if now < self.restraint_reported_at.load(Relaxed) + RESTRAINT_INTERVAL {
            return None;
        }
        let restraint = self.gate.lock().restraint(arrival)?;
        self.restraint_reported_at.store(now, Relaxed);
        Some(restraint)
    }

    pub fn standing(&self) -> Standing {
        let gate = self.gate.lock();
        Standing {
            limit: gate.limit(),
            in_flight: gate.in_flight(),
            waiting: Priority::ALL.map(|priority| gate.waiting(priority)),
        }
    }

    /// Any change may make room, which waiters get at once.
    fn change<T>(&self, change: impl FnOnce(&mut Gate<oneshot::Sender<policy::Pass>>) -> T) -> T {
        let mut gate = self.gate.lock();
        let result = change(&mut gate);
        while gate.has_waiters()
            && let Some(turn) = gate.next_turn(clock::now())
        {
            if let Turn::Admitted(waiter, pass) = turn
                && let Err(unwanted) = waiter.send(pass)
            {
                gate.release(unwanted);
            }
        }
        result
    }
}

/// A place in the queue, which is given up on drop.
pub struct Waiting {
    bulkhead: Arc<Bulkhead>,
    ticket: Ticket,
    deadline: Micros,
    priority: Priority,
    turn: oneshot::Receiver<policy::Pass>,
    is_admitted: bool,
}

impl Waiting {
    /// `None` if the request is shed.
    pub async fn turn(mut self) -> Option<Permit> {
        let pass = loop {
            let time_left = self.deadline.checked_sub(clock::now())?;
            match clock::within(time_left.min(REVIEW_INTERVAL), &mut self.turn).await {
                Some(turn) => break turn.ok()?,
                None => self.bulkhead.change(|_| {}),
            }
        };
        self.is_admitted = true;
        Some(Permit { bulkhead: self.bulkhead.clone(), pass })
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if !self.is_admitted {
            let now = clock::now();
            self.bulkhead.shedding.note(self.priority, now);
            self.bulkhead.change(|gate| {
                gate.cancel(now, self.ticket);
                if let Ok(late) = self.turn.try_recv() {
                    gate.release(late);
                }
            });
        }
    }
}

/// One request's place. It is given back on drop.
pub struct Permit {
    bulkhead: Arc<Bulkhead>,
    pass: policy::Pass,
}

impl Permit {
    /// Only the first call counts.
    pub fn answer(&self, now: Micros, outcome: Outcome) {
        self.bulkhead.change(|gate| gate.answer(now, self.pass, outcome));
    }

    pub fn start_stream(&self) {
        self.bulkhead.change(|gate| gate.start_stream(self.pass));
    }

    pub fn start_output(&self, now: Micros) {
        self.bulkhead.change(|gate| gate.start_output(now, self.pass));
    }

    pub fn leave(&self, now: Micros) {
        self.bulkhead.change(|gate| gate.leave(now, self.pass));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.bulkhead.change(|gate| gate.release(self.pass));
    }
}
