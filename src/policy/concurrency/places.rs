//! The requests in flight: which class counts each of them, in order of age.

use slab::Slab;

use super::classifier::{CLASSES, Flow};
use crate::policy::Micros;
use crate::policy::endpoint::ByHash;

#[derive(Debug)]
pub(super) struct Place {
    pub flow: Flow,
    pub admitted_at: Micros,
    /// `None` once the upstream has done its work, or the request has been excused.
    pub class: Option<usize>,
    /// The places in its class when it joined that class, itself included.
    pub load: u32,
    /// It is far older than the requests that its class is answering, but is not known to belong in another.
    pub is_straggler: bool,
    /// It has been counted in another class than the one that admitted it.
    pub has_moved: bool,
    /// Its endpoint had never finished a request.
    pub is_unknown: bool,
    pub is_streaming: bool,
    /// When its stream's first event came.
    pub output_since: Option<Micros>,
    /// Like `load`, but among the requests to the endpoints that stream, in all classes.
    pub stream_load: u32,
    pub client_left: bool,
    older: Option<usize>,
    newer: Option<usize>,
}

#[derive(Debug, Default)]
struct List {
    oldest: Option<usize>,
    newest: Option<usize>,
    len: u32,
}

#[derive(Debug, Default)]
pub(super) struct Places {
    slots: Slab<Place>,
    /// For each class, its ordinary requests and its stragglers.
    lists: [[List; 2]; CLASSES],
    by_caller: [ByHash<u32>; CLASSES],
}

impl Places {
    pub fn len(&self) -> u32 {
        self.slots.len() as u32
    }

    pub fn in_class(&self, class: usize) -> u32 {
        self.lists[class][0].len + self.stragglers(class)
    }

    pub fn stragglers(&self, class: usize) -> u32 {
        self.lists[class][1].len
    }

    /// How many different callers hold places in a class.
    pub fn callers(&self, class: usize) -> usize {
        self.by_caller[class].len()
    }

    /// Leaves out the stragglers.
    pub fn oldest_first(&self, class: usize) -> impl Iterator<Item = (usize, &Place)> {
        self.walk(&self.lists[class][0])
    }

    pub fn stragglers_oldest_first(&self, class: usize) -> impl Iterator<Item = (usize, &Place)> {
        self.walk(&self.lists[class][1])
    }

    fn walk(&self, list: &List) -> impl Iterator<Item = (usize, &Place)> {
        std::iter::successors(list.oldest, |slot| self.slots[*slot].newer).map(|slot| (slot, &self.slots[slot]))
    }

    pub fn get(&mut self, slot: usize) -> &mut Place {
        &mut self.slots[slot]
    }

    pub fn insert(&mut self, now: Micros, flow: Flow, class: usize, is_unknown: bool, stream_load: u32) -> usize {
        let slot = self.slots.insert(Place {
            flow,
            admitted_at: now,
            class: None,
            load: 0,
            is_straggler: false,
            has_moved: false,
            is_unknown,
            is_streaming: false,
            output_since: None,
            stream_load,
            client_left: false,
            older: None,
            newer: None,
        });
        self.link(slot, class, false);
        self.slots[slot].load = self.in_class(class);
        slot
    }

    pub fn remove(&mut self, slot: usize) {
        self.stop_counting(slot);
        self.slots.remove(slot);
    }

    pub fn move_to(&mut self, slot: usize, class: usize) {
        self.link(slot, class, false);
        (self.slots[slot].load, self.slots[slot].has_moved) = (self.in_class(class), true);
    }

    pub fn mark_straggler(&mut self, slot: usize, class: usize) {
        self.link(slot, class, true);
    }

    fn link(&mut self, slot: usize, class: usize, is_straggler: bool) {
        self.stop_counting(slot);
        let list = &mut self.lists[class][usize::from(is_straggler)];
        let older = list.newest.replace(slot);
        match older {
            Some(older) => self.slots[older].newer = Some(slot),
            None => list.oldest = Some(slot),
        }
        list.len += 1;
        let place = &mut self.slots[slot];
        (place.class, place.is_straggler, place.older, place.newer) = (Some(class), is_straggler, older, None);
        *self.by_caller[class].entry(place.flow.caller).or_default() += 1;
    }

    pub fn stop_counting(&mut self, slot: usize) {
        let place = &mut self.slots[slot];
        let Some(class) = place.class.take() else { return };
        let list = &mut self.lists[class][usize::from(place.is_straggler)];
        let (caller, older, newer) = (place.flow.caller, place.older, place.newer);
        match older {
            Some(older) => self.slots[older].newer = newer,
            None => list.oldest = newer,
        }
        match newer {
            Some(newer) => self.slots[newer].older = older,
            None => list.newest = older,
        }
        list.len -= 1;
        if let std::collections::hash_map::Entry::Occupied(mut held) = self.by_caller[class].entry(caller) {
            *held.get_mut() -= 1;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }
}
