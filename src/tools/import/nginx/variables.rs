//! The values of variables: those of `set`, `map` and regular expressions, and those that nginx itself defines.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::comparisons::Comparison;
use super::request::{MAX_CLASSES, Request};
use super::sockets::Listener;
use super::syntax::{Directive, MAX_DEPTH};
use crate::config::nginx_text::{Piece, Text};

/// A longer value counts as unknown. Each `set` could otherwise double the size.
const MAX_VALUE_BYTES: usize = 32 << 10;

#[derive(Default)]
pub struct Definitions<'a> {
    maps: HashMap<String, &'a Directive>,
    /// The variables that a `set` or an `auth_request_set` defines. They are empty wherever it does not run.
    assigned: HashSet<String>,
}

impl<'a> Definitions<'a> {
    pub fn of(http: &'a [Directive]) -> Self {
        let mut definitions = Self::default();
        let maps = http.iter().filter(|map| map.name == "map");
        definitions.maps.extend(maps.map(|map| (name_of(map.arg(1)), map)));
        definitions.assigned.extend(
            ["set", "auth_request_set"].iter().flat_map(|name| all_named(http, name)).map(|set| name_of(set.arg(0))),
        );
        definitions
    }

    pub fn is_map(&self, variable: &str) -> bool {
        self.maps.contains_key(&name_of(variable))
    }
}

fn all_named<'a>(block: &'a [Directive], name: &str) -> Vec<&'a Directive> {
    let inner = block.iter().flat_map(|directive| all_named(&directive.block, name));
    block.iter().filter(|directive| directive.name == name).chain(inner).collect()
}

pub fn name_of(written: &str) -> String {
    written.trim_matches(['$', '{', '}']).to_ascii_lowercase()
}

impl<'a> Request<'a> {
    pub fn expand(&mut self, written: &str) -> Text {
        let mut text = Text::default();
        for piece in Text::parse(written).pieces() {
            text = text.then(&match piece {
                Piece::Variable(name) => self.value_of(name),
                literal => Text::from_iter([literal.clone()]),
            });
            if text.size() > MAX_VALUE_BYTES.max(2 * written.len()) {
                return unknown();
            }
        }
        text
    }

    fn value_of(&mut self, name: &str) -> Text {
        if let Some(value) = self.variables.get(name) {
            return value.clone();
        }
        if let Ok(group) = name.parse::<usize>() {
            return self.captures.get(group).cloned().unwrap_or_default();
        }
        if let Some(map) = self.definitions.maps.get(name) {
            // This stands while the map is read, in case it refers to itself.
            self.variables.insert(name.to_owned(), unknown());
            self.map_depth += 1;
            let value = if self.map_depth > MAX_DEPTH { None } else { self.look_up(map) }.unwrap_or_else(unknown);
            self.map_depth -= 1;
            self.variables.insert(name.to_owned(), value.clone());
            return value;
        }
        let is_query_changed = !self.keeps_query || !self.own_query.is_empty();
        match name {
            "uri" | "document_uri" => self.path.clone(),
            "args" | "query_string" | "is_args" if is_query_changed => unknown(),
            _ if name.starts_with("arg_") && is_query_changed => unknown(),
            "query_string" => Text::variable("args"),
            "scheme" => self.of_listener(|listener| if listener.is_tls { "https" } else { "http" }.to_owned()),
            "https" => self.of_listener(|listener| if listener.is_tls { "on" } else { "" }.to_owned()),
            "server_port" => self.of_listener(|listener| listener.port.to_string()),
            // Tidegate accepts no early data.
            "ssl_early_data" => Text::default(),
            _ if self.definitions.assigned.contains(name) && !is_built_in(name) => Text::default(),
            _ => Text::variable(name),
        }
    }

    /// Splits the class by listener until `value` is the same for all of its requests.
    fn of_listener(&mut self, value: impl Fn(&Listener) -> String) -> Text {
        loop {
            let first = self.conditions.listeners.first().map(|listener| value(listener)).unwrap_or_default();
            let (same, others): (Vec<_>, Vec<_>) =
                self.conditions.listeners.iter().partition(|listener| value(listener) == first);
            if others.is_empty() || self.assume() {
                self.conditions.listeners = same;
                return Text::literal(&first);
            }
            self.conditions.listeners = others;
        }
    }

    /// nginx tries exact keys, then host names with a wildcard, longest first, and then regular expressions in order.
    fn look_up(&mut self, map: &'a Directive) -> Option<Text> {
        let source = self.expand(map.arg(0));
        let has_hosts = map.block.iter().any(|row| row.name == "hostnames" && row.args.is_empty());
        let is_too_long = source.as_literal().is_none() && map.block.len() > MAX_CLASSES;
        if is_too_long || map.block.iter().any(|row| row.name == "include") {
            return None;
        }
        let mut rows: Vec<_> = map.block.iter().filter(|row| !row.args.is_empty() && row.name != "default").collect();
        rows.sort_by_key(|row| match &row.name {
            key if key.starts_with('~') => (3, Reverse(0)),
            key if has_hosts && key.starts_with(['*', '.']) => (1, Reverse(key.trim_start_matches('*').len())),
            key if has_hosts && key.ends_with('*') => (2, Reverse(key.len())),
            _ => (0, Reverse(0)),
        });
        for row in rows {
            if self.compare(map, &source, &comparison_of(&row.name, has_hosts))? {
                return Some(self.expand(row.arg(0)));
            }
        }
        Some(self.expand(map.block.iter().find(|row| row.name == "default").map_or("", |row| row.arg(0))))
    }
}

fn comparison_of(key: &str, has_hosts: bool) -> Comparison {
    if let Some(regex) = key.strip_prefix('~') {
        return Comparison::Matches(regex.strip_prefix('*').map_or(regex.to_owned(), |regex| format!("(?i){regex}")));
    }
    if has_hosts && (key.starts_with('.') || key.contains('*')) {
        let subdomains = if key.starts_with('.') { r"(?:.+\.)?" } else { "" };
        let name = regex_lite::escape(key.trim_start_matches('.')).replace(r"\*", ".+");
        return Comparison::Matches(format!("(?i)^{subdomains}{name}$"));
    }
    Comparison::EqualsInAnyCase(key.strip_prefix('\\').unwrap_or(key).to_owned())
}

/// Whether nginx gives the variable a value, although `set` may change it.
pub fn is_built_in(name: &str) -> bool {
    name == "args" || ["http_", "arg_", "cookie_"].iter().any(|start| name.starts_with(start))
}

/// A value that nothing can be done with.
pub fn unknown() -> Text {
    Text::variable("")
}
