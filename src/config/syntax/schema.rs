//! The pieces that the JSON Schema is built from.
//!
//! Any value may be written as `${NAME}`, and choices ignore letter case. So the schema checks the keys and the
//! structure, and leaves the values to `tidegate check`.

use schemars::{Schema, json_schema};
use serde_json::{Value, json};

// These keywords are for the manual's reference. They are removed from the published schema.
/// How a value is written, in Markdown.
pub const FORM: &str = "x-form";
/// A section's own doc comment. Its `description` is that of the key which holds it.
pub const INTRODUCTION: &str = "x-introduction";
pub const REQUIRED: &str = "x-required";
pub const ANNOTATION: &str = "x-annotation";

const SCALAR_TYPES: [&str; 3] = ["string", "number", "boolean"];

pub fn scalar(name: &str) -> Schema {
    let mut schema = json_schema!({"type": ["null"], FORM: name});
    allow_types(&mut schema, &SCALAR_TYPES);
    schema
}

pub fn choice(names: Vec<&str>) -> Schema {
    let mut schema = scalar(&format!("`{}`", names.join("`, `")));
    schema.insert("examples".to_owned(), names.into());
    schema
}

pub fn list(item: Schema) -> Schema {
    let mut schema = item.clone();
    allow_types(&mut schema, &["array"]);
    schema.insert(FORM.to_owned(), format!("list: {}", form(&item)).into());
    schema.insert("items".to_owned(), item.into());
    schema
}

pub fn map(value: Schema) -> Schema {
    json_schema!({"type": ["object", "null"], FORM: format!("map: {}", form(&value)), "additionalProperties": value})
}

/// Completes the schema that is derived from a struct of keys.
pub fn section(mut schema: Schema, short_for: Option<&str>) -> Schema {
    let title = schema.get("title").and_then(Value::as_str).unwrap_or_default();
    let link = format!("[{title}](#{})", title.to_lowercase().replace(' ', "-"));
    let introduction = schema.remove("description").unwrap_or_default();
    schema.insert(INTRODUCTION.to_owned(), introduction);
    schema.insert(FORM.to_owned(), link.into());
    schema.insert("type".to_owned(), json!(["object", "null"]));
    schema.insert("additionalProperties".to_owned(), false.into());
    // A rule source may hold only a part of a section, so an editor must not insist on any key.
    schema.remove("required");
    if let Some(key) = short_for {
        allow_types(&mut schema, &SCALAR_TYPES);
        if let Some(items) = schema.as_value()["properties"][key].get("items").cloned() {
            allow_types(&mut schema, &["array"]);
            schema.insert("items".to_owned(), items);
        }
    }
    schema
}

/// Also allows a single value, which the reference calls `name`.
pub fn or_scalar(mut schema: Schema, name: &str) -> Schema {
    allow_types(&mut schema, &SCALAR_TYPES);
    schema.insert(FORM.to_owned(), format!("{} or {name}", form(&schema)).into());
    schema
}

/// The keys of a section, each with its own schema.
pub fn keys_of(section: &Value) -> impl Iterator<Item = (&String, &Value)> {
    section["properties"].as_object().into_iter().flatten()
}

fn form(schema: &Schema) -> &str {
    schema.get(FORM).and_then(Value::as_str).unwrap_or_default()
}

fn allow_types(schema: &mut Schema, more: &[&str]) {
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|known| !more.iter().any(|name| known == name));
        types.extend(more.iter().map(|name| json!(name)));
    }
}
