//! A table with a row for each request. Only the time is required; a row with no path is a GET of `/`.

use anyhow::{Result, ensure};
use csv::ByteRecord;
use http::Method;

use super::record::{Fields, Record, Reply, Wanted, titles_of};
use super::series::COUNTS;
use super::spent::{self, Measure};
use super::table::{Layout, cell};
use super::words::is_filled;
use crate::config::keys::KeyPart;
use crate::policy::{DAY, MILLISECOND, Micros, SECOND};

pub const CLIENT: [&str; 10] =
    ["ip", "clientip", "client", "remoteaddr", "remoteip", "ipaddress", "clientaddress", "sourceip", "cip", "address"];
const PATH: [&str; 8] = ["path", "requesturi", "url", "uri", "requestpath", "requesturl", "csuristem", "endpoint"];
pub const STATUS: [&str; 5] = ["status", "statuscode", "httpstatus", "responsecode", "scstatus"];
pub const LATENCY: [&str; 4] = ["latency", "duration", "responsetime", "requesttime"];
pub const UNITS: [(&str, Micros); 4] = [("us", 1), ("ms", MILLISECOND), ("s", SECOND), ("seconds", SECOND)];

pub struct Columns {
    client: Option<usize>,
    method: Option<usize>,
    path: Option<usize>,
    request_line: Option<usize>,
    host: Option<usize>,
    status: Option<usize>,
    /// With its unit.
    latency: Option<(usize, Micros)>,
    /// Wanted parts and their columns.
    parts: Vec<(usize, usize)>,
    spent: Vec<(Measure, usize)>,
}

impl Columns {
    pub fn of(layout: &Layout, wanted: &Wanted) -> Result<Self> {
        ensure!(
            !layout.titles.is_empty() || layout.first_row.len() == 1,
            "it has no header; add a first row that names the columns, such as `time,ip,path,status`"
        );
        let with_unit = |title: &str| {
            UNITS.iter().find_map(|(name, unit)| Some((layout.column(&[&format!("{title}{name}")])?, *unit)))
        };
        let parts = wanted.parts.iter().enumerate().filter_map(|(index, part)| Some((index, column_of(part, layout)?)));
        let spent = spent::TITLES.iter().filter_map(|(measure, titles)| Some((*measure, layout.column(titles)?)));
        Ok(Self {
            spent: if wanted.has_costs { spent.collect() } else { Vec::new() },
            client: layout.column(&CLIENT),
            method: layout.column(&["method", "httpmethod", "requestmethod", "csmethod", "verb"]),
            path: layout.column(&PATH),
            request_line: layout.column(&["request"]).filter(|at| cell(&layout.first_row, *at).contains(&b'/')),
            host: layout.column(&["host", "hostname", "httphost", "domain"]),
            status: layout.column(&STATUS),
            // nginx's `$request_time` is in seconds; any other title has to name its unit.
            latency: LATENCY.into_iter().find_map(with_unit).or(layout.column(&["requesttime"]).map(|at| (at, SECOND))),
            parts: parts.collect(),
        })
    }

    pub fn fields(&self, layout: &Layout, wanted: &Wanted) -> Fields {
        let path = self.path.or(self.request_line);
        Fields {
            client: self.client.is_some(),
            path: path.is_some(),
            query: path.is_some(),
            host: self.host.is_some() || path.is_some_and(|at| cell(&layout.first_row, at).starts_with(b"http")),
            status: self.status.is_some(),
            latency: self.latency.is_some(),
            charges: false,
            spent: Default::default(),
            counts: layout.column(&COUNTS).map(|column| layout.titles[column].clone()),
            others: self.parts.iter().map(|(part, _)| wanted.parts[*part].clone()).collect(),
        }
    }

    /// The columns that hold no credential.
    pub fn harmless(&self) -> Vec<usize> {
        [self.client, self.method, self.path, self.request_line, self.host, self.status].into_iter().flatten().collect()
    }

    pub fn describe_requests(&self) -> bool {
        !self.harmless().is_empty() || self.latency.is_some()
    }

    pub fn record(&self, time: Micros, row: &ByteRecord) -> Box<Record> {
        let text = |column: Option<usize>| column.map(|at| cell(row, at)).filter(|text| is_filled(text));
        let mut record = Record::at(time);
        text(self.client).inspect(|client| record.set_client(client));
        match (text(self.path), text(self.request_line)) {
            (None, Some(line)) if !line.starts_with(b"/") => record.set_request_line(line),
            (path, line) => record.target = path.or(line).unwrap_or(b"/").into(),
        }
        if let Some(Ok(method)) = text(self.method).map(|method| Method::from_bytes(&method.to_ascii_uppercase())) {
            record.method = method;
        }
        record.host = text(self.host).map(Box::from);
        record.reply = text(self.status).map_or(Reply::Unknown, Reply::of_status);
        record.latency = self.latency.and_then(|(column, unit)| {
            let length = super::number::parse(cell(row, column)).ok()?? * unit as f64;
            (0.0..=DAY as f64).contains(&length).then_some(length as Micros)
        });
        record.values = self.parts.iter().filter_map(|(part, at)| Some((*part, text(Some(*at))?.into()))).collect();
        for (measure, column) in &self.spent {
            record.set_spent(*measure, cell(row, *column));
        }
        record
    }
}

fn column_of(part: &KeyPart, layout: &Layout) -> Option<usize> {
    layout.column(&titles_of(part).iter().map(String::as_str).collect::<Vec<_>>())
}
