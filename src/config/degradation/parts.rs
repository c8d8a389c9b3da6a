//! A route's `parts`.

use bytes::Bytes;

use crate::config::messages::Json;
use crate::config::routes::Target;
use crate::config::scope::FlagName;
use crate::config::syntax::{As, Deserialize, Field, JsonSchema, Map, Plain, Schema, SchemaGenerator, Syntax};
use crate::config::template::{Template, UpstreamPath};
use crate::config::upstreams::UpstreamName;
use crate::config::values::Duration;
use crate::policy::Micros;

#[derive(Clone)]
pub struct Part {
    pub name: String,
    pub target: Target,
    pub timeout: Micros,
    pub degrade_on: Vec<String>,
    /// As JSON.
    pub default: Option<Bytes>,
}

/// # Part
///
/// A part is fetched at the same time as the main request, with a GET that has the caller's headers. Its JSON is added
/// to the main response's JSON object under the part's name. A part that fails, is late or is over 1 MiB is left out,
/// and is named in the `Tidegate-Dropped-Parts` header.
#[derive(Deserialize, JsonSchema)]
pub(super) struct PartKeys {
    /// The upstream to fetch it from. That upstream's limits and breaker apply.
    #[serde(with = "As::<UpstreamName>")]
    upstream: String,
    /// The path to request. `{name}` stands for a parameter of the route, and is escaped. The default is the request's
    /// own path.
    #[serde(with = "As::<Option<UpstreamPath>>")]
    path: Option<Template>,
    /// How long to wait for the whole part.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "1s"))]
    timeout: Micros,
    /// The part is left out while one of these flags is on.
    #[serde(with = "As::<Vec<FlagName>>")]
    degrade_on: Vec<String>,
    /// The JSON to use when the part is left out. It may be `null`.
    #[serde(with = "As::<Option<JsonOrNull>>")]
    default: Option<Bytes>,
}

pub(in crate::config) struct Parts;

impl Syntax for Parts {
    type Value = Vec<Part>;
    const IS_REQUIRED: bool = false;

    fn read(field: &Field) -> Option<Vec<Part>> {
        let mut parts = Vec::new();
        for (name, entry) in field.entries() {
            if !name.chars().all(|c| c.is_ascii_graphic() && c != ',') {
                entry.report("a part's name goes into a header, so it is ASCII without spaces or commas");
            }
            if let Some(PartKeys { upstream, path, timeout, degrade_on, default }) = entry.read::<Plain<PartKeys>>() {
                parts.push(Part {
                    name,
                    target: Target::Upstream { name: upstream, path },
                    timeout,
                    degrade_on,
                    default,
                });
            }
        }
        Some(parts)
    }

    fn absent() -> Option<Vec<Part>> {
        Some(Vec::new())
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Map::<Plain<PartKeys>>::schema(generator)
    }
}

struct JsonOrNull;

impl Syntax for JsonOrNull {
    type Value = Bytes;
    const READS_NULL: bool = true;

    fn read(field: &Field) -> Option<Bytes> {
        Json::read(field)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Json::schema(generator)
    }
}
