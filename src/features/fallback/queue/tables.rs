//! The queue's tables, and the operations that keep them consistent. Requests are numbered in order of arrival.

use anyhow::Result;
use redb::{ReadableTable, Table, TableDefinition, WriteTransaction};

use super::checkpoint::Checkpoint;
use super::damage::Damage;
use super::frame::{self, Content};
use super::marks::Marks;
use super::record::{Record, State};
use crate::base::clock;
use crate::base::random;
use crate::policy::Micros;

pub const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
pub const RECORDS: TableDefinition<u64, &[u8]> = TableDefinition::new("records");
pub const PAYLOADS: TableDefinition<u64, &[u8]> = TableDefinition::new("letters");
pub const WAITING: TableDefinition<(&str, u64), ()> = TableDefinition::new("waiting");
pub const DEAD: TableDefinition<u64, ()> = TableDefinition::new("dead");
/// Finished requests, by the time at which they finished.
pub const DONE: TableDefinition<(Micros, u64), ()> = TableDefinition::new("done");
/// For each route, its waiting requests and its dead letters.
pub const COUNTS: TableDefinition<&str, (u64, u64)> = TableDefinition::new("counts");
/// By mark and number, when the request was accepted.
pub const WAITING_MARKS: TableDefinition<(u64, u64), Micros> = TableDefinition::new("waiting_marks");
pub const DEAD_MARKS: TableDefinition<(u64, u64), Micros> = TableDefinition::new("dead_marks");

type MarkTable<'a> = Table<'a, (u64, u64), Micros>;

pub struct Tables<'a> {
    pub meta: Table<'a, &'static str, u64>,
    pub records: Table<'a, u64, &'static [u8]>,
    pub payloads: Table<'a, u64, &'static [u8]>,
    pub done: Table<'a, (Micros, u64), ()>,
    waiting: Table<'a, (&'static str, u64), ()>,
    dead: Table<'a, u64, ()>,
    counts: Table<'a, &'static str, (u64, u64)>,
    waiting_marks: MarkTable<'a>,
    dead_marks: MarkTable<'a>,
    /// The time of this transaction, which is later than that of any before it even if the clock was set back.
    now: Micros,
    /// Bytes written in this transaction, which the disk's free space does not reflect yet.
    pub bytes_written: u64,
    effects: Effects,
}

/// What is to be done after the commit.
#[derive(Default)]
pub struct Effects {
    /// Requests whose keys are to be erased.
    pub finished: Vec<u64>,
    pub marks_added: Vec<u64>,
    pub marks_removed: Vec<u64>,
}

pub fn record(records: &impl ReadableTable<u64, &'static [u8]>, number: u64) -> Result<Option<Record>> {
    let Some(stored) = records.get(number)? else { return Ok(None) };
    let record = frame::payload(stored.value(), number).and_then(|json| serde_json::from_slice(json).ok());
    Ok(Some(record.ok_or_else(|| Damage(format!("request {number} fails its checksum")))?))
}

/// The record of a request that another table lists.
pub fn listed_record(records: &impl ReadableTable<u64, &'static [u8]>, number: u64) -> Result<Record> {
    Ok(record(records, number)?.ok_or_else(|| Damage(format!("request {number} is listed but missing")))?)
}

impl<'a> Tables<'a> {
    pub fn open(transaction: &'a WriteTransaction) -> Result<Self> {
        let meta = transaction.open_table(META)?;
        let now = clock::now().max(meta.get("committed")?.map_or(0, |time| time.value().saturating_add(1)));
        Ok(Self {
            meta,
            records: transaction.open_table(RECORDS)?,
            payloads: transaction.open_table(PAYLOADS)?,
            done: transaction.open_table(DONE)?,
            waiting: transaction.open_table(WAITING)?,
            dead: transaction.open_table(DEAD)?,
            counts: transaction.open_table(COUNTS)?,
            waiting_marks: transaction.open_table(WAITING_MARKS)?,
            dead_marks: transaction.open_table(DEAD_MARKS)?,
            now,
            bytes_written: 0,
            effects: Effects::default(),
        })
    }

    pub fn close(mut self) -> Result<(Effects, Checkpoint)> {
        let committed = self.setting("committed", 0)?.max(self.now);
        self.meta.insert("committed", committed)?;
        let ([id, mask], last) = (self.identity()?, self.setting("last", 0)?);
        Ok((self.effects, Checkpoint { id, mask, last, committed }))
    }

    /// The queue's ID, and the key that hides the numbers in its tickets.
    pub fn identity(&mut self) -> Result<[u64; 2]> {
        let mut random = |name| self.setting(name, u64::from_le_bytes(random::bytes()));
        Ok([random("id")?, random("mask")?])
    }

