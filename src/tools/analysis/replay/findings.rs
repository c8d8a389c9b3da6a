//! The result of a replay, in the shape of its JSON.

use std::collections::BTreeMap;

use serde::Serialize;

pub use crate::tools::analysis::report::Time;

/// Each request is one of admitted, refused, breaker_open and unrouted.
#[derive(Serialize)]
pub struct Findings {
    pub requests: u64,
    pub admitted: u64,
    pub refused: u64,
    pub breaker_open: u64,
    pub unrouted: u64,
    pub delayed: u64,
    pub skipped_lines: u64,
    pub late_lines: u64,
    pub from: Time,
    pub until: Time,
    pub limits: BTreeMap<String, LimitFindings>,
    pub circuit_breakers: BTreeMap<String, BreakerFindings>,
    pub routes: BTreeMap<String, RouteFindings>,
    pub notes: Vec<String>,
    pub step_seconds: u64,
    pub timeline: Vec<Step>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<Box<Comparison>>,
}

/// The other config's findings, and how many requests get a different result under it.
#[derive(Serialize)]
pub struct Comparison {
    pub newly_refused: u64,
    pub newly_admitted: u64,
    #[serde(flatten)]
    pub findings: Findings,
}

#[derive(Default, Serialize)]
pub struct LimitFindings {
    pub requests: u64,
    pub refused: u64,
    pub shadow_refused: u64,
    pub delayed: u64,
    pub longest_wait_ms: u64,
    pub keys_refused: u64,
    pub top_keys: Vec<Caller>,
}

#[derive(Serialize)]
pub struct Caller {
    pub key: String,
    pub refused: u64,
    pub delayed: u64,
}

#[derive(Default, Serialize)]
pub struct BreakerFindings {
    pub opened: u64,
    pub refused: u64,
    pub openings: Vec<Opening>,
}

#[derive(Serialize)]
pub struct Opening {
    pub guarded: String,
    pub from: Time,
    /// `None` if it had not closed by the end of the log.
    pub until: Option<Time>,
    pub refused: u64,
}

#[derive(Serialize)]
pub struct RouteFindings {
    pub requests: u64,
    pub refused: u64,
    pub breaker_open: u64,
}

#[derive(Serialize)]
pub struct Step {
    pub time: Time,
    pub admitted: u64,
    pub delayed: u64,
    pub refused: u64,
    pub breaker_open: u64,
    pub unrouted: u64,
}

impl Step {
    pub fn requests(&self) -> u64 {
        self.admitted + self.refused + self.breaker_open + self.unrouted
    }
}
