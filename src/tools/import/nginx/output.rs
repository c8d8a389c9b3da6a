//! The config being written. It gets only valid routes, and only the upstreams, limits and auth providers that they refer to.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::sockets::{Listener, PLACEHOLDER_ADDRESS};
use crate::tools::import::{checked, free_name};

/// Each section, with the key by which a route refers to it.
const SECTIONS: [(&str, &str); 4] = [
    ("auth", "auth"),
    ("upstreams", "upstream"),
    ("rate_limits", "rate_limits"),
    ("in_flight_limits", "in_flight_limits"),
];

pub struct Output {
    listener_names: Vec<String>,
    /// By section and name, each with the name that was wanted for it.
    defined: HashMap<(&'static str, String), (String, Value)>,
    routes: Map<String, Value>,
}

impl Output {
    pub fn new(listeners: &[Listener]) -> Self {
        let listener_names = listeners.iter().map(|listener| listener.name.clone()).collect();
        Self { listener_names, defined: HashMap::new(), routes: Map::new() }
    }

    pub fn listeners(&self) -> usize {
        self.listener_names.len()
    }

    /// Fails with what `tidegate check` would say of the route.
    pub fn check(&self, route: &Value) -> Result<(), String> {
        let listeners = self.listener_names.iter().map(|name| json!({"name": name, "address": PLACEHOLDER_ADDRESS}));
        let settings = json!({"listen": Value::from_iter(listeners)});
        checked(&self.config_of(settings, Map::from_iter([("route".to_owned(), route.clone())]))).map(drop)
    }

    /// Returns the name that it got, and whether `wanted` already had a different definition.
    pub fn define(&mut self, section: &'static str, wanted: &str, value: Value) -> (String, bool) {
        let (definition, is_variant) = ((wanted.to_owned(), value), std::cell::Cell::new(false));
        let name = free_name(wanted, |name| {
            let other = self.defined.get(&(section, name.to_owned())).filter(|other| **other != definition);
            other.inspect(|(origin, _)| is_variant.set(is_variant.get() || origin == wanted)).is_some()
        });
        self.defined.insert((section, name.clone()), definition);
        (name, is_variant.get())
    }

    /// Adds all of them or none.
    pub fn add_routes(&mut self, wanted: &str, routes: Vec<Value>) -> Result<(), String> {
        for route in &routes {
            self.check(route)?;
        }
        for route in routes {
            self.add_route(wanted, route);
        }
        Ok(())
    }

    pub fn add_route(&mut self, wanted: &str, route: Value) {
        self.routes.insert(free_name(wanted, |name| self.routes.contains_key(name)), route);
    }

    pub fn routes(&self) -> usize {
        self.routes.len()
    }

    pub fn into_config(self, settings: Value) -> Value {
        self.config_of(settings, self.routes.clone())
    }

    fn config_of(&self, mut config: Value, routes: Map<String, Value>) -> Value {
        for (section, key) in SECTIONS {
            let referred = routes.values().flat_map(|route| match &route[key] {
                Value::Array(names) => &names[..],
                name => std::slice::from_ref(name),
            });
            for name in referred.filter_map(Value::as_str) {
                config[section][name] = self.defined[&(section, name.to_owned())].1.clone();
            }
        }
        config["routes"] = routes.into();
        config
    }
}
