//! One log file of any format, read a record at a time.

use anyhow::{Context, Result, bail};

use super::common_log::CommonLog;
use super::csv_log::Columns;
use super::json_log::JsonLog;
use super::record::{Fields, Record, Wanted};
use super::source::{Lines, Source};
use super::table::{self, Layout, Rows};
use super::{Logs, aws_log, envoy_log, own_log};
use crate::tools::analysis::report::counted;
use crate::tools::analysis::secrets::masked_line;

pub struct Log {
    pub name: String,
    pub fields: Fields,
    pub skipped: Skipped,
    format: Format,
    wanted: Wanted,
    usual_host: Option<Box<[u8]>>,
}

enum Format {
    Lines(Lines, LineFormat),
    Table(Box<Rows>, Columns),
}

/// A format with one request on each line.
enum LineFormat {
    Own,
    Json(JsonLog),
    Common(CommonLog),
    Envoy,
    Aws,
}

impl LineFormat {
    /// The first format that can read a line at the start of `source`.
    fn of(source: &Source, wanted: &Wanted) -> Option<Self> {
        let (json, common) = (JsonLog::new(wanted), CommonLog::new(wanted));
        for mut format in [Self::Own, Self::Json(json), Self::Common(common), Self::Envoy, Self::Aws] {
            if source.sample_lines().any(|line| format.parse(line, wanted).is_some()) {
                return Some(format);
            }
        }
        None
    }

    fn parse(&mut self, line: &[u8], wanted: &Wanted) -> Option<Box<Record>> {
        match self {
            Self::Own => own_log::parse(line, wanted),
            Self::Json(json) => json.parse(line),
            Self::Common(common) => common.parse(line),
            Self::Envoy => envoy_log::parse(line, wanted),
            Self::Aws => aws_log::parse(line, wanted),
        }
    }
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
        let (fields, format) = if let Some(format) = LineFormat::of(&source, wanted) {
            let fields = if matches!(format, LineFormat::Own) { own_log::fields() } else { Fields::default() };
            (fields, Format::Lines(source.into_lines(), format))
        } else if let Some(layout) = Layout::of(&source, options.dates)? {
            let columns = Columns::of(&layout, wanted).with_context(|| name.clone())?;
            (columns.fields(&layout, wanted), Format::Table(Box::new(layout.into_rows(source)), columns))
        } else if source.sample.contains(&0) {
            bail!("{name} is not text: give the log plain or gzipped, and save a spreadsheet as CSV");
        } else {
            let expected = if source.sample.trim_ascii_start().starts_with(b"{") {
                "one JSON object on each line, with a time such as `time` or `msec` and a path such as `request_uri`"
            } else {
                "an access log of Tidegate, nginx, Apache, Caddy, Traefik, Envoy or an AWS load balancer, or CSV with \
                 a `time` column and rows of times below it"
            };
            bail!(
                "{name} has no readable line: expected {expected}\nit starts with: {}",
                masked_line(&String::from_utf8_lossy(source.sample_lines().next().unwrap_or_default()))
            );
        };
        let usual_host = options.host.as_ref().map(|host| host.as_bytes().into());
        let fields = Fields { host: fields.host || usual_host.is_some(), ..fields };
        Ok(Self { name, fields, skipped: Skipped::default(), format, wanted: wanted.clone(), usual_host })
    }

    pub fn read(&mut self) -> Result<Option<Box<Record>>> {
        let mut record = self.next_readable().with_context(|| format!("cannot read {}", self.name))?;
        record.iter_mut().filter(|record| record.host.is_none()).for_each(|it| it.host.clone_from(&self.usual_host));
        if let Some(spent) = record.as_ref().and_then(|record| record.spent.as_ref()) {
            self.fields.spent.fill_from(spent);
        }
        Ok(record)
    }

    fn next_readable(&mut self) -> Result<Option<Box<Record>>> {
        let Self { name, fields, skipped, format, wanted, .. } = self;
        match format {
            Format::Lines(lines, format) => {
                while let Some((number, line)) = lines.read()? {
                    if let Some(record) = format.parse(line, wanted) {
                        fields.add(&record, wanted);
                        return Ok(Some(record));
                    }
                    skipped.add(name, number, || String::from_utf8_lossy(line).into_owned());
                }
                Ok(None)
            }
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
