//! One shard of a table. A change of rule starts a new ledger, and keys move to it as they are used or swept, so that
//! the change takes the same short time however many keys there are.

use std::collections::VecDeque;

use super::ledger::Ledger;
use crate::policy::Micros;
use crate::policy::limiter::Usage;

pub struct Shard {
    current: Box<dyn Ledger>,
    /// Oldest first. A key is in one ledger only.
    retired: VecDeque<Retired>,
}

struct Retired {
    ledger: Box<dyn Ledger>,
    until: Micros,
}

impl Shard {
    pub fn new(ledger: Box<dyn Ledger>) -> Self {
        Self { current: ledger, retired: VecDeque::new() }
    }

    /// The current rule's ledger. The key is first moved to it if it is in an older one.
    pub fn ledger_for(&mut self, key: u64) -> &mut dyn Ledger {
        if !self.retired.is_empty() {
            self.move_key(Some(key));
        }
        &mut *self.current
    }

    pub fn change_ledger(&mut self, mut successor: Box<dyn Ledger>, now: Micros) {
        let until = successor.clock(self.current.clock(now));
        let ledger = std::mem::replace(&mut self.current, successor);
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
