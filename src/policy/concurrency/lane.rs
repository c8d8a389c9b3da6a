//! The waiters of one priority, shared among callers by the time that their requests take.
//!
//! This is start-time fair queueing. Each request that is served puts its caller's next turn back by the request's cost,
//! on a virtual clock. So neither more requests nor costlier ones buy a larger share.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::policy::Micros;

/// Numbers waiters in order of arrival, and is never reused.
pub(super) type Serial = u64;
type Caller = u64;
type VirtualTime = u64;

/// The virtual clock runs as if at most this many callers shared it. A caller with a smaller share is always due.
const MOST_SHARES: u64 = 64;
/// Callers with no waiter whose next turn is remembered.
const MOST_REMEMBERED: usize = 1_024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    OldestFirst,
    NewestFirst,
}

/// One caller's place in the lane.
#[derive(Debug)]
struct Line {
    next_turn: VirtualTime,
    serials: BTreeSet<Serial>,
}

#[derive(Debug)]
pub(super) struct Lane<T> {
    waiters: BTreeMap<Serial, (Caller, Micros, T)>,
    lines: BTreeMap<Caller, Line>,
    /// The lines whose turn has come, each under its newest waiter.
    due: BTreeMap<Serial, Caller>,
    /// The other lines, by their next turn.
    not_due: BTreeSet<(VirtualTime, Caller)>,
    /// Each line's oldest waiter, longest line first.
    by_length: BTreeSet<(Reverse<usize>, Serial)>,
    /// Without this, a caller that sends costly requests one at a time would never pay for them.
    remembered: BTreeMap<Caller, VirtualTime>,
    clock: VirtualTime,
}

