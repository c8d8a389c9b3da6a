//! A cursor into the YAML tree, which reports each problem with its line and key.
//!
//! A read that fails records the reason and returns `None`. The caller carries on, so that one run finds every
//! mistake. Messages quote a value as it is written, so they never show a secret from the environment or a file.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::secret_files::SecretFiles;
use super::yaml::{MapEntry, Node, Value};
use super::{Syntax, expansion};
use crate::config::files::{Files, MAX_FILE_BYTES};
use crate::config::problem::{Problem, hint};
use crate::config::provenance::Position;
use crate::config::scope::Scope;

/// Later errors are dropped, because each suggestion costs a pass over all names.
const MAX_ERRORS: usize = 100;

/// What all the fields of one load share.
#[derive(Default)]
pub struct Reader {
    /// What the paths in the gateway's own file are relative to.
    pub folder: PathBuf,
    pub scope: Scope,
    pub files: RefCell<Files>,
    pub secret_files: RefCell<SecretFiles>,
    /// A set, so that reading a value twice reports its mistake once.
    pub errors: RefCell<BTreeSet<Problem>>,
    pub warnings: RefCell<Vec<Problem>>,
}

/// One value in the config.
#[derive(Clone)]
pub struct Field {
    pub reader: Rc<Reader>,
    pub node: Rc<Node>,
    /// The position of its key, if it has one.
    position: Position,
    path: Rc<str>,
}

impl Field {
    pub fn root(reader: Rc<Reader>, node: Rc<Node>) -> Self {
        Self { reader, position: node.position.clone(), node, path: "".into() }
    }

    pub fn read<S: Syntax>(&self) -> Option<S::Value> {
        S::read(self)
    }

    pub fn scope(&self) -> &Scope {
        &self.reader.scope
    }

    pub fn report(&self, message: impl Display) {
        let mut errors = self.reader.errors.borrow_mut();
        if errors.len() < MAX_ERRORS {
            errors.insert(self.problem(message));
        }
    }

    /// Reports an error and returns `None`.
    pub fn error<T>(&self, message: impl Display) -> Option<T> {
        self.report(message);
        None
    }

    pub fn ok_or_report<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.map_or_else(|why| self.error(why), Some)
    }

    pub fn warn(&self, message: impl Display) {
        self.reader.warnings.borrow_mut().push(self.problem(message));
    }

    fn problem(&self, message: impl Display) -> Problem {
        Problem::at_key(&self.position, &self.path, self.reader.secret_files.borrow().hide_in(message.to_string()))
    }

    /// Such as `routes.checkout.upstream`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Another value in this one's place, such as a default.
    pub fn with_node(&self, node: Rc<Node>) -> Self {
        Self { node, ..self.clone() }
    }
}

/// Single values.
impl Field {
    pub fn text(&self) -> Option<Cow<'_, str>> {
        match &self.node.value {
            Value::Scalar { text, .. } if text.contains(char::REPLACEMENT_CHARACTER) => {
                self.error("this is not UTF-8; save the file as UTF-8")
            }
            Value::Scalar { text, .. } if !self.is_trusted() => Some(text.into()),
            Value::Scalar { text, .. } => self.ok_or_report(expansion::expand(text, |path| self.secret_file(path))),
            Value::List(_) => self.error("expected one value, found a list"),
            Value::Map(_) => self.error("expected one value, found a map; put text that starts with { in quotes"),
        }
    }

    /// Whether some of the value comes from the environment or a file.
    pub fn is_expanded(&self) -> bool {
        matches!(&self.node.value, Value::Scalar { text, .. } if self.text().is_some_and(|value| value != **text))
    }

    fn secret_file(&self, path: &str) -> Result<Option<String>, String> {
        self.reader.secret_files.borrow_mut().read(self.folder().join(path), &mut self.reader.files.borrow_mut())
    }

    pub fn string(&self) -> Option<String> {
        self.text().map(Cow::into_owned)
    }

    /// The value as written, shortened, for a message.
    fn quoted(&self) -> String {
        let Value::Scalar { text, .. } = &self.node.value else { return String::new() };
        let shown = &text[..text.floor_char_boundary(80)];
        format!("`{shown}{}`", if shown.len() < text.len() { "…" } else { "" })
    }

    pub fn parse<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        parse(self.text()?.trim()).map_or_else(|why| self.error(format_args!("{}: {why}", self.quoted())), Some)
    }

    /// Like `parse`, for a value that must not be quoted.
    pub fn parse_secret<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        self.ok_or_report(parse(self.text()?.trim()))
    }

    /// One of `choices`, in any letter case and with `-` for `_`.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        self.parse(|text| {
            let chosen =
                choices.iter().find(|(name, _)| name.replace('-', "_").eq_ignore_ascii_case(&text.replace('-', "_")));
            let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>();
            chosen.map(|(_, value)| *value).ok_or_else(|| format!("unknown choice; {}", hint(text, &names())))
        })
    }

    /// One of the `defined` names. `what` is their kind, such as "rate limit".
    pub fn reference(&self, what: &str, defined: &BTreeSet<String>) -> Option<String> {
        self.parse(|name| {
            if defined.contains(name) {
                return Ok(name.to_owned());
            }
            if self.reader.errors.borrow().len() >= MAX_ERRORS {
                return Err(String::new());
            }
            let names: Vec<&str> = defined.iter().map(String::as_str).collect();
            Err(format!("no {what} has this name; {}", hint(name, &names)))
        })
    }

    fn is_trusted(&self) -> bool {
        self.node.position.provenance.is_trusted()
    }

    /// The folder of the file in which this value is written.
    pub fn folder(&self) -> &Path {
        self.node.position.provenance.folder().unwrap_or(&self.reader.folder)
    }

    pub fn file_path(&self) -> Option<PathBuf> {
        if !self.is_trusted() {
            return self.error("rules from a source cannot name files");
        }
        Some(self.folder().join(&*self.text()?))
    }

    pub fn file(&self) -> Option<Vec<u8>> {
        self.file_up_to(MAX_FILE_BYTES)
    }

    pub fn file_up_to(&self, max_bytes: u64) -> Option<Vec<u8>> {
        if self.text()?.contains("-----BEGIN") {
            return self.error("expected the path of a file, not its contents");
        }
        let path = self.file_path()?;
        let read = self.reader.files.borrow_mut().read_regular(&path, max_bytes);
        read.map_or_else(|why| self.error(format_args!("cannot read {}: {why}", self.quoted())), Some)
    }
}

