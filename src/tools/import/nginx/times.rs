//! Lengths of time as nginx writes them. They differ from Tidegate's: a bare number is seconds, and `M` is a month.

use super::Obstacle;
use super::syntax::Directive;
use crate::policy::{DAY, HOUR, MILLISECOND, Micros, SECOND};

const LONGEST: Micros = 366 * DAY;
/// Each with whether Tidegate reads it in the same way.
const UNITS: [(&str, Micros, bool); 9] = [
    ("y", 365 * DAY, false),
    ("M", 30 * DAY, false),
    ("w", 7 * DAY, false),
    ("d", DAY, true),
    ("h", HOUR, true),
    ("m", 60 * SECOND, true),
    ("s", SECOND, true),
    ("", SECOND, false),
    ("ms", MILLISECOND, true),
];

pub fn parse(text: &str) -> Option<Micros> {
    let (mut rest, mut total): (&str, Micros) = (text.trim(), 0);
    loop {
        let (number, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len()));
        let (_, length, _) = UNITS.iter().find(|(name, ..)| *name == unit)?;
        total = total.checked_add(number.parse::<Micros>().ok()?.checked_mul(*length)?)?;
        rest = after.trim_start();
        if rest.is_empty() {
            return Some(total);
        }
    }
}

/// The time in the directive's first argument, up to the longest that Tidegate takes.
pub fn read_time(directive: &Directive) -> Result<Micros, Obstacle<'_>> {
    let time = parse(directive.arg(0)).ok_or_else(|| Obstacle::new(directive, "its time cannot be read"))?;
    Ok(time.min(LONGEST))
}

/// As Tidegate reads it.
pub fn written(time: Micros) -> String {
    let time = time.min(LONGEST);
    let fitting =
        UNITS.iter().find(|(_, length, is_shared)| *is_shared && time >= *length && time.is_multiple_of(*length));
    fitting.map_or_else(|| "0s".to_owned(), |(unit, length, _)| format!("{}{unit}", time / length))
}
