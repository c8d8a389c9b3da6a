//! A CSV file with a column of times: its separator, its header and its way of writing dates are worked out from its
//! first rows.

use anyhow::{Result, bail, ensure};
use csv::ByteRecord;

use super::source::{Source, Text};
use crate::base::dates::{self, DateOrder};
use crate::policy::{Micros, SECOND};

const TIME_TITLES: [&str; 9] = ["timeus", "timestamp", "datetime", "time", "ts", "date", "ds", "msec", "epoch"];
const TIME_ENDINGS: [&str; 7] = ["timestamp", "time", "date", "edat", "utc", "local", "iso8601"];
/// The header is among this many first rows, and a readable time among this many below it.
const ROWS_SEARCHED: usize = 30;
const MAX_LINES_IN_ROW: usize = 100;
/// The years 1995 to 2064.
const SPREADSHEET_DAYS: std::ops::Range<u64> = 35_000..60_000;

/// What a file's sample says of it.
pub struct Layout {
    /// As written; empty if there is no header.
    pub titles: Vec<String>,
    pub first_row: ByteRecord,
    pub separator: u8,
    rows_above: usize,
    time: TimeColumns,
}

#[derive(Clone, Copy)]
struct TimeColumns {
    main: usize,
    /// The time of day, where `main` has only the date.
    clock: Option<usize>,
    order: DateOrder,
}

impl TimeColumns {
    fn read(self, row: &ByteRecord) -> Option<Micros> {
        match self.clock {
            None => dates::parse(cell(row, self.main), self.order),
            Some(clock) => dates::parse(&[cell(row, self.main), b" ", cell(row, clock)].concat(), self.order),
        }
    }

    fn in_order(self, order: DateOrder) -> Self {
        Self { order, ..self }
    }

    fn fits(self, row: &ByteRecord) -> bool {
        [DateOrder::DayFirst, DateOrder::MonthFirst].iter().any(|order| self.in_order(*order).read(row).is_some())
    }
}

/// Without the spaces, and the quotes, that follow a separator in files written by hand.
pub fn cell(row: &ByteRecord, column: usize) -> &[u8] {
    let text = row.get(column).unwrap_or_default().trim_ascii();
    text.strip_prefix(b"\"").and_then(|text| text.strip_suffix(b"\"")).unwrap_or(text)
}

/// A title in the form in which titles are compared.
pub fn simplified(title: &str) -> String {
    title.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}

fn reader<R: std::io::Read>(text: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .buffer_capacity(64 << 10)
        .from_reader(text)
}

impl Layout {
    /// `None` if the file is no table with times in it.
    pub fn of(source: &Source, order: Option<DateOrder>) -> Result<Option<Self>> {
        let candidates = [b'|', b'\t', b';', b','].into_iter().filter_map(|separator| {
            let rows: Vec<_> = reader(&*source.sample, separator).into_byte_records().map_while(Result::ok).collect();
            let layout = Self::under_header(&rows, separator).or_else(|| Self::headless(&rows, separator))?;
            Some((layout, rows))
        });
        let best = candidates.max_by_key(|(layout, _)| (layout.titles.len(), layout.first_row.len()));
        let Some((mut layout, rows)) = best else { return Ok(None) };
        ensure!(
            !layout.time.read(&layout.first_row).is_some_and(|time| SPREADSHEET_DAYS.contains(&(time / SECOND))),
            "{}:{}: `{}` looks like a spreadsheet's count of days; format the column as date and time, and save it again",
            source.name,
            line_of(&layout.first_row),
            String::from_utf8_lossy(cell(&layout.first_row, layout.time.main))
        );
        layout.time.order = match order {
            Some(order) => order,
            None => layout.date_order(&rows[layout.rows_above..], &source.name)?,
        };
        Ok(Some(layout))
    }

    fn under_header(rows: &[ByteRecord], separator: u8) -> Option<Self> {
        let with_header = |index: usize| {
            let header = &rows[index];
            let titles: Vec<_> = (0..header.len()).map(|at| String::from_utf8_lossy(cell(header, at)).into()).collect();
            let (time, first) = time_columns(&titles).into_iter().find_map(|time| {
                Some((time, (index + 1..rows.len()).take(ROWS_SEARCHED).find(|row| time.fits(&rows[*row]))?))
            })?;
            Some((first, Self { titles, first_row: rows[first].clone(), separator, rows_above: index + 1, time }))
        };
        // A title such as "Requests over time" may stand above the header, which is the last row of its kind.
        let (first_data, _) = (0..rows.len().min(ROWS_SEARCHED)).find_map(with_header)?;
        (0..first_data).rev().find_map(with_header).map(|(_, layout)| layout)
    }

