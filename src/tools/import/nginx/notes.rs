//! What was not carried over, each with its file and line. A note quotes no header or body: it may be a secret.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;

use super::syntax::{Directive, Place};

#[derive(Default)]
pub struct Notes(RefCell<BTreeSet<(Place, String)>>);

impl Notes {
    pub fn add(&self, directive: &Directive, text: impl Display) {
        directive.is_handled.set(true);
        self.0.borrow_mut().insert((directive.at.clone(), format!("`{}`: {text}", directive.name)));
    }

    /// Unhandled directives come first, so that the more important notes are the last on the screen.
    pub fn into_lines(self, config: &[Directive]) -> Vec<String> {
        let unhandled = Self::default();
        unhandled.add_unhandled(config);
        let notes = unhandled.0.take().into_iter().chain(self.0.take());
        notes.map(|(at, text)| format!("{at}: {text}").replace(char::is_control, " ")).collect()
    }

    fn add_unhandled(&self, directives: &[Directive]) {
        for directive in directives {
            if directive.is_handled.get() {
                self.add_unhandled(&directive.block)
            } else {
                self.add(directive, "not carried over")
            }
        }
    }
}
