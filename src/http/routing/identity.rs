//! Who the caller is, once an auth provider has vouched for it.

use std::borrow::Cow;
use std::sync::Arc;

use http::{HeaderMap, HeaderName};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

use crate::config::auth::Requirement;
use crate::config::auth::key_file::{Key, KeyTable};
use crate::config::csv_file::plain_title;
use crate::http::headers::Fields;

static TIDEGATE_CONSUMER: HeaderName = HeaderName::from_static("tidegate-consumer");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

#[derive(Clone)]
pub enum Identity {
    /// A row of a key file.
    Key { table: Arc<KeyTable>, key: Key },
    /// `attributes` are a token's claims, an auth service's headers or a queued request's columns.
    Named { consumer: Option<String>, attributes: Arc<Value> },
}

/// What authentication has found out about a request.
#[derive(Clone, Default)]
pub struct Caller {
    pub identity: Option<Identity>,
    /// The name of the provider that gave `identity`.
    pub provider: Option<Arc<str>>,
    /// What an auth service has set on the request.
    pub headers: HeaderMap,
    /// API keys and passwords that were taken out of the request, but that one of the route's keys reads. Each is under
    /// the name of its key part.
    pub withheld: Vec<(String, Vec<u8>)>,
    /// The `Set-Cookie` headers of an auth service, for the client.
    pub cookies: Vec<http::HeaderValue>,
    /// Why the request was refused, for the log and the metrics.
    pub refusal: Option<&'static str>,
}

impl Identity {
    pub fn consumer(&self) -> Option<&str> {
        match self {
            Self::Key { table, key } => Some(table.consumer(*key)),
            Self::Named { consumer, .. } => consumer.as_deref(),
        }
    }

    pub fn attribute(&self, name: &str) -> Option<Attribute<'_>> {
        match self {
            Self::Key { table, key } => table.cell(*key, name).map(Attribute::Text),
            Self::Named { attributes, .. } => {
                // Columns and headers are stored under their plain titles.
                let titled = || attributes.get(TITLED)?.get(plain_title(name));
                claim(attributes, name).or_else(titled).map(Attribute::Json)
            }
        }
    }

    /// Columns or headers as attributes, where the spelling of a name does not count.
    pub fn titled<'a>(values: impl Iterator<Item = (&'a str, Value)>) -> Value {
        let values: Value = values.map(|(title, value)| (plain_title(title), value)).collect();
        serde_json::json!({TITLED: values})
    }

    /// The attributes in a form that can be stored.
    pub fn attributes(&self) -> Value {
        match self {
            Self::Key { table, key } => Self::titled(table.columns(*key).map(|(title, cell)| (title, cell.into()))),
            Self::Named { attributes, .. } => Value::clone(attributes),
        }
    }

    /// Whether the attribute is one of the wanted values, or is a list that has one.
    pub fn meets(&self, (name, wanted): &Requirement) -> bool {
        // Other claims are free text, where "not admin" must not pass for "admin".
        let is_scope = ["scope", "scopes", "scp"].iter().any(|scope| scope.eq_ignore_ascii_case(name));
        let is_wanted = |text: &str| wanted.iter().any(|value| value == text);
        let mut items = self.attribute(name).into_iter().flat_map(Attribute::items);
        items.any(|item| is_wanted(&item) || (is_scope && item.split(' ').any(is_wanted)))
    }
}

/// Part of the stored format of queued requests.
const TITLED: &str = "tidegate:titled";

#[derive(Clone, Copy)]
pub enum Attribute<'a> {
    Text(&'a str),
    Json(&'a Value),
}

impl<'a> Attribute<'a> {
    /// Each item of an array, or else the one value.
    pub fn items(self) -> impl Iterator<Item = Cow<'a, str>> {
        let (text, values) = match self {
            Self::Text(text) => (Some(text.into()), &[][..]),
            Self::Json(Value::Array(items)) => (None, &items[..]),
            Self::Json(value) => (None, std::slice::from_ref(value)),
        };
        text.into_iter().chain(values.iter().filter_map(|value| match value {
            Value::String(text) => Some(text.into()),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
            Value::Null | Value::Array(_) | Value::Object(_) => None,
        }))
    }
}

/// Dots in `name` reach into objects. A claim's own name may have dots too, as `https://example.com/roles` does.
pub fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    let within = |(dot, _)| claim(claims.get(&name[..dot])?, &name[dot + 1..]);
    claims.get(name).or_else(|| name.match_indices('.').find_map(within))
}

impl Caller {
    pub fn consumer(&self) -> Option<&str> {
        self.identity.as_ref()?.consumer()
    }

    /// Tells an upstream who is calling.
    pub fn add_consumer(&self, out: &mut impl Fields) {
        if let Some(consumer) = self.consumer() {
            out.add_text(&TIDEGATE_CONSUMER, &escaped(consumer));
        }
    }
}

/// A [`Caller`] as it is stored with a queued request.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct StoredCaller {
    consumer: Option<String>,
    attributes: Option<Value>,
    /// The values are among the request's stored headers.
    header_names: Vec<String>,
    withheld: Vec<(String, Vec<u8>)>,
}

impl StoredCaller {
    pub fn of(caller: &Caller) -> Self {
        Self {
            consumer: caller.consumer().map(str::to_owned),
            attributes: caller.identity.as_ref().map(Identity::attributes),
            header_names: caller.headers.keys().map(HeaderName::to_string).collect(),
            withheld: caller.withheld.clone(),
        }
    }

    pub fn restore(&self, stored_headers: &HeaderMap) -> Caller {
        let attributes = Arc::new(self.attributes.clone().unwrap_or_default());
        let own_headers =
            stored_headers.iter().filter(|(name, _)| self.header_names.iter().any(|own| own == name.as_str()));
        Caller {
            identity: Some(Identity::Named { consumer: self.consumer.clone(), attributes }),
            headers: own_headers.map(|(name, value)| (name.clone(), value.clone())).collect(),
            withheld: self.withheld.clone(),
            ..Caller::default()
        }
    }
}

/// A server trims the spaces around a header's value, which would make ` admin` into `admin`.
fn escaped(consumer: &str) -> Cow<'_, str> {
    const WITH_SPACES: &AsciiSet = &ESCAPED.add(b' ');
    let escaped = if consumer.starts_with(' ') || consumer.ends_with(' ') { WITH_SPACES } else { ESCAPED };
    utf8_percent_encode(consumer, escaped).into()
}