/// Lists and maps.
impl Field {
    pub fn is_map(&self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    /// The items of a list. Any other value counts as a list of one.
    pub fn items(&self) -> Vec<Self> {
        let Value::List(items) = &self.node.value else { return vec![self.clone()] };
        let item = |(index, node): (usize, &Rc<Node>)| Self {
            reader: self.reader.clone(),
            node: node.clone(),
            position: node.position.clone(),
            path: format!("{}[{index}]", self.path).into(),
        };
        items.iter().enumerate().map(item).collect()
    }

    /// Reports an error unless this is a map. No value and `[]` count as an empty map.
    pub fn expect_map(&self) -> Option<()> {
        match &self.node.value {
            Value::Map(_) => Some(()),
            _ if self.node.is_null() => Some(()),
            Value::List(items) if items.is_empty() => Some(()),
            Value::List(_) => self.error("expected `name: value` entries, found a list"),
            Value::Scalar { .. } => self.error("expected `name: value` entries, found one value"),
        }
    }

    /// The keys and values of a map, in the order in which they are written.
    pub fn entries(&self) -> Vec<(String, Self)> {
        self.expect_map();
        self.node.entries().iter().map(|entry| (entry.key.to_string(), self.value_of(entry))).collect()
    }

    /// The entries of the map under `key`.
    pub fn entries_of(&self, key: &str) -> Vec<(String, Self)> {
        self.child(key).map(|map| map.entries()).unwrap_or_default()
    }

    pub fn value_of(&self, entry: &MapEntry) -> Self {
        let path = if self.path.is_empty() { entry.key.clone() } else { format!("{}.{}", self.path, entry.key).into() };
        Self { reader: self.reader.clone(), node: entry.node.clone(), position: entry.position.clone(), path }
    }

    /// The value under `key`. A key with no value counts as absent.
    pub fn child(&self, key: &str) -> Option<Self> {
        self.node.entry(key).filter(|entry| !entry.node.is_null()).map(|entry| self.value_of(entry))
    }

    pub fn has(&self, key: &str) -> bool {
        self.child(key).is_some()
    }

    pub fn report_missing(&self, key: &str) {
        self.report(format_args!("`{key}` is missing"));
    }

    /// If one of `keys` is written, reports each of the others that is not.
    pub fn all_or_none_of(&self, keys: &[&str]) {
        if keys.iter().any(|key| self.has(key)) {
            for key in keys.iter().filter(|key| !self.has(key)) {
                self.report_missing(key);
            }
        }
    }

    /// Reports each of `keys` that is written.
    pub fn forbid(&self, keys: &[&str], message: &str) {
        for field in keys.iter().filter_map(|key| self.child(key)) {
            field.report(message);
        }
    }

    /// Which of `keys` is written. A second one is an error.
    pub fn one_of(&self, keys: &[&'static str]) -> Option<(&'static str, Self)> {
        let mut written = keys.iter().filter_map(|key| Some((*key, self.child(key)?)));
        let first = written.next()?;
        for (key, field) in written {
            field.report(format_args!("`{key}` cannot be combined with `{}`", first.0));
        }
        Some(first)
    }

    pub fn required_one_of(&self, keys: &[&'static str]) -> Option<(&'static str, Self)> {
        self.one_of(keys).or_else(|| self.error(format_args!("one of `{}` is needed", keys.join("`, `"))))
    }
}
