//! One shard of a table. A change of rule starts a new ledger, and keys move to it as they are used or swept, so that
//! the change takes the same short time however many keys there are.

use std::collections::VecDeque;

use super::block::Counters;
use super::copy::Changes;
use super::ledger::{Demand, Ledger};
use super::remote::RemoteTable;
use crate::policy::Micros;
use crate::policy::limiter::{Rule, Usage, Verdict};

pub struct Shard {
    current: Box<dyn Ledger>,
    /// Oldest first. A key is in one ledger only.
    retired: VecDeque<Retired>,
    /// The rule of the current ledger.
    rule: Rule,
    /// Kept only while the shard is being saved or handed over.
    pub changes: Option<Changes>,
    /// The table in the process that has taken over. A shard that has one also has `changes`.
    pub successor: Option<RemoteTable>,
}

struct Retired {
    ledger: Box<dyn Ledger>,
    until: Micros,
}

impl Shard {
    pub fn new(rule: Rule, ledger: Box<dyn Ledger>) -> Self {
        Self { current: ledger, retired: VecDeque::new(), rule, changes: None, successor: None }
    }

    #[inline]
    pub fn admit(&mut self, key: u64, now: Micros, demand: Demand, confirm: &mut dyn FnMut(Verdict) -> bool) {
        if self.changes.is_some() {
            return self.admit_and_note(key, now, demand, confirm);
        }
        self.ledger_for(key).admit(key, now, demand, confirm);
    }

    #[inline(never)]
    fn admit_and_note(&mut self, key: u64, now: Micros, demand: Demand, confirm: &mut dyn FnMut(Verdict) -> bool) {
        let mut is_charged = false;
        if let Some(successor) = &self.successor
            && let Some(verdict) = successor.take(key, now, demand)
        {
            is_charged = confirm(verdict) && verdict.admitted;
            if verdict.admitted && !is_charged {
                successor.refund(key, now, Some(now + verdict.wait), demand.cost());
            }
            // It is charged here too, so that this shard can carry on if the take-over fails.
            self.ledger_for(key).admit(key, now, demand, &mut |_| is_charged);
        } else {
            self.ledger_for(key).admit(key, now, demand, &mut |verdict| {
                is_charged = confirm(verdict) && verdict.admitted;
                is_charged
            });
        }
        if is_charged && let Some(changes) = &mut self.changes {
            changes.note(key);
        }
    }

    /// Without a `turn`, the latest charges are given back.
    pub fn refund(&mut self, key: u64, now: Micros, turn: Option<Micros>, cost: u64) {
        self.ledger_for(key).refund(key, now, turn, cost);
        if let Some(changes) = &mut self.changes {
            changes.note(key);
        }
        if let Some(successor) = &self.successor {
            successor.refund(key, now, turn, cost);
        }
    }

    pub fn forget(&mut self, key: u64, now: Micros) {
        self.ledger_for(key).remove(Some(key), now);
        if let Some(changes) = &mut self.changes {
            changes.note_removal(key);
        }
        if let Some(successor) = &self.successor {
            successor.forget(key, now);
        }
    }

    /// The overflow counter is included, because a key that has no counter of its own was charged to that one.
    pub fn copy_keys(&mut self, keys: impl Iterator<Item = u64>, now: Micros) -> Counters {
        let (at, mut usages) = (self.current.clock(now), Vec::new());
        for key in keys {
            let usage = self.ledger_for(key).copy(Some(key), at);
            usages.push((Some(key), usage.unwrap_or(Usage::of(0.0, at))));
        }
        usages.extend(self.current.copy(None, at).map(|usage| (None, usage)));
        Counters { rule: self.rule, at, usages }
    }

    pub fn start_copy(&mut self) {
        self.current.start_copy();
    }

    /// The next few counters, which may be none. `None` once all have been copied.
    pub fn copy_slice(&mut self, now: Micros) -> Option<Counters> {
        let at = self.current.clock(now);
        // Keys under an earlier rule are first moved to the current ledger.
        self.move_slice();
        let usages = if self.retired.is_empty() { self.current.copy_slice(at)? } else { Vec::new() };
        Some(Counters { rule: self.rule, at, usages })
    }

    pub fn reserve(&mut self, keys: usize) {
        self.current.reserve(keys);
    }

    pub fn restore(&mut self, key: Option<u64>, usage: Usage, now: Micros) {
        self.move_key(key);
        self.current.restore(key, usage, now);
    }

    /// The current rule's ledger. The key is first moved to it if it is in an older one.
    fn ledger_for(&mut self, key: u64) -> &mut dyn Ledger {
        if !self.retired.is_empty() {
            self.move_key(Some(key));
        }
        &mut *self.current
    }

    pub fn change_ledger(&mut self, rule: Rule, mut next: Box<dyn Ledger>, now: Micros) {
        self.rule = rule;
        let until = next.clock(self.current.clock(now));
        let ledger = std::mem::replace(&mut self.current, next);
        self.retired.push_back(Retired { ledger, until });
        self.move_key(None);
        self.move_slice();
    }

    /// Sweeps one slice. Returns whether the sweep is complete.
    pub fn sweep_slice(&mut self, now: Micros) -> bool {
        self.move_slice();
        self.retired.is_empty() && self.current.sweep_slice(now)
    }

    pub fn len(&self) -> usize {
        self.current.len() + self.retired.iter().map(|retired| retired.ledger.len()).sum::<usize>()
    }

    #[inline(never)]
    fn move_key(&mut self, key: Option<u64>) {
        for index in (0..self.retired.len()).rev() {
            let Retired { ledger, until } = &mut self.retired[index];
            if let Some(usage) = ledger.remove(key, *until) {
                return self.bring_forward(index, key, usage);
            }
        }
    }

    fn move_slice(&mut self) {
        let Some(Retired { ledger, until }) = self.retired.front_mut() else { return };
        for (key, usage) in ledger.remove_slice(*until) {
            self.bring_forward(0, Some(key), usage);
        }
        while self.retired.pop_front_if(|oldest| oldest.ledger.len() == 0).is_some() {}
    }

    /// Brings `usage` up to date under each rule that has applied since the ledger at `index` was retired.
    fn bring_forward(&mut self, index: usize, key: Option<u64>, mut usage: Usage) {
        let mut at = self.retired[index].until;
        for Retired { ledger, until } in self.retired.range(index + 1..) {
            (usage, at) = (ledger.age(usage, at, *until), *until);
        }
        self.current.take_over(key, usage, at);
    }
}
