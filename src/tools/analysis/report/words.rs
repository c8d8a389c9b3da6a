//! Numbers and times as reports write them.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::base::words::number;
use crate::policy::{DAY, HOUR, MILLISECOND, MINUTE, Micros, SECOND};

/// RFC 3339 in JSON, and to the second for people.
#[derive(Clone, Copy)]
pub struct Time(pub Micros);

impl Time {
    fn timestamp(self) -> jiff::Timestamp {
        jiff::Timestamp::from_microsecond(self.0.cast_signed()).unwrap_or(jiff::Timestamp::MAX)
    }

    pub fn format(self, pattern: &str) -> String {
        self.timestamp().strftime(pattern).to_string()
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.format("%Y-%m-%d %H:%M:%S"))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&self.timestamp())
    }
}

pub fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        _ if part == 0 => "0%".to_owned(),
        _ if part == whole => "100%".to_owned(),
        ..0.01 => "<0.01%".to_owned(),
        percent => format!("{:.2}%", percent.min(99.99)),
    }
}

/// In the largest unit that fits exactly, as the config file would have it.
pub fn length(length: Micros) -> String {
    let units = [(DAY, "d"), (HOUR, "h"), (MINUTE, "min"), (SECOND, "s"), (MILLISECOND, "ms")];
    let fitting = units.into_iter().find(|(unit, _)| length >= *unit && length.is_multiple_of(*unit));
    let (unit, name) = fitting.unwrap_or((1, "us"));
    format!("{}{name}", length / unit)
}

/// To three digits or the nearest whole, whichever is finer.
pub fn amount(value: f64) -> String {
    if value >= 100.0 || value <= 0.0 {
        return number(value.round() as u64);
    }
    let decimals = (2.0 - value.log10().floor()).min(9.0) as usize;
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}
