//! One log file of any format, read a record at a time.

use anyhow::{Context, Result, bail};

use super::Logs;
use super::common_log::CommonLog;
use super::csv_log::Columns;
use super::own_log;
use super::record::{Fields, Record, Wanted};
use super::source::{Lines, Source};
use super::table::{self, Layout, Rows};
use crate::tools::analysis::report::counted;
use crate::tools::analysis::secrets::masked_line;

const SAMPLE_LINES: usize = 200;

pub struct Log {
    pub name: String,
    pub fields: Fields,
    pub skipped: Skipped,
    format: Format,
    usual_host: Option<Box<[u8]>>,
}

enum Format {
    Common(Lines, CommonLog),
    Own(Lines, Wanted),
    Table(Box<Rows>, Columns),
}

/// Lines that could not be read.
#[derive(Default)]
pub struct Skipped {
    pub count: u64,
    /// Where it is and what it says.
    pub first: Option<String>,
}

impl Skipped {
    pub fn add(&mut self, file: &str, line: u64, text: impl FnOnce() -> String) {
        self.count += 1;
        self.first.get_or_insert_with(|| format!("{file}:{line}: {}", masked_line(&text())));
    }

    pub fn note(&self, kind: &str) -> Option<String> {
        self.first.as_ref().map(|first| format!("Skipped {}; the first is {first}", counted(self.count, kind)))
    }
}

impl Log {
    pub fn new(source: Source, wanted: &Wanted, options: &Logs) -> Result<Self> {
        let name = source.name.clone();
        let mut common = CommonLog::new(wanted);
        let sample: Vec<_> = source.sample_lines().filter_map(|line| common.parse(line)).take(SAMPLE_LINES).collect();
        let (fields, format) = if source.sample_lines().any(|line| own_log::parse(line, wanted).is_some()) {
            (own_log::fields(), Format::Own(source.into_lines(), wanted.clone()))
        } else if !sample.is_empty() {
            (CommonLog::fields(&sample, wanted), Format::Common(source.into_lines(), common))
        } else if let Some(layout) = Layout::of(&source, options.dates)? {
            let columns = Columns::of(&layout, wanted).with_context(|| name.clone())?;
            (columns.fields(&layout, wanted), Format::Table(Box::new(layout.into_rows(source)), columns))
        } else if source.sample.contains(&0) {
            bail!("{name} is not text: give the log plain or gzipped, and save a spreadsheet as CSV");
        } else {
            bail!(
                "{name} has no readable line: expected an nginx or Apache log, Tidegate's access log, or CSV with a \
                 `time` column and rows of times below it\nit starts with: {}",
                masked_line(&String::from_utf8_lossy(source.sample_lines().next().unwrap_or_default()))
            );
        };
        let usual_host = options.host.as_ref().map(|host| host.as_bytes().into());
        let fields = Fields { host: fields.host || usual_host.is_some(), ..fields };
        Ok(Self { name, fields, skipped: Skipped::default(), format, usual_host })
    }

    pub fn read(&mut self) -> Result<Option<Box<Record>>> {
        let mut record = self.next_readable().with_context(|| format!("cannot read {}", self.name))?;
        record.iter_mut().filter(|record| record.host.is_none()).for_each(|it| it.host.clone_from(&self.usual_host));
        Ok(record)
    }

    fn next_readable(&mut self) -> Result<Option<Box<Record>>> {
        let Self { name, skipped, format, .. } = self;
        let mut from_lines = |lines: &mut Lines, parse: &mut dyn FnMut(&[u8]) -> Option<Box<Record>>| {
            while let Some((number, line)) = lines.read()? {
                match parse(line) {
                    None => skipped.add(name, number, || String::from_utf8_lossy(line).into_owned()),
                    record => return Ok(record),
                }
            }
            Ok(None)
        };
        match format {
            Format::Common(lines, common) => from_lines(lines, &mut |line| common.parse(line)),
            Format::Own(lines, wanted) => from_lines(lines, &mut |line| own_log::parse(line, wanted)),
            Format::Table(rows, columns) => {
                while rows.advance()? {
                    match rows.time() {
                        Some(time) => return Ok(Some(columns.record(time, &rows.row))),
                        None => skipped.add(name, table::line_of(&rows.row), || rows.excerpt(&columns.harmless())),
                    }
                }
                Ok(None)
            }
        }
    }
}
