//! Single callers of a limit, for operators: who is refused most, and one caller's counters.

use parking_lot::Mutex;

use super::{Charge, Limit, Tier};
use crate::http::routing::keys::Key;
use crate::policy::limiter::Verdict;
use crate::policy::{MINUTE, Micros};

const SLOTS: usize = 64;
const FORGOTTEN_AFTER: Micros = 15 * MINUTE;
/// The second that is under way, and the five before it.
const RECENT_SECONDS: usize = 6;

/// The Misra-Gries summary: whoever has more than one in [`SLOTS`] of the refusals is sure to be in it.
#[derive(Default)]
pub(super) struct MostRefused(Mutex<Summary>);

#[derive(Default)]
struct Summary {
    /// Apart from the rest, so that looking for a key reads little memory.
    hashes: Vec<u64>,
    callers: Vec<Refused>,
}

#[derive(Clone)]
pub struct Refused {
    pub key: Key,
    /// Since it got its slot.
    pub count: u64,
    pub latest: Micros,
    /// The label of the tier in which it was refused first; `None` for the base rate.
    pub tier: Option<String>,
    /// Latest first.
    by_second: [u32; RECENT_SECONDS],
    weight: u64,
}

impl Refused {
    /// How often it was refused in the last few seconds.
    pub fn lately(&self) -> u64 {
        self.by_second.iter().copied().map(u64::from).sum()
    }
}

impl Summary {
    fn retain(&mut self, mut keep: impl FnMut(&mut Refused) -> bool) {
        for index in (0..self.callers.len()).rev() {
            if !keep(&mut self.callers[index]) {
                self.hashes.swap_remove(index);
                self.callers.swap_remove(index);
            }
        }
    }
}

impl MostRefused {
    /// Call it once a second.
    pub fn sweep(&self, now: Micros) {
        self.0.lock().retain(|caller| {
            caller.by_second.rotate_right(1);
            caller.by_second[0] = 0;
            // A flood that is over must not keep its slot from those who are refused now.
            caller.weight = caller.weight.min(caller.lately().max(1));
            now < caller.latest + FORGOTTEN_AFTER
        });
    }
}

impl Charge<'_> {
    pub fn note_refused(&self, now: Micros, key: impl FnOnce() -> Key) {
        let (summary, hash) = (&mut *self.limit.most_refused.0.lock(), self.key);
        if let Some(index) = summary.hashes.iter().position(|other| *other == hash.0) {
            let caller = &mut summary.callers[index];
            (caller.count, caller.weight, caller.latest) = (caller.count + 1, caller.weight + 1, now);
            caller.by_second[0] += 1;
        } else if summary.hashes.len() < SLOTS {
            summary.hashes.push(hash.0);
            let (tier, by_second) = (self.tier.label.clone(), std::array::from_fn(|age| u32::from(age == 0)));
            summary.callers.push(Refused { key: key(), count: 1, latest: now, tier, by_second, weight: 1 });
        } else {
            summary.retain(|caller| {
                caller.weight -= 1;
                caller.weight > 0
            });
        }
    }
}

impl Limit {
    /// Those who were refused most in the last few seconds come first.
    pub fn most_refused(&self) -> Vec<Refused> {
        let mut callers = self.most_refused.0.lock().callers.clone();
        callers.sort_by_key(|caller| std::cmp::Reverse((caller.lately(), caller.count)));
        callers
    }

    /// The key's standing in each tier, after emptying its counters if `is_reset`. `None` if its store is down.
    pub async fn inspect(&self, key: &[u8], is_reset: bool, now: Micros) -> Option<Vec<(&Tier, Verdict)>> {
        let mut standings = Vec::new();
        for tier in self.all_tiers() {
            let mut charge = Charge::new(self, tier, key, 1);
            if is_reset {
                tier.table.forget(charge.key, now);
            }
            charge.verdict = match &tier.shared {
                Some(shared) if is_reset => shared.counter_of(&charge).reset().await?,
                Some(shared) => shared.counter_of(&charge).peek().await?,
                None => tier.table.peek(charge.key, now),
            };
            standings.push((tier, Verdict { remaining: charge.remaining(), ..charge.verdict }));
        }
        Some(standings)
    }
}
