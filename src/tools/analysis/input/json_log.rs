//! Logs with one JSON object on each line: Caddy's, Traefik's, and those that people define for nginx and Envoy.
//! Fields are found by their usual names. A nested field's name is its whole path, such as `request.uri`.

use std::borrow::Cow;

use foldhash::HashMap;
use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::csv_log::{CLIENT, LATENCY, STATUS, UNITS};
use super::own_log::pairs;
use super::record::{Record, Reply, Wanted, titles_of};
use super::spent::{self, Measure};
use super::table::simplified;
use super::{common_log, words};
use crate::base::dates::{self, DateOrder};
use crate::config::keys::KeyPart;
use crate::policy::{MILLISECOND, Micros, SECOND};

/// Caddy's headers are the deepest values that are needed: `request.headers.NAME[0]`.
const MAX_DEPTH: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Field {
    ArrivedAt,
    LoggedAt,
    Client,
    Method,
    /// The path with its query.
    Target,
    RequestLine,
    Path,
    Query,
    Host,
    Status,
    /// With a name that gives its unit.
    Latency(Micros),
    /// Its unit depends on who wrote the log.
    Duration,
    TraefikDuration,
    EnvoyResponse,
    CaddyLogger,
    Spent(Measure),
    /// A position in [`Wanted::parts`].
    Part(usize),
}

/// The better names come first. Traefik's are matched exactly, because it logs a header `Path` as `request_Path`.
const NAMES: [(Field, &[&str]); 17] = [
    (Field::ArrivedAt, &["StartUTC", "StartLocal", "starttime"]),
    (Field::LoggedAt, &["msec", "ts", "timestamp", "time", "timeiso8601", "timelocal", "datetime", "date"]),
    (Field::Client, &["ClientHost", "ClientAddr", "requestclientip", "requestremoteip", "requestremoteaddr"]),
    (Field::Client, &CLIENT),
    (Field::Client, &["downstreamremoteaddress"]),
    (Field::Method, &["RequestMethod", "requestmethod", "method", "httpmethod", "verb"]),
    (Field::Target, &["RequestPath", "requesturi", "requesturl", "xenvoyoriginpath"]),
    (Field::RequestLine, &["request", "requestline"]),
    (Field::Path, &["path", "uri", "url", "requestpath"]),
    (Field::Query, &["args", "querystring", "requestquery", "query"]),
    (Field::Host, &["RequestHost", "requesthost", "httphost", "authority", "vhost", "host", "servername"]),
    (Field::Status, &["DownstreamStatus", "responsestatus"]),
    (Field::Status, &STATUS),
    (Field::Duration, &["duration", "responsetime", "latency"]),
    (Field::TraefikDuration, &["Duration"]),
    (Field::EnvoyResponse, &["responseflags", "responsecode"]),
    (Field::CaddyLogger, &["logger"]),
];

pub struct JsonLog {
    /// The fields that each name can be, each with the name's rank. The lowest rank wins.
    fields: HashMap<String, Vec<(Field, usize)>>,
}

/// The fields of one line, with the ranks of the names that they had.
#[derive(Default)]
struct Line<'a>(Vec<(Field, usize, Cow<'a, str>)>);

#[derive(Deserialize)]
struct Object<'a>(#[serde(borrow, deserialize_with = "pairs")] Vec<(Text<'a>, &'a RawValue)>);

/// Borrowed, unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl JsonLog {
    pub fn new(wanted: &Wanted) -> Self {
        let mut names = Vec::new();
        for (field, usual_names) in NAMES {
            names.extend(usual_names.iter().map(|name| (field, name.to_string())));
        }
        names.push((Field::Latency(SECOND), "requesttime".into()));
        for (suffix, unit) in UNITS {
            names.extend(LATENCY.map(|name| (Field::Latency(unit), format!("{name}{suffix}"))));
        }
        for (measure, titles) in spent::TITLES.iter().filter(|_| wanted.has_costs) {
            names.extend(titles.iter().map(|title| (Field::Spent(*measure), title.to_string())));
        }
        for (index, part) in wanted.parts.iter().enumerate() {
            if let KeyPart::Header(header) = part {
                // Caddy's name for a header, and Traefik's.
                let header = simplified(header.as_str());
                names
                    .extend(["requestheaders", "request"].map(|start| (Field::Part(index), [start, &header].concat())));
            }
            names.extend(titles_of(part).into_iter().map(|title| (Field::Part(index), title)));
        }
        let mut fields = HashMap::<_, Vec<_>>::default();
        for (rank, (field, name)) in names.into_iter().enumerate() {
            fields.entry(name).or_default().push((field, rank));
        }
        Self { fields }
    }

    pub fn parse(&self, text: &[u8]) -> Option<Box<Record>> {
        if !text.starts_with(b"{") {
            return None;
        }
        let text = String::from_utf8_lossy(text);
        // Without `escape=json`, nginx writes escapes such as \x22, which JSON does not have.
        self.parse_json(&text).or_else(|| self.parse_json(&text.replace("\\x", "\\u00")))
    }

    fn parse_json(&self, text: &str) -> Option<Box<Record>> {
        let mut line = Line::default();
        self.read_object(text, &mut String::new(), 1, &mut line)?;
        line.record()
    }

    fn read_object<'a>(&self, text: &'a str, name: &mut String, depth: usize, line: &mut Line<'a>) -> Option<()> {
        let outer_length = name.len();
        for (Text(key), value) in serde_json::from_str::<Object>(text).ok()?.0 {
            name.truncate(outer_length);
            name.extend(key.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()));
            if value.get().starts_with('{') {
                if depth < MAX_DEPTH {
                    self.read_object(value.get(), name, depth + 1, line)?;
                }
                continue;
            }
            let exact = if depth == 1 { self.fields.get(&*key) } else { None };
            for (field, rank) in exact.or_else(|| self.fields.get(name)).into_iter().flatten() {
                line.0.extend(text_of(value).map(|value| (*field, *rank, value)));
            }
        }
        Some(())
    }
}

