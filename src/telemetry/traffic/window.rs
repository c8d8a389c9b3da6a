//! The last few seconds of one route's requests, or of all routes'.

use std::collections::VecDeque;

use super::Tally;
use crate::policy::{MINUTE, Micros, SECOND};
use crate::telemetry::reasons::Group;

/// Rates are means over this time.
pub const WINDOW: Micros = 5 * SECOND;
/// A quiet route is judged by its last requests for this long, so that its failures do not pass unseen.
const REMEMBERED_FOR: Micros = MINUTE;
/// A route is in a spell of failures while at least this share of its requests fail.
const SPELL_SHARE: f64 = 0.05;

#[derive(Default)]
pub(super) struct Window {
    /// Each with the time at which it ended. Seconds with no request are left out.
    seconds: VecDeque<(Micros, Tally)>,
    spell: Option<Spell>,
}

#[derive(Clone, Copy)]
pub struct Spell {
    pub began: Micros,
    pub failures: u64,
}

pub struct Recent {
    pub tally: Tally,
    /// The time that the tally covers.
    pub length: Micros,
    /// The end of the last second that had a request.
    pub latest: Micros,
    /// For how long there has been no request, if that is longer than [`WINDOW`].
    pub idle_for: Option<Micros>,
    pub spell: Option<Spell>,
}

impl Recent {
    pub fn per_second(&self, count: u64) -> f64 {
        count as f64 * SECOND as f64 / self.length.max(1) as f64
    }
}

impl Window {
    /// `second` is `None` if it had no request.
    pub fn advance(&mut self, second: Option<Tally>, now: Micros) {
        let failures = second.as_ref().map(|second| second.in_group(Group::Failed));
        if let Some(second) = second {
            // Most of thousands of routes need room for only one or two.
            self.seconds.reserve_exact(1);
            self.seconds.push_back((now, second));
        }
        while let Some((ended, _)) = self.seconds.front()
            && now >= ended + if self.seconds.len() == 1 { REMEMBERED_FOR } else { WINDOW }
        {
            self.seconds.pop_front();
        }
        if self.seconds.is_empty() {
            *self = Self::default();
        } else if let Some(failures) = failures.filter(|failures| *failures > 0 || self.spell.is_some()) {
            let spell = self.spell.unwrap_or(Spell { began: now, failures: 0 });
            let is_failing = self.sum().share(Group::Failed) >= SPELL_SHARE;
            self.spell = is_failing.then_some(Spell { failures: spell.failures + failures, ..spell });
        }
    }

    /// `length` is the time that the window covers if it is not idle.
    pub fn recent(&self, length: Micros, now: Micros) -> Option<Recent> {
        let latest = self.seconds.back()?.0;
        let idle_for = Some(now - latest).filter(|idle| *idle >= WINDOW);
        let length = idle_for.map_or(length, |idle| idle + SECOND);
        Some(Recent { tally: self.sum(), length, latest, idle_for, spell: self.spell })
    }

    fn sum(&self) -> Tally {
        let mut sum = Tally::default();
        for (_, second) in &self.seconds {
            sum.add(second);
        }
        sum
    }
}
