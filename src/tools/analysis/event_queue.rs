//! Things that fall due on the log's clock.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use slab::Slab;

use crate::policy::Micros;

/// Items come out by time, and in the order of their adding where times are equal.
pub struct EventQueue<T> {
    order: BinaryHeap<Reverse<(Micros, u64, usize)>>,
    items: Slab<T>,
    added: u64,
}

impl<T> Default for EventQueue<T> {
    fn default() -> Self {
        Self { order: BinaryHeap::new(), items: Slab::new(), added: 0 }
    }
}

impl<T> EventQueue<T> {
    pub fn add(&mut self, time: Micros, item: T) {
        self.added += 1;
        self.order.push(Reverse((time, self.added, self.items.insert(item))));
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }

    pub fn next_time(&self) -> Option<Micros> {
        self.order.peek().map(|Reverse((time, ..))| *time)
    }

    pub fn take_due(&mut self, now: Micros) -> Option<(Micros, T)> {
        self.next_time().filter(|time| *time <= now)?;
        self.order.pop().map(|Reverse((time, _, slot))| (time, self.items.remove(slot)))
    }
}
