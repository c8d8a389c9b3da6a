//! One class of requests, followed through the config.
//!
//! Where an `if`, a `map` or a `rewrite` depends on the request, both answers are tried, the matching one first. Each
//! class then becomes a route. It needs only the conditions that held, because earlier routes take the other requests.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::notes::Notes;
use super::sockets::Listener;
use super::variables::Definitions;
use crate::config::nginx_text::Text;

/// A location that tells more classes apart than this is closed.
pub const MAX_CLASSES: usize = 256;

#[derive(Clone)]
pub struct Request<'a> {
    pub definitions: &'a Definitions<'a>,
    pub notes: &'a Notes,
    pub conditions: Conditions<'a>,
    /// What `set`, `map` and named groups have defined so far, and what is known of nginx's own variables.
    pub variables: HashMap<String, Text>,
    /// `$0`, `$1` and so on.
    pub captures: Vec<Text>,
    pub path: Text,
    pub is_rewritten: bool,
    /// What a `rewrite` has put in front of the client's query.
    pub own_query: Text,
    pub keeps_query: bool,
    /// The regular expression whose groups the route's templates use.
    pub captured: Option<String>,
    /// How many `map` blocks are being read.
    pub map_depth: usize,
    answers: Vec<bool>,
    asked: usize,
}

#[derive(Clone, Default)]
pub struct Conditions<'a> {
    pub listeners: Vec<&'a Listener>,
    /// What the path is known to start with.
    pub start: String,
    pub regexes: Vec<String>,
    /// `None` for any method.
    pub methods: Option<Vec<String>>,
    /// The methods that earlier routes take.
    pub taken_methods: Vec<String>,
    /// Each has a route's key (`headers` or `query`), a name and a condition.
    pub fields: Vec<(&'static str, String, Value)>,
    /// The tests that earlier routes take, in the same form.
    pub taken_fields: Vec<(&'static str, String, Value)>,
}

impl<'a> Request<'a> {
    pub fn new(definitions: &'a Definitions<'a>, notes: &'a Notes, listeners: Vec<&'a Listener>) -> Self {
        Self {
            definitions,
            notes,
            conditions: Conditions { listeners, start: "/".to_owned(), ..Conditions::default() },
            variables: HashMap::new(),
            captures: Vec::new(),
            path: Text::variable("uri"),
            is_rewritten: false,
            own_query: Text::default(),
            keeps_query: true,
            captured: None,
            map_depth: 0,
            answers: Vec::new(),
            asked: 0,
        }
    }

    /// Runs `follow` once for each class that it tells apart, in the order of their routes. `None` if there are too
    /// many.
    pub fn classes<T>(&self, mut follow: impl FnMut(&mut Self) -> T) -> Option<Vec<(Self, T)>> {
        let (mut classes, mut answers) = (Vec::new(), Vec::new());
        while classes.len() < MAX_CLASSES {
            let mut request = Self { answers, asked: 0, ..self.clone() };
            let outcome = follow(&mut request);
            answers = std::mem::take(&mut request.answers);
            classes.push((request, outcome));
            // The next class differs in the last question that was answered with yes.
            let Some(last) = answers.iter().rposition(|answer| *answer) else { return Some(classes) };
            answers.truncate(last);
            answers.push(false);
        }
        None
    }

    /// Splits the class in two. If this returns true, the caller adds the condition that tells the halves apart.
    pub fn assume(&mut self) -> bool {
        if self.asked == self.answers.len() {
            self.answers.push(true);
        }
        self.asked += 1;
        self.answers[self.asked - 1]
    }

    /// The path and query as they stand, in nginx's terms.
    pub fn url(&self) -> Text {
        self.with_query(&self.path)
    }

    pub fn with_query(&self, path: &Text) -> Text {
        let mut url = path.clone();
        if !self.own_query.is_empty() {
            url = url.then(&Text::literal("?")).then(&self.own_query);
        }
        if self.keeps_query { url.then(&Text::parse("$is_args$args")) } else { url }
    }

    /// The keys that select this class. `listeners` is how many the whole config has.
    pub fn selection(&self, listeners: usize) -> Value {
        let (conditions, mut keys) = (&self.conditions, json!({}));
        let others = conditions.regexes.iter().filter(|regex| Some(*regex) != self.captured.as_ref());
        match self.captured.iter().chain(others).collect::<Vec<_>>()[..] {
            [] => {}
            [regex] => keys["match"]["regex"] = json!(regex),
            ref regexes => keys["match"]["regex"] = json!(regexes),
        }
        if conditions.listeners.len() < listeners {
            keys["listeners"] = conditions.listeners.iter().map(|listener| &*listener.name).collect();
        }
        if let Some(methods) = &conditions.methods {
            keys["methods"] = json!(methods);
        }
        for (key, name, condition) in &conditions.fields {
            keys[key][name] = condition.clone();
        }
        keys
    }
}
