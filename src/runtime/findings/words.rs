//! Figures and lists, short enough to be taken in at a glance.

use crate::policy::rate::Rate;
use crate::policy::{MINUTE, Micros, SECOND};

const NAMES_LISTED: usize = 3;

/// Whole from 10 on, and with up to two decimals below that.
pub fn number(value: f64) -> String {
    let scale = match value {
        10.0.. => 1.0,
        1.0.. => 10.0,
        _ => 100.0,
    };
    ((value * scale).round() / scale).to_string()
}

pub fn rate(per_second: f64) -> String {
    format!("{}/s", number(per_second))
}

/// A limit's rate times `factor`, for the same period.
pub fn scaled_rate(rate: Rate, factor: f64) -> String {
    let written = rate.to_string();
    format!("{}/{}", number(rate.count as f64 * factor), written.split_once('/').unwrap_or_default().1)
}

/// Never rounds some to none, or most to all.
pub fn percent(share: f64) -> String {
    match share {
        ..0.001 if share > 0.0 => "under 0.1%".to_owned(),
        0.99..1.0 => "99%".to_owned(),
        _ => format!("{}%", number(100.0 * share)),
    }
}

pub fn duration(length: Micros) -> String {
    if length < 2 * MINUTE { format!("{} s", length / SECOND) } else { format!("{} min", length / MINUTE) }
}

/// The first few, and how many more there are.
pub fn some_of(items: &[impl AsRef<str>]) -> String {
    let listed = items.iter().take(NAMES_LISTED).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(NAMES_LISTED) {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

pub fn sentences(all: impl IntoIterator<Item = Option<String>>) -> String {
    all.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

pub fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
