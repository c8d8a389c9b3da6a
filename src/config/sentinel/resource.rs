//! Which routes a rule's resource stands for. Sentinel's gateway adapters name a resource after its route, and its
//! web adapters after its path: `/orders/{id}`, or `GET:/orders/{id}`.

use regex_lite::Regex;
use serde_json::{Value, json};

/// The parts of a route that a resource is compared with.
pub struct Outline {
    pub name: String,
    /// As Sentinel would write it, so a prefix ends in `/**`. `None` if it has no such form.
    pub path: Option<String>,
    /// Empty for any.
    pub methods: Vec<String>,
}

pub struct Resource<'a> {
    text: &'a str,
    /// With `"regex": true`.
    regex: Option<Regex>,
    method: Option<&'a str>,
    /// `text` without the method.
    path: &'a str,
}

impl<'a> Resource<'a> {
    pub fn new(text: &'a str, is_regex: bool) -> Result<Self, &'static str> {
        let is_method = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_uppercase());
        let unanchored = if is_regex { text.trim_start_matches('^') } else { text };
        let (method, path) = match unanchored.split_once(':') {
            Some((method, path)) if is_method(method) => (Some(method), path),
            _ => (None, text),
        };
        let regex = is_regex.then(|| Regex::new(&anchored(path))).transpose();
        Ok(Self { text, regex: regex.map_err(|_| "its regex is not one that Tidegate can read")?, method, path })
    }

    pub fn is_name_of(&self, route: &Outline) -> bool {
        match &self.regex {
            Some(regex) => self.method.is_none() && regex.is_match(&route.name),
            None => self.text == route.name,
        }
    }

    pub fn is_path_of(&self, route: &Outline) -> bool {
        let Some(path) = route.path.as_deref().filter(|_| self.is_path() && self.shares_method_with(route)) else {
            return false;
        };
        match &self.regex {
            Some(regex) => regex.is_match(path),
            None => regex_of(self.path).eq_ignore_ascii_case(&regex_of(path)),
        }
    }

    /// False only if no request for this resource can match the route.
    pub fn may_reach(&self, route: &Outline) -> bool {
        if !self.is_path() || !self.shares_method_with(route) {
            return false;
        }
        let Some(path) = route.path.as_deref().filter(|_| self.regex.is_none()) else { return true };
        let is_literal = |segment: &str| !segment.contains(['{', '*', '%']);
        let pairs = segments(self.path).zip(segments(path)).take_while(|(own, _)| *own != "**");
        pairs
            .filter(|(own, other)| is_literal(own) && is_literal(other))
            .all(|(own, other)| own.eq_ignore_ascii_case(other))
    }

    /// A limit's `applies_to`.
    pub fn selector(&self) -> Value {
        let regex = if self.regex.is_some() { self.path.to_owned() } else { regex_of(self.path) };
        let mut selector = json!({"regex": anchored(&regex)});
        if let Some(method) = self.method {
            selector["methods"] = json!([method]);
        }
        selector
    }

    /// The resource as words joined by `-`, for use in a limit's name.
    pub fn words(&self) -> String {
        let words = self.text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut words = std::iter::once("path").chain(words).collect::<Vec<_>>().join("-");
        words.truncate(60);
        words
    }

    fn is_path(&self) -> bool {
        if self.regex.is_some() { self.path.contains('/') } else { self.path.starts_with('/') }
    }

    fn shares_method_with(&self, route: &Outline) -> bool {
        let is_served = |method: &str| route.methods.iter().any(|served| served.eq_ignore_ascii_case(method));
        route.methods.is_empty() || self.method.is_none_or(is_served)
    }
}

/// Sentinel matches the whole of a name.
fn anchored(regex: &str) -> String {
    format!("^(?:{regex})$")
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|segment| !segment.is_empty())
}

/// A path pattern of Spring's as a regex. A segment with a parameter stands for any segment.
fn regex_of(path: &str) -> String {
    let piece = |segment: &str| match segment {
        _ if segment == "**" || segment.starts_with("{*") => "(/.*)?".to_owned(),
        _ if segment.contains('{') => "/[^/]+".to_owned(),
        _ => format!("/{}", segment.split('*').map(regex_lite::escape).collect::<Vec<_>>().join("[^/]*")),
    };
    let regex: String = segments(path).map(piece).collect();
    if regex.is_empty() { "/".to_owned() } else { regex }
}
