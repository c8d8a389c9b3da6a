//! Fills a template with the parts of a request. Each value is escaped for its place, so it cannot add a query or a
//! parameter, climb out of a path or change the domain.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode, percent_encode};

use super::text::ESCAPED;
use super::{Request, path, text};
use crate::config::routes::{Redirect, Route};
use crate::config::template::{Piece, Template};
use crate::http::Cause;

const ESCAPED_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_QUERY: &AsciiSet = &ESCAPED_IN_SEGMENT.remove(b'/');
/// For a path that is percent-encoded already.
pub(super) const STILL_ESCAPED: &AsciiSet = &ESCAPED.remove(b'%');

pub struct Variables<'a> {
    route: &'a Route,
    request: &'a Request,
    /// What the groups of the route's `match.regex` found.
    groups: OnceCell<Vec<Vec<u8>>>,
}

enum Value<'a> {
    Text(Cow<'a, [u8]>),
    /// What `{name}` matched, decoded.
    Segment(Cow<'a, [u8]>),
    /// What `{*name}` matched, still percent-encoded.
    Rest(&'a str),
    Path(Cow<'a, str>),
    Query,
    Uri,
}

/// A filled URL without its origin.
pub struct Filled {
    pub text: String,
    /// The template has placed the request's query itself.
    pub has_query: bool,
}

impl<'a> Variables<'a> {
    pub fn new(route: &'a Route, request: &'a Request) -> Self {
        Self { route, request, groups: OnceCell::new() }
    }

    /// With nothing escaped. Parameters are decoded.
    pub fn fill_text(&self, template: &Template) -> Vec<u8> {
        let mut out = Vec::new();
        for piece in &template.0 {
            match piece {
                Piece::Text(text) => out.extend_from_slice(text.as_bytes()),
                Piece::Variable(name) => out.extend_from_slice(&self.as_text(self.value(name))),
            }
        }
        out
    }

    /// A path that starts with one slash, and any query and fragment. It fails if a value makes a dot segment.
    pub fn fill_path(&self, template: &Template) -> Result<Filled, Cause> {
        let (mut out, mut has_query) = (String::new(), false);
        let query = self.request.target.query().unwrap_or_default();
        for piece in &template.0 {
            let is_in_path = !out.contains(['?', '#']);
            let value = match piece {
                Piece::Text(text) => {
                    match text.strip_prefix('?').filter(|_| !is_in_path) {
                        Some(parameters) => add_query(&mut out, parameters),
                        None => out += text,
                    }
                    continue;
                }
                Piece::Variable(name) => self.value(name),
            };
            has_query |= matches!(value, Value::Query | Value::Uri);
            match value {
                Value::Query if out.ends_with(['?', '&']) && !is_in_path => out += query,
                Value::Uri if is_in_path => {
                    out.extend(percent_encode(self.request.target.path().as_bytes(), STILL_ESCAPED));
                    add_query(&mut out, query);
                }
                Value::Segment(text) if is_in_path => out.extend(percent_encode(&text, ESCAPED_IN_SEGMENT)),
                Value::Rest(sent) if is_in_path => out.extend(percent_encode(sent.as_bytes(), STILL_ESCAPED)),
                Value::Path(sent) if is_in_path => out.extend(percent_encode(sent.as_bytes(), STILL_ESCAPED)),
                value => {
                    let escaped = if is_in_path { ESCAPED } else { ESCAPED_IN_QUERY };
                    out.extend(percent_encode(&self.as_text(value), escaped));
                }
            }
        }
        if has_query && query.is_empty() && out.ends_with(['?', '&']) {
            out.pop();
        }
        let text = with_one_slash(&out);
        if text.split(['?', '#']).next().and_then(path::resolve_dots).is_some() {
            return Err(Cause::AmbiguousPath);
        }
        Ok(Filled { text, has_query })
    }

    pub fn location(&self, redirect: &Redirect) -> Result<String, Cause> {
        let origin = redirect.to.origin.as_ref().map_or(Ok(String::new()), |origin| self.fill_origin(origin))?;
        let Filled { mut text, has_query } = self.fill_path(&redirect.to.rest)?;
        if redirect.keeps_query && !has_query {
            add_query(&mut text, self.request.target.query().unwrap_or_default());
        }
        // A client may send a query in raw UTF-8, which a header cannot hold.
        Ok(format!("{origin}{}", percent_encode(text.as_bytes(), CONTROLS)))
    }

    fn fill_origin(&self, template: &Template) -> Result<String, Cause> {
        let mut out = String::new();
        for piece in &template.0 {
            match piece {
                Piece::Text(text) => out += text,
                Piece::Variable(name) if name == "scheme" => out += self.request.scheme(),
                Piece::Variable(name) if matches!(&**name, "host" | "authority") => {
                    if self.request.host_name().is_empty() {
                        return Err(Cause::BadHost);
                    }
                    out += &String::from_utf8_lossy(&self.as_text(self.of_request(name)));
                }
                Piece::Variable(name) => {
                    let label = self.as_text(self.value(name));
                    if label.is_empty() || !label.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-') {
                        return Err(Cause::NoRoute);
                    }
                    out += &String::from_utf8_lossy(&label);
                }
            }
        }
        Ok(out)
    }

    fn as_text<'v>(&'v self, value: Value<'v>) -> Cow<'v, [u8]> {
        let target = &self.request.target;
        match value {
            Value::Text(text) | Value::Segment(text) => text,
            Value::Rest(sent) => percent_decode(sent.as_bytes()).into(),
            Value::Path(sent) => sent.into_owned().into_bytes().into(),
            Value::Query => target.query().unwrap_or_default().as_bytes().into(),
            Value::Uri => target.path_and_query().map_or("/", |target| target.as_str()).as_bytes().into(),
        }
    }

    fn value(&self, name: &str) -> Value<'_> {
        let own = self.parameter(name).or_else(|| Some(Value::Text(self.group(name)?.into())));
        own.unwrap_or_else(|| self.of_request(name))
    }

    fn of_request(&self, name: &str) -> Value<'a> {
        let (request, sent) = (self.request, self.request.target.path());
        match name {
            "scheme" => Value::Text(request.scheme().as_bytes().into()),
            "host" => Value::Text(request.host_name().into_owned().into_bytes().into()),
            "authority" => Value::Text(request.host.as_ref().map_or(&b""[..], |host| host.as_bytes()).into()),
            "path" => Value::Path(text::with_prefix_replaced(self.route, sent).unwrap_or(sent.into())),
            "query" => Value::Query,
            "uri" => Value::Uri,
            _ => Value::Text(Cow::default()),
        }
    }

    fn parameter(&self, name: &str) -> Option<Value<'a>> {
        let pattern = &self.route.pattern;
        let (index, _) = pattern.params().find(|(_, param)| *param == name)?;
        let rest = path::skip(self.request.target.path(), index);
        if index == pattern.segments.len() {
            return Some(Value::Rest(rest.trim_start_matches('/')));
        }
        Some(Value::Segment(path::value_of(path::split_first(rest)?.0)))
    }

    fn group(&self, name: &str) -> Option<&[u8]> {
        let regex = self.route.matching.as_ref()?.regexes.first()?;
        let number = name.parse().ok().or_else(|| regex.capture_names().position(|group| group == Some(name)))?;
        let groups = self.groups.get_or_init(|| {
            let plain = text::plain(self.request.target.path());
            let readable = String::from_utf8_lossy(&plain);
            let Some(found) = regex.captures(&readable) else { return Vec::new() };
            found.iter().map(|group| group.map_or_else(Vec::new, |group| original(&plain, group.range()))).collect()
        });
        groups.get(number).map(Vec::as_slice)
    }
}

/// The bytes behind `range` of their lossy UTF-8 form, so that a Latin-1 file name survives a rewrite.
fn original(bytes: &[u8], range: Range<usize>) -> Vec<u8> {
    let offset = |mut left: usize| {
        let mut offset = 0;
        for chunk in bytes.utf8_chunks() {
            if left <= chunk.valid().len() {
                break;
            }
            offset += chunk.valid().len() + chunk.invalid().len();
            left -= chunk.valid().len() + char::REPLACEMENT_CHARACTER.len_utf8();
        }
        offset + left
    };
    bytes[offset(range.start)..offset(range.end)].to_vec()
}

/// A browser takes `//name` and `/\name` for another site.
pub fn with_one_slash(path: &str) -> String {
    format!("/{}", path.trim_start_matches(['/', '\\']))
}

/// Puts `query` after the URL's own, and before its fragment.
pub(super) fn add_query(url: &mut String, query: &str) {
    if query.is_empty() {
        return;
    }
    let end = url.find('#').unwrap_or(url.len());
    let separator = match &url[..end] {
        before if !before.contains('?') => "?",
        before if before.ends_with(['?', '&']) => "",
        _ => "&",
    };
    url.insert_str(end, &format!("{separator}{query}"));
}
