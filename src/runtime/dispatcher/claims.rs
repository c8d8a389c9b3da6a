//! The queued requests that are being delivered, so that none is sent twice at once.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

#[derive(Clone, Default)]
pub(super) struct Claims(Rc<RefCell<BTreeSet<u64>>>);

/// Lasts until it is dropped.
pub(super) struct Claim {
    claims: Claims,
    number: u64,
}

impl Claims {
    pub fn is_free(&self, number: u64) -> bool {
        !self.0.borrow().contains(&number)
    }

    pub fn claim(&self, number: u64) -> Option<Claim> {
        let was_free = self.0.borrow_mut().insert(number);
        was_free.then(|| Claim { claims: self.clone(), number })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claims.0.borrow_mut().remove(&self.number);
    }
}