/// A string, a number as it is written, or the first of a list of strings.
fn text_of(value: &RawValue) -> Option<Cow<'_, str>> {
    let raw = value.get();
    let text = match raw.as_bytes().first()? {
        b'"' => serde_json::from_str::<Text>(raw).ok()?.0,
        b'[' => serde_json::from_str::<Vec<Text>>(raw).ok()?.into_iter().next()?.0,
        b'n' => return None,
        _ => raw.into(),
    };
    // Caddy and Traefik write REDACTED in place of a credential.
    (words::is_filled(text.as_bytes()) && text != "REDACTED").then_some(text)
}

impl Line<'_> {
    fn get(&self, wanted: Field) -> Option<&[u8]> {
        let values = self.0.iter().filter(|(field, ..)| *field == wanted);
        values.min_by_key(|(_, rank, _)| *rank).map(|(.., value)| value.as_bytes())
    }

    fn record(&self) -> Option<Box<Record>> {
        // Caddy's error log repeats requests that its access log has too.
        let logger = self.get(Field::CaddyLogger).unwrap_or_default();
        if logger.starts_with(b"http.") && !logger.starts_with(b"http.log.access") {
            return None;
        }
        let latency = self.latency();
        let mut record = Record::at(self.arrival(latency)?);
        record.latency = latency;
        self.set_request(&mut record)?;
        if let Some(client) = self.get(Field::Client) {
            // Behind a trusted proxy, Traefik's `ClientHost` is the whole of X-Forwarded-For.
            record.set_client(words::split_last(client).0);
        }
        record.host = self.get(Field::Host).map(Box::from);
        record.reply = self.get(Field::Status).map_or(Reply::Unknown, Reply::of_status);
        for (field, ..) in &self.0 {
            if let Field::Spent(measure) = *field {
                record.set_spent(measure, self.get(*field)?);
            } else if let Field::Part(part) = *field
                && !record.values.iter().any(|(added, _)| *added == part)
            {
                record.values.push((part, self.get(*field)?.into()));
            }
        }
        Some(record)
    }

    /// nginx and Caddy log the time at which the answer ended.
    fn arrival(&self, latency: Option<Micros>) -> Option<Micros> {
        if let Some(arrived) = self.get(Field::ArrivedAt).and_then(|text| dates::parse(text, DateOrder::DayFirst)) {
            return Some(arrived);
        }
        let text = self.get(Field::LoggedAt)?;
        let logged = dates::parse(text, DateOrder::DayFirst)?;
        // Whole seconds stay whole, so that the report can say that they are too coarse.
        let is_precise = text.contains(&b'.') || logged % SECOND != 0;
        Some(if is_precise { logged.saturating_sub(latency.unwrap_or(0)) } else { logged })
    }

    fn latency(&self) -> Option<Micros> {
        if let Some(nanoseconds) = self.get(Field::TraefikDuration) {
            return words::duration(nanoseconds, 1e-3);
        }
        for (field, _, value) in &self.0 {
            if let Field::Latency(unit) = field {
                return words::duration(value.as_bytes(), *unit as f64);
            }
        }
        let duration = self.get(Field::Duration)?;
        let has_fraction = duration.contains(&b'.');
        if self.get(Field::CaddyLogger).is_some() && has_fraction {
            words::duration(duration, SECOND as f64)
        } else if self.get(Field::EnvoyResponse).is_some() && !has_fraction {
            words::duration(duration, MILLISECOND as f64)
        } else {
            common_log::request_time(duration)
        }
    }

    /// `None` if the line is not about a request.
    fn set_request(&self, record: &mut Record) -> Option<()> {
        match (self.get(Field::Target), self.get(Field::RequestLine), self.get(Field::Path)) {
            (Some(target), ..) => record.target = target.into(),
            (_, Some(target), _) if target.starts_with(b"/") => record.target = target.into(),
            (_, Some(line), _) => record.set_request_line(line),
            (.., Some(path)) => match self.get(Field::Query).filter(|_| !path.contains(&b'?')) {
                Some(query) => record.target = [path, b"?", query].concat().into(),
                None => record.target = path.into(),
            },
            (None, None, None) => return None,
        }
        if let Some(Ok(method)) = self.get(Field::Method).map(Method::from_bytes) {
            record.method = method;
        }
        Some(())
    }
}
