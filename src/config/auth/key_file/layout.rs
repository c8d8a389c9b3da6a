//! Finds a key file's separator and columns from its row of titles, and reads its dates.

use csv::StringRecord;

use crate::base::dates::{self, DateOrder};
use crate::config::csv_file::{SEPARATORS, number_of, plain_title, rows};
use crate::policy::SECOND;

/// How far down the row of titles may be.
const MAX_ROWS_ABOVE: usize = 200;
const KEY_TITLES: [&str; 5] = ["key", "apikey", "sha256", "keysha256", "keyhash"];
const CONSUMER_TITLES: [&str; 2] = ["consumer", "consumername"];
/// A column with one of these titles must not be taken for an extra one, or its keys would never expire.
const EXPIRY_TITLES: [&str; 3] = ["expir", "validuntil", "validto"];

pub struct Layout {
    pub separator: u8,
    /// In the form of [`plain_title`].
    pub titles: Vec<String>,
    pub key: usize,
    pub consumer: usize,
    pub expires: Option<usize>,
    title_row: u64,
}

impl Layout {
    /// `None` for a file that has only blank lines and comments.
    pub fn of(text: &str) -> Result<Option<Self>, String> {
        for separator in SEPARATORS {
            let mut top = rows(text, separator).into_records().map_while(Result::ok).take(MAX_ROWS_ABOVE);
            if let Some(layout) = top.find_map(|row| Self::titled_by(&row, separator)) {
                return layout.check_titles().map(Some);
            }
        }
        if text.lines().all(|line| line.trim().is_empty() || line.starts_with('#')) {
            return Ok(None);
        }
        Err("expected a row of titles that has `key` and `consumer`".to_owned())
    }

    fn titled_by(row: &StringRecord, separator: u8) -> Option<Self> {
        let titles: Vec<String> = row.iter().map(|title| plain_title(title.trim_matches(['#', '"', ' ']))).collect();
        let column = |names: &[&str]| names.iter().find_map(|name| titles.iter().position(|title| title == name));
        Some(Self {
            separator,
            key: column(&KEY_TITLES)?,
            consumer: column(&CONSUMER_TITLES)?,
            expires: titles.iter().position(|title| title == "expires").or(titles.iter().position(|t| is_expiry(t))),
            title_row: number_of(row),
            titles,
        })
    }

    fn check_titles(self) -> Result<Self, String> {
        for (index, title) in self.titles.iter().enumerate().filter(|(_, title)| !title.is_empty()) {
            if self.titles[..index].contains(title) {
                return Err(format!("column {} has the same title as an earlier one", index + 1));
            }
        }
        Ok(self)
    }

    pub fn column(&self, title: &str) -> Option<usize> {
        match title {
            "key" => Some(self.key),
            "consumer" => Some(self.consumer),
            "expires" => self.expires,
            _ => self.titles.iter().position(|own| *own == plain_title(title)),
        }
    }

    pub fn is_below_titles(&self, row: &StringRecord) -> bool {
        number_of(row) > self.title_row
    }

    /// Files that are joined end to end repeat their titles.
    pub fn repeats_titles(&self, key: &str, consumer: &str) -> bool {
        let key = key.trim_start_matches('\u{feff}');
        key.len() <= 12
            && plain_title(key) == self.titles[self.key]
            && plain_title(consumer) == self.titles[self.consumer]
    }

    /// How to read a date such as 03/04/2027, if some other date in the file can be read in only one way.
    pub fn date_order(&self, text: &str) -> Option<DateOrder> {
        let (column, mut found) = (self.expires?, None);
        for row in rows(text, self.separator).into_records().map_while(Result::ok) {
            let order = match readings(row.get(column).unwrap_or_default().trim()) {
                [Some(_), None] => DateOrder::DayFirst,
                [None, Some(_)] => DateOrder::MonthFirst,
                _ => continue,
            };
            if found.replace(order).is_some_and(|earlier| earlier != order) {
                return None;
            }
        }
        found
    }
}

fn is_expiry(title: &str) -> bool {
    EXPIRY_TITLES.iter().any(|start| title.starts_with(start))
}

fn readings(cell: &str) -> [Option<u64>; 2] {
    [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| dates::parse(cell.as_bytes(), order))
}

pub const NEVER: u32 = u32::MAX;

/// In seconds since 1970.
pub fn expiry(cell: &str, order: impl FnOnce() -> Option<DateOrder>) -> Result<u32, &'static str> {
    if cell.is_empty() || cell.contains("9999") && cell.contains(['-', '/', '.']) && readings(cell) == [None; 2] {
        return Ok(NEVER);
    }
    if ["never", "none", "null", "\\N", "-"].iter().any(|word| word.eq_ignore_ascii_case(cell)) {
        return Ok(NEVER);
    }
    let time = match readings(cell) {
        [Some(day_first), Some(month_first)] if day_first != month_first => match order() {
            Some(DateOrder::DayFirst) => day_first,
            Some(DateOrder::MonthFirst) => month_first,
            None => return Err("this date could be day first or month first; write it as YYYY-MM-DD"),
        },
        [Some(time), _] | [_, Some(time)] => time,
        [None, None] => 0,
    };
    // A smaller number is not a Unix time. It may be a spreadsheet's count of days, or a date without its dashes.
    if time < 100_000_000 * SECOND {
        return Err("expected a date under `expires`, such as 2027-12-31 or 2027-12-31T23:59:59Z");
    }
    Ok((time / SECOND).try_into().unwrap_or(NEVER))
}
