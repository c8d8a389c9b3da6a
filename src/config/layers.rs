//! Merges the rules from a rule source into the file's, by name.
//!
//! An entry replaces the file's entry of that name. The exception is a route with no `upstream` or `respond`: it
//! changes only the keys that it has, and its `rate_limits` are added to those of the file's route.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::problem::{Problem, hint};
use super::provenance::{Position, Provenance};
use super::sentinel::{self, Outline};
use super::syntax::json;
use super::syntax::yaml::{self, DuplicateKeys, MapEntry, Node, Value};

/// What a rule source or an included file may hold.
pub(super) const SECTIONS: [&str; 6] = ["upstreams", "rate_limits", "circuit_breakers", "flags", "routes", "defaults"];

/// The text that one rule source holds. It is stored in `state_dir` in this form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    /// The name of its source.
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
    /// `order` is this layer's place among the rule sources.
    pub(super) fn merge_into(
        &self,
        file: &Node,
        order: usize,
        errors: &mut Vec<Problem>,
        warnings: &mut Vec<Problem>,
    ) -> Result<Rc<Node>, Problem> {
        let provenance = Provenance::RuleSource { order, name: self.name.clone() };
        let position = Position::whole(provenance.clone());
        let whole = |message: String| Problem::at(&position, message);
        let layer = match self.format {
            Format::Tidegate => yaml::parse(&self.text, provenance, yaml::MAX_WEIGHT, DuplicateKeys::Report(errors))?,
            format => {
                let routes: Vec<Outline> = section(file, "routes").iter().map(outline).collect();
                let rules = sentinel::parse(&self.text).map_err(whole)?;
                let (config, notes) = sentinel::to_config(rules, Some(format), &self.name, &routes).map_err(whole)?;
                warnings.extend(notes.into_iter().map(whole));
                json::to_node(&config, &position)?
            }
        };
        if !matches!(layer.value, Value::Map(_)) {
            return Err(whole(
                "expected sections such as `rate_limits:`; Sentinel's rules need their `format`".to_owned(),
            ));
        }
        for section in
            layer.entries().iter().filter(|entry| !SECTIONS.contains(&&*entry.key) && !entry.key.starts_with("x-"))
        {
            let message = format!("a rule source cannot set this; {}", hint(&section.key, &SECTIONS));
            errors.push(Problem::at_key(&section.position, &section.key, message));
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

/// Warns of each route or default that `layer` replaces, because the limits that it had are dropped with it.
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
            found.push(Problem::at_key(&entry.position, &format!("{name}.{}", entry.key), message));
        }
    }
    found
}

fn outline(route: &MapEntry) -> Outline {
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
    matches!(route.value, Value::Map(_))
        && ["upstream", "split", "respond", "redirect"].iter().all(|key| child(route, key).is_none())
}

fn amend_route(under: &Rc<Node>, over: &Rc<Node>) -> Result<Rc<Node>, Problem> {
    if !is_amendment(over) {
        return Ok(over.clone());
    }
    merge(under, over, &|key, under, over| match key {
        "rate_limits" if !under.is_null() => {
            Node::new(over.position.clone(), Value::List([items(under), items(over)].concat()))
        }
        _ => Ok(over.clone()),
    })
}

fn child<'a>(node: &'a Node, key: &str) -> Option<&'a Rc<Node>> {
    node.entry(key).map(|entry| &entry.node)
}

fn section<'a>(root: &'a Node, name: &str) -> &'a [MapEntry] {
    child(root, name).map_or(&[], |section| section.entries())
}

/// A single value stands for a list of one.
fn items(node: &Rc<Node>) -> Vec<Rc<Node>> {
    if let Value::List(items) = &node.value { items.clone() } else { vec![node.clone()] }
}

type Resolve<'a> = &'a dyn Fn(&str, &Rc<Node>, &Rc<Node>) -> Result<Rc<Node>, Problem>;

/// Merges two maps. `resolve` gives the value for a key that is in both.
fn merge(under: &Node, over: &Node, resolve: Resolve) -> Result<Rc<Node>, Problem> {
    let mut merged = under.entries().to_vec();
    let places: HashMap<&str, usize> =
        under.entries().iter().enumerate().map(|(place, entry)| (&*entry.key, place)).collect();
    for entry in over.entries() {
        match places.get(&*entry.key) {
            Some(&place) => {
                merged[place] =
                    MapEntry { node: resolve(&entry.key, &merged[place].node, &entry.node)?, ..entry.clone() }
            }
            None => merged.push(entry.clone()),
        }
    }
    Node::new(under.position.clone(), Value::Map(merged))
}
