//! What will be different, each with its file and line. A note quotes no header or body: it may be a secret.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::directives;
use super::syntax::{Directive, Place};

#[derive(Default)]
pub struct Notes {
    /// Each text, with the places that it is about.
    specific: RefCell<BTreeMap<String, BTreeSet<Place>>>,
    /// What holds for most locations, with the first of them.
    defaults: RefCell<BTreeMap<&'static str, Place>>,
}

impl Notes {
    pub fn add(&self, directive: &Directive, text: impl Display) {
        directive.is_handled.set(true);
        let text = format!("`{}`: {text}", directive.name);
        self.specific.borrow_mut().entry(text).or_default().insert(directive.at.clone());
    }

    pub fn add_default(&self, directive: &Directive, text: &'static str) {
        let mut defaults = self.defaults.borrow_mut();
        let first = defaults.entry(text).or_insert_with(|| directive.at.clone());
        *first = directive.at.clone().min(first.clone());
    }

    /// The general notes come first, so that the more important ones are the last on the screen.
    pub fn into_lines(self, config: &[Directive]) -> Vec<String> {
        let unhandled = Self::default();
        unhandled.add_unhandled(config);
        let defaults = self
            .defaults
            .take()
            .into_iter()
            .map(|(text, at)| format!("{at}: `proxy_pass`, here and elsewhere: {text}"));
        let lines = defaults.chain(unhandled.specific_lines()).chain(self.specific_lines());
        lines.map(|line| line.replace(char::is_control, " ")).collect()
    }

    fn specific_lines(&self) -> Vec<String> {
        let mut notes: Vec<_> = self.specific.take().into_iter().map(|(text, places)| (places, text)).collect();
        notes.sort();
        notes.into_iter().filter_map(|(places, text)| line(places, &text)).collect()
    }

    fn add_unhandled(&self, directives: &[Directive]) {
        for directive in directives {
            if directive.is_handled.get() {
                self.add_unhandled(&directive.block);
            } else if let Some(difference) = directives::difference(directive) {
                self.add(directive, difference);
            }
        }
    }
}

fn line(mut places: BTreeSet<Place>, text: &str) -> Option<String> {
    let first = places.pop_first()?;
    let brief = |at: &Place| if at.file == first.file { format!("line {}", at.line) } else { at.to_string() };
    let others: Vec<String> = places.iter().map(brief).collect();
    let also = if others.is_empty() { String::new() } else { format!(" (also at {})", others.join(", ")) };
    Some(format!("{first}: {text}{also}"))
}
