//! Some counters of one shard, in the form in which they are saved and handed to another process. It is protobuf, and
//! part of the stored format.
//!
//! Counters are stored as usage, together with the rule that they were under. So they can be read under any other rule.

use prost::Message;

use crate::base::clock;
use crate::policy::Micros;
use crate::policy::limiter::{Algorithm, Rule, Usage};
use crate::policy::rate::{Period, Rate};

#[derive(Message)]
pub struct Block {
    #[prost(fixed64, tag = "1")]
    pub table: u64,
    #[prost(uint32, tag = "2")]
    pub(super) shard: u32,
    /// How many keys the whole shard has, so that the reader can size its table once.
    #[prost(uint64, tag = "3")]
    pub(super) shard_keys: u64,
    /// The wall clock's time when the counters were read.
    #[prost(uint64, tag = "4")]
    time: Micros,
    #[prost(message, required, tag = "5")]
    rule: StoredRule,
    #[prost(message, repeated, tag = "6")]
    counters: Vec<Counter>,
}

#[derive(Message)]
struct StoredRule {
    #[prost(string, tag = "1")]
    algorithm: String,
    #[prost(uint64, tag = "2")]
    count: u64,
    /// 0 stands for a calendar month.
    #[prost(uint64, tag = "3")]
    period: Micros,
    #[prost(uint64, optional, tag = "4")]
    burst: Option<u64>,
    #[prost(uint64, optional, tag = "5")]
    max_wait: Option<Micros>,
}

#[derive(Message)]
struct Counter {
    /// `None` stands for the overflow counter.
    #[prost(fixed64, optional, tag = "1")]
    key: Option<u64>,
    #[prost(double, tag = "2")]
    units: f64,
    /// How long after the block's time the units begin to count.
    #[prost(uint64, tag = "3")]
    ahead: Micros,
    /// The times in a sliding window's log. Each is given as its distance from the one before, or from the block's time.
    #[prost(sint64, repeated, tag = "4")]
    steps: Vec<i64>,
    #[prost(uint64, repeated, tag = "5")]
    costs: Vec<u64>,
    #[prost(double, tag = "6")]
    overdraft: f64,
}

/// Counters as they were read from a shard.
pub(super) struct Counters {
    pub rule: Rule,
    pub at: Micros,
    pub usages: Vec<(Option<u64>, Usage)>,
}

impl Block {
    pub(super) fn new(table: u64, shard: usize, shard_keys: usize, Counters { rule, at, usages }: Counters) -> Self {
        Self {
            table,
            shard: shard as u32,
            shard_keys: shard_keys as u64,
            time: clock::wall_time(at),
            rule: StoredRule::new(&rule),
            counters: usages.into_iter().map(|(key, usage)| Counter::new(key, &usage, at)).collect(),
        }
    }

    /// `None` if the rule is unknown, or if the counters are so old that none of them can still count.
    pub(super) fn open(self, now: Micros) -> Option<Counters> {
        // If the clock was set back since, the counters are read as if no time had passed.
        let (rule, at) = (self.rule.open()?, clock::from_wall_time(self.time).min(now));
        let is_in_debt = |counter: &Counter| counter.overdraft > 0.0 || counter.steps.iter().sum::<i64>() > 0;
        if now - at > rule.longest_memory().saturating_mul(3) && !self.counters.iter().any(is_in_debt) {
            return None;
        }
        let usages = self.counters.into_iter().map(|counter| (counter.key, counter.open(at))).collect();
        Some(Counters { rule, at, usages })
    }
}

impl StoredRule {
    fn new(rule: &Rule) -> Self {
        let period = if let Period::Span(length) = rule.rate.period { length } else { 0 };
        let algorithm = rule.algorithm.name().to_owned();
        Self { algorithm, count: rule.rate.count, period, burst: rule.burst, max_wait: rule.max_wait }
    }

    fn open(&self) -> Option<Rule> {
        let algorithm = Algorithm::ALL.into_iter().find(|algorithm| algorithm.name() == self.algorithm)?;
        let period = if self.period == 0 { Period::Month } else { Period::Span(self.period) };
        let rate = Rate { count: self.count, period };
        (self.count > 0).then_some(Rule { algorithm, rate, burst: self.burst, max_wait: self.max_wait })
    }
}

impl Counter {
    fn new(key: Option<u64>, usage: &Usage, block_time: Micros) -> Self {
        let mut counter = Self { key, ..Self::default() };
        match usage {
            Usage::Units { units, overdraft, at } => {
                (counter.units, counter.overdraft, counter.ahead) = (*units, *overdraft, at.saturating_sub(block_time));
            }
            Usage::Log(log) => {
                let mut previous = block_time;
                for (turn, cost) in log.entries() {
                    counter.steps.push(turn.cast_signed() - previous.cast_signed());
                    counter.costs.push(cost);
                    previous = turn;
                }
            }
        }
        counter
    }

    fn open(self, block_time: Micros) -> Usage {
        if self.steps.is_empty() {
            return Usage::Units { units: self.units, overdraft: self.overdraft, at: block_time + self.ahead };
        }
        let (mut entries, mut turn) = (Vec::with_capacity(self.steps.len()), block_time);
        for (step, cost) in self.steps.into_iter().zip(self.costs) {
            turn = turn.saturating_add_signed(step);
            entries.push((turn, cost));
        }
        Usage::Log(entries.into())
    }
}
