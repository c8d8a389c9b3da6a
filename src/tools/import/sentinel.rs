//! Converts Sentinel's rules into a whole config. The rules do not say where a resource is served, so each resource
//! gets a route to one upstream, at the path that its name suggests.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use super::{Imported, checked, free_name};
use crate::config::files::{self, Files};
use crate::config::sentinel::{self, Outline};

const MAX_BYTES: u64 = 1 << 20;

pub fn import(path: &Path, upstream: &str) -> Result<Imported> {
    let file = path.display();
    let bytes = Files::default().read(path, MAX_BYTES).with_context(|| format!("cannot read {file}"))?;
    let mut rules = sentinel::parse(&files::text_of(&bytes)).map_err(|why| anyhow!("{file}: {why}"))?;
    let resources = name_routes(&mut rules);
    let rest = free_name("everything-else", |name| resources.contains_key(name));
    let mut routes: Vec<Outline> = resources.iter().map(|(name, resource)| outline(name, resource)).collect();
    routes.push(outline(&rest, ""));
    let (converted, mut notes) =
        sentinel::to_config(rules, None, "", &routes).map_err(|why| anyhow!("{file}: {why}"))?;
    let guarded = converted["routes"].as_object().cloned().unwrap_or_default();
    ensure!(!guarded.is_empty(), "{file}: no rule can be carried over\n{}", notes.join("\n"));

    let mut config = json!({"upstreams": {"service": {"servers": [upstream]}}});
    for section in ["rate_limits", "circuit_breakers"].into_iter().filter(|section| converted[section].is_object()) {
        config[section] = converted[section].clone();
    }
    let mut claimed = HashSet::new();
    for (name, guards) in guarded {
        let at_own_path = match resources.get(&name) {
            Some(resource) => route_at(resource).filter(|route| claimed.insert(shape_of(route))),
            None => Some(json!({})),
        };
        let mut route = at_own_path.unwrap_or_else(|| {
            notes.push(format!("`{name}` names no path of its own: replace its route's `match` with the real one"));
            json!({"match": {"starts_with": format!("/{name}/")}})
        });
        route["upstream"] = "service".into();
        guards.as_object().into_iter().flatten().for_each(|(key, value)| route[key] = value.clone());
        config["routes"][name] = route;
    }
    config["routes"][rest]["upstream"] = "service".into();
    let yaml = checked(&config).map_err(|why| anyhow!("{file}: {why}"))?;
    Ok(Imported { yaml, notes: notes.iter().map(|note| format!("{file}: {note}")).collect() })
}

fn outline(name: &str, resource: &str) -> Outline {
    let path = resource.find('/').map(|start| resource[start..].to_owned());
    let methods = resource.split_once(":/").map(|(method, _)| method.to_owned());
    Outline { name: name.to_owned(), path, methods: methods.into_iter().collect() }
}

/// Replaces each resource that is not a regex with a route's name. Returns the original resources by those names.
fn name_routes(rules: &mut [Value]) -> BTreeMap<String, String> {
    let (mut names, mut resources) = (HashMap::new(), BTreeMap::new());
    for resource in rules.iter_mut().filter(|rule| rule["regex"] != true).filter_map(|rule| rule.get_mut("resource")) {
        let Value::String(resource) = resource else { continue };
        let name: &String =
            names.entry(resource.clone()).or_insert_with(|| free_name(resource, |name| resources.contains_key(name)));
        resources.insert(name.clone(), std::mem::replace(resource, name.clone()));
    }
    resources
}

/// Sentinel's web adapters name a resource `/orders/{id}` or `GET:/orders/{id}`.
fn route_at(resource: &str) -> Option<Value> {
    let (method, path) = resource.split_at(resource.find('/')?);
    let mut route = match path.strip_suffix("/**").filter(|prefix| !prefix.is_empty()) {
        Some(prefix) => json!({"prefix": prefix}),
        None => json!({"path": path}),
    };
    if !method.is_empty() {
        route["methods"] = json!([method.strip_suffix(':')?]);
    }
    let mut trial = json!({"routes": {"trial": route}});
    trial["routes"]["trial"]["respond"] = json!({});
    checked(&trial).ok().map(|_| route)
}

/// Equal for routes that match the same requests.
fn shape_of(route: &Value) -> String {
    let text = route.to_string().to_ascii_lowercase();
    let segments = text.split(['/', '"']).skip(1).filter(|segment| !segment.is_empty());
    segments.map(|segment| if segment.starts_with('{') { "{}" } else { segment }).collect::<Vec<_>>().join("/")
}
