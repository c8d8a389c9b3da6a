//! Splits a log line into its fields.

use memchr::{memchr, memmem};

use crate::policy::{DAY, Micros};

pub fn split_at(separator: u8, text: &[u8]) -> Option<(&[u8], &[u8])> {
    memchr(separator, text).map(|at| (&text[..at], &text[at + 1..]))
}

/// Fields that are separated by spaces, without their quotes. Envoy does not escape a quote inside a field, so only
/// a quote before a space ends one.
pub fn of(line: &[u8]) -> Vec<&[u8]> {
    let (mut words, mut rest) = (Vec::with_capacity(32), line);
    while !rest.is_empty() {
        let (word, after) = match rest.strip_prefix(b"\"") {
            Some(quoted) => match memmem::find(quoted, b"\" ") {
                Some(end) => (&quoted[..end], &quoted[end + 2..]),
                None => (quoted.strip_suffix(b"\"").unwrap_or(quoted), &[][..]),
            },
            None => split_at(b' ', rest).unwrap_or((rest, b"")),
        };
        words.push(word);
        rest = after.trim_ascii_start();
    }
    words
}

/// Logs write a dash, or nothing, for a field that has no value.
pub fn is_filled(field: &[u8]) -> bool {
    !matches!(field, b"" | b"-")
}

/// Splits a list such as `X-Forwarded-For` into its last item and the items before it.
pub fn split_last(list: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memrchr(b',', list) {
        Some(comma) => (list[comma + 1..].trim_ascii(), &list[..comma]),
        None => (list, b""),
    }
}

/// A length of time, given as a number of units that are each `unit` microseconds long.
pub fn duration(field: &[u8], unit: f64) -> Option<Micros> {
    let length = std::str::from_utf8(field).ok()?.parse::<f64>().ok()? * unit;
    (0.0..=DAY as f64).contains(&length).then_some(length.round() as Micros)
}
