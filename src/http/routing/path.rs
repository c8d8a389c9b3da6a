//! Reads a path the way lenient backends do, so that no other spelling of a path avoids its route's limits.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// A segment without its `;parameters`.
pub(super) fn bare(segment: &str) -> &str {
    segment.bytes().position(|byte| byte == b';').map_or(segment, |end| &segment[..end])
}

/// The first segment that has any text, as sent, and what follows it.
pub fn split_first(path: &str) -> Option<(&str, &str)> {
    let mut rest = path;
    loop {
        let after_slash = rest.strip_prefix('/')?;
        let (segment, after) =
            after_slash.split_at(after_slash.bytes().position(|byte| byte == b'/').unwrap_or(after_slash.len()));
        if !matches!(segment.as_bytes(), [] | [b';', ..]) {
            return Some((segment, after));
        }
        rest = after;
    }
}

/// What follows the first `count` segments.
pub fn skip(path: &str, count: usize) -> &str {
    (0..count).fold(path, |rest, _| split_first(rest).map_or("", |(_, after)| after))
}

pub fn segments(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(split_first(path), |(_, rest)| split_first(rest)).map(|(segment, _)| segment)
}

/// Percent-decoded, without parameters.
pub fn value_of(segment: &str) -> Cow<'_, [u8]> {
    percent_decode_str(bare(segment)).into()
}

/// The form in which segments are compared.
pub fn canonical(segment: &str) -> Cow<'_, [u8]> {
    if segment.bytes().any(|byte| matches!(byte, b'%' | b';' | b'A'..=b'Z')) {
        value_of(segment).to_ascii_lowercase().into()
    } else {
        segment.as_bytes().into()
    }
}

/// Resolves `.` and `..` (RFC 3986, 5.2.4), also when they are written `%2e` or carry parameters. `None` if there
/// are none.
pub fn resolve_dots(path: &str) -> Option<String> {
    let dots = |segment: &str| match segment.starts_with(['.', '%']).then(|| value_of(segment)).as_deref() {
        Some(b".") => 1,
        Some(b"..") => 2,
        _ => 0,
    };
    let may_have_dots = path.as_bytes().windows(2).any(|pair| matches!(pair, b"/." | b"/%"));
    if !may_have_dots || path.split('/').all(|segment| dots(segment) == 0) {
        return None;
    }
    let (mut kept, mut ends_in_dots) = (Vec::new(), false);
    for segment in path.split('/').skip(1) {
        ends_in_dots = dots(segment) > 0;
        match dots(segment) {
            0 => kept.push(segment),
            2 => _ = kept.pop(),
            _ => {}
        }
    }
    kept.extend(ends_in_dots.then_some(""));
    Some(format!("/{}", kept.join("/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dot_segments_resolve_and_nothing_else_changes() {
        for (sent, resolved) in [
            ("/a/b/../c", Some("/a/c")),
            ("/a/%2e%2E/b//%2F/./C", Some("/b//%2F/C")),
            ("/public/..;x/admin", Some("/admin")),
            ("/../../a/.", Some("/a/")),
            ("/a/..", Some("/")),
            ("/.well-known/...", None),
            ("/a/..%2Fb", None),
        ] {
            assert_eq!(resolve_dots(sent).as_deref(), resolved, "{sent}");
        }
    }
}
