//! Things that a thread keeps to use again. The last one given back, which is still in the cache, is taken first.

use std::cell::RefCell;
use std::thread::LocalKey;

/// Lives in a `thread_local!`, and keeps at most `MOST`.
pub struct FreeList<T, const MOST: usize>(RefCell<Vec<T>>);

impl<T, const MOST: usize> FreeList<T, MOST> {
    pub const fn none() -> Self {
        Self(RefCell::new(Vec::new()))
    }
}

pub fn take<T, const MOST: usize>(spares: &'static LocalKey<FreeList<T, MOST>>) -> Option<T> {
    spares.with(|spares| spares.0.borrow_mut().pop())
}

pub fn keep<T, const MOST: usize>(spares: &'static LocalKey<FreeList<T, MOST>>, thing: T) {
    // This fails only while the thread is ending.
    _ = spares.try_with(|spares| {
        let mut kept = spares.0.borrow_mut();
        if kept.len() < MOST {
            kept.push(thing);
        }
    });
}
