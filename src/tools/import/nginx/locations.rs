//! Orders a server's locations so that the first match is the one that nginx would choose.

use std::cell::Cell;
use std::cmp::Reverse;
use std::rc::Rc;

use regex_lite::Regex;

use super::notes::Notes;
use super::request::Request;
use super::scope::Scope;
use super::syntax::Directive;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Exact,
    Prefix,
    /// `^~`, which stops nginx from trying the regular expressions at the same level.
    FinalPrefix,
    Regex,
    Named,
}

pub struct Location<'a> {
    pub directive: &'a Directive,
    pub scope: Scope<'a>,
    pub kind: Kind,
    pub text: String,
    /// Its regular expression had to be replaced by one that matches more.
    pub is_widened: bool,
    /// Those of the enclosing locations, and then its own.
    pub regexes: Vec<String>,
    /// Some request has been followed into it.
    pub is_reached: Cell<bool>,
    pub inner: Vec<Rc<Location<'a>>>,
}

pub struct LocationMatch<'a> {
    pub location: Rc<Location<'a>>,
    /// The prefix under which a regular expression is tried.
    pub under: String,
    /// This entry matches the location's path without its final slash, which nginx redirects.
    pub adds_slash: bool,
}

impl LocationMatch<'_> {
    /// The text that a path must start with, and whether that must be all of it. `None` for a regular expression.
    pub fn plain_path(&self) -> Option<(&str, bool)> {
        let Location { kind, text, .. } = &*self.location;
        match kind {
            _ if self.adds_slash => Some((text.strip_suffix('/')?, true)),
            Kind::Regex => None,
            _ => Some((if text.is_empty() { "/" } else { text }, *kind == Kind::Exact)),
        }
    }
}

impl<'a> Location<'a> {
    /// The server itself, which answers where no location does.
    pub fn root(server: &'a Directive, scope: Scope<'a>, notes: &Notes) -> Rc<Self> {
        let inner = scope.own("location").iter().filter_map(|inner| Self::read(inner, &scope, &[], notes)).collect();
        let (text, regexes, is_reached) = Default::default();
        Rc::new(Self {
            directive: server,
            scope,
            kind: Kind::Prefix,
            text,
            is_widened: false,
            regexes,
            is_reached,
            inner,
        })
    }

    fn read(directive: &'a Directive, outer: &Scope<'a>, regexes: &[String], notes: &Notes) -> Option<Rc<Self>> {
        let written = directive.args.concat();
        let modifiers = [
            ("=", Kind::Exact),
            ("^~", Kind::FinalPrefix),
            ("~*", Kind::Regex),
            ("~", Kind::Regex),
            ("@", Kind::Named),
        ];
        let found = modifiers.into_iter().find(|(modifier, _)| written.starts_with(modifier));
        let (modifier, kind) = found.unwrap_or(("", Kind::Prefix));
        let text = &written[modifier.len()..];
        let (text, is_widened) = match kind {
            Kind::Regex => usable_regex(&format!("{}{text}", if modifier == "~*" { "(?i)" } else { "" })),
            Kind::Prefix | Kind::FinalPrefix if text.is_empty() => ("/".to_owned(), false),
            _ if kind == Kind::Named || text.starts_with('/') => (text.to_owned(), false),
            _ => {
                notes.add(directive, "no path can match it");
                return None;
            }
        };
        let scope = outer.enter(&directive.block);
        let regexes: Vec<_> = regexes.iter().chain((kind == Kind::Regex).then_some(&text)).cloned().collect();
        let inner =
            scope.own("location").iter().filter_map(|inner| Self::read(inner, &scope, &regexes, notes)).collect();
        Some(Rc::new(Self { directive, scope, kind, text, is_widened, regexes, is_reached: false.into(), inner }))
    }

    pub fn is_prefix(&self) -> bool {
        matches!(self.kind, Kind::Prefix | Kind::FinalPrefix)
    }

