//! Makes a key from the parts of a request.
//!
//! A value that is missing is replaced by the client's address. So is one that is unclear, such as one sent twice
//! with different contents: backends disagree on which counts, and a caller could vary the other.

mod body;
pub(super) mod fields;

use std::borrow::Cow;
use std::net::IpAddr;

use http::header::AUTHORIZATION;
use percent_encoding::percent_decode;
use serde_json::Value;
use smallvec::SmallVec;

pub use body::body_fields;

use super::identity::{self, Attribute};
use super::{Request, path};
use crate::config::keys::KeyPart;
use crate::config::pattern::Pattern;
pub use fields::{Reading, remove_header};

/// Each part is tagged and carries its length, so no two requests share a key by accident. Stores hash these bytes:
/// changing their layout changes the stored format.
pub type Key = SmallVec<[u8; 96]>;

/// A request and its route.
#[derive(Clone, Copy)]
pub struct Routed<'a> {
    pub request: &'a Request,
    pub route_name: &'a str,
    pub pattern: &'a Pattern,
}

impl<'a> Routed<'a> {
    pub fn write_key(self, parts: &[KeyPart], key: &mut Key) {
        for part in parts {
            match if *part == KeyPart::Ip { None } else { self.value(part) } {
                Some(value) => put_value(key, &usual_spelling(part, &value)),
                None => put_address(key, self.request.client.address),
            }
        }
    }

    /// Whether all of `parts` are missing. An ambiguous value is not missing, or a caller could use one to skip a limit.
    pub fn lacks_all(self, parts: &[KeyPart]) -> bool {
        !parts.is_empty() && parts.iter().all(|part| matches!(self.read(part), Reading::Absent))
    }

    pub fn value(self, part: &KeyPart) -> Option<Cow<'a, [u8]>> {
        self.read(part).into_value()
    }

    /// A claim or a column. Unlike a key's value, it may be a list, such as a user's groups.
    pub fn attribute(self, part: &KeyPart) -> Option<Attribute<'a>> {
        match part {
            KeyPart::Jwt(name) => identity::claim(self.request.claims.as_deref()?, name).map(Attribute::Json),
            KeyPart::ConsumerAttribute(name) => self.request.identity()?.attribute(name),
            _ => None,
        }
    }

    fn read(self, part: &KeyPart) -> Reading<'a> {
        let request = self.request;
        match part {
            KeyPart::Ip => Reading::of(request.client.address.to_string().into_bytes()),
            KeyPart::Route => Reading::of(self.route_name.as_bytes()),
            KeyPart::Method => Reading::of(request.method.as_str().as_bytes()),
            KeyPart::Host => Reading::of(fields::bytes_of(request.host_name())),
            KeyPart::Header(_) | KeyPart::Query(_) => withheld(request, part).unwrap_or_else(|| field(request, part)),
            KeyPart::Consumer => Reading::of(request.consumer().unwrap_or_default().as_bytes()),
            KeyPart::ConsumerAttribute(_) => match self.attribute(part) {
                None => Reading::Absent,
                Some(Attribute::Text(text)) => Reading::of(text.as_bytes()),
                Some(Attribute::Json(value)) => body::scalar(value),
            },
            KeyPart::Cookie(name) => fields::cookie(&request.headers, name),
            KeyPart::Param(name) => self.param(name).map_or(Reading::Absent, Reading::of),
            KeyPart::Jwt(name) => request.claims.as_deref().map_or(Reading::Absent, |claims| claim(claims, name)),
            KeyPart::Json(_) | KeyPart::Form(_) => {
                // A body that was not read, as one that is too large, has no entry.
                let entry = request.body_fields.iter().find(|(field, _)| field == part);
                entry.map_or(Reading::Unclear, |(_, value)| Reading::of(value.as_slice()))
            }
        }
    }

    /// The decoded segments that a parameter stands for: one, or several for `{*name}`.
    pub fn param_segments(self, name: &str) -> impl Iterator<Item = Cow<'a, [u8]>> {
        let index = self.pattern.params().find(|(_, param)| *param == name).map(|(index, _)| index);
        let count = index.map_or(0, |index| if index < self.pattern.segments.len() { 1 } else { usize::MAX });
        path::segments(self.request.target.path()).skip(index.unwrap_or(0)).take(count).map(path::value_of)
    }

    fn param(self, name: &str) -> Option<Cow<'a, [u8]>> {
        self.param_segments(name).reduce(|mut joined, segment| {
            joined.to_mut().push(b'/');
            joined.to_mut().extend_from_slice(&segment);
            joined
        })
    }
}

/// A header or a query parameter, as the request has it now.
pub fn field<'a>(request: &'a Request, part: &KeyPart) -> Reading<'a> {
    match part {
        KeyPart::Header(name) => fields::header(&request.headers, name),
        KeyPart::Query(name) => fields::form_field(request.target.query().unwrap_or_default().as_bytes(), name),
        _ => Reading::Absent,
    }
}