impl<T> Lane<T> {
    pub fn new() -> Self {
        Self {
            waiters: BTreeMap::new(),
            lines: BTreeMap::new(),
            due: BTreeMap::new(),
            not_due: BTreeSet::new(),
            by_length: BTreeSet::new(),
            remembered: BTreeMap::new(),
            clock: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn callers(&self) -> usize {
        self.lines.len()
    }

    pub fn waiters_of(&self, caller: Caller) -> usize {
        self.lines.get(&caller).map_or(0, |line| line.serials.len())
    }

    pub fn oldest(&self) -> Option<&T> {
        self.waiters.first_key_value().map(|(_, (_, _, waiter))| waiter)
    }

    pub fn push(&mut self, serial: Serial, caller: Caller, cost: Micros, waiter: T) {
        self.waiters.insert(serial, (caller, cost, waiter));
        self.edit_line(caller, |line| {
            line.serials.insert(serial);
        });
    }

    pub fn remove(&mut self, serial: Serial) -> Option<T> {
        let (caller, _, waiter) = self.waiters.remove(&serial)?;
        self.edit_line(caller, |line| {
            line.serials.remove(&serial);
        });
        Some(waiter)
    }

    /// Takes the waiter whose turn it is. `order` also chooses among the callers that are due, or a crowd of one-off
    /// callers would always be served oldest first.
    pub fn pop(&mut self, order: Order) -> Option<T> {
        if self.due.is_empty() {
            self.advance_clock(self.not_due.first()?.0);
        }
        let serial = match order {
            Order::OldestFirst => *self.lines.get(self.due.first_key_value()?.1)?.serials.first()?,
            Order::NewestFirst => *self.due.last_key_value()?.0,
        };
        let (caller, cost, waiter) = self.waiters.remove(&serial)?;
        let clock = self.clock;
        self.edit_line(caller, |line| {
            line.serials.remove(&serial);
            line.next_turn = clock + cost.max(1);
        });
        self.advance_clock(clock + cost / MOST_SHARES);
        Some(waiter)
    }

    /// The oldest waiter of the caller with the most waiters.
    pub fn least_deserving(&self) -> Option<Serial> {
        self.by_length.first().map(|&(_, serial)| serial)
    }

    fn advance_clock(&mut self, time: VirtualTime) {
        self.clock = time;
        while let Some(&(next_turn, caller)) = self.not_due.first()
            && next_turn <= time
        {
            self.edit_line(caller, |_| {});
        }
    }

    /// The only way a line changes, which keeps the indexes true.
    fn edit_line(&mut self, caller: Caller, edit: impl FnOnce(&mut Line)) {
        let new_line = || Line { next_turn: self.remembered.remove(&caller).unwrap_or(0), serials: BTreeSet::new() };
        let line = self.lines.entry(caller).or_insert_with(new_line);
        if let Some((&oldest, newest)) = line.serials.first().zip(line.serials.last()) {
            self.due.remove(newest);
            self.not_due.remove(&(line.next_turn, caller));
            self.by_length.remove(&(Reverse(line.serials.len()), oldest));
        }
        edit(line);
        let next_turn = line.next_turn;
        let Some((&oldest, &newest)) = line.serials.first().zip(line.serials.last()) else {
            self.lines.remove(&caller);
            return self.remember(caller, next_turn);
        };
        self.by_length.insert((Reverse(line.serials.len()), oldest));
        if next_turn <= self.clock {
            self.due.insert(newest, caller);
        } else {
            self.not_due.insert((next_turn, caller));
        }
    }

    fn remember(&mut self, caller: Caller, next_turn: VirtualTime) {
        if self.remembered.len() >= MOST_REMEMBERED {
            self.remembered.retain(|_, next_turn| *next_turn > self.clock);
        }
        if self.remembered.len() >= MOST_REMEMBERED {
            self.remembered.clear();
        }
        if next_turn > self.clock {
            self.remembered.insert(caller, next_turn);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;

    use super::*;

    fn lane_of(callers: &[Caller]) -> Lane<Serial> {
        let mut lane = Lane::new();
        for (serial, &caller) in (0..).zip(callers) {
            lane.push(serial, caller, 1, serial);
        }
        lane
    }

    fn drain(mut lane: Lane<Serial>, order: Order) -> Vec<Serial> {
        std::iter::from_fn(|| lane.pop(order)).collect()
    }

    #[test]
    fn the_order_holds_for_one_caller_and_for_a_crowd() {
        for callers in [[7, 7, 7], [9, 1, 5]] {
            assert_eq!(drain(lane_of(&callers), Order::OldestFirst), [0, 1, 2]);
            assert_eq!(drain(lane_of(&callers), Order::NewestFirst), [2, 1, 0]);
        }
    }

    #[test]
    fn callers_take_turns() {
        assert_eq!(drain(lane_of(&[1, 1, 2, 2, 2, 2]), Order::NewestFirst), [5, 1, 4, 0, 3, 2]);
        assert_eq!(drain(lane_of(&[2, 2, 2, 2, 1, 1]), Order::OldestFirst), [0, 4, 1, 5, 2, 3]);
    }

    #[test]
    fn a_caller_with_costlier_requests_gets_fewer_turns_even_if_it_sends_one_at_a_time() {
        let mut lane = Lane::new();
        for serial in 0..1_000 {
            lane.push(serial, 1, 1_000, "cheap");
        }
        let mut costly_turns = 0;
        lane.push(1_000, 2, 4_000, "costly");
        for serial in 1_001..1_501 {
            if lane.pop(Order::NewestFirst) == Some("costly") {
                costly_turns += 1;
                lane.push(serial, 2, 4_000, "costly");
            }
        }
        assert!((95..=105).contains(&costly_turns), "{costly_turns}");
    }

    #[test]
    fn the_longest_line_loses_its_oldest() {
        assert_eq!(lane_of(&[1, 2, 2, 3]).least_deserving(), Some(1));
    }

    proptest::proptest! {
        #[test]
        fn random_use_loses_nobody_and_leaves_nothing_behind(steps in vec((0..20_u64, 0..30_u64, 0..4), 0..200)) {
            let mut lane = Lane::new();
            let mut present = BTreeSet::new();
            for (serial, (caller, age, action)) in (0..).zip(steps) {
                lane.push(serial, caller, 100 * age, serial);
                present.insert(serial);
                let chosen = serial.saturating_sub(age);
                match action {
                    0 => assert_eq!(lane.remove(chosen), present.take(&chosen)),
                    1 => assert!(present.remove(&lane.pop(Order::OldestFirst).unwrap())),
                    2 => assert!(present.remove(&lane.pop(Order::NewestFirst).unwrap())),
                    _ => assert!(present.contains(&lane.least_deserving().unwrap())),
                }
            }
            while let Some(serial) = lane.pop(Order::NewestFirst) {
                assert!(present.remove(&serial));
            }
            assert!(present.is_empty() && lane.lines.is_empty());
            assert!(lane.due.is_empty() && lane.not_due.is_empty() && lane.by_length.is_empty());
        }
    }
}
