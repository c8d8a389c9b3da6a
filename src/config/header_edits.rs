//! `request_headers` and `response_headers`.

use http::header::HOST;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::keys::KeyPart;
use super::messages::{EditableName, read_headers};
use super::syntax::{As, Deserialize, Field, JsonSchema, Map, Schema, SchemaGenerator, Section, Syntax, schema};
use super::template::Template;

/// # Header edits
///
/// Headers are removed first, then set, and then added. You cannot edit `Connection`, `Content-Length`,
/// `Transfer-Encoding`, `TE` or `Upgrade`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub struct HeaderEdits {
    /// Headers to set, up to 100. Each replaces any header of the same name.
    #[serde(with = "As::<EditedHeaders<true>>")]
    set: Vec<(HeaderName, Vec<Value>)>,
    /// Headers to add beside any of the same name, up to 100.
    #[serde(with = "As::<EditedHeaders<false>>")]
    add: Vec<(HeaderName, Vec<Value>)>,
    /// Headers to remove.
    #[serde(with = "As::<Vec<EditableName>>")]
    remove: Vec<HeaderName>,
}

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Literal(HeaderValue),
    OfRequest(RequestValue),
}

/// A header's value that is taken from the client's request.
#[derive(Clone, Debug, PartialEq)]
pub enum RequestValue {
    Part(KeyPart),
    Template(Template),
}

/// Finds such a value in one request.
pub type RequestValues<'a> = &'a dyn Fn(&RequestValue) -> Option<HeaderValue>;

impl HeaderEdits {
    pub fn is_empty(&self) -> bool {
        self.set.is_empty() && self.add.is_empty() && self.remove.is_empty()
    }

    /// Replaces an earlier value that is set for `name`.
    pub fn set(&mut self, name: HeaderName, value: HeaderValue) {
        self.set.retain(|(earlier, _)| *earlier != name);
        self.set.push((name, vec![Value::Literal(value)]));
    }

    pub fn add(&mut self, name: HeaderName, value: HeaderValue) {
        self.add.push((name, vec![Value::Literal(value)]));
    }

    pub fn remove(&mut self, name: HeaderName) {
        self.remove.push(name);
    }

    pub fn apply(&self, request: RequestValues, headers: &mut HeaderMap) {
        let resolve = |value: &Value| match value {
            Value::Literal(value) => Some(value.clone()),
            Value::OfRequest(value) => request(value),
        };
        self.apply_removals(headers);
        for (name, values) in &self.set {
            if values.iter().any(|value| matches!(value, Value::OfRequest(_))) {
                remove_lookalikes(name, headers);
            }
            let mut values = values.iter().filter_map(resolve);
            if let Some(first) = values.next() {
                headers.insert(name, first);
            } else if name != HOST {
                // The receiver trusts this header, so the sender's own must not stand in for a missing value.
                headers.remove(name);
            }
            for value in values {
                headers.append(name, value);
            }
        }
        for (name, values) in &self.add {
            for value in values.iter().filter_map(resolve) {
                headers.append(name, value);
            }
        }
    }

    pub fn apply_removals(&self, headers: &mut HeaderMap) {
        for name in &self.remove {
            headers.remove(name);
        }
    }

    /// Removes every header that these edits would remove or replace, except `Host`.
    pub fn remove_all_edited(&self, headers: &mut HeaderMap) {
        self.apply_removals(headers);
        for name in self.set_names().filter(|name| *name != HOST) {
            headers.remove(name);
            remove_lookalikes(name, headers);
        }
    }

    pub fn set_names(&self) -> impl Iterator<Item = &HeaderName> {
        self.set.iter().map(|(name, _)| name)
    }

    pub fn added_names(&self) -> impl Iterator<Item = &HeaderName> {
        self.add.iter().map(|(name, _)| name)
    }

    pub fn removed_names(&self) -> impl Iterator<Item = &HeaderName> {
        self.remove.iter()
    }

    /// The `Host` that `set` gives as plain text.
    pub fn host(&self) -> Option<&HeaderValue> {
        let (_, values) = self.set.iter().find(|(name, _)| name == HOST)?;
        if let Value::Literal(host) = values.first()? { Some(host) } else { None }
    }

    pub fn key_parts(&self) -> impl Iterator<Item = &KeyPart> {
        let values = self.set.iter().chain(&self.add).flat_map(|(_, values)| values);
        values
            .filter_map(|value| if let Value::OfRequest(RequestValue::Part(part)) = value { Some(part) } else { None })
    }
}

/// CGI and WSGI servers read `X_User` as `X-User`.
fn remove_lookalikes(name: &HeaderName, headers: &mut HeaderMap) {
    let is_lookalike = |sent: &&HeaderName| {
        sent.as_str().len() == name.as_str().len()
            && *sent != name
            && sent.as_str().replace('_', "-") == name.as_str().replace('_', "-")
    };
    while let Some(lookalike) = headers.keys().find(is_lookalike).cloned() {
        headers.remove(lookalike);
    }
}

/// Header names, each with one value or several.
struct EditedHeaders<const REPLACES: bool>;

impl<const REPLACES: bool> Syntax for EditedHeaders<REPLACES> {
    type Value = Vec<(HeaderName, Vec<Value>)>;
    const IS_REQUIRED: bool = false;

    fn read(field: &Field) -> Option<Self::Value> {
        let mut headers: Self::Value = Vec::new();
        for (name, value) in read_headers::<Value>(field) {
            if name == HOST && !REPLACES {
                field.report("a request has only one `Host`; use `set`");
            }
            match headers.iter_mut().find(|(earlier, _)| *earlier == name) {
                Some((_, values)) => values.push(value),
                None => headers.push((name, vec![value])),
            }
        }
        Some(headers)
    }

    fn absent() -> Option<Self::Value> {
        Some(Vec::new())
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Map::<Vec<Value>>::schema(generator)
    }
}

impl Syntax for Value {
    type Value = Self;

    fn read(field: &Field) -> Option<Self> {
        if field.is_map() {
            field.read::<RequestValueKeys>().map(Self::OfRequest)
        } else {
            field.read::<HeaderValue>().map(Self::Literal)
        }
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        schema::or_scalar(RequestValueKeys::schema(generator), HeaderValue::NAME)
    }
}

/// # Header value
///
/// A value that is taken from the client's request. Write either `from` or `template`.
#[derive(Deserialize, JsonSchema)]
struct RequestValueKeys {
    /// One part of the request, such as `ip` or `cookie:session`. If the request lacks it, the header is left out.
    #[serde(with = "As::<Option<KeyPart>>")]
    from: Option<KeyPart>,
    /// Text with variables, such as `{scheme}://{host}`.
    #[serde(with = "As::<Option<Template>>")]
    template: Option<Template>,
}

impl Section for RequestValueKeys {
    type Value = RequestValue;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        field.required_one_of(&["from", "template"])?;
        self.from.map(RequestValue::Part).or(self.template.map(RequestValue::Template))
    }
}
