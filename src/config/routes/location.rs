//! A route's `rewrite_location`.

use crate::config::syntax::{As, Deserialize, Field, JsonSchema, Plain, Schema, SchemaGenerator, Syntax, schema};
use crate::config::template::Template;

#[derive(Clone, Debug)]
pub enum LocationRule {
    /// A URL that names the upstream.
    Upstream,
    /// A path, or a URL on the host that the client asked for.
    Paths,
    Replace(LocationReplacement),
}

/// # Location replacement
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct LocationReplacement {
    /// What the URL starts with.
    #[serde(with = "As::<Template>")]
    pub from: Template,
    /// What replaces that text.
    #[serde(with = "As::<Template>")]
    pub to: Template,
}

pub(super) struct LocationRules;

impl Syntax for LocationRules {
    type Value = Vec<LocationRule>;

    fn read(field: &Field) -> Option<Self::Value> {
        let (items, mut rules) = (field.items(), Vec::new());
        for item in &items {
            if item.is_map() {
                rules.extend(item.read::<Plain<LocationReplacement>>().map(LocationRule::Replace));
                continue;
            }
            match item.choice(&["upstream", "paths", "off", "false"].map(|word| (word, word))) {
                Some("upstream") => rules.push(LocationRule::Upstream),
                Some("paths") => rules.extend([LocationRule::Upstream, LocationRule::Paths]),
                Some(_) if items.len() > 1 => item.report("`off` cannot be combined with other rules"),
                _ => {}
            }
        }
        Some(rules)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        schema::list(schema::or_scalar(Plain::<LocationReplacement>::schema(generator), "`upstream`, `paths` or `off`"))
    }
}
