//! A copy of one kind of object in a form of our own, for the kinds of which a cluster has thousands.

use std::sync::Arc;

use kube::Resource;
use kube::runtime::watcher::Event;
use parking_lot::Mutex;

use super::watch::{Change, Id, id_of};

pub trait Index: Clone {
    type Object: Resource;

    /// Each of these returns what the object affects, if anything.
    fn insert(&mut self, object: Self::Object) -> Option<Change>;
    fn remove(&mut self, id: &Id) -> Option<Change>;
}

/// One index for each namespace that is watched, or one for all. Each is `None` until its objects have been listed.
pub struct Indexes<I>(Vec<Arc<Mutex<Option<I>>>>);

/// Keeps one index up to date.
pub struct Writer<I> {
    index: Arc<Mutex<Option<I>>>,
    /// The list that is being received. The old one stays in use until it is complete.
    listing: I,
    empty: I,
}

impl<I> Default for Indexes<I> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<I: Index> Indexes<I> {
    pub fn add_writer(&mut self, empty: I) -> Writer<I> {
        let index = Arc::new(Mutex::new(None));
        self.0.push(index.clone());
        Writer { index, listing: empty.clone(), empty }
    }

    pub fn is_listed(&self) -> bool {
        self.0.iter().all(|index| index.lock().is_some())
    }

    pub(super) fn find<T>(&self, read: impl Fn(&I) -> Option<T>) -> Option<T> {
        self.0.iter().find_map(|index| read(index.lock().as_ref()?))
    }

    pub(super) fn gather<T>(&self, read: impl Fn(&I) -> Vec<T>) -> Vec<T> {
        self.0.iter().filter_map(|index| index.lock().as_ref().map(&read)).flatten().collect()
    }
}

impl<I: Index> Writer<I> {
    pub fn apply(&mut self, event: Event<I::Object>) -> Vec<Change> {
        let mut changes = Vec::new();
        match (event, &mut *self.index.lock()) {
            (Event::Init, _) => self.listing = self.empty.clone(),
            (Event::InitApply(object), _) => _ = self.listing.insert(object),
            (Event::InitDone, index) => {
                *index = Some(std::mem::replace(&mut self.listing, self.empty.clone()));
                changes.push(Change::Listed);
            }
            (Event::Apply(object), Some(index)) => {
                // The old version may have affected something else than the new one does.
                changes.extend(index.remove(&id_of(&object)));
                changes.extend(index.insert(object));
            }
            (Event::Delete(object), Some(index)) => changes.extend(index.remove(&id_of(&object))),
            (Event::Apply(_) | Event::Delete(_), None) => {}
        }
        changes
    }
}
