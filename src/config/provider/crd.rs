//! Generates the CustomResourceDefinition of `TrafficPolicy` from the types that declare its keys.
//!
//! A CRD gives each field one type, while most keys also have a short form. So the settings are described but not typed,
//! and the controller checks them. The API server also keeps unknown and empty keys: if it dropped a misspelt `auth`,
//! the policy would look valid and protect nothing.

use serde_json::{Map, Value, json};

use super::PolicyKeys;
use crate::config::reference;
use crate::config::syntax::schema;

pub const GROUP: &str = "tidegate.dev";
pub const VERSION: &str = "v1alpha1";
pub const KIND: &str = "TrafficPolicy";
pub const PLURAL: &str = "trafficpolicies";
const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

pub fn definition() -> Value {
    let mut properties = Map::from_iter([("targetRefs".to_owned(), target_refs())]);
    properties.extend(described_keys(reference::full_schema::<PolicyKeys>().as_value()));
    let root = json!({
        "description": "Attaches Tidegate's limits, breakers, priorities, fallbacks and authentication to a Gateway, a route or a Service.",
        "type": "object",
        "required": ["spec"],
        "properties": {
            "spec": {"type": "object", "required": ["targetRefs"], PRESERVE: true, "properties": properties},
            "status": {"description": "The policy's conditions for each Gateway, under `ancestors`.", "type": "object", PRESERVE: true},
        },
    });
    let accepted = |name: &str, field: &str| {
        let path = format!(r#".status.ancestors[0].conditions[?(@.type=="Accepted")].{field}"#);
        json!({"name": name, "type": "string", "jsonPath": path})
    };
    let age = json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{PLURAL}.{GROUP}"), "labels": {"gateway.networking.k8s.io/policy": "Inherited"}},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": KIND, "plural": PLURAL, "singular": KIND.to_lowercase(), "categories": ["gateway-api"]},
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": [accepted("Accepted", "status"), accepted("Reason", "reason"), age],
                "schema": {"openAPIV3Schema": root},
            }],
        },
    })
}

fn target_refs() -> Value {
    let name =
        |description: &str| json!({"description": description, "type": "string", "minLength": 1, "maxLength": 253});
    json!({
        "description": "What the policy applies to, in its own namespace.",
        "type": "array",
        "minItems": 1,
        "maxItems": 16,
        "items": {
            "type": "object",
            "required": ["kind", "name"],
            "properties": {
                "group": {"description": "It follows from `kind`, so it may be left out.", "type": "string", "enum": ["", "gateway.networking.k8s.io"]},
                "kind": {"type": "string", "enum": ["Gateway", "HTTPRoute", "GRPCRoute", "Service"]},
                "name": name("The target's name."),
                "sectionName": name("The name of one listener of a Gateway, one rule of a route or one port of a Service."),
            },
        },
    })
}

/// The keys of a section, without those that name a file on the gateway's machine.
fn described_keys(section: &Value) -> Map<String, Value> {
    let names_file = |name: &str| {
        matches!(name, "file" | "ca" | "cert" | "queue") || (name == "key" && section["properties"]["cert"].is_object())
    };
    let keys = schema::keys_of(section).filter(|(name, _)| !names_file(name));
    keys.map(|(name, key)| (name.clone(), described(key))).collect()
}

fn described(key: &Value) -> Value {
    let text = |keyword: &str| key[keyword].as_str().unwrap_or_default().replace('\n', " ");
    // A real `default` would be written into every object, and then count as the user's choice.
    let default =
        Some(reference::default_of(key)).filter(|text| text.starts_with('`')).map(|text| format!(" Default: {text}."));
    let description = format!("{} Value: {}.{}", text("description"), text(schema::FORM), default.unwrap_or_default());
    let mut described = json!({"description": without_links(&description), "nullable": true, PRESERVE: true});
    let keys = described_keys(key);
    if !keys.is_empty() {
        described["properties"] = keys.into();
    }
    described
}

/// The links lead to places in the manual's reference.
fn without_links(mut text: &str) -> String {
    let mut plain = String::new();
    while let Some((before, after)) = text.split_once("](")
        && let Some(((start, label), (_, rest))) = before.rsplit_once('[').zip(after.split_once(')'))
    {
        plain.extend([start, label]);
        text = rest;
    }
    plain + text
}
