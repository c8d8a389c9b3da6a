//! The path as plain text, which is how a route's `match` reads it, and the path that an upstream is sent.

use std::borrow::Cow;
use std::net::IpAddr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::path;
use crate::config::matching::Match;
use crate::config::routes::Route;

pub(super) const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// Decoded first, so that `%2F` is a slash too; then slashes are merged and dot segments resolved.
pub fn plain(path: &str) -> Cow<'_, [u8]> {
    if !path.contains('%') && !path.contains("//") {
        return path.as_bytes().into();
    }
    let decoded: Vec<u8> = percent_decode_str(path).collect();
    let (mut kept, mut ends_in_slash) = (vec![&b""[..]], false);
    for segment in decoded.split(|byte| *byte == b'/') {
        ends_in_slash = matches!(segment, b"" | b"." | b"..");
        if !ends_in_slash {
            kept.push(segment);
        } else if segment == b".." && kept.len() > 1 {
            kept.pop();
        }
    }
    kept.extend(ends_in_slash.then_some(&b""[..]));
    kept.join(&b'/').into()
}

pub fn fits(conditions: &Match, plain_path: &[u8], client: IpAddr) -> bool {
    plain_path.strip_prefix(conditions.start.as_bytes()).is_some_and(|rest| rest.is_empty() || !conditions.is_whole)
        && conditions.clients.as_ref().is_none_or(|clients| clients.contains(client))
        && conditions.regexes.iter().all(|regex| regex.is_match(&String::from_utf8_lossy(plain_path)))
        && conditions.unless.as_ref().is_none_or(|regex| !regex.is_match(&String::from_utf8_lossy(plain_path)))
}

/// `sent` with the route's prefix replaced; `None` if the route leaves it as it is.
pub fn with_prefix_replaced<'a>(route: &Route, sent: &'a str) -> Option<Cow<'a, str>> {
    let replacement = route.replace_prefix.as_ref()?;
    if let Some(conditions) = &route.matching {
        let plain = plain(sent);
        let rest = plain.get(conditions.start.len()..).unwrap_or_default();
        // No `..` may arise that would lead out of the replacement: from `/api../`, or from a decoded `..%3B`.
        let rest = percent_encode(rest, ESCAPED).to_string().replace(".;", ".%3B");
        let would_climb = replacement.len() > 1 && rest.split('/').next() == Some("..");
        let start = replacement.strip_suffix('/').filter(|_| would_climb).unwrap_or(replacement);
        return Some(format!("{start}{rest}").into());
    }
    Some(match (replacement.trim_end_matches('/'), path::skip(sent, route.pattern.segments.len())) {
        (_, "") => replacement.clone().into(),
        ("", rest) => rest.into(),
        (start, rest) => format!("{start}{rest}").into(),
    })
}
