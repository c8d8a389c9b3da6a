//! Generates the JSON Schema and the manual's reference from the types that declare the keys.

use std::collections::HashSet;

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{Schema, json_schema};
use serde_json::{Value, json};

use super::Config;
use super::provider::{ANNOTATIONS, OWN_ANNOTATIONS, PolicyKeys};
use super::syntax::{Syntax, schema};

/// What `tidegate schema` prints.
pub fn json_schema() -> Schema {
    let mut published = json_schema!({"$schema": "http://json-schema.org/draft-07/schema#"});
    published.ensure_object().append(full_schema::<Config>().ensure_object());
    published.insert("title".to_owned(), "Tidegate's config".into());
    published.insert("type".to_owned(), "object".into());
    published.insert("patternProperties".to_owned(), json!({"^x-": {}}));
    let mut tidy = RecursiveTransform(|schema: &mut Schema| {
        if let Some(keywords) = schema.as_object_mut() {
            keywords.retain(|keyword, _| !keyword.starts_with("x-"));
        }
    });
    tidy.transform(&mut published);
    published
}

/// The generated part of `docs/reference.md`: a table for each section, and then the Ingress annotations.
pub fn markdown() -> String {
    let mut page = String::new();
    let (sections, mut written) = ([full_schema::<Config>(), full_schema::<PolicyKeys>()], HashSet::new());
    for section in &sections {
        write_section(section.as_value(), &mut written, &mut page);
    }
    write_annotations(&mut page);
    page
}

pub(super) fn full_schema<S: Syntax>() -> Schema {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    S::schema(&mut settings.into_generator())
}

/// Writes a section, and then those inside it. One that is used in several places is written once.
fn write_section<'a>(section: &'a Value, written: &mut HashSet<&'a str>, page: &mut String) {
    if section["additionalProperties"].is_object() {
        return write_section(&section["additionalProperties"], written, page);
    }
    let Some(title) = section["title"].as_str().filter(|title| written.insert(title)) else { return };
    *page += &format!("## {title}\n\n");
    if let Some(introduction) = section[schema::INTRODUCTION].as_str() {
        *page += &format!("{introduction}\n\n");
    }
    *page += "| key | value | default | meaning |\n|---|---|---|---|\n";
    for (name, key) in schema::keys_of(section) {
        let text = |keyword: &str| key[keyword].as_str().unwrap_or_default().replace('\n', " ");
        *page += &format!("| `{name}` | {} | {} | {} |\n", text(schema::FORM), default_of(key), text("description"));
    }
    *page += "\n";
    for (_, key) in schema::keys_of(section) {
        write_section(key, written, page);
    }
}

pub(super) fn default_of(key: &Value) -> String {
    match &key["default"] {
        Value::Null if key[schema::REQUIRED] == true => "required".to_owned(),
        Value::Null | Value::Object(_) => String::new(),
        value => format!("`{}`", value.to_string().replace('"', "").replace(',', ", ")),
    }
}

fn write_annotations(page: &mut String) {
    *page += "## Ingress annotations\n\n\
              Each value is YAML, of up to 16 KiB. It applies to all paths of the Ingress. On an Ingress, `strict` is `true`\n\
              by default. A `fallback` step names its `upstream` as `SERVICE:PORT` in the same namespace, and cannot be a `queue`.\n\n\
              | annotation | value |\n|---|---|\n";
    for (name, meaning) in OWN_ANNOTATIONS {
        *page += &format!("| `tidegate/{name}` | {meaning} |\n");
    }
    for (names, place) in
        [(&ANNOTATIONS.of_route, "a [route](#route)"), (&ANNOTATIONS.of_upstream, "an [upstream](#upstream)")]
    {
        for name in names {
            *page += &format!("| `tidegate/{name}` | The same as `{}` on {place}. |\n", name.replace('-', "_"));
        }
    }
}
