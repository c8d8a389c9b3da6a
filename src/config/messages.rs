//! The parts of HTTP messages that a config spells out: fixed responses, headers and JSON bodies.

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::syntax::json;
use super::syntax::yaml::Value;
use super::syntax::{As, Deserialize, Field, JsonSchema, Map, Schema, SchemaGenerator, Section, Syntax, schema};
use super::values::Status;

#[derive(Clone, Debug)]
pub struct FixedAnswer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// # Fixed response
///
/// Write at most one of `json`, `body` and `file`. The statuses 204, 205 and 304 can have none of them.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ResponseKeys {
    /// The status code.
    #[serde(with = "As::<Status<200>>")]
    #[schemars(extend("default" = 200))]
    status: StatusCode,
    /// Response headers. A `Content-Type` here overrides the one that the body would get.
    #[serde(with = "As::<Headers>")]
    headers: HeaderMap,
    /// A body that is sent as `application/json`.
    #[serde(with = "As::<Option<Json>>")]
    json: Option<Bytes>,
    /// A body that is sent as `text/plain`.
    #[serde(with = "As::<Option<String>>")]
    body: Option<String>,
    /// A file of up to 16 MiB to send as the body. Its extension decides the `Content-Type`.
    #[serde(with = "As::<Option<BodyFile>>")]
    file: Option<BodyFile>,
}

impl Section for ResponseKeys {
    type Value = FixedAnswer;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let Self { status, mut headers, json, body, file } = self;
        let (body, content_type) = match field.one_of(&["json", "body", "file"]) {
            None => return Some(FixedAnswer { status, headers, body: Bytes::new() }),
            Some((_, written)) if matches!(status.as_u16(), 204 | 205 | 304) => {
                return written.error("this status carries no body");
            }
            Some(("json", _)) => (json?, "application/json"),
            Some(("body", _)) => (body?.into(), "text/plain; charset=utf-8"),
            Some(_) => file.map(|file| (file.contents, file.content_type))?,
        };
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
        Some(FixedAnswer { status, headers, body })
    }
}

struct BodyFile {
    contents: Bytes,
    content_type: &'static str,
}

impl Syntax for BodyFile {
    type Value = Self;
    const NAME: &str = "file path";

    fn read(field: &Field) -> Option<Self> {
        let contents = field.file()?.into();
        let content_type = mime_guess::from_path(field.file_path()?).first_raw();
        Some(Self { contents, content_type: content_type.unwrap_or("application/octet-stream") })
    }
}

pub(super) struct EditableName;

impl Syntax for EditableName {
    type Value = HeaderName;
    const NAME: &str = "header name";

    fn read(field: &Field) -> Option<Self::Value> {
        editable(field.read::<HeaderName>()?, field)
    }
}

pub fn is_framing(name: &HeaderName) -> bool {
    [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, TE, UPGRADE].contains(name)
}

fn editable(name: HeaderName, field: &Field) -> Option<HeaderName> {
    if is_framing(&name) {
        return field.error("this header frames the message, so the gateway sets it");
    }
    Some(name)
}

/// One item for each value, so a name may come more than once.
pub(super) fn read_headers<S: Syntax>(field: &Field) -> Vec<(HeaderName, S::Value)> {
    let mut headers = Vec::new();
    for (name, entry) in field.entries() {
        let name = entry.ok_or_report(name.parse().map_err(|_| "not a header name"));
        let Some(name) = name.and_then(|name| editable(name, &entry)) else { continue };
        for value in entry.read::<Vec<S>>().unwrap_or_default() {
            if headers.len() >= 100 {
                entry.report("more than 100 headers");
                return headers;
            }
            headers.push((name.clone(), value));
        }
    }
    headers
}

/// Header names, each with one value or several.
pub(super) struct Headers;

impl Syntax for Headers {
    type Value = HeaderMap;
    const IS_REQUIRED: bool = false;

    fn read(field: &Field) -> Option<HeaderMap> {
        Some(read_headers::<HeaderValue>(field).into_iter().collect())
    }

    fn absent() -> Option<HeaderMap> {
        Some(HeaderMap::new())
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Map::<Vec<HeaderValue>>::schema(generator)
    }
}

/// Any YAML value, turned into JSON text.
pub(super) struct Json;

impl Syntax for Json {
    type Value = Bytes;

    fn read(field: &Field) -> Option<Bytes> {
        Some(to_json(field)?.to_string().into())
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({schema::FORM: "any value"})
    }
}

fn to_json(field: &Field) -> Option<serde_json::Value> {
    Some(match &field.node.value {
        Value::List(_) => field.items().iter().filter_map(to_json).collect(),
        Value::Map(_) => field.entries().into_iter().filter_map(|(key, field)| Some((key, to_json(&field)?))).collect(),
        Value::Scalar { .. } if field.node.is_null() => serde_json::Value::Null,
        Value::Scalar { plain, .. } => json::from_scalar(&field.text()?, *plain),
    })
}
