//! What a response's own headers say about keeping it (RFC 9111, RFC 5861).

use std::time::SystemTime;

use http::header::{AGE, CACHE_CONTROL, DATE, EXPIRES, SET_COOKIE};
use http::{HeaderMap, HeaderName};

use crate::base::clock;
use crate::http::headers;
use crate::policy::{Micros, SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub is_public: bool,
    /// The response's `Age` header.
    pub age: Micros,
    /// The age up to which it is fresh, if it says so.
    pub lifetime: Option<Micros>,
    /// How long after that it may be served while a new one is fetched, if it says so.
    pub while_revalidating: Option<Micros>,
    /// The age up to which it may be served when its upstream fails.
    pub oldest: Micros,
}

impl Terms {
    /// `None` if the response must not be kept.
    pub fn of(response: &HeaderMap) -> Option<Self> {
        let (is_public, mut must_be_fresh) = (says_public(response), false);
        let (mut max_age, mut shared_max_age, mut if_error, mut while_revalidating) = (None, None, None, None);
        for (name, length) in directives(response) {
            // If a directive is given twice, the shorter time counts.
            let shorten = |known: &mut Option<Micros>| *known = Some(known.unwrap_or(length).min(length));
            match &*name {
                b"private" | b"no-store" | b"no-cache" => return None,
                b"must-revalidate" | b"proxy-revalidate" => must_be_fresh = true,
                b"max-age" => shorten(&mut max_age),
                b"s-maxage" => shorten(&mut shared_max_age),
                b"stale-if-error" => shorten(&mut if_error),
                b"stale-while-revalidate" => shorten(&mut while_revalidating),
                _ => {}
            }
        }
        let lifetime = shared_max_age.or(max_age).or_else(|| lifetime_by_expires(response));
        // `s-maxage` implies `proxy-revalidate`, unless the response itself allows a stale copy.
        let grace = |stated: Option<Micros>| if must_be_fresh { Some(0) } else { stated.or(shared_max_age.map(|_| 0)) };
        let oldest = grace(if_error).map_or(Micros::MAX, |grace| lifetime.unwrap_or(0).saturating_add(grace));
        let age = headers::items(response, &AGE).next().and_then(seconds).unwrap_or(0);
        let terms = Self { is_public, age, lifetime, while_revalidating: grace(while_revalidating), oldest };
        (age < oldest && !response.contains_key(SET_COOKIE)).then_some(terms)
    }
}

/// Text in quotes, as in `groups="staff, public, press"`, does not count.
fn says_public(response: &HeaderMap) -> bool {
    let mut is_quoted = false;
    for item in headers::items(response, &CACHE_CONTROL) {
        if !is_quoted && item.eq_ignore_ascii_case(b"public") {
            return true;
        }
        is_quoted ^= memchr::memchr_iter(b'"', item).count() % 2 == 1;
    }
    false
}

/// Each directive of `Cache-Control` in lower case, with its time. A time that is missing or malformed counts as 0.
pub fn directives(message: &HeaderMap) -> impl Iterator<Item = (Vec<u8>, Micros)> {
    headers::items(message, &CACHE_CONTROL).filter_map(|directive| {
        let mut halves = directive.splitn(2, |byte| *byte == b'=');
        Some((halves.next()?.trim_ascii().to_ascii_lowercase(), halves.next().and_then(seconds).unwrap_or(0)))
    })
}

pub fn date(message: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    httpdate::parse_http_date(message.get(name)?.to_str().ok()?).ok()
}

fn seconds(text: &[u8]) -> Option<Micros> {
    let digits = str::from_utf8(text).ok()?.trim_matches('"');
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(u64::MAX).saturating_mul(SECOND))
}

/// An `Expires` that is not a date, such as `0`, means that the response has expired.
fn lifetime_by_expires(response: &HeaderMap) -> Option<Micros> {
    response.contains_key(EXPIRES).then(|| {
        let sent = date(response, DATE).unwrap_or_else(SystemTime::now);
        date(response, EXPIRES).and_then(|expires| expires.duration_since(sent).ok()).map_or(0, clock::micros)
    })
}
