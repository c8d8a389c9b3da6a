//! Looks for a named value among headers, cookies or a form's fields. Backends differ in which spellings they take
//! for a name, so a value counts only if every spelling that was sent agrees with it.

use std::borrow::Cow;

use http::header::COOKIE;
use http::{HeaderMap, HeaderName};
use percent_encoding::percent_decode;

pub enum Reading<'a> {
    Absent,
    /// A backend may find a value, but we cannot tell which one.
    Unclear,
    Value(Cow<'a, [u8]>),
}

impl<'a> Reading<'a> {
    pub fn of(value: impl Into<Cow<'a, [u8]>>) -> Self {
        let value = value.into();
        if value.is_empty() { Self::Absent } else { Self::Value(value) }
    }

    pub fn into_value(self) -> Option<Cow<'a, [u8]>> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }

    /// This reading, unless some backends would go by `other` and find something else.
    pub fn unless_contradicted_by(self, other: Reading) -> Self {
        match (&self, other) {
            (_, Reading::Absent) => self,
            (Self::Value(own), Reading::Value(other)) if *own == other => self,
            _ => Self::Unclear,
        }
    }
}

/// Each of `found` is a value, with whether its name was spelled exactly.
pub fn agreed<'a>(mut found: impl Iterator<Item = (bool, Cow<'a, [u8]>)>) -> Reading<'a> {
    let Some((mut has_exact_name, first)) = found.next() else { return Reading::Absent };
    for (is_exact, value) in found {
        if value != first {
            return Reading::Unclear;
        }
        has_exact_name |= is_exact;
    }
    if has_exact_name || first.is_empty() { Reading::of(first) } else { Reading::Unclear }
}

pub fn header<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Reading<'a> {
    agreed(header_lines(headers, name))
}

/// Each with whether its name is spelled exactly. CGI, WSGI and Rack read `X_Api_Key` as `X-Api-Key`.
pub fn header_lines<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = (bool, Cow<'a, [u8]>)> {
    let alike = headers.iter().filter(|(sent, _)| is_alike(sent.as_ref(), name.as_ref(), b"-."));
    alike.map(move |(sent, value)| (sent == name, value.as_bytes().into()))
}

/// Removes a header in every spelling that a backend may take for it.
pub fn remove_header(headers: &mut HeaderMap, name: &HeaderName) {
    while let Some(sent) = headers.keys().find(|sent| is_alike(sent.as_ref(), name.as_ref(), b"-.")).cloned() {
        headers.remove(sent);
    }
}

/// `query` without the fields that a backend may take for `name`. The others stay as they were sent.
pub fn query_without(query: &str, name: &str) -> String {
    let is_other = |field: &&str| matches!(form_field(field.as_bytes(), name), Reading::Absent);
    query.split('&').filter(is_other).collect::<Vec<_>>().join("&")
}

pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Reading<'a> {
    let pairs = headers.get_all(COOKIE).into_iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    agreed(pairs.filter_map(|pair| {
        let (sent, value) = pair.split_at(memchr::memchr(b'=', pair)?);
        let (sent, value) = (sent.trim_ascii(), value[1..].trim_ascii());
        let value = value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\"")).unwrap_or(value);
        let is_exact = sent == name.as_bytes();
        (is_exact || may_name(&Cow::from(percent_decode(sent)), name)).then_some((is_exact, value.into()))
    }))
}

/// `form` is a query or a form's body.
pub fn form_field<'a>(form: &'a [u8], name: &str) -> Reading<'a> {
    agreed(form_values(form, name))
}

/// Each with whether its name is spelled exactly.
pub fn form_values<'a>(form: &'a [u8], name: &str) -> impl Iterator<Item = (bool, Cow<'a, [u8]>)> {
    let named = move |text: &'a [u8]| {
        let alike =
            form_urlencoded::parse(text).filter(move |(sent, _)| sent == name || may_name(sent.as_bytes(), name));
        alike.map(move |(sent, value)| (sent == name, bytes_of(value)))
    };
    // Older parsers also end a field at a semicolon.
    let after_semicolons = form.split(|byte| *byte == b';').skip(1);
    let hidden = after_semicolons.filter_map(|rest| rest.split(|byte| *byte == b'&').next()).flat_map(named);
    named(form).chain(hidden.map(|(_, value)| (false, value)))
}

/// ASP.NET ignores letter case. PHP drops leading spaces and what follows a NUL, and reads a dot or a space as `_`.
/// It and others read `name[]` as a list.
fn may_name(sent: &[u8], name: &str) -> bool {
    let Some((start, rest)) = sent.trim_ascii_start().split_at_checked(name.len()) else { return false };
    matches!(rest, [] | [b'[' | 0, ..]) && is_alike(start, name.as_bytes(), b". [")
}

fn is_alike(sent: &[u8], name: &[u8], like_underscore: &[u8]) -> bool {
    let fold = |byte: &u8| if like_underscore.contains(byte) { b'_' } else { byte.to_ascii_lowercase() };
    sent.len() == name.len() && (sent == name || sent.iter().map(fold).eq(name.iter().map(fold)))
}

pub fn bytes_of(text: Cow<'_, str>) -> Cow<'_, [u8]> {
    match text {
        Cow::Borrowed(text) => text.as_bytes().into(),
        Cow::Owned(text) => text.into_bytes().into(),
    }
}
