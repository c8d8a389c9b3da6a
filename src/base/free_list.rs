//! Per-thread pools of objects to reuse. The one returned last is taken first, because it is still in the CPU's cache.

use std::cell::RefCell;
use std::thread::LocalKey;

/// Declare it in a `thread_local!`. It keeps at most `MOST` objects.
pub struct FreeList<T, const MOST: usize>(RefCell<Vec<T>>);

impl<T, const MOST: usize> FreeList<T, MOST> {
    pub const fn none() -> Self {
        Self(RefCell::new(Vec::new()))
    }
}

pub fn take<T, const MOST: usize>(list: &'static LocalKey<FreeList<T, MOST>>) -> Option<T> {
    list.with(|list| list.0.borrow_mut().pop())
}

pub fn keep<T, const MOST: usize>(list: &'static LocalKey<FreeList<T, MOST>>, object: T) {
    // This fails only while the thread is ending.
    _ = list.try_with(|list| {
        let mut kept = list.0.borrow_mut();
        if kept.len() < MOST {
            kept.push(object);
        }
    });
}