    fn headless(rows: &[ByteRecord], separator: u8) -> Option<Self> {
        let time = TimeColumns { main: 0, clock: None, order: DateOrder::DayFirst };
        // A small number in the first column is more likely a row's number than its time.
        let is_dated = |row: &&ByteRecord| time.fits(row) && cell(row, 0).len() >= 8;
        let first_row = rows.first().filter(is_dated)?.clone();
        Some(Self { titles: Vec::new(), first_row, separator, rows_above: 0, time })
    }

    fn date_order(&self, rows: &[ByteRecord], name: &str) -> Result<DateOrder> {
        let read = |order, row| self.time.in_order(order).read(row);
        let mut ambiguous = None;
        for row in rows {
            match (read(DateOrder::DayFirst, row), read(DateOrder::MonthFirst, row)) {
                (Some(_), None) => return Ok(DateOrder::DayFirst),
                (None, Some(_)) => return Ok(DateOrder::MonthFirst),
                (one, other) if one != other => ambiguous = ambiguous.or(Some(row)),
                _ => {}
            }
        }
        let Some(row) = ambiguous else { return Ok(DateOrder::DayFirst) };
        bail!(
            "{name}:{}: the date in `{}` can be read in two ways; add `--dates day-first` or `--dates month-first`",
            line_of(row),
            String::from_utf8_lossy(cell(row, self.time.main))
        )
    }

    /// The column with the first of `wanted` that is a title here.
    pub fn column(&self, wanted: &[&str]) -> Option<usize> {
        let is_titled =
            |column: &usize, title: &str| !self.is_time(*column) && simplified(&self.titles[*column]) == title;
        wanted.iter().find_map(|title| (0..self.titles.len()).find(|column| is_titled(column, title)))
    }

    pub fn is_time(&self, column: usize) -> bool {
        self.time.main == column || self.time.clock == Some(column)
    }

    pub fn into_rows(self, source: Source) -> Rows {
        let mut reader = reader(source.into_text(), self.separator);
        reader.byte_records().take(self.rows_above).for_each(drop);
        Rows { reader, row: ByteRecord::new(), layout: self }
    }
}

/// The columns that may hold the time, the likeliest first.
fn time_columns(titles: &[String]) -> Vec<TimeColumns> {
    let titles: Vec<String> = titles.iter().map(|title| simplified(title)).collect();
    let titled = |wanted: &str| titles.iter().position(|title| title == wanted);
    let apart = titled("date").zip(titled("time")).map(|(date, clock)| (date, Some(clock)));
    let is_length =
        |title: &str| ["request", "response", "upstream", "elapsed"].iter().any(|of| title == format!("{of}time"));
    let by_ending = (0..titles.len())
        .filter(|at| TIME_ENDINGS.iter().any(|ending| titles[*at].ends_with(ending)) && !is_length(&titles[*at]));
    let single = TIME_TITLES.into_iter().filter_map(titled).chain(by_ending).map(|main| (main, None));
    let columns =
        apart.into_iter().chain(single).map(|(main, clock)| TimeColumns { main, clock, order: DateOrder::DayFirst });
    columns.collect()
}

pub fn line_of(row: &ByteRecord) -> u64 {
    row.position().map_or(0, csv::Position::line)
}

pub struct Rows {
    pub layout: Layout,
    pub row: ByteRecord,
    reader: csv::Reader<Text>,
}

impl Rows {
    /// Moves on to the next row that is not blank; false at the end.
    pub fn advance(&mut self) -> Result<bool> {
        while self.reader.read_byte_record(&mut self.row)? {
            let lines = (self.reader.position().line() - line_of(&self.row)) as usize;
            let is_runaway = lines > 1 && {
                let inner = memchr::memchr_iter(b'\n', self.row.as_slice()).count();
                inner > MAX_LINES_IN_ROW || self.row.as_slice().ends_with(b"\n")
            };
            ensure!(!is_runaway, "a quote on line {} is never closed", line_of(&self.row));
            if !self.row.as_slice().trim_ascii().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn time(&self) -> Option<Micros> {
        self.layout.time.read(&self.row)
    }

    /// The row with only its time and the `shown` columns, since any other may hold a credential.
    pub fn excerpt(&self, shown: &[usize]) -> String {
        let text = |column| {
            if self.layout.is_time(column) || shown.contains(&column) {
                String::from_utf8_lossy(cell(&self.row, column))
            } else {
                "…".into()
            }
        };
        (0..self.row.len()).map(text).collect::<Vec<_>>().join(",")
    }
}
