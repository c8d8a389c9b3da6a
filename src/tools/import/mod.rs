//! Converts other products' rules into a config that passes `tidegate check`, with notes on what was left out.

pub mod nginx;
pub mod sentinel;

use serde_json::Value;

use crate::config::Source;
use crate::config::files::Files;

pub struct Imported {
    pub yaml: String,
    pub notes: Vec<String>,
}

/// The config as YAML, or the first error that `tidegate check` would report.
fn checked(config: &Value) -> Result<String, String> {
    let text = serde_yaml::to_string(&literal(config)).map_err(|why| why.to_string())?;
    let source = Source::generated("", ".".into(), text);
    match source.load(&mut Files::default()) {
        Ok(_) => Ok(source.text),
        Err(problems) => {
            let first = problems.lines().next().unwrap_or_default();
            Err(first.split_once(' ').map_or("", |(_line, problem)| problem).to_owned())
        }
    }
}

/// Escapes imported text, so that it is not expanded as an environment variable.
fn literal(value: &Value) -> Value {
    match value {
        Value::String(text) => text.replace("${", "$${").into(),
        Value::Array(items) => items.iter().map(literal).collect(),
        Value::Object(members) => members.iter().map(|(name, value)| (name.clone(), literal(value))).collect(),
        other => other.clone(),
    }
}

/// Turns `text` into a valid name, and adds a number if that name is taken.
fn free_name(text: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c));
    let words: Vec<_> = words.map(|word| word.trim_matches('.')).filter(|word| !word.is_empty()).collect();
    let mut stem = if words.is_empty() { "root".to_owned() } else { words.join("-") };
    stem.truncate(80);
    let numbered = (2..).map(|number| format!("{stem}-{number}"));
    std::iter::once(stem.clone()).chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}
