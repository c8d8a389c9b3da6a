//! Rules from a source, laid over the file by name. An entry takes the place of the file's, except for a route that
//! names no target: that one amends the file's route, and adds its `rate_limits` to those that are there.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::document::{self, Entry, Node, Value};
use super::problem::{Problem, hint};
use super::sentinel::{self, Outline};

/// Each layer's lines are numbered on from a multiple of this, so that a line also says which text it is in.
pub(super) const LINES_APART: usize = 1 << 25;
const SECTIONS: [&str; 6] = ["upstreams", "rate_limits", "circuit_breakers", "flags", "routes", "defaults"];

/// Stored in `state_dir` as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    /// Its source.
    pub name: String,
    pub format: Format,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Tidegate,
    SentinelFlow,
    SentinelGatewayFlow,
    SentinelDegrade,
}

impl Layer {
    pub(super) fn lay_over(
        &self,
        file: &Node,
        lines_before: usize,
        errors: &mut Vec<Problem>,
        warnings: &mut Vec<Problem>,
    ) -> Result<Rc<Node>, Problem> {
        let whole = |message: String| Problem::at(lines_before, message);
        let text = match self.format {
            Format::Tidegate => self.text.clone(),
            format => {
                let routes: Vec<Outline> = section(file, "routes").iter().map(outline).collect();
                let converted = sentinel::convert(&self.text, Some(format), &self.name, &routes).map_err(whole)?;
                warnings.extend(converted.notes.into_iter().map(whole));
                converted.yaml
            }
        };
        let layer = document::parse(&text, lines_before, errors)?;
        if !matches!(layer.value, Value::Map(_)) {
            return Err(whole(
                "expected sections such as `rate_limits:`; Sentinel's rules need their `format`".to_owned(),
            ));
        }
        for section in
            entries(&layer).iter().filter(|entry| !SECTIONS.contains(&&*entry.key) && !entry.key.starts_with("x-"))
        {
            let message = format!("a rule source cannot set this; {}", hint(&section.key, &SECTIONS));
            errors.push(Problem { line: section.line, key: section.key.to_string(), message });
        }
        warnings.extend(replacements(file, &layer));
        merge(file, &layer, &|section, under, over| match section {
            _ if over.is_null() => Ok(under.clone()),
            _ if !matches!(over.value, Value::Map(_)) => Ok(over.clone()),
            "routes" => merge(under, over, &|_, under, over| amend_route(under, over)),
            _ => merge(under, over, &|_, _, over| Ok(over.clone())),
        })
    }
}

/// What `layer` takes the place of, where that drops guards which it may not know of.
fn replacements(file: &Node, layer: &Node) -> Vec<Problem> {
    let mut found = Vec::new();
    for name in ["routes", "defaults"] {
        let earlier: HashSet<&str> = section(file, name).iter().map(|entry| &*entry.key).collect();
        for entry in section(layer, name).iter().filter(|entry| earlier.contains(&*entry.key)) {
            let message = match name {
                "routes" if is_amendment(&entry.node) => continue,
                "routes" => {
                    "replaces the earlier route of this name, with all its settings; leave out the target to amend it"
                }
                _ => "replaces the earlier defaults",
            };
            found.push(Problem { line: entry.line, key: format!("{name}.{}", entry.key), message: message.to_owned() });
        }
    }
    found
}

fn outline(route: &Entry) -> Outline {
    let texts = |key: &str| -> Vec<String> {
        let text =
            |node: Rc<Node>| if let Value::Scalar { text, .. } = &node.value { Some(text.clone()) } else { None };
        child(&route.node, key).into_iter().flat_map(items).filter_map(text).collect()
    };
    let below_prefix = texts("prefix").pop().map(|prefix| format!("{}/**", prefix.trim_end_matches('/')));
    let everything = child(&route.node, "match").is_none().then(|| "/**".to_owned());
    let path = texts("path").pop().or(below_prefix).or(everything).filter(|path| !path.contains("${"));
    Outline { name: route.key.to_string(), path, methods: texts("methods") }
}

fn is_amendment(route: &Node) -> bool {
    matches!(route.value, Value::Map(_)) && ["upstream", "respond"].iter().all(|key| child(route, key).is_none())
}

fn amend_route(under: &Rc<Node>, over: &Rc<Node>) -> Result<Rc<Node>, Problem> {
    if !is_amendment(over) {
        return Ok(over.clone());
    }
    merge(under, over, &|key, under, over| match key {
        "rate_limits" if !under.is_null() => Node::new(over.line, Value::List([items(under), items(over)].concat())),
        _ => Ok(over.clone()),
    })
}

fn entries(node: &Node) -> &[Entry] {
    if let Value::Map(entries) = &node.value { entries } else { &[] }
}

fn child<'a>(node: &'a Node, key: &str) -> Option<&'a Rc<Node>> {
    entries(node).iter().find(|entry| &*entry.key == key).map(|entry| &entry.node)
}

fn section<'a>(root: &'a Node, name: &str) -> &'a [Entry] {
    child(root, name).map_or(&[], |section| entries(section))
}

/// A single value stands for a list of one.
fn items(node: &Rc<Node>) -> Vec<Rc<Node>> {
    if let Value::List(items) = &node.value { items.clone() } else { vec![node.clone()] }
}

type Both<'a> = &'a dyn Fn(&str, &Rc<Node>, &Rc<Node>) -> Result<Rc<Node>, Problem>;

/// The entries of two maps; `both` gives the value for a key that each has.
fn merge(under: &Node, over: &Node, both: Both) -> Result<Rc<Node>, Problem> {
    let mut merged = entries(under).to_vec();
    let places: HashMap<&str, usize> =
        entries(under).iter().enumerate().map(|(place, entry)| (&*entry.key, place)).collect();
    for entry in entries(over) {
        match places.get(&*entry.key) {
            Some(&place) => {
                merged[place] = Entry { node: both(&entry.key, &merged[place].node, &entry.node)?, ..entry.clone() }
            }
            None => merged.push(entry.clone()),
        }
    }
    Node::new(under.line, Value::Map(merged))
}
