//! Turns an Ingress's annotations into the settings of its routes. Each value is YAML, and is read by the same code
//! as the key of that name in the config file.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::endpoints::Backend;
use super::nginx::{self, Nginx};
use crate::config::provider::{self, Template, TemplateKeys};
use crate::config::{Config, Problem, Provenance, hint, parse_yaml};

pub type Annotations = BTreeMap<String, String>;

const PREFIX: &str = "tidegate/";
const MAX_VALUE_BYTES: usize = 16 << 10;
/// The most that one value may take with its YAML aliases expanded.
const MAX_EXPANDED_MEBIBYTES: usize = 1;

pub struct Settings {
    pub template: Template,
    /// Those that fallback steps name.
    pub backends: Vec<Backend>,
    /// Some annotation has set something.
    pub has_rules: bool,
    pub nginx: nginx::Rules,
    /// What is not served as it is written.
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct Draft {
    keys: TemplateKeys,
    named_limits: Vec<Value>,
    backends: Vec<Backend>,
    /// The config key that each annotation set, so that an error can name the annotation.
    places: Vec<(String, String)>,
}

/// The limits and breakers that the annotations define are named after `ingress`.
pub fn read(annotations: &Annotations, ingress: &str, config: &Config) -> Result<Settings, String> {
    let mut draft = Draft::default();
    for (annotation, text) in annotations {
        let Some(name) = annotation.strip_prefix(PREFIX) else { continue };
        let place = draft.put(name, text, ingress).map_err(|why| format!("{annotation}: {why}"))?;
        draft.places.push((place, annotation.clone()));
    }
    let nginx = Nginx::new(annotations, config);
    for (annotation, limit) in nginx.limits()? {
        let place = draft.put_limit(format!("{ingress}_{}", annotation.rsplit('/').next().unwrap_or_default()), limit);
        draft.places.push((place, annotation));
        draft.keys.route.entry("rate_limited_status").or_insert(nginx::REFUSAL_STATUS.into());
    }
    draft.places.extend(nginx.add_keys(&mut draft.keys)?);
    let rules = nginx.rules()?;
    let has_rules = !draft.places.is_empty() || rules.has_guards();
    let Draft { mut keys, mut named_limits, backends, places } = draft;
    named_limits.extend(keys.rate_limits.keys().map(|name| json!(name)));
    keys.route.insert("rate_limits".to_owned(), named_limits.into());
    // Kubernetes defines an Ingress's paths to be case-sensitive.
    keys.route.entry("strict").or_insert(true.into());

    let services: Vec<String> = backends.iter().map(|backend| backend.upstream_name(ingress)).collect();
    let by_annotation = |Problem { key, message, .. }: &Problem| {
        let within = places.iter().filter_map(|(place, annotation)| Some((key.strip_prefix(place)?, annotation)));
        let nearest = within.min_by_key(|(rest, _)| rest.len());
        nearest.map_or(message.clone(), |(rest, annotation)| format!("{annotation}{rest}: {message}"))
    };
    match Template::read(keys, Provenance::Provider { name: ingress.to_owned() }, &services, config) {
        Ok(mut template) => {
            nginx.complete(&mut template);
            Ok(Settings { template, backends, has_rules, nginx: rules, warnings: nginx.into_warnings() })
        }
        Err(problems) => Err(problems.iter().take(5).map(by_annotation).collect::<Vec<_>>().join("; ")),
    }
}

/// What stands in for annotations that have a mistake. Access rules and the like are always the current ones, so that
/// a mistake elsewhere cannot hold back a new restriction.
pub fn with_last_good(current: &Annotations, last_good: &Annotations) -> Annotations {
    let may_lag = |key: &str| key.starts_with(PREFIX) || nginx::is_limit(key);
    let kept = last_good.iter().filter(|(key, _)| may_lag(key));
    let others = current.iter().filter(|(key, _)| !may_lag(key));
    kept.chain(others).map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl Draft {
    fn put(&mut self, name: &str, text: &str, ingress: &str) -> Result<String, String> {
        if text.len() > MAX_VALUE_BYTES {
            return Err(format!("it is longer than {} KiB", MAX_VALUE_BYTES >> 10));
        }
        let mut value = parse_yaml(text, MAX_EXPANDED_MEBIBYTES)?;
        let known = &*provider::ANNOTATIONS;
        let is_among = |names: &[String]| names.iter().any(|known| known == name);
        let key = name.replace('-', "_");
        match name {
            "rate-limit" if value.is_object() => return Ok(self.put_limit(ingress.to_owned(), value)),
            "rate-limit" => return Ok(self.put_limit(ingress.to_owned(), json!({"rate": value, "key": "ip"}))),
            "rate-limits" => match value {
                Value::Array(names) => self.named_limits = names,
                _ => self.named_limits = text.split(',').map(|name| name.trim().into()).collect(),
            },
            "circuit-breaker" if value.is_object() => {
                self.keys.circuit_breakers.insert(ingress.to_owned(), value);
                self.keys.route.insert(key, ingress.into());
                return Ok(format!("circuit_breakers.{ingress}"));
            }
            "fallback" => {
                self.backends = Backend::name_in_steps(&mut value, ingress)?;
                self.keys.route.insert(key.clone(), value);
            }
            _ if name == "circuit-breaker" || is_among(&known.of_route) => {
                _ = self.keys.route.insert(key.clone(), value)
            }
            _ if is_among(&known.of_upstream) => {
                self.keys.upstream.insert(key.clone(), value);
                return Ok(format!("upstream.{key}"));
            }
            _ => {
                return Err(format!("unknown annotation; {}", hint(name, &known.all())));
            }
        }
        Ok(format!("route.{key}"))
    }

    fn put_limit(&mut self, name: String, limit: Value) -> String {
        let place = format!("rate_limits.{name}");
        self.keys.rate_limits.insert(name, limit);
        place
    }
}
