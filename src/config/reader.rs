//! Walks the YAML tree and collects every problem on the way, each with its line and key.
//!
//! A read that fails reports why and gives `None`; the caller carries on, and the config is thrown away at the end.
//! Messages quote a value as it is written, so a secret from the environment never shows in one.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;

use super::document::{Entry, Node, Value};
use super::environment;
use super::files::{Files, MAX_FILE_BYTES};
use super::problem::{Problem, hint};

/// Past this many, problems are no longer looked into: each suggestion costs a pass over all names.
const MAX_PROBLEMS: usize = 100;

#[derive(Default)]
pub struct Reader {
    pub folder: PathBuf,
    pub files: RefCell<Files>,
    pub errors: RefCell<Vec<Problem>>,
    pub warnings: RefCell<Vec<Problem>>,
}

/// A value in the file.
#[derive(Clone)]
pub struct Field<'a> {
    pub reader: &'a Reader,
    pub node: &'a Node,
    line: usize,
    path: String,
}

/// A map with a fixed set of keys. Those that were never asked for are reported as unknown.
pub struct Section<'a> {
    pub field: &'a Field<'a>,
    entries: &'a [Entry],
    known: RefCell<Vec<&'static str>>,
}

impl<'a> Field<'a> {
    pub fn root(reader: &'a Reader, node: &'a Node) -> Self {
        Self { reader, node, line: node.line, path: String::new() }
    }

    pub fn error<T>(&self, message: impl Display) -> Option<T> {
        let mut errors = self.reader.errors.borrow_mut();
        if errors.len() < MAX_PROBLEMS {
            errors.push(self.problem(message));
        }
        None
    }

    pub fn warn(&self, message: impl Display) {
        self.reader.warnings.borrow_mut().push(self.problem(message));
    }

    fn problem(&self, message: impl Display) -> Problem {
        Problem { line: self.line, key: self.path.clone(), message: message.to_string() }
    }

