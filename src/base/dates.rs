//! Times as logs and spreadsheets spell them. One with no zone is UTC.

use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use crate::policy::{DAY, MILLISECOND, Micros, SECOND};

/// Anything later is a number that was mistaken for a time.
pub const LATEST: Micros = 200 * 365 * DAY;
const DATES: [&str; 10] = [
    "%d/%b/%Y",
    "%Y/%m/%d",
    "%Y-%m-%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%a, %d %b %Y",
];
const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];

/// How to read 01/02/2024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl DateOrder {
    fn dates(self) -> [&'static str; 2] {
        match self {
            Self::DayFirst => ["%d/%m/%Y", "%d-%m-%Y"],
            Self::MonthFirst => ["%m/%d/%Y", "%m-%d-%Y"],
        }
    }
}

pub fn parse(text: &[u8], order: DateOrder) -> Option<Micros> {
    let time = if text.iter().skip(1).any(|byte| matches!(byte, b'-' | b'/' | b':' | b' ')) {
        iso(text).or_else(|| spelled(text, order))
    } else {
        since_epoch(text).or_else(|| spelled(text, order))
    };
    time.filter(|time| *time < LATEST)
}

fn iso(text: &[u8]) -> Option<Micros> {
    let pieces = (text.get(4) == Some(&b'-')).then(|| Pieces::parse(text).ok())??;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    micros(pieces.to_numeric_offset().unwrap_or(Offset::UTC), civil)
}

/// In seconds, milliseconds, microseconds or nanoseconds: only one of them gives a date in living memory.
fn since_epoch(text: &[u8]) -> Option<Micros> {
    let number = std::str::from_utf8(text).ok()?.replace(',', ".").parse::<f64>().ok()?;
    let unit = match number {
        0.0..1e11 => SECOND as f64,
        1e11..1e14 => MILLISECOND as f64,
        1e14..1e17 => 1.0,
        1e17..1e20 => 1e-3,
        _ => return None,
    };
    Some((number * unit).round() as Micros)
}

fn spelled(text: &[u8], order: DateOrder) -> Option<Micros> {
    let text = text.strip_prefix(b"[").and_then(|text| text.strip_suffix(b"]")).unwrap_or(text);
    DATES.into_iter().chain(order.dates()).find_map(|pattern| {
        let (date, length) = BrokenDownTime::parse_prefix(pattern, text).ok()?;
        let date = date.to_date().ok()?;
        let [b' ' | b'T' | b':' | b',', rest @ ..] = &text[length..] else {
            return micros(Offset::UTC, date.into()).filter(|_| length == text.len());
        };
        let rest = rest.trim_ascii();
        CLOCKS.into_iter().find_map(|pattern| {
            let (clock, length) = BrokenDownTime::parse_prefix(pattern, rest).ok()?;
            micros(zone(rest[length..].trim_ascii())?, date.to_datetime(clock.to_time().ok()?))
        })
    })
}

fn zone(text: &[u8]) -> Option<Offset> {
    match text {
        b"" | b"Z" | b"UTC" | b"GMT" => Some(Offset::UTC),
        _ => BrokenDownTime::parse(if text.contains(&b':') { "%:z" } else { "%z" }, text).ok()?.offset(),
    }
}

fn micros(zone: Offset, civil: jiff::civil::DateTime) -> Option<Micros> {
    zone.to_timestamp(civil).ok()?.as_microsecond().try_into().ok()
}
