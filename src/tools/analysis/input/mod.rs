//! Recorded traffic: files of any format in, records in order of arrival out.

mod aws_log;
mod common_log;
mod csv_log;
mod envoy_log;
mod json_log;
mod log;
mod number;
mod order;
mod own_log;
mod record;
mod series;
mod source;
mod spent;
mod table;
mod words;

use std::path::PathBuf;
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};

pub use crate::base::dates::DateOrder;
pub use record::{Fields, LoggedCharge, Record, Reply, Wanted};
pub use spent::Spent;

use super::progress;
use super::report::counted;
use crate::policy::SECOND;
use log::{Log, Skipped};
use order::{LINES_HELD, Merge};
use series::Samples;
use source::Source;
use table::Layout;

type Batch = Vec<Box<Record>>;

const BATCH: usize = 1024;
const BATCHES_AHEAD: usize = 8;

#[derive(clap::Args)]
pub struct Logs {
    /// Access logs of Tidegate, nginx, Apache, Caddy, Traefik, Envoy or an AWS load balancer, or CSV; plain or gzipped
    #[arg(value_name = "LOG", required = true)]
    pub paths: Vec<PathBuf>,
    /// The host of requests for which the log has none
    #[arg(long, value_name = "NAME")]
    pub host: Option<String>,
    /// How to read a date such as 01/02/2024, if the file leaves it open
    #[arg(long, value_name = "ORDER")]
    pub dates: Option<DateOrder>,
}

/// What was learned about the logs in reading them.
pub struct Reading {
    pub files: Vec<(String, Fields)>,
    pub skipped: Skipped,
    pub late_lines: u64,
    pub has_whole_seconds: bool,
}

/// Files whose start has been read.
pub struct Opened<'a> {
    logs: &'a Logs,
    sources: Vec<Source>,
}

impl Logs {
    pub fn open(&self) -> Result<Opened<'_>> {
        let bytes = self.paths.iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum();
        let progress = progress::bar("reading", bytes);
        let sources = self.paths.iter().map(|path| Source::open(path, &progress)).collect::<Result<_>>()?;
        Ok(Opened { logs: self, sources })
    }

    pub fn names(&self) -> String {
        let first = self.paths[0].file_name().unwrap_or_default().display();
        if self.paths.len() > 1 { format!("{first} and {} more", self.paths.len() - 1) } else { first.to_string() }
    }
}

impl Opened<'_> {
    /// Reads the files if they are series of values; `None`, with nothing read, if they are logs.
    pub fn samples(&mut self, value: Option<&str>) -> Result<Option<Samples>> {
        let mut columns = Vec::new();
        for source in &self.sources {
            let Some(layout) = Layout::of(source, self.logs.dates)? else { continue };
            let column = series::value_column(&layout, value).with_context(|| source.name.clone())?;
            columns.extend(column.map(|column| (layout, column)));
        }
        if columns.is_empty() {
            return Ok(None);
        }
        ensure!(columns.len() == self.sources.len(), "some of the files are series and some are not; give one kind");
        let mut samples = Samples::default();
        self.sources
            .drain(..)
            .zip(columns)
            .try_for_each(|(source, (layout, column))| samples.read(source, layout, column))?;
        Ok(Some(samples))
    }

    /// Hands `visit` every record in order of arrival, while another thread reads ahead.
    pub fn read(self, wanted: &Wanted, mut visit: impl FnMut(&Record) -> Result<()>) -> Result<Reading> {
        let Self { logs, sources } = self;
        let logs = sources.into_iter().map(|source| Log::new(source, wanted, logs));
        let mut merge = Merge::new(logs.collect::<Result<_>>()?)?;
        let mut has_whole_seconds = true;
        std::thread::scope(|scope| {
            let (sender, batches) = mpsc::sync_channel(BATCHES_AHEAD);
            let (spent_sender, spent) = mpsc::channel();
            let merge = &mut merge;
            scope.spawn(move || {
                loop {
                    // Memory is freed fastest by the thread that took it.
                    let batch = refill(spent.try_recv().unwrap_or_default(), merge);
                    let is_last = !batch.as_ref().is_ok_and(|batch| batch.len() == BATCH);
                    if sender.send(batch).is_err() || is_last {
                        return;
                    }
                }
            });
            for batch in batches {
                let batch = batch?;
                warm(&batch);
                has_whole_seconds = has_whole_seconds && batch.iter().all(|record| record.time % SECOND == 0);
                batch.iter().try_for_each(|record| visit(record))?;
                _ = spent_sender.send(batch);
            }
            anyhow::Ok(())
        })?;
        Ok(Reading {
            skipped: Skipped {
                count: merge.logs.iter().map(|log| log.skipped.count).sum(),
                first: merge.logs.iter_mut().find_map(|log| log.skipped.first.take()),
            },
            late_lines: merge.late,
            has_whole_seconds,
            files: merge.logs.into_iter().map(|log| (log.name, log.fields)).collect(),
        })
    }
}

fn refill(mut batch: Batch, merge: &mut Merge) -> Result<Batch> {
    batch.clear();
    while batch.len() < BATCH
        && let Some(record) = merge.read()?
    {
        batch.push(record);
    }
    ensure!(
        merge.late < LINES_HELD as u64 / 2,
        "the lines are far out of order: sort them by time, oldest first, or give each server's log as its own file"
    );
    Ok(batch)
}

/// Reads a little of every record first: fetched together they cost much less than one at a time.
fn warm(batch: &Batch) {
    let touch = |record: &Record| {
        record.time ^ record.latency.unwrap_or(0) ^ record.target.first().map_or(0, |it| u64::from(*it))
    };
    std::hint::black_box(batch.iter().fold(0, |sum, record| sum ^ touch(record)));
}

impl Reading {
    /// What was wrong with the files themselves.
    pub fn notes(&self) -> Vec<String> {
        let skipped = self.skipped.note("unreadable line");
        let late = (self.late_lines > 0).then(|| {
            format!("{} came too far out of order, and counted as arriving later.", counted(self.late_lines, "line"))
        });
        skipped.into_iter().chain(late).collect()
    }
}
