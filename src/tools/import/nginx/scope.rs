//! The directives in force in one block. As in nginx, a block inherits a kind of directive only if it has none itself.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::syntax::Directive;

type Level<'a> = BTreeMap<&'a str, Vec<&'a Directive>>;

/// The enclosing blocks, from `http` inwards.
#[derive(Clone, Default)]
pub struct Scope<'a>(Vec<Rc<Level<'a>>>);

impl<'a> Scope<'a> {
    pub fn enter(&self, block: &'a [Directive]) -> Self {
        let mut level = Level::new();
        for directive in block {
            // `allow` and `deny` are one list.
            level.entry(if directive.name == "deny" { "allow" } else { &directive.name }).or_default().push(directive);
        }
        Self(self.0.iter().cloned().chain([Rc::new(level)]).collect())
    }

    /// The directives with this name in the innermost block only.
    pub fn own(&self, name: &str) -> &[&'a Directive] {
        handled(self.0.last().and_then(|level| level.get(name)))
    }

    pub fn all(&self, name: &str) -> &[&'a Directive] {
        self.0
            .iter()
            .map(|level| handled(level.get(name)))
            .filter(|found| !found.is_empty())
            .fold(&[], |_, inner| inner)
    }

    pub fn one(&self, name: &str) -> Option<&'a Directive> {
        self.all(name).last().copied()
    }

    /// Like [`Self::all`], but the directives do not count as handled.
    pub fn peek(&self, name: &str) -> &[&'a Directive] {
        self.0.iter().rev().find_map(|level| level.get(name)).map_or(&[], Vec::as_slice)
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.one(name).is_some_and(|directive| directive.arg(0) == value)
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| !self.peek(name).is_empty())
    }

    /// The name of every directive in this block or an enclosing one.
    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().flat_map(|level| level.keys().copied())
    }
}

fn handled<'l, 'a>(found: Option<&'l Vec<&'a Directive>>) -> &'l [&'a Directive] {
    let found = found.map_or(&[][..], Vec::as_slice);
    for directive in found {
        directive.is_handled.set(true);
    }
    found
}
