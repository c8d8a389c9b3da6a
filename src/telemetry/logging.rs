//! The gateway's own log, on stderr.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::line_writer::LineWriter;
use crate::base::clock;
use crate::policy::SECOND;

/// Writes out what is left of the log when dropped.
pub struct Log(Arc<LineWriter>);

pub fn start(level: LevelFilter) -> io::Result<Log> {
    let writer = Arc::new(LineWriter::start("main", io::stderr())?);
    let in_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let format = tracing_subscriber::fmt::layer().with_target(false).with_ansi(in_colour).with_writer(writer.clone());
    // Libraries stay silent: their messages can quote headers.
    tracing_subscriber::registry().with(format).with(Targets::new().with_target("tidegate", level)).init();
    Ok(Log(writer))
}

impl Drop for Log {
    fn drop(&mut self) {
        LineWriter::flush(&self.0);
    }
}

/// Keeps a message that traffic can trigger from flooding the log.
#[derive(Debug, Default)]
pub struct Throttle(AtomicU64);

impl Throttle {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn is_due(&self) -> bool {
        let now = clock::now();
        self.0.try_update(Relaxed, Relaxed, |next| (now >= next).then_some(now + 10 * SECOND)).is_ok()
    }
}
