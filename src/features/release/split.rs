//! Picks the side that a request goes to.

use std::sync::Arc;

use super::Canary;
use crate::config::routes::{Route, Target};
use crate::http::routing::keys::{Key, Routed};
use crate::policy::balance::stable_hash;
use crate::policy::release::{canary_weights, choose_side};

pub struct Splitter {
    /// A hash of each side's upstream. The route's name is left out, so that a caller is on the same side of every
    /// route that has the same split.
    names: Vec<u64>,
    weights: Vec<u32>,
    /// If there is one, its share replaces `weights`.
    canary: Option<Arc<Canary>>,
}

impl Splitter {
    pub fn new(route: &Route, canary: Option<Arc<Canary>>) -> Self {
        let name_of = |side: &Target| stable_hash(side.upstream().map_or(&[], String::as_bytes));
        let names = route.sides().into_iter().map(name_of).collect();
        Self { names, weights: weights(route, None), canary }
    }

    /// An index into the route's sides.
    pub fn choose(&self, route: &Route, routed: Routed) -> usize {
        let caller = if route.release.split_by.is_empty() {
            fastrand::u64(..)
        } else {
            let mut key = Key::new();
            routed.write_key(&route.release.split_by, &mut key);
            stable_hash(&key)
        };
        let names = self.names.iter().copied();
        match &self.canary {
            Some(canary) => choose_side(caller, names.zip(canary_weights(canary.share()))),
            None => choose_side(caller, names.zip(self.weights.iter().copied())),
        }
    }
}

/// The weight of each of a route's sides. Without a live `canary`, it is taken to be at its first step.
pub fn weights(route: &Route, canary: Option<&Canary>) -> Vec<u32> {
    match (&route.target, &route.release.canary) {
        (Target::Split(sides), _) => sides.iter().map(|side| side.weight).collect(),
        (_, Some(config)) => canary_weights(canary.map_or(config.schedule.steps[0], Canary::share)).to_vec(),
        (_, None) => Vec::new(),
    }
}
