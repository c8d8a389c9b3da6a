//! The parts of HTTP messages that the file spells out: fixed answers and header edits.

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::document::Value;
use super::reader::{Field, Section};
use super::values;

#[derive(Clone, Debug)]
pub struct FixedAnswer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeaderEdits {
    set: HeaderMap,
    remove: Vec<HeaderName>,
}

impl HeaderEdits {
    pub fn apply(&self, headers: &mut HeaderMap) {
        self.apply_removals(headers);
        if !self.set.is_empty() {
            headers.extend(self.set.clone());
        }
    }

    pub fn apply_removals(&self, headers: &mut HeaderMap) {
        for name in &self.remove {
            headers.remove(name);
        }
    }

    pub fn set_names(&self) -> impl Iterator<Item = &HeaderName> {
        self.set.keys()
    }

    pub fn removed_names(&self) -> impl Iterator<Item = &HeaderName> {
        self.remove.iter()
    }
}

pub(super) fn read_edits(field: &Field) -> Option<HeaderEdits> {
    field.section(|edits| {
        let remove = edits.list("remove", |name| editable(values::header_name(name)?, name));
        Some(HeaderEdits { set: edits.optional("set", read_headers).unwrap_or_default(), remove })
    })
}

fn editable(name: HeaderName, field: &Field) -> Option<HeaderName> {
    match [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, TE, UPGRADE].contains(&name) {
        true => field.error("this header frames the message, so the gateway sets it"),
        false => Some(name),
    }
}

pub(super) fn read_headers(field: &Field) -> Option<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, field) in field.entries() {
        let Some(name) = name.parse().map_or_else(|_| field.error("not a header name"), |name| editable(name, &field))
        else {
            continue;
        };
        for value in field.list(values::header_value) {
            if headers.len() >= 100 {
                return field.error("more than 100 headers");
            }
            headers.append(&name, value);
        }
    }
    Some(headers)
}

pub(super) fn read_answer(answer: &Section) -> Option<FixedAnswer> {
    let status = answer.optional("status", values::status).unwrap_or(StatusCode::OK);
    let mut headers = answer.optional("headers", read_headers).unwrap_or_default();
    let (body, content_type) = match answer.one_of(&["json", "body", "file"]) {
        None => return Some(FixedAnswer { status, headers, body: Bytes::new() }),
        Some((_, field)) if matches!(status.as_u16(), 204 | 205 | 304) => {
            return field.error("this status carries no body");
        }
        Some(("json", field)) => (json_text(&field)?, "application/json"),
        Some(("body", field)) => (field.string()?.into(), "text/plain; charset=utf-8"),
        Some((_, field)) => (field.file()?.into(), content_type_of(&field.file_path()?)),
    };
    headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
    Some(FixedAnswer { status, headers, body })
}

fn content_type_of(path: &std::path::Path) -> &'static str {
    mime_guess::from_path(path).first_raw().unwrap_or("application/octet-stream")
}

pub(super) fn json_text(field: &Field) -> Option<Bytes> {
    Some(to_json(field)?.to_string().into())
}

fn to_json(field: &Field) -> Option<serde_json::Value> {
    Some(match &field.node.value {
        Value::List(_) => field.list(to_json).into(),
        Value::Map(_) => field.entries().iter().filter_map(|(key, field)| Some((*key, to_json(field)?))).collect(),
        Value::Scalar { .. } if field.node.is_null() => serde_json::Value::Null,
        Value::Scalar { plain, .. } => {
            let text = field.text()?;
            let typed = plain.then(|| serde_yaml::from_str::<serde_json::Value>(&text).ok()).flatten();
            typed.filter(|value| value.is_number() || value.is_boolean()).unwrap_or_else(|| text.into())
        }
    })
}