    /// Whether it is a regular expression that no route can stand for.
    pub fn is_unusable(&self) -> bool {
        self.is_widened || (self.kind == Kind::Regex && self.inner.iter().any(|inner| inner.kind != Kind::Regex))
    }

    /// Defines the variables that its regular expressions capture.
    pub fn capture(&self, request: &mut Request) {
        for regex in self.regexes.iter().filter_map(|regex| Regex::new(regex).ok()) {
            request.capture(&request.path.clone(), &regex);
        }
    }

    /// The regular expressions inside this one, and then itself.
    fn with_nested(self: &Rc<Self>) -> Vec<&Rc<Self>> {
        let inner = self.inner.iter().filter(|_| !self.is_unusable());
        inner.flat_map(Self::with_nested).chain([self]).collect()
    }

    /// Adds the nested locations to `out`, then this one, and stops once `out` has more than `most`. nginx prefers an
    /// exact match. Otherwise it finds the longest prefix, then tries the regular expressions from that level outwards,
    /// ending with `outer`.
    pub fn list(self: &Rc<Self>, outer: &[&Rc<Self>], out: &mut Vec<LocationMatch<'a>>, most: usize) {
        let of_kind = |kind| self.inner.iter().filter(move |inner| inner.kind == kind);
        let entry = |location: &Rc<Self>| LocationMatch {
            location: location.clone(),
            under: self.text.clone(),
            adds_slash: false,
        };
        let regexes: Vec<_> = of_kind(Kind::Regex).chain(outer.iter().copied()).collect();
        let mut prefixes: Vec<_> = self.inner.iter().filter(|inner| inner.is_prefix()).collect();
        prefixes.sort_by_key(|prefix| Reverse(prefix.text.len()));
        // Under most prefixes the same expressions are tried, so those are listed once, in front of them all.
        let unusual: Vec<_> =
            prefixes.iter().filter(|prefix| prefix.kind == Kind::FinalPrefix || !prefix.inner.is_empty()).collect();
        let (early, late): (Vec<&Rc<Self>>, Vec<_>) =
            prefixes.iter().partition(|prefix| unusual.iter().any(|other| prefix.text.starts_with(&other.text)));

        out.extend(of_kind(Kind::Exact).map(entry));
        out.extend(
            self.inner
                .iter()
                .filter(|inner| self.redirects_to(inner))
                .map(|inner| LocationMatch { adds_slash: true, ..entry(inner) }),
        );
        for prefix in early {
            if out.len() <= most {
                prefix.list(if prefix.kind == Kind::FinalPrefix { outer } else { &regexes }, out, most);
            }
        }
        out.extend(regexes.into_iter().flat_map(Self::with_nested).chain(late).chain([self]).map(entry));
    }

    fn redirects_to(&self, inner: &Self) -> bool {
        let is_static = |location: &Self| location.is_prefix() || location.kind == Kind::Exact;
        let bare = inner.text.strip_suffix('/').filter(|bare| is_static(inner) && !bare.is_empty());
        inner.directive.block.iter().any(|directive| directive.name.ends_with("_pass"))
            && bare.is_some_and(|bare| !self.inner.iter().any(|other| is_static(other) && other.text == bare))
    }
}

/// Returns the expression if Tidegate supports it. Otherwise returns a broader one, and `true`.
fn usable_regex(written: &str) -> (String, bool) {
    if Regex::new(written).is_ok() && written.trim() == written {
        return (written.to_owned(), false);
    }
    let looks_around = Regex::new(r"\(\?<?[=!](?:[^()\\]|\\.|\((?:[^()\\]|\\.)*\))*\)").ok();
    let without = looks_around.map(|assertion| assertion.replace_all(written, "").trim().to_owned());
    (without.filter(|wider| !wider.is_empty() && Regex::new(wider).is_ok()).unwrap_or_else(|| "^".to_owned()), true)
}