    pub fn key(&self) -> &str {
        &self.path
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    pub fn text(&self) -> Option<Cow<'a, str>> {
        match &self.node.value {
            Value::Scalar { text, .. } if text.contains(char::REPLACEMENT_CHARACTER) => {
                self.error("this is not UTF-8; save the file as UTF-8")
            }
            Value::Scalar { text, .. } if self.is_from_layer() => Some(text.into()),
            Value::Scalar { text, .. } => environment::expand(text).map_or_else(|why| self.error(why), Some),
            Value::List(_) => self.error("expected one value, found a list"),
            Value::Map(_) => self.error("expected one value, found a map; put text that starts with { in quotes"),
        }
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
        parse(self.text()?.trim()).map_or_else(|why| self.error(why), Some)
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

    /// A name that `defined` has; `what` is its kind, such as "rate limit".
    pub fn reference<T>(&self, what: &str, defined: &BTreeMap<String, T>) -> Option<String> {
        self.parse(|name| match defined.contains_key(name) {
            true => Ok(name.to_owned()),
            false if self.reader.errors.borrow().len() >= MAX_PROBLEMS => Err(String::new()),
            false => {
                let names: Vec<&str> = defined.keys().map(String::as_str).collect();
                Err(format!("no {what} has this name; {}", hint(name, &names)))
            }
        })
    }

    /// Whoever can write to a rule source must not be able to read this machine's files or environment by it.
    fn is_from_layer(&self) -> bool {
        self.node.line >= super::layers::LINES_APART
    }

    pub fn file_path(&self) -> Option<PathBuf> {
        if self.is_from_layer() {
            return self.error("rules from a source cannot name files");
        }
        Some(self.reader.folder.join(&*self.text()?))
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

    /// The items of a list; any other value is a list of one.
    pub fn items(&self) -> Vec<Self> {
        let Value::List(items) = &self.node.value else { return vec![self.clone()] };
        let item = |(index, node): (usize, &'a std::rc::Rc<Node>)| Self {
            reader: self.reader,
            node,
            line: node.line,
            path: format!("{}[{index}]", self.path),
        };
        items.iter().enumerate().map(item).collect()
    }

    pub fn list<T>(&self, read: impl FnMut(&Self) -> Option<T>) -> Vec<T> {
        self.items().iter().filter_map(read).collect()
    }

    /// The entries of a map whose keys the user chooses.
    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        self.map().unwrap_or_default().iter().map(|entry| (&*entry.key, self.child(entry))).collect()
    }

    /// For a second look at a section that has been read.
    pub fn child_named(&self, key: &str) -> Option<Self> {
        let Value::Map(entries) = &self.node.value else { return None };
        entries.iter().find(|entry| &*entry.key == key && !entry.node.is_null()).map(|entry| self.child(entry))
    }

    pub fn section<T>(&self, read: impl FnOnce(&Section<'_>) -> Option<T>) -> Option<T> {
        let section = Section { field: self, entries: self.map()?, known: RefCell::default() };
        let value = read(&section);
        let known = section.known.borrow();
        // Top-level keys that start with `x-` are a place for anchors.
        let is_known = |key: &str| known.contains(&key) || (self.path.is_empty() && key.starts_with("x-"));
        for entry in section.entries.iter().filter(|entry| !is_known(&entry.key)) {
            self.child(entry).error::<()>(format_args!("unknown key; {}", hint(&entry.key, &known)));
        }
        value
    }

    fn map(&self) -> Option<&'a [Entry]> {
        match &self.node.value {
            Value::Map(entries) => Some(entries),
            _ if self.node.is_null() => Some(&[]),
            Value::List(items) if items.is_empty() => Some(&[]),
            Value::List(_) => self.error("expected `name: value` entries, found a list"),
            Value::Scalar { .. } => self.error("expected `name: value` entries, found one value"),
        }
    }

    fn child(&self, entry: &'a Entry) -> Self {
        let path = if self.path.is_empty() { entry.key.to_string() } else { format!("{}.{}", self.path, entry.key) };
        Self { reader: self.reader, node: &entry.node, line: entry.line, path }
    }
}

impl<'a> Section<'a> {
    /// A key with no value counts as absent. Ask for every key before returning, or it is reported as unknown.
    pub fn field(&self, key: &'static str) -> Option<Field<'a>> {
        let mut known = self.known.borrow_mut();
        if !known.contains(&key) {
            known.push(key);
        }
        self.entries
            .iter()
            .find(|entry| &*entry.key == key && !entry.node.is_null())
            .map(|entry| self.field.child(entry))
    }

    /// A key that is written with no value, where that means something.
    pub fn empty_field(&self, key: &'static str) -> Option<Field<'a>> {
        let written = self.entries.iter().find(|entry| &*entry.key == key);
        written.filter(|_| self.field(key).is_none()).map(|entry| self.field.child(entry))
    }

    pub fn optional<T>(&self, key: &'static str, read: impl FnOnce(&Field<'a>) -> Option<T>) -> Option<T> {
        read(&self.field(key)?)
    }

    pub fn required<T>(&self, key: &'static str, read: impl FnOnce(&Field<'a>) -> Option<T>) -> Option<T> {
        self.field(key).map_or_else(|| self.field.error(format_args!("`{key}` is missing")), |field| read(&field))
    }

    pub fn list<T>(&self, key: &'static str, read: impl FnMut(&Field<'a>) -> Option<T>) -> Vec<T> {
        self.field(key).map(|field| field.list(read)).unwrap_or_default()
    }

    /// Which of `keys` is written; two are an error.
    pub fn one_of(&self, keys: &[&'static str]) -> Option<(&'static str, Field<'a>)> {
        let mut written = keys.iter().filter_map(|key| Some((*key, self.field(key)?))).collect::<Vec<_>>().into_iter();
        let first = written.next()?;
        for (key, field) in written {
            field.error::<()>(format_args!("`{key}` cannot be combined with `{}`", first.0));
        }
        Some(first)
    }

    pub fn required_one_of(&self, keys: &[&'static str]) -> Option<(&'static str, Field<'a>)> {
        self.one_of(keys).or_else(|| self.field.error(format_args!("one of `{}` is needed", keys.join("`, `"))))
    }
}
