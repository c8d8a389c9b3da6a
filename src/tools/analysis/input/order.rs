//! Merges logs into one stream in order of arrival. Servers write a line when its answer ends, so lines are a little
//! out of order; a fixed number of them are held back to put that right.

use std::collections::VecDeque;

use anyhow::Result;

use super::log::Log;
use super::record::Record;
use crate::policy::Micros;
use crate::tools::analysis::event_queue::EventQueue;

pub const LINES_HELD: usize = 100_000;

pub struct Merge {
    pub logs: Vec<Log>,
    /// Lines that came too late even so; they are given the time that the stream has reached.
    pub late: u64,
    /// The next record of each log that has one, but for the one being followed.
    heads: EventQueue<(usize, Box<Record>)>,
    following: Option<usize>,
    /// With their times, so that passing one on does not fetch it from memory.
    in_order: VecDeque<(Micros, Box<Record>)>,
    stragglers: EventQueue<Box<Record>>,
    reached: Micros,
}

impl Merge {
    pub fn new(mut logs: Vec<Log>) -> Result<Self> {
        let mut heads = EventQueue::default();
        for (index, log) in logs.iter_mut().enumerate() {
            log.read()?.into_iter().for_each(|record| heads.add(record.time, (index, record)));
        }
        let (in_order, stragglers) = Default::default();
        Ok(Self { logs, late: 0, heads, following: None, in_order, stragglers, reached: 0 })
    }

    pub fn read(&mut self) -> Result<Option<Box<Record>>> {
        while self.in_order.len() + self.stragglers.len() <= LINES_HELD {
            let Some(record) = self.earliest_head()? else { break };
            match self.in_order.back() {
                Some((last, _)) if record.time < *last => self.stragglers.add(record.time, record),
                _ => self.in_order.push_back((record.time, record)),
            }
        }
        // Of two with the same time, the one in order was written first.
        let straggler = match self.in_order.front() {
            Some((first, _)) => first.checked_sub(1).and_then(|before| self.stragglers.take_due(before)),
            None => self.stragglers.take_due(Micros::MAX),
        };
        let Some((time, mut record)) = straggler.or_else(|| self.in_order.pop_front()) else { return Ok(None) };
        if time < self.reached {
            (record.time, self.late) = (self.reached, self.late + 1);
        }
        self.reached = self.reached.max(time);
        Ok(Some(record))
    }

    fn earliest_head(&mut self) -> Result<Option<Box<Record>>> {
        if let Some(index) = self.following
            && let Some(record) = self.logs[index].read()?
        {
            if self.heads.next_time().is_none_or(|other| record.time <= other) {
                return Ok(Some(record));
            }
            self.heads.add(record.time, (index, record));
        }
        let (following, record) = self.heads.take_due(Micros::MAX).map(|(_, head)| head).unzip();
        self.following = following;
        Ok(record)
    }
}
