//! The waiting room: strict priority between lanes, and the choice between oldest and newest first.
//!
//! A burst that will be served in full goes in order of arrival, so nobody waits long. Under overload some must lose,
//! and serving the newest keeps the winners' wait near zero instead of making everyone late.

use super::classifier::Flow;
use super::lane::{Lane, Order, Serial};
use crate::policy::{MILLISECOND, Micros};

/// A lane with nobody older than this is keeping up. Without the exception, a fixed set of clients that were once shed
/// would bury one another for ever.
const KEEPING_UP: Micros = 25 * MILLISECOND;

/// Sorts from most to least important.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    Critical,
    #[default]
    Normal,
    Low,
}

impl Priority {
    pub const ALL: [Self; 3] = [Self::Critical, Self::Normal, Self::Low];
}

/// Names one waiter. It goes stale, harmlessly, once that waiter is out of the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(super) priority: Priority,
    pub(super) serial: Serial,
}

#[derive(Debug)]
pub(super) struct Waiter<W> {
    pub waker: W,
    pub ticket: Ticket,
    pub flow: Flow,
    pub since: Micros,
    pub deadline: Micros,
}

#[derive(Debug)]
pub(super) struct Queue<W> {
    lanes: [Lane<Waiter<W>>; 3],
}

impl<W> Queue<W> {
    pub fn new() -> Self {
        Self { lanes: std::array::from_fn(|_| Lane::new()) }
    }

    pub fn len(&self) -> usize {
        self.lanes.iter().map(Lane::len).sum()
    }

    pub fn callers(&self) -> usize {
        self.lanes.iter().map(Lane::callers).sum()
    }

    pub fn waiters_of(&self, priority: Priority, caller: u64) -> usize {
        self.lanes[priority as usize].waiters_of(caller)
    }

    pub fn waiting(&self, priority: Priority) -> usize {
        self.lanes[priority as usize].len()
    }

    /// `cost` is how long the request is expected to hold its place.
    pub fn push(&mut self, waiter: Waiter<W>, cost: Micros) {
        let Ticket { priority, serial } = waiter.ticket;
        self.lanes[priority as usize].push(serial, waiter.flow.caller, cost, waiter);
    }

    /// The priority of the waiter that goes next.
    pub fn highest_priority(&self) -> Option<Priority> {
        Priority::ALL.into_iter().find(|priority| self.waiting(*priority) > 0)
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<Waiter<W>> {
        self.lanes[ticket.priority as usize].remove(ticket.serial)
    }

    pub fn pop(&mut self, now: Micros, overloaded: bool) -> Option<Waiter<W>> {
        self.lanes.iter_mut().find_map(|lane| {
            let behind = now.saturating_sub(lane.oldest()?.since) > KEEPING_UP;
            lane.pop(if overloaded && behind { Order::NewestFirst } else { Order::OldestFirst })
        })
    }

    pub fn least_deserving(&self) -> Option<Ticket> {
        Priority::ALL.into_iter().rev().find_map(|priority| {
            self.lanes[priority as usize].least_deserving().map(|serial| Ticket { priority, serial })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Priority::{Critical, Low, Normal};
    use super::*;

    fn queue_of(priorities: &[Priority]) -> Queue<usize> {
        let mut queue = Queue::new();
        for (waker, &priority) in priorities.iter().enumerate() {
            let ticket = Ticket { priority, serial: waker as Serial };
            queue.push(Waiter { waker, ticket, flow: Flow::default(), since: 0, deadline: Micros::MAX }, 1);
        }
        queue
    }

    #[test]
    fn newest_goes_first_only_in_an_overloaded_lane_that_is_behind() {
        let late = KEEPING_UP + 1;
        for (now, overloaded, first) in [(late, true, 1), (late, false, 0), (KEEPING_UP, true, 0)] {
            assert_eq!(queue_of(&[Normal, Normal]).pop(now, overloaded).unwrap().waker, first);
        }
    }

    #[test]
    fn critical_is_served_first_and_shed_last() {
        let mut queue = queue_of(&[Normal, Low, Critical]);
        let served: Vec<_> = std::iter::from_fn(|| queue.pop(0, false)).map(|waiter| waiter.waker).collect();
        assert_eq!(served, [2, 0, 1]);

        let mut queue = queue_of(&[Normal, Low, Critical]);
        let shed: Vec<_> = std::iter::from_fn(|| Some(queue.remove(queue.least_deserving()?)?.waker)).collect();
        assert_eq!(shed, [1, 0, 2]);
    }
}
