//! Reads `json:` and `form:` values from a request's body.

use std::cell::LazyCell;

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::fields::{self, Reading};
use super::{Request, account_name};
use crate::config::keys::KeyPart;

/// What `body` holds for each of `parts`. The value is empty if the body certainly lacks it. A part is left out if
/// the body is ambiguous about it.
pub fn body_fields(request: &Request, body: &[u8], parts: &[KeyPart]) -> Vec<(KeyPart, Vec<u8>)> {
    // JSON is read whatever the Content-Type says, as many backends do. A form needs its type: otherwise a decoy
    // `&user=…` inside a JSON or multipart body would pick the counter.
    let json = LazyCell::new(|| serde_json::from_slice::<&RawValue>(body).ok());
    let is_form = request.headers.get_all(CONTENT_TYPE).iter().all(is_form_type);
    let is_encoded = request.headers.get_all(CONTENT_ENCODING).iter().any(|coding| coding != "identity");
    let query = request.target.query().unwrap_or_default().as_bytes();
    let read = |part: &KeyPart| {
        let (KeyPart::Json(name) | KeyPart::Form(name)) = part else { return Reading::Unclear };
        let as_json = json.map(|document| json_field(document, name));
        let as_form = is_form.then(|| fields::form_field(body, name));
        let (expected, other) = if matches!(part, KeyPart::Json(_)) { (as_json, as_form) } else { (as_form, as_json) };
        let reading = match expected {
            _ if body.is_empty() => Reading::Absent,
            Some(reading) if !is_encoded => reading,
            _ => Reading::Unclear,
        };
        // Many frameworks pool the fields of the query and of either kind of body.
        reading
            .unless_contradicted_by(other.unwrap_or(Reading::Absent))
            .unless_contradicted_by(fields::form_field(query, name))
    };
    let field = |part: &KeyPart| match read(part) {
        Reading::Absent => Some((part.clone(), Vec::new())),
        Reading::Unclear => None,
        Reading::Value(value) => Some((part.clone(), account_name(&value))),
    };
    parts.iter().filter_map(field).collect()
}

fn is_form_type(content_type: &http::HeaderValue) -> bool {
    let media_type = content_type.as_bytes().split(|byte| *byte == b';').next().unwrap_or_default();
    media_type.trim_ascii().eq_ignore_ascii_case(b"application/x-www-form-urlencoded")
}

/// `field` is a member's name, or a path such as `user.email`.
fn json_field(document: &RawValue, field: &str) -> Reading<'static> {
    match member_at(document, [field]) {
        Reading::Absent if field.contains('.') => member_at(document, field.split('.')),
        reading => reading,
    }
}

fn member_at<'a>(mut value: &RawValue, path: impl IntoIterator<Item = &'a str>) -> Reading<'static> {
    for name in path {
        // A list may be a batch of calls, each with a value of its own.
        let Ok(members) = value.deserialize_map(MembersNamed(name)) else {
            return if value.get() == "null" { Reading::Absent } else { Reading::Unclear };
        };
        let Some(first) = members.first() else { return Reading::Absent };
        if members.iter().any(|other| other.get() != first.get()) {
            return Reading::Unclear;
        }
        value = first;
    }
    serde_json::from_str(value.get()).map_or(Reading::Unclear, |value| scalar(&value))
}

pub(super) fn scalar(value: &Value) -> Reading<'static> {
    match value {
        Value::Null => Reading::Absent,
        Value::String(text) => Reading::of(text.clone().into_bytes()),
        Value::Number(_) | Value::Bool(_) => Reading::of(value.to_string().into_bytes()),
        Value::Array(_) | Value::Object(_) => Reading::Unclear,
    }
}

/// Some backends ignore the letter case of names.
struct MembersNamed<'a>(&'a str);

impl<'de> Visitor<'de> for MembersNamed<'_> {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<Self::Value, M::Error> {
        let (wanted, mut values) = (self.0.to_uppercase(), Vec::new());
        while let Some((name, value)) = members.next_entry::<String, &RawValue>()? {
            values.extend((name.to_lowercase().to_uppercase() == wanted).then_some(value));
        }
        Ok(values)
    }
}
