//! A degradation flag. The config, an operator or a trigger turns it on, for all callers or for a share of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::config::flags as config;
use crate::policy::Micros;
use crate::policy::balance::stable_hash;
use crate::telemetry::events::{self, Kind};

pub struct Flag {
    pub name: String,
    pub config: config::Flag,
    trigger: Arc<Trigger>,
}

#[derive(Default)]
struct Trigger {
    is_on: AtomicBool,
    last_fired: AtomicU64,
}

impl Flag {
    pub fn new(name: &str, config: config::Flag, previous: Option<&Self>) -> Self {
        let trigger = previous.filter(|_| config.when.is_some()).map(|previous| previous.trigger.clone());
        Self { name: name.to_owned(), config, trigger: trigger.unwrap_or_default() }
    }

    pub fn is_on(&self) -> bool {
        self.config.enabled || self.is_triggered()
    }

    pub fn is_triggered(&self) -> bool {
        self.trigger.is_on.load(Relaxed)
    }

    /// False if nothing but a change of the rules can turn it on.
    pub fn may_be_on(&self) -> bool {
        self.config.enabled || self.config.when.is_some()
    }

    /// Each caller hashes to a fixed number for this flag, so raising `percent` only adds callers.
    pub fn covers(&self, key: &[u8]) -> bool {
        let place = stable_hash(&(stable_hash(self.name.as_bytes()) ^ stable_hash(key)).to_le_bytes()) % 1_000_000;
        (place as f64) < self.config.percent * 10_000.0
    }

    /// Turns the flag on or off by its trigger. `firing` is the reason, if the trigger's condition holds now.
    pub fn follow(&self, firing: Option<String>, now: Micros) {
        let (Some(when), Trigger { is_on, last_fired }, name) = (&self.config.when, &*self.trigger, &self.name) else {
            return;
        };
        if let Some(why) = firing {
            last_fired.store(now, Relaxed);
            if !is_on.swap(true, Relaxed) {
                events::notice(Kind::Flag, name, format!("flag {name} turned itself on: {why}"));
            }
        } else if now >= last_fired.load(Relaxed) + when.hold && is_on.swap(false, Relaxed) {
            events::notice(Kind::Flag, name, format!("flag {name} turned itself off"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollout_takes_its_share_and_keeps_it_as_it_grows() {
        let callers = |name, percent| {
            let flag = Flag::new(name, config::Flag { enabled: true, percent, key: Vec::new(), when: None }, None);
            (0..100_000).map(|caller| flag.covers(format!("user-{caller}").as_bytes())).collect::<Vec<_>>()
        };
        let both = |a: &[bool], b: &[bool]| a.iter().zip(b).filter(|(a, b)| **a && **b).count();
        let (tenth, fifth) = (callers("a", 10.0), callers("a", 20.0));
        assert!((9_000..11_000).contains(&both(&tenth, &tenth)) && both(&tenth, &fifth) == both(&tenth, &tenth));
        assert!((800..1_200).contains(&both(&tenth, &callers("b", 10.0))));
    }
}
