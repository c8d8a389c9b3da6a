//! Each caller's use of a limit by UTC day, for billing.
//!
//! Workers add to totals in memory. Every second those go to a file for the day in `state_dir`, and from there to a store,
//! where each gateway keeps its own running totals. Writing a total again changes nothing, so none is counted twice.

mod day_file;
mod recorder;
mod report;
mod sharing;

use std::ops::AddAssign;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

pub use day_file::Folder;
pub use recorder::Recorder;
pub use report::{Format, Query, Report};
pub use sharing::Uploader;

use crate::base::clock;
use crate::policy::DAY;

pub const DAYS_KEPT: u32 = 430;
/// Stands for the callers that there was no room for.
const OTHERS: &str = "(others)";

/// Days since 1970, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Day(pub u32);

impl Day {
    pub fn today() -> Self {
        Self((clock::wall_time(clock::now()) / DAY) as u32)
    }

    fn date(self) -> Date {
        Date::constant(1970, 1, 1).saturating_add(jiff::SignedDuration::from_hours(24 * i64::from(self.0)))
    }
}

impl std::str::FromStr for Day {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let days = text.parse::<Date>().map(|date| date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24);
        days.ok().and_then(|days| days.try_into().ok()).map(Self).ok_or("expected a day such as 2027-01-31")
    }
}

impl std::fmt::Display for Day {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.date().fmt(out)
    }
}

/// Part of the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub requests: u64,
    /// In the limit's own unit.
    pub used: u64,
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
}

impl Totals {
    pub fn of_request(used: u64) -> Self {
        Self { requests: 1, used, ..Self::default() }
    }

    fn to_array(self) -> [u64; 5] {
        [self.requests, self.used, self.input_tokens, self.cached_tokens, self.output_tokens]
    }

    fn from_array([requests, used, input_tokens, cached_tokens, output_tokens]: [u64; 5]) -> Self {
        Self { requests, used, input_tokens, cached_tokens, output_tokens }
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, more: Self) {
        let (own, more) = (self.to_array(), more.to_array());
        *self = Self::from_array(std::array::from_fn(|index| own[index].saturating_add(more[index])));
    }
}
