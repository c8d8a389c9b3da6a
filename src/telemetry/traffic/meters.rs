//! Turns counters that only grow, such as a limit's refusals, into recent rates.

use std::collections::{BTreeMap, VecDeque};

use super::WINDOW;
use crate::policy::{Micros, SECOND};

/// What a counter counts. Each is kept by its owner's name and a label.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counter {
    /// By limit and decision.
    Decisions,
    /// By what sheds, and priority.
    Shed,
    /// By route and kind of step.
    Fallbacks,
    /// By route and part.
    DroppedParts,
    /// By upstream.
    FailedTries,
}

#[derive(Default)]
pub struct Meters(BTreeMap<(Counter, String, String), Meter>);

#[derive(Default)]
struct Meter {
    /// When it grew, and by how much.
    growth: VecDeque<(Micros, u64)>,
    total: u64,
    grew_at: Micros,
    read_at: Micros,
}

impl Meters {
    /// Call it once a second for each counter, and then call `drop_unread`.
    pub fn read(&mut self, counter: Counter, owner: &str, label: &str, total: u64, now: Micros) {
        if total == 0 {
            return;
        }
        let meter = self.0.entry(key(counter, owner, label)).or_default();
        if total > meter.total {
            meter.growth.push_back((now, total - meter.total));
            meter.grew_at = now;
        }
        meter.growth.retain(|(time, _)| now < time + WINDOW);
        (meter.total, meter.read_at) = (total, now);
    }

    /// Forgets the counters whose owners have left the config.
    pub fn drop_unread(&mut self, now: Micros) {
        self.0.retain(|_, meter| meter.read_at == now);
    }

    pub fn per_second(&self, counter: Counter, owner: &str, label: &str) -> f64 {
        let growth = self.0.get(&key(counter, owner, label)).into_iter().flat_map(|meter| &meter.growth);
        growth.map(|(_, count)| count).sum::<u64>() as f64 * SECOND as f64 / WINDOW as f64
    }

    pub fn has_grown_since(&self, counter: Counter, owner: &str, label: &str, time: Micros) -> bool {
        self.0.get(&key(counter, owner, label)).is_some_and(|meter| meter.grew_at > time)
    }
}

fn key(counter: Counter, owner: &str, label: &str) -> (Counter, String, String) {
    (counter, owner.to_owned(), label.to_owned())
}
