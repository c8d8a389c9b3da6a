//! Queued writes that live requests are waiting for, and that are therefore delivered early. Otherwise each of those
//! live requests would be queued too, and the backlog of a busy resource would never drain.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;

use crate::policy::{Micros, SECOND};

/// For this long after a delivery, its route's upstream counts as working.
const RECENTLY: Micros = 2 * SECOND;

#[derive(Default)]
pub struct Expedited {
    /// By route.
    last_deliveries: Mutex<HashMap<String, Micros>>,
    /// Each request's number, and its route.
    wanted: Mutex<BTreeMap<u64, String>>,
}

impl Expedited {
    pub fn note_delivery(&self, route: &str, now: Micros) {
        self.last_deliveries.lock().insert(route.to_owned(), now);
    }

    /// Returns false, and adds nothing, unless a delivery on the route has succeeded recently.
    pub fn add(&self, number: u64, route: String, now: Micros) -> bool {
        let is_delivering = self.last_deliveries.lock().get(&route).is_some_and(|last| now < last + RECENTLY);
        if is_delivering {
            self.wanted.lock().insert(number, route);
        }
        is_delivering
    }

    pub fn take(&self) -> BTreeMap<u64, String> {
        std::mem::take(&mut self.wanted.lock())
    }
}
