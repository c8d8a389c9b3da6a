//! The deadlines of a worker's connections. One coarse timer serves them all, so a connection needs no timer of its
//! own, and a drain can wake every connection.

use std::cell::{Cell, RefCell};
use std::task::{Context, Waker};

use slab::Slab;

use crate::policy::Micros;

#[derive(Default)]
pub struct ConnectionTimers(RefCell<Slab<Deadline>>);

struct Deadline {
    /// 0 once it has fired.
    due: Micros,
    waker: Option<Waker>,
}

/// One connection's entry. It must be given back with [`ConnectionTimers::leave`].
pub struct TimerSlot {
    index: usize,
    has_waker: Cell<bool>,
}

impl ConnectionTimers {
    pub fn join(&self) -> TimerSlot {
        TimerSlot {
            index: self.0.borrow_mut().insert(Deadline { due: Micros::MAX, waker: None }),
            has_waker: Cell::new(false),
        }
    }

    pub fn leave(&self, timer_slot: &TimerSlot) {
        self.0.borrow_mut().remove(timer_slot.index);
    }

    pub fn set(&self, timer_slot: &TimerSlot, due: Micros) {
        self.0.borrow_mut()[timer_slot.index].due = due;
    }

    /// True from the deadline, or from a call to [`Self::ring_all`], until a new deadline is set. A slot must always be
    /// polled by the same task.
    pub fn has_rung(&self, timer_slot: &TimerSlot, cx: &Context<'_>) -> bool {
        let entry = &mut self.0.borrow_mut()[timer_slot.index];
        if !timer_slot.has_waker.replace(true) {
            entry.waker = Some(cx.waker().clone());
        }
        entry.due == 0
    }

    pub fn ring_due(&self, now: Micros) {
        for (_, entry) in self.0.borrow_mut().iter_mut().filter(|(_, entry)| (1..=now).contains(&entry.due)) {
            entry.due = 0;
            entry.waker.iter().for_each(Waker::wake_by_ref);
        }
    }

    pub fn ring_all(&self) {
        self.ring_due(Micros::MAX);
    }
}