pub fn remove_field(request: &mut Request, part: &KeyPart) {
    match (part, request.target.query()) {
        (KeyPart::Header(name), _) => remove_header(&mut request.headers, name),
        (KeyPart::Query(name), Some(query)) => {
            let rest = fields::query_without(query, name);
            let target = [request.target.path(), if rest.is_empty() { "" } else { "?" }, &rest].concat();
            request.target = http::uri::PathAndQuery::try_from(target).map(Into::into).unwrap_or_default();
        }
        _ => {}
    }
}

/// A credential that authentication has taken out of the request.
fn withheld<'a>(request: &'a Request, part: &KeyPart) -> Option<Reading<'a>> {
    let (_, value) = request.caller.as_ref()?.withheld.iter().find(|(name, _)| *name == part.to_string())?;
    Some(Reading::of(value.as_slice()))
}

pub fn put_value(key: &mut Key, value: &[u8]) {
    put(key, 0, value);
}

pub fn put_address(key: &mut Key, address: IpAddr) {
    match address {
        IpAddr::V4(address) => put(key, 4, &address.octets()),
        // Whoever has one IPv6 address has its whole /64.
        IpAddr::V6(address) => put(key, 6, &address.octets()[..8]),
    }
}

fn put(key: &mut Key, tag: u8, bytes: &[u8]) {
    key.extend_from_slice(&((bytes.len() as u32) << 8 | u32::from(tag)).to_le_bytes());
    key.extend_from_slice(bytes);
}

pub enum Piece<'a> {
    Value(&'a [u8]),
    Address(IpAddr),
}

/// What a key was made of.
pub fn pieces(mut key: &[u8]) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        let (head, rest) = key.split_first_chunk()?;
        let (bytes, rest) = rest.split_at_checked(u32::from_le_bytes(*head) as usize >> 8)?;
        key = rest;
        Some(match head[0] {
            4 => Piece::Address(<[u8; 4]>::try_from(bytes).ok()?.into()),
            6 => Piece::Address(<[u8; 16]>::try_from([bytes, &[0; 8]].concat()).ok()?.into()),
            _ => Piece::Value(bytes),
        })
    })
}

/// A body's fields name accounts, and ` Ann@example.com` logs in as `ann@example.com`.
pub fn account_name(value: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(value).trim().to_lowercase().into_bytes()
}

/// One spelling for values that a backend takes for the same, so that a caller has one counter and not many.
pub fn usual_spelling<'a>(part: &KeyPart, value: &'a [u8]) -> Cow<'a, [u8]> {
    match part {
        KeyPart::Header(name) if name == AUTHORIZATION => usual_credentials(value),
        KeyPart::Cookie(_) if value.contains(&b'%') => without_needless_escapes(value).into(),
        _ => value.into(),
    }
}

/// A scheme's letter case and the spaces after it mean nothing (RFC 9110, 11.1 and 11.4).
fn usual_credentials(value: &[u8]) -> Cow<'_, [u8]> {
    let (sent, rest) = value.split_at(value.iter().position(u8::is_ascii_whitespace).unwrap_or(0));
    match [&b"Bearer"[..], b"Basic"].into_iter().find(|scheme| scheme.eq_ignore_ascii_case(sent)) {
        Some(scheme) if scheme != sent || rest.strip_prefix(b" ") != Some(rest.trim_ascii_start()) => {
            [scheme, b" ", rest.trim_ascii_start()].concat().into()
        }
        _ => value.into(),
    }
}

/// Most frameworks percent-decode cookies. Escapes that an encoder would write stay, as they are in stored keys.
fn without_needless_escapes(mut value: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(value.len());
    while let Some(&first) = value.first() {
        let decoded = percent_decode(value).next().unwrap_or(first);
        let is_needless = first == b'%' && (decoded.is_ascii_alphanumeric() || b"-._".contains(&decoded));
        plain.push(if is_needless { decoded } else { first });
        value = &value[if is_needless { 3 } else { 1 }..];
    }
    plain
}

pub fn cookie<'a>(request: &'a Request, name: &str) -> Option<&'a [u8]> {
    match fields::cookie(&request.headers, name) {
        Reading::Value(Cow::Borrowed(value)) => Some(value),
        _ => None,
    }
}

/// True also if its value is unclear.
pub fn has_cookie(request: &Request, name: &str) -> bool {
    !matches!(fields::cookie(&request.headers, name), Reading::Absent)
}

/// `name` may be a path such as `user.email`. The claims of a token that did not verify are null.
fn claim(claims: &Value, name: &str) -> Reading<'static> {
    if claims.is_null() {
        return Reading::Unclear;
    }
    identity::claim(claims, name).map_or(Reading::Absent, body::scalar)
}
