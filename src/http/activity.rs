//! What a client's connection is doing, as counters. Requests update them cheaply, and the connection's
//! watchdog reads them about once a second. So no request needs its own timer for its client.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::net::socket::Pace;

#[derive(Debug, Default)]
pub struct Activity {
    /// Requests being answered.
    pub requests: Cell<u32>,
    /// Those of them whose last piece the client has not taken yet.
    pub unsent: Cell<u32>,
    /// Request bodies that are still being read.
    pub uploads: Cell<u32>,
    /// Goes up whenever a request begins or bytes reach the client.
    pub progress: Cell<u32>,
    /// About how many bytes have been read from the client and not yet been taken by a request.
    pub backlog: Cell<u32>,
    pub is_write_blocked: Cell<bool>,
    pub has_served: Cell<bool>,
    /// The client had closed the connection by the time that its request was read.
    pub has_left: Cell<bool>,
    /// A request body was dropped unread, so closing at once could destroy the answer.
    pub left_unread: Cell<bool>,
    /// How quickly the client takes its answers.
    pace: RefCell<Pace>,
}

impl Activity {
    pub fn note_progress(&self) {
        self.progress.set(self.progress.get().wrapping_add(1));
    }

    pub fn is_client_quick(&self) -> bool {
        self.pace.borrow().is_quick()
    }

    pub fn note_read(&self, length: usize) {
        self.backlog.update(|backlog| backlog.saturating_add(length as u32));
    }

    pub fn note_taken(&self, length: usize) {
        self.backlog.update(|backlog| backlog.saturating_sub(length as u32));
    }

    /// Heads and framing are taken without being counted, so the count starts anew whenever no body is waiting.
    pub fn settle_backlog(&self) {
        if self.uploads.get() == 0 {
            self.backlog.set(0);
        }
    }
}

/// Counts as one request being answered for as long as it lives.
pub struct Serving {
    activity: Rc<Activity>,
    is_unsent: bool,
}

impl Serving {
    pub fn begin(activity: &Rc<Activity>) -> Self {
        activity.requests.update(|count| count + 1);
        activity.has_served.set(true);
        activity.note_progress();
        activity.settle_backlog();
        activity.pace.borrow_mut().note_turn();
        Self { activity: activity.clone(), is_unsent: false }
    }

    pub fn is_write_blocked(&self) -> bool {
        self.activity.is_write_blocked.get()
    }

    pub fn is_client_quick(&self) -> bool {
        self.activity.is_client_quick()
    }

    pub fn note_piece(&self, length: usize) {
        self.activity.pace.borrow_mut().note_piece(length);
    }

    pub fn set_unsent(&mut self, is_unsent: bool) {
        self.activity.unsent.update(|count| count + u32::from(is_unsent) - u32::from(self.is_unsent));
        self.is_unsent = is_unsent;
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.set_unsent(false);
        self.activity.requests.update(|count| count - 1);
    }
}
