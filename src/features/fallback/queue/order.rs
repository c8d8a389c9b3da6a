//! Keeps the writes to one resource in the order in which they were acknowledged.

use anyhow::Result;
use redb::ReadableTable;

use super::hand_over::QueueCall;
use super::marks::Marks;
use super::peers::{MAX_SHARED_MARKS, Summary};
use super::tables::{DEAD_MARKS, RECORDS, WAITING_MARKS, listed_record};
use super::{Queue, Record};
use crate::base::clock;

impl Queue {
    /// True if neither this queue nor another gateway's holds a write that others could have to wait for.
    pub fn has_no_marks(&self) -> bool {
        self.database.disk.marks.is_empty() && self.peers.have_no_marks() && self.successor.get().is_none()
    }

    /// Whether a waiting request must be delivered before a live write.
    pub fn holds_up(&self, marks: &Marks) -> bool {
        let call = || QueueCall::HoldsUp { awaited: marks.awaited.to_vec() };
        self.here_or_at_successor(call, || self.has_waiting(marks, u64::MAX, None))
    }

    /// Asks for early delivery of the first request that blocks a live write. Returns whether the write is likely to be
    /// unblocked soon.
    pub fn expedite(&self, marks: &Marks) -> bool {
        let call = || QueueCall::Expedite { awaited: marks.awaited.to_vec() };
        self.here_or_at_successor(call, || self.expedite_here(marks))
    }

    fn expedite_here(&self, marks: &Marks) -> bool {
        let first = self.database.read(|tables| {
            let (table, mut numbers) = (tables.open_table(WAITING_MARKS)?, Vec::new());
            for mark in self.stored(marks) {
                let first = table.range((mark, 0)..=(mark, u64::MAX))?.next().transpose()?;
                numbers.extend(first.map(|(key, _)| key.value().1));
            }
            let Some(number) = numbers.into_iter().min() else { return Ok(None) };
            Ok(Some((number, listed_record(&tables.open_table(RECORDS)?, number)?.route)))
        });
        first.is_ok_and(|first| first.is_none_or(|(number, route)| self.expedited.add(number, route, clock::now())))
    }

    /// Whether an earlier request other than `passed`, here or on another gateway, must be delivered first.
    pub fn holds_up_delivery(&self, number: u64, record: &Record, passed: Option<u64>) -> bool {
        let marks = record.marks();
        self.has_waiting(&marks, number, passed) || self.peers.hold_up(&marks, clock::wall_time(record.arrived()))
    }

    /// Call this after a live write has succeeded. It flags the dead letters for the same resource, because retrying
    /// one would undo that write.
    pub fn overtake_dead_letters(&self, marks: Marks) {
        let call = || QueueCall::OvertakeDeadLetters { awaited: marks.awaited.to_vec() };
        self.here_or_at_successor(call, || self.overtake_dead_letters_here(&marks));
    }

    fn overtake_dead_letters_here(&self, marks: &Marks) {
        let has_dead = self.stored(marks).any(|mark| {
            let found = self.database.read(|tables| {
                Ok(tables.open_table(DEAD_MARKS)?.range((mark, 0)..=(mark, u64::MAX))?.next().is_some())
            });
            found.unwrap_or(true)
        });
        if has_dead {
            let marks = marks.clone();
            drop(self.database.change(move |tables, _| tables.overtake_dead(&marks)));
        }
    }

    /// The marks of the waiting requests, for the other gateways, and whether the summary is complete.
    pub fn summary(&self) -> Result<(Summary, bool)> {
        self.database.read(|tables| {
            let (marks, mut summary, mut next) = (tables.open_table(WAITING_MARKS)?, Summary::default(), Some(0));
            while let Some(from) = next
                && let Some((key, accepted)) = marks.range((from, 0)..)?.next().transpose()?
            {
                if summary.0.len() == MAX_SHARED_MARKS {
                    return Ok((summary, false));
                }
                let (mark, _) = key.value();
                summary.0.insert(mark, clock::wall_time(accepted.value()));
                next = mark.checked_add(1);
            }
            Ok((summary, true))
        })
    }

    /// Goes up with each commit.
    pub fn revision(&self) -> u64 {
        self.database.disk.commits()
    }

    fn has_waiting(&self, marks: &Marks, before: u64, passed: Option<u64>) -> bool {
        self.stored(marks).any(|mark| {
            let found = self.database.read(|tables| {
                for entry in tables.open_table(WAITING_MARKS)?.range((mark, 0)..(mark, before))? {
                    if Some(entry?.0.value().1) != passed {
                        return Ok(true);
                    }
                }
                Ok(false)
            });
            found.unwrap_or(true)
        })
    }

    /// The marks that this write conflicts with and that may be in the database.
    fn stored(&self, marks: &Marks) -> impl Iterator<Item = u64> {
        marks.awaited.iter().copied().filter(|mark| self.database.disk.marks.may_hold(*mark))
    }
}
