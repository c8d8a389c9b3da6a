//! One JSON line per request, written when its answer ends. It holds what is needed to replay the request through
//! the limits, and no credential or query value.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::Errno;
use serde::ser::{Serialize, Serializer};

use super::line_writer::LineWriter;
use super::trace_context::TraceContext;
use crate::base::clock;
use crate::config;
use crate::config::files::open_without_waiting;
use crate::policy::Micros;

pub struct AccessLog(LineWriter);

/// What is known by the time of the response head.
#[derive(serde::Serialize)]
pub struct Entry<'a> {
    #[serde(serialize_with = "as_timestamp")]
    pub time: Micros,
    #[serde(serialize_with = "as_wall_time")]
    pub time_us: Micros,
    pub client: IpAddr,
    pub method: &'a str,
    pub host: &'a str,
    pub path: &'a str,
    pub protocol: &'a str,
    pub route: &'a str,
    pub status: u16,
    pub outcome: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<&'a str>,
    pub latency_us: Micros,
    #[serde(serialize_with = "as_map")]
    pub limits: &'a [(&'a str, LimitEntry<'a>)],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<&'a str>,
    pub tries: usize,
    pub wait_us: Micros,
    pub connect_us: Micros,
    pub upstream_us: Micros,
    #[serde(flatten)]
    pub trace: Option<TraceEntry>,
}

#[derive(serde::Serialize)]
pub struct TraceEntry {
    #[serde(serialize_with = "as_trace_id")]
    trace_id: [u8; 16],
    sampled: bool,
}

impl From<TraceContext> for TraceEntry {
    fn from(context: TraceContext) -> Self {
        Self { trace_id: context.trace_id, sampled: context.is_sampled }
    }
}

#[derive(serde::Serialize)]
pub struct LimitEntry<'a> {
    #[serde(serialize_with = "as_hex")]
    pub key: u64,
    pub tier: Option<&'a str>,
    pub decision: &'a str,
}

/// A line that is completed and written when it is dropped.
pub struct OpenLine {
    log: Arc<AccessLog>,
    text: Vec<u8>,
    arrived: Micros,
    pub bytes_sent: u64,
    pub costs: Option<Box<SettledCosts>>,
    /// Why the body was cut short.
    pub body_error: Option<&'static str>,
}

/// What a request cost each limit that has `counts`. A cost is filled in when the answer has ended.
#[derive(Clone, Default, serde::Serialize)]
pub struct SettledCosts(#[serde(serialize_with = "as_costs")] Vec<(String, Rc<Cell<u64>>)>);

impl SettledCosts {
    pub fn slot_for(&mut self, limit: &str) -> Rc<Cell<u64>> {
        if let Some((_, slot)) = self.0.iter().find(|(name, _)| name == limit) {
            return slot.clone();
        }
        self.0.push_mut((limit.to_owned(), Rc::default())).1.clone()
    }
}

fn as_costs<S: Serializer>(costs: &[(String, Rc<Cell<u64>>)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(costs.iter().map(|(limit, cost)| (limit, cost.get())))
}

impl AccessLog {
    pub fn open(destination: &config::AccessLog) -> io::Result<Option<Arc<Self>>> {
        let writer = match destination {
            config::AccessLog::Off => return Ok(None),
            config::AccessLog::Stdout => LineWriter::start("access", io::stdout())?,
            config::AccessLog::File(path) => LineWriter::start("access", open_for_appending(path)?)?,
        };
        Ok(Some(Arc::new(Self(writer))))
    }

    pub fn begin(self: &Arc<Self>, entry: &Entry) -> OpenLine {
        let mut text = Vec::with_capacity(768);
        _ = serde_json::to_writer(&mut text, entry);
        text.pop();
        OpenLine { log: self.clone(), text, arrived: entry.time_us, bytes_sent: 0, costs: None, body_error: None }
    }

    pub fn flush(&self) {
        LineWriter::flush(&self.0);
    }
}

impl Drop for OpenLine {
    fn drop(&mut self) {
        if let Some(costs) = &self.costs {
            self.text.extend_from_slice(br#","costs":"#);
            _ = serde_json::to_writer(&mut self.text, costs);
        }
        if let Some(error) = self.body_error {
            _ = write!(self.text, r#","body_error":"{error}""#);
        }
        _ = writeln!(self.text, r#","duration_us":{},"bytes":{}}}"#, clock::now() - self.arrived, self.bytes_sent);
        self.log.0.push(&self.text);
    }
}

fn open_for_appending(path: &Path) -> io::Result<File> {
    open_without_waiting(path, OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND).map_err(|error| {
        let is_pipe = path.metadata().is_ok_and(|file| file.file_type().is_fifo());
        let has_no_reader = is_pipe && Errno::from_io_error(&error) == Some(Errno::NXIO);
        if has_no_reader { io::Error::other("nothing reads from this pipe") } else { error }
    })
}

fn as_timestamp<S: Serializer>(time: &Micros, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&clock::timestamp(*time))
}

fn as_wall_time<S: Serializer>(time: &Micros, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_u64(clock::wall_time(*time))
}

fn as_hex<S: Serializer>(key: &u64, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&format_args!("{key:016x}"))
}

fn as_trace_id<S: Serializer>(id: &[u8; 16], out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&format_args!("{:032x}", u128::from_be_bytes(*id)))
}

fn as_map<S: Serializer>(pairs: &&[(&str, impl Serialize)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}