    /// Reads a setting, and first sets it to `first` if it has no value.
    pub fn setting(&mut self, name: &'static str, first: u64) -> Result<u64> {
        Ok(self.meta.entry(name)?.or_insert(first)?.value())
    }

    pub fn counts(&self, route: &str) -> Result<(u64, u64)> {
        Ok(self.counts.get(route)?.map_or((0, 0), |counts| counts.value()))
    }

    /// The size of all stored results.
    pub fn result_bytes(&mut self) -> Result<u64> {
        self.setting("result_bytes", 0)
    }

    pub fn put_payload(&mut self, number: u64, sealed: &[u8]) -> Result<()> {
        self.bytes_written += sealed.len() as u64;
        self.payloads.insert(number, &*frame::wrap(Content::QueuedRequest, number, self.now, sealed))?;
        Ok(())
    }

    /// Stores the record with its marks. Any earlier version must have been taken out with `take_record`.
    pub fn put_record(&mut self, number: u64, record: &Record) -> Result<()> {
        let json = serde_json::to_vec(record)?;
        self.bytes_written += json.len() as u64;
        self.records.insert(number, &*frame::wrap(Content::Record, number, self.now, &json))?;
        let result_bytes = self.result_bytes()? + record.result_bytes();
        self.meta.insert("result_bytes", result_bytes)?;
        if !record.is_finished() && !record.is_overtaken {
            let marks = if record.state == State::Dead { &mut self.dead_marks } else { &mut self.waiting_marks };
            for mark in record.marks().left {
                if marks.insert((mark, number), record.accepted)?.is_none() {
                    self.effects.marks_added.push(mark);
                }
            }
        }
        Ok(())
    }

    /// Removes the record with its marks. It stays on its list.
    pub fn take_record(&mut self, number: u64, record: &Record) -> Result<()> {
        self.records.remove(number)?;
        let result_bytes = self.result_bytes()?.saturating_sub(record.result_bytes());
        self.meta.insert("result_bytes", result_bytes)?;
        let marks = if record.state == State::Dead { &mut self.dead_marks } else { &mut self.waiting_marks };
        for mark in record.marks().left {
            if marks.remove((mark, number))?.is_some() {
                self.effects.marks_removed.push(mark);
            }
        }
        Ok(())
    }

    /// Flags the dead letters that a later write with these marks has overtaken.
    pub fn overtake_dead(&mut self, marks: &Marks) -> Result<()> {
        self.overtake(marked(&self.dead_marks, marks, u64::MAX)?)
    }

    /// Flags the earlier requests that this one was delivered ahead of.
    pub fn overtake_earlier(&mut self, number: u64, marks: &Marks) -> Result<()> {
        self.overtake([marked(&self.waiting_marks, marks, number)?, marked(&self.dead_marks, marks, number)?].concat())
    }

    fn overtake(&mut self, numbers: Vec<u64>) -> Result<()> {
        for number in numbers {
            let record = listed_record(&self.records, number)?;
            self.take_record(number, &record)?;
            self.put_record(number, &Record { is_overtaken: true, ..record })?;
        }
        Ok(())
    }

    /// Stores the record, and moves it from the list for the state `before` to the list for its new state.
    pub fn put(&mut self, number: u64, record: &Record, before: Option<State>) -> Result<()> {
        self.put_record(number, record)?;
        let (route, (mut waiting, mut dead)) = (&*record.route, self.counts(&record.route)?);
        match before {
            Some(State::Waiting | State::Sending) => {
                waiting -= u64::from(self.waiting.remove((route, number))?.is_some())
            }
            Some(State::Dead) => dead -= u64::from(self.dead.remove(number)?.is_some()),
            _ => {}
        }
        match record.state {
            State::Waiting | State::Sending => {
                waiting += u64::from(self.waiting.insert((route, number), ())?.is_none())
            }
            State::Dead => dead += u64::from(self.dead.insert(number, ())?.is_none()),
            State::Delivered | State::Dropped => {
                self.payloads.remove(number)?;
                self.done.insert((clock::now(), number), ())?;
                self.effects.finished.push(number);
            }
        }
        if waiting + dead == 0 {
            self.counts.remove(route)?
        } else {
            self.counts.insert(route, (waiting, dead))?
        };
        Ok(())
    }
}

/// The requests numbered below `before` that conflict with these marks.
fn marked(table: &MarkTable, marks: &Marks, before: u64) -> Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for &mark in &marks.awaited {
        for entry in table.range((mark, 0)..(mark, before))? {
            numbers.push(entry?.0.value().1);
        }
    }
    Ok(numbers)
}
