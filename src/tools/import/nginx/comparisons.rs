//! Turns a comparison in an `if`, a `map` or a `rewrite` into a route's conditions.

use regex_lite::{Regex, escape};
use serde_json::{Value, json};

use super::request::Request;
use super::syntax::Directive;
use super::variables::unknown;
use crate::config::KNOWN_METHODS;
use crate::config::nginx_text::{Piece, Text};
use crate::http::claims;

pub enum Comparison {
    Equals(String),
    EqualsInAnyCase(String),
    Matches(String),
    /// `if ($name)`: the value is neither empty nor `0`.
    IsSet,
}

impl Comparison {
    fn regex(&self) -> String {
        match self {
            Self::Equals(text) => format!("^{}$", escape(text)),
            Self::EqualsInAnyCase(text) => format!("(?i)^{}$", escape(text)),
            Self::Matches(regex) => regex.clone(),
            Self::IsSet => "^(?:[^0]|..)".to_owned(),
        }
    }
}

impl Request<'_> {
    /// Whether the comparison holds for this class, which is split if need be. `None` if no route can tell.
    pub fn compare(&mut self, directive: &Directive, subject: &Text, comparison: &Comparison) -> Option<bool> {
        let regex = Regex::new(&comparison.regex()).ok()?;
        if subject.as_variable() == Some("http_x_forwarded_proto") {
            self.notes.add(directive, "X-Forwarded-Proto counts only if it comes from a proxy in `trusted_proxies`");
        }
        let holds = match (subject.as_literal(), subject.as_variable()) {
            (Some(value), _) => regex.is_match(value),
            (_, Some("uri")) => self.compare_path(&regex),
            (_, Some("request_method")) => self.has_method(|method| regex.is_match(method)),
            (_, Some("host")) => self.compare_host(&regex)?,
            (_, Some(name)) => self.compare_field(name, comparison, &regex)?,
            _ if !may_match(regex.as_str(), subject.start()) => false,
            _ => return None,
        };
        if matches!(comparison, Comparison::Matches(_)) && holds {
            self.capture(subject, &regex);
        }
        Some(holds)
    }

    /// Defines `$1` and the others, after `regex` has matched `subject`.
    pub fn capture(&mut self, subject: &Text, regex: &Regex) {
        let found = subject.as_literal().and_then(|value| regex.captures(value));
        let value_of = |group| match &found {
            Some(found) => Text::literal(found.get(group).map_or("", |text| text.as_str())),
            None if subject.as_variable() != Some("uri") => unknown(),
            None => Text::from_iter([Piece::Capture { regex: self.for_any_path(regex.as_str()), group }]),
        };
        self.captures = (0..regex.captures_len()).map(value_of).collect();
        for (name, value) in regex.capture_names().zip(&self.captures) {
            self.variables.extend(name.map(|name| (name.to_ascii_lowercase(), value.clone())));
        }
    }

    /// An expression that is taken to match the whole class must also match a path with a line break in it.
    /// Otherwise that path would go on to another location's route.
    fn for_any_path(&self, regex: &str) -> String {
        let is_condition = self.conditions.regexes.iter().any(|known| known == regex);
        if is_condition { regex.to_owned() } else { format!("(?s){regex}") }
    }

    fn compare_path(&mut self, regex: &Regex) -> bool {
        let (regex, start) = (regex.as_str(), &self.conditions.start);
        if self.conditions.regexes.iter().any(|known| known == regex) || always_matches(regex, start) {
            return true;
        }
        let holds = may_match(regex, start) && self.assume();
        if holds {
            self.conditions.regexes.push(regex.to_owned());
        }
        holds
    }

    /// Whether a rewritten path that ends in a capture starts with `text`, or with `is_whole` equals it. The test is
    /// made on the client's path, so it must be clear where in that path the capture starts.
    pub fn rewritten_path_has(&mut self, text: &str, is_whole: bool) -> Option<bool> {
        let [Piece::Literal(start), Piece::Capture { regex, group }] = self.path.pieces() else { return None };
        let head = regex.trim_start_matches("(?s)").trim_end_matches('$').strip_suffix("(.*)")?;
        if !has_fixed_depth(head) || *group != head.matches('(').count() + 1 {
            return None;
        }
        let (group, rest) = (*group, escape(text.strip_prefix(start)?));
        let regex = if is_whole { format!("{head}{rest}$") } else { format!("(?s){head}{rest}(.*)$") };
        let holds = self.assume();
        if holds {
            self.conditions.regexes.push(regex.clone());
            let tail = (!is_whole).then_some(Piece::Capture { regex, group });
            self.path = Text::literal(text).then(&Text::from_iter(tail));
        }
        Some(holds)
    }

    pub fn has_method(&mut self, is_wanted: impl Fn(&str) -> bool) -> bool {
        let known = || KNOWN_METHODS.map(str::to_owned).to_vec();
        let mut possible = self.conditions.methods.clone().unwrap_or_else(known);
        possible.retain(|method| !self.conditions.taken_methods.contains(method));
        let (wanted, others): (Vec<_>, Vec<_>) = possible.into_iter().partition(|method| is_wanted(method));
        if wanted.is_empty() || others.is_empty() {
            return !wanted.is_empty();
        }
        // A route for GET also takes HEAD.
        let parts_head = wanted.iter().any(|method| method == "GET") && others.iter().any(|method| method == "HEAD");
        if parts_head && self.assume_methods(vec!["HEAD".to_owned()]) {
            return false;
        }
        (parts_head && others.len() == 1 && self.conditions.methods.is_some()) || self.assume_methods(wanted)
    }

    fn assume_methods(&mut self, methods: Vec<String>) -> bool {
        let holds = self.assume();
        if holds {
            self.conditions.methods = Some(methods);
        } else {
            self.conditions.taken_methods.extend(methods);
        }
        holds
    }

    /// `$host` is the `Host` header in lower case, without its port.
    fn compare_host(&mut self, regex: &Regex) -> Option<bool> {
        let written = regex.as_str().trim_start_matches("(?i)");
        let on_header = format!("(?i){}", written.replace('$', r"\.?(?::\d*)?$"));
        let holds = self.assume_field("headers", "host", json!({"regex": on_header}))?;
        let (name, rest) = literal_start(written);
        if holds && written.starts_with('^') && rest == "$" {
            self.variables.insert("host".to_owned(), Text::literal(&name.to_ascii_lowercase()));
        }
        Some(holds)
    }

    fn compare_field(&mut self, variable: &str, comparison: &Comparison, regex: &Regex) -> Option<bool> {
        let (key, name) = match variable.split_once('_')? {
            ("http", header) => ("headers", header.replace('_', "-")),
            ("arg", parameter) => ("query", parameter.to_owned()),
            _ => return None,
        };
        // A route does not see these from most clients, so a rule that refuses them would never apply.
        if key == "headers" && name != "x-forwarded-proto" && claims::is_forged(&name, false) {
            return None;
        }
        match comparison {
            Comparison::Equals(text) | Comparison::EqualsInAnyCase(text) if text.is_empty() => {
                self.assume_field(key, &name, json!({"regex": "."})).map(|has_value| !has_value)
            }
            Comparison::Equals(text) => {
                let holds = self.assume_field(key, &name, json!(text))?;
                if holds {
                    self.variables.insert(variable.to_owned(), Text::literal(text));
                }
                Some(holds)
            }
            // To nginx a missing header or parameter is an empty one.
            _ if regex.is_match("") && self.assume_field(key, &name, json!({"present": false}))? => Some(true),
            _ => self.assume_field(key, &name, json!({"regex": regex.as_str()})),
        }
    }

    /// A route has one condition on each field, so a second one cannot be added.
    fn assume_field(&mut self, key: &'static str, name: &str, condition: Value) -> Option<bool> {
        let field = (key, name.to_owned(), condition);
        if self.conditions.taken_fields.contains(&field) {
            return Some(false);
        }
        if let Some(earlier) = self.conditions.fields.iter().find(|earlier| earlier.0 == key && earlier.1 == name) {
            return (*earlier == field).then_some(true);
        }
        let holds = self.assume();
        if holds { &mut self.conditions.fields } else { &mut self.conditions.taken_fields }.push(field);
        Some(holds)
    }
}

