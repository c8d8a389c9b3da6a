//! After a take-over, the new process holds the counters. The old one asks it about the requests that it still serves,
//! so that no limit is exceeded while both run.
//!
//! The calls block the worker. They take microseconds, and only a process that is about to exit makes them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Demand, KeyHash, Table};
use crate::base::clock::{from_wall_time, wall_time};
use crate::net::rpc::{self, Frame, Service};
use crate::policy::Micros;
use crate::policy::limiter::Verdict;

/// Its times are on the wall clock.
#[derive(Serialize, Deserialize)]
pub struct CounterCall {
    pub table: u64,
    key: u64,
    time: Micros,
    operation: Operation,
}

#[derive(Serialize, Deserialize)]
enum Operation {
    Take(Demand),
    Refund { turn: Option<Micros>, cost: u64 },
    Forget,
}

#[derive(Serialize, Deserialize)]
pub struct CounterReply {
    admitted: bool,
    wait: Micros,
    remaining: u64,
    reset: Micros,
}

pub(super) struct RemoteTable {
    pub client: Arc<rpc::Client>,
    pub id: u64,
}

impl RemoteTable {
    /// Charges the cost if it is admitted. `None` if the other process is gone, or has no such limit.
    pub fn take(&self, key: u64, now: Micros, demand: Demand) -> Option<Verdict> {
        let CounterReply { admitted, wait, remaining, reset } = self.call(key, now, Operation::Take(demand))?;
        Some(Verdict { admitted, wait, remaining, reset })
    }

    pub fn refund(&self, key: u64, now: Micros, turn: Option<Micros>, cost: u64) {
        self.call(key, now, Operation::Refund { turn: turn.map(wall_time), cost });
    }

    pub fn forget(&self, key: u64, now: Micros) {
        self.call(key, now, Operation::Forget);
    }

    fn call(&self, key: u64, now: Micros, operation: Operation) -> Option<CounterReply> {
        let call = CounterCall { table: self.id, key, time: wall_time(now), operation };
        self.client.call(Frame::of(Service::Counters, &call)).ok()?
    }
}

impl Table {
    /// Only a call that takes something has a reply.
    pub fn answer(&self, call: &CounterCall) -> Option<CounterReply> {
        let (key, now, mut reply) = (KeyHash(call.key), from_wall_time(call.time), None);
        match call.operation {
            Operation::Take(demand) => self.decide(key, now, demand, |Verdict { admitted, wait, remaining, reset }| {
                reply = Some(CounterReply { admitted, wait, remaining, reset });
                true
            }),
            Operation::Refund { turn: Some(turn), cost } => self.refund(key, now, from_wall_time(turn), cost),
            Operation::Refund { turn: None, cost } => self.refund_latest(key, now, cost),
            Operation::Forget => self.forget(key, now),
        }
        reply
    }
}
