//! One JSON line per request, written when its answer ends. It holds what is needed to replay the request through
//! the limits, and no credential or query value.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::Errno;
use serde::ser::Serializer;

use super::json_line::JsonLine;
use super::line_writer::LineWriter;
use super::trace_context::TraceContext;
use crate::base::clock;
use crate::config;
use crate::config::files::open_without_waiting;
use crate::policy::Micros;

pub struct AccessLog(LineWriter);

/// What is known by the time of the response head.
pub struct Entry<'a> {
    pub time: Micros,
    pub client: IpAddr,
    pub method: &'a str,
    pub host: &'a str,
    pub path: &'a str,
    pub protocol: &'static str,
    pub route: &'a str,
    pub status: u16,
    pub outcome: &'static str,
    pub error: Option<&'a str>,
    pub reason: Option<&'a str>,
    pub consumer: Option<&'a str>,
    pub upstream: Option<&'a str>,
    pub cache: Option<&'a str>,
    pub request_id: Option<&'a str>,
    pub latency_us: Micros,
    pub limits: &'a [(&'a str, LimitEntry<'a>)],
    pub server: Option<&'a str>,
    pub tries: usize,
    pub wait_us: Micros,
    pub connect_us: Micros,
    pub upstream_us: Micros,
    pub trace: Option<TraceContext>,
}

pub struct LimitEntry<'a> {
    pub key: u64,
    pub tier: Option<&'a str>,
    pub decision: &'static str,
}

/// A line that is completed and written when it is dropped.
pub struct OpenLine {
    log: Arc<AccessLog>,
    text: JsonLine,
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
        let mut text = JsonLine::new();
        entry.write(&mut text);
        OpenLine { log: self.clone(), text, arrived: entry.time, bytes_sent: 0, costs: None, body_error: None }
    }

    pub fn flush(&self) {
        LineWriter::flush(&self.0);
    }
}

impl Entry<'_> {
    fn write(&self, line: &mut JsonLine) {
        line.member("time").timestamp(self.time);
        line.member("time_us").number(clock::wall_time(self.time));
        line.member("client").value(self.client);
        line.member("method").text(self.method);
        line.member("host").text(self.host);
        line.member("path").text(self.path);
        line.member("protocol").word(self.protocol);
        line.member("route").text(self.route);
        line.member("status").number(self.status.into());
        line.member("outcome").word(self.outcome);
        line.text_if_any("error", self.error);
        line.text_if_any("reason", self.reason);
        line.text_if_any("consumer", self.consumer);
        line.text_if_any("upstream", self.upstream);
        line.text_if_any("cache", self.cache);
        line.text_if_any("request_id", self.request_id);
        line.member("latency_us").number(self.latency_us);
        line.member("limits").object(|limits| {
            for (name, limit) in self.limits {
                limits.member_named(name).object(|entry| {
                    entry.member("key").hex(&limit.key.to_be_bytes());
                    entry.member("tier").value(limit.tier);
                    entry.member("decision").word(limit.decision);
                });
            }
        });
        line.text_if_any("server", self.server);
        line.member("tries").number(self.tries as u64);
        line.member("wait_us").number(self.wait_us);
        line.member("connect_us").number(self.connect_us);
        line.member("upstream_us").number(self.upstream_us);
        if let Some(trace) = &self.trace {
            line.member("trace_id").hex(&trace.trace_id);
            line.member("sampled").value(trace.is_sampled);
        }
    }
}

impl Drop for OpenLine {
    fn drop(&mut self) {
        if let Some(costs) = &self.costs {
            self.text.member("costs").value(costs);
        }
        self.text.text_if_any("body_error", self.body_error);
        self.text.member("duration_us").number(clock::now() - self.arrived);
        self.text.member("bytes").number(self.bytes_sent);
        self.log.0.push(self.text.finish());
    }
}

fn open_for_appending(path: &Path) -> io::Result<File> {
    open_without_waiting(path, OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND).map_err(|error| {
        let is_pipe = path.metadata().is_ok_and(|file| file.file_type().is_fifo());
        let has_no_reader = is_pipe && Errno::from_io_error(&error) == Some(Errno::NXIO);
        if has_no_reader { io::Error::other("nothing reads from this pipe") } else { error }
    })
}