/// The plain text that `regex` begins with, after any `^`, and the rest of it.
fn literal_start(regex: &str) -> (String, &str) {
    let (mut start, mut rest) = (String::new(), regex.trim_start_matches('^'));
    loop {
        let mut chars = rest.chars();
        let plain = match chars.next() {
            Some('\\') => chars.next().filter(char::is_ascii_punctuation),
            other => other.filter(|c| !".^$*+?()[]{}|".contains(*c)),
        };
        match plain.filter(|_| !chars.as_str().starts_with(['*', '?', '{'])) {
            Some(plain) => start.push(plain),
            None => return (start, rest),
        }
        rest = chars.as_str();
    }
}

/// Whether `regex` matches a fixed number of whole segments at the start of a path, as `^/users/([^/]+)/` does.
fn has_fixed_depth(regex: &str) -> bool {
    let plain_or_within_segment = Regex::new(r"^\^(?:[\w/()-]|\\[.-]|(?:\\[dw]|\[\^/[^\]\\(]*\])\+)*/$");
    plain_or_within_segment.is_ok_and(|form| form.is_match(regex))
}

/// Whether `regex` is sure to match any text that begins with `start`.
pub fn always_matches(regex: &str, start: &str) -> bool {
    let (literal, rest) = literal_start(regex);
    start.starts_with(&literal) && matches!(rest, "" | ".*" | ".*$" | "(.*)" | "(.*)$")
}

/// False only if `regex` is sure to match no text that begins with `start`.
pub fn may_match(regex: &str, start: &str) -> bool {
    let (literal, _) = literal_start(regex);
    !regex.starts_with('^') || regex.contains('|') || start.starts_with(&literal) || literal.starts_with(start)
}
