//! What changed in the gateway, and when. Each event is logged, and the latest are kept for the admin API.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde::Serialize;

use crate::base::clock;

const KEPT: usize = 1_000;

static EVENTS: Mutex<VecDeque<Event>> = Mutex::new(VecDeque::new());

#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub id: u64,
    pub time: String,
    pub kind: Kind,
    /// The name of what changed.
    pub subject: String,
    pub message: String,
    /// Something went wrong, as opposed to going right again or being changed on purpose.
    pub trouble: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Gateway,
    Config,
    Override,
    CircuitBreaker,
    Server,
    Jwks,
    Certificate,
    Store,
    RateLimit,
    Usage,
    Shedding,
    Flag,
    Queue,
    Cache,
    RuleSource,
    Alert,
    Forecast,
    Canary,
}

pub fn notice(kind: Kind, subject: &str, message: String) {
    tracing::info!("{message}");
    record(kind, subject, message, false);
}

pub fn trouble(kind: Kind, subject: &str, message: String) {
    tracing::warn!("{message}");
    record(kind, subject, message, true);
}

/// The first event. It is not logged, because the log says more about the start.
pub fn started(config_version: &str) {
    let message = format!("gateway started: version {}, config {config_version}", env!("CARGO_PKG_VERSION"));
    record(Kind::Gateway, "gateway", message, false);
}

fn record(kind: Kind, subject: &str, message: String, trouble: bool) {
    let mut events = EVENTS.lock();
    let id = events.back().map_or(1, |last| last.id + 1);
    if events.len() == KEPT {
        // A chatty kind pushes out its own events, and not the rare ones that explain an outage.
        let mut counts = std::collections::HashMap::<Kind, usize>::new();
        events.iter().for_each(|event| *counts.entry(event.kind).or_default() += 1);
        let commonest = counts.into_iter().max_by_key(|(_, count)| *count).map(|(kind, _)| kind);
        let oldest = events.iter().position(|event| Some(event.kind) == commonest);
        events.remove(oldest.unwrap_or(0));
    }
    events.push_back(Event {
        id,
        time: clock::timestamp(clock::now()),
        kind,
        subject: subject.to_owned(),
        message,
        trouble,
    });
}

/// Oldest first.
pub fn after(id: u64) -> Vec<Event> {
    EVENTS.lock().iter().filter(|event| event.id > id).cloned().collect()
}
