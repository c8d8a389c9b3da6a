//! An Ingress's annotations → the settings of its routes. Each value is YAML, and is read by the code that reads the
//! key of the same name in the file.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::endpoints::Backend;
use super::nginx;
use crate::config::kubernetes::Template;
use crate::config::{Config, hint};

pub type Annotations = BTreeMap<String, String>;

const PREFIX: &str = "tidegate/";
const MAX_VALUE_BYTES: usize = 16 << 10;
const OWN: [&str; 3] = ["rate-limit", "rate-limits", "circuit-breaker"];
const OF_ROUTE: [&str; 14] = [
    "in-flight-limits",
    "rate-limited-status",
    "replace-prefix",
    "fallback",
    "fallback-when",
    "degrade-on",
    "priority",
    "cost",
    "strict",
    "strip-prefix",
    "max-body-size",
    "cors",
    "request-headers",
    "response-headers",
];
const OF_UPSTREAM: [&str; 9] = [
    "timeout",
    "idle-timeout",
    "retries",
    "concurrency",
    "health-check",
    "balance",
    "hash-by",
    "protocol",
    "idempotency-keys",
];

pub struct Settings {
    pub template: Template,
    /// Those that fallback steps name.
    pub backends: Vec<Backend>,
    /// Some annotation has set something.
    pub has_rules: bool,
}

#[derive(Default)]
struct Draft {
    route: Map<String, Value>,
    upstream: Map<String, Value>,
    rate_limits: Map<String, Value>,
    circuit_breakers: Map<String, Value>,
    named_limits: Vec<Value>,
    backends: Vec<Backend>,
    /// Where each annotation went, as a problem's key would start.
    places: Vec<(String, String)>,
}

/// What it defines is named after `ingress`.
pub fn read(annotations: &Annotations, ingress: &str, config: &Config) -> Result<Settings, String> {
    let mut draft = Draft::default();
    for (annotation, text) in annotations {
        let Some(name) = annotation.strip_prefix(PREFIX) else { continue };
        let place = draft.put(name, text, ingress).map_err(|why| format!("{annotation}: {why}"))?;
        draft.places.push((place, annotation.clone()));
    }
    for (annotation, limit) in nginx::limits(annotations)? {
        let place = draft.put_limit(format!("{ingress}_{}", annotation.rsplit('/').next().unwrap_or_default()), limit);
        draft.places.push((place, annotation));
        draft.route.entry("rate_limited_status").or_insert(nginx::REFUSAL_STATUS.into());
    }
    if let Some((annotation, size)) =
        nginx::body_size(annotations).filter(|_| !draft.route.contains_key("max_body_size"))
    {
        draft.route.insert("max_body_size".to_owned(), size);
        draft.places.push(("route.max_body_size".to_owned(), annotation));
    }
    let has_rules = !draft.places.is_empty();
    let Draft { mut route, mut upstream, rate_limits, circuit_breakers, mut named_limits, backends, places } = draft;
    named_limits.extend(rate_limits.keys().map(|name| json!(name)));
    route.insert("rate_limits".to_owned(), named_limits.into());
    // Each path puts its own target and servers in the place of these.
    route.insert("respond".to_owned(), json!({"status": 503}));
    upstream.insert("servers".to_owned(), json!("http://service"));
    // Kubernetes defines an Ingress's paths to be case-sensitive.
    route.entry("strict").or_insert(true.into());

    let text =
        json!({"route": route, "upstream": upstream, "rate_limits": rate_limits, "circuit_breakers": circuit_breakers});
    let services: Vec<String> = backends.iter().map(|backend| backend.upstream_name(ingress)).collect();
    let in_its_words = |(key, message): &(String, String)| {
        let within = places.iter().filter_map(|(place, annotation)| Some((key.strip_prefix(place)?, annotation)));
        let nearest = within.min_by_key(|(rest, _)| rest.len());
        nearest.map_or(message.clone(), |(rest, annotation)| format!("{annotation}{rest}: {message}"))
    };
    match Template::read(&text.to_string(), &services, config) {
        Ok(template) => Ok(Settings { template, backends, has_rules }),
        Err(problems) => Err(problems.iter().take(5).map(in_its_words).collect::<Vec<_>>().join("; ")),
    }
}

impl Draft {
    fn put(&mut self, name: &str, text: &str, ingress: &str) -> Result<String, String> {
        if text.len() > MAX_VALUE_BYTES {
            return Err(format!("it is longer than {} KiB", MAX_VALUE_BYTES >> 10));
        }
        let mut value: Value = serde_yaml::from_str(text).map_err(|why| format!("not valid YAML: {why}"))?;
        let key = name.replace('-', "_");
        match name {
            "rate-limit" if value.is_object() => return Ok(self.put_limit(ingress.to_owned(), value)),
            "rate-limit" => return Ok(self.put_limit(ingress.to_owned(), json!({"rate": value, "key": "ip"}))),
            "rate-limits" => match value {
                Value::Array(names) => self.named_limits = names,
                _ => self.named_limits = text.split(',').map(|name| name.trim().into()).collect(),
            },
            "circuit-breaker" if value.is_object() => {
                self.circuit_breakers.insert(ingress.to_owned(), value);
                self.route.insert(key, ingress.into());
                return Ok(format!("circuit_breakers.{ingress}"));
            }
            "fallback" => {
                self.name_backends(&mut value, ingress)?;
                self.route.insert(key.clone(), value);
            }
            _ if OWN.contains(&name) || OF_ROUTE.contains(&name) => _ = self.route.insert(key.clone(), value),
            _ if OF_UPSTREAM.contains(&name) => {
                self.upstream.insert(key.clone(), value);
                return Ok(format!("upstream.{key}"));
            }
            _ => {
                return Err(format!(
                    "unknown annotation; {}",
                    hint(name, &[&OWN[..], &OF_ROUTE, &OF_UPSTREAM].concat())
                ));
            }
        }
        Ok(format!("route.{key}"))
    }

    fn put_limit(&mut self, name: String, limit: Value) -> String {
        let place = format!("rate_limits.{name}");
        self.rate_limits.insert(name, limit);
        place
    }

    /// A step can go only to a Service in the Ingress's own namespace.
    fn name_backends(&mut self, steps: &mut Value, ingress: &str) -> Result<(), &'static str> {
        let steps = if let Value::Array(steps) = steps { &mut steps[..] } else { std::slice::from_mut(steps) };
        for upstream in steps.iter_mut().filter_map(|step| step.get_mut("upstream")) {
            let backend = upstream.as_str().and_then(Backend::parse);
            let backend = backend.ok_or("write an `upstream` as SERVICE:PORT, of a Service in this namespace")?;
            *upstream = backend.upstream_name(ingress).into();
            self.backends.push(backend);
        }
        Ok(())
    }
}
