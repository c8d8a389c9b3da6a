//! One JSON line per request, written when its answer ends. It holds what is needed to replay the request through
//! the limits, and no credential or query value.

use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::Errno;
use serde::ser::{Serialize, Serializer};

use super::line_writer::LineWriter;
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
        let mut text = Vec::with_capacity(512);
        _ = serde_json::to_writer(&mut text, entry);
        text.pop();
        OpenLine { log: self.clone(), text, arrived: entry.time_us, bytes_sent: 0 }
    }

    pub fn flush(&self) {
        LineWriter::flush(&self.0);
    }
}

impl Drop for OpenLine {
    fn drop(&mut self) {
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

fn as_map<S: Serializer>(pairs: &&[(&str, impl Serialize)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}
