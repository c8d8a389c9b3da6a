//! Builds a new database from the intact frames of a damaged one, and names the requests that are lost.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::checkpoint::Checkpoint;
use super::database::{self, FILE};
use super::frame::{self, Content, Found};
use super::keys::{self, Keys};
use super::migration::FORMAT;
use super::record::{QueuedRequest, Record, State};
use super::tables::Tables;
use crate::base::{clock, state};
use crate::policy::{Micros, SECOND};
use crate::telemetry::events::{self, Kind};

pub const DRAFT: &str = "queue.redb.new";
const REQUESTS_PER_COMMIT: usize = 2_000;
const MAX_RUNS_NAMED: usize = 20;

/// What the file still holds of one request.
#[derive(Default)]
struct Remains {
    /// The latest intact versions.
    record: Option<Found>,
    payload: Option<Found>,
    /// When its record was last written, intact or not.
    written: Micros,
}

struct Salvage<'a> {
    file: File,
    keys: &'a Keys,
    kept: u64,
    /// Ranges of request numbers, each as its first and last.
    lost: Vec<(u64, u64)>,
}

pub fn rebuild(folder: &Path, keys: &Keys, damage: &anyhow::Error) -> Result<()> {
    let damage = damage.to_string().replace("I/O error: ", "");
    let (path, checkpoint) = (folder.join(FILE), Checkpoint::load(folder));
    let file = database::make_file(&path)?;
    let mut remains = find_remains(&file)?;
    ensure!(
        checkpoint.is_some() || !remains.is_empty() || file.metadata()?.len() == 0 || !keys.0.exists(),
        "{} is damaged ({damage}), and no request can be read from it; restore it and {} from a backup, or move \
         both away to start with an empty queue",
        path.display(),
        keys::FOLDER,
    );
    let last = remains.keys().next_back().copied().max(checkpoint.map(|known| known.last)).unwrap_or(0);
    for number in keys.live_up_to(last) {
        remains.entry(number).or_default();
    }

    _ = std::fs::remove_file(folder.join(DRAFT));
    let draft = database::open_file(&folder.join(DRAFT), true)?;
    database::transact(&draft, |tables| {
        let latest = remains.values().map(|each| each.written).chain(checkpoint.map(|known| known.committed)).max();
        tables.meta.insert("committed", latest.unwrap_or(0))?;
        tables.meta.insert("format", FORMAT)?;
        tables.meta.insert("last", last)?;
        if let Some(Checkpoint { id, mask, .. }) = checkpoint {
            tables.meta.insert("id", id)?;
            tables.meta.insert("mask", mask)?;
        }
        Ok(())
    })?;
    let mut salvage = Salvage { file, keys, kept: 0, lost: Vec::new() };
    while !remains.is_empty() {
        database::transact(&draft, |tables| {
            for (number, remains) in std::iter::from_fn(|| remains.pop_first()).take(REQUESTS_PER_COMMIT) {
                salvage.restore(number, &remains, tables)?;
            }
            Ok(())
        })?;
    }
    drop(draft);

    let copy = set_aside(folder, keys).context("cannot keep the damaged files")?;
    std::fs::rename(folder.join(DRAFT), &path)?;
    File::open(folder)?.sync_all()?;
    let message = format!(
        "{} was damaged ({damage}) and has been rebuilt with {} undelivered requests; {}. The old files are in {}: \
         delete that folder once you have dealt with this",
        path.display(),
        salvage.kept,
        salvage.describe_losses(checkpoint.is_some()),
        copy.display()
    );
    events::trouble(Kind::Queue, "disk", message);
    Ok(())
}

fn find_remains(file: &File) -> Result<BTreeMap<u64, Remains>> {
    let mut all = BTreeMap::<u64, Remains>::new();
    frame::scan(file, |found| {
        let remains = all.entry(found.head.number).or_default();
        let latest = match found.head.content {
            Content::QueuedRequest => &mut remains.payload,
            Content::Record => {
                remains.written = remains.written.max(found.head.written);
                &mut remains.record
            }
        };
        if latest.is_none_or(|known| known.head.written < found.head.written) && found.payload(file).is_some() {
            *latest = Some(found);
        }
    })?;
    Ok(all)
}

/// Keeps a copy of the damaged database. The keys are copied too, because those of lost requests are about to be
/// erased.
fn set_aside(folder: &Path, keys: &Keys) -> Result<PathBuf> {
    let prefix = format!("queue-damaged-{}-", clock::now() / SECOND);
    let copy = tempfile::Builder::new().prefix(&prefix).tempdir_in(folder)?;
    state::make_folder(&copy.path().join(keys::FOLDER))?;
    for file in std::fs::read_dir(&keys.0).into_iter().flatten().flatten() {
        std::fs::copy(file.path(), copy.path().join(keys::FOLDER).join(file.file_name()))?;
    }
    let (original, kept) = (folder.join(FILE), copy.path().join(FILE));
    std::fs::hard_link(&original, &kept).or_else(|_| std::fs::copy(&original, &kept).map(drop))?;
    Ok(copy.keep())
}

impl Salvage<'_> {
    fn restore(&mut self, number: u64, remains: &Remains, tables: &mut Tables) -> Result<()> {
        let read = |found: Option<Found>| found?.payload(&self.file);
        let (sealed, is_erased) = (read(remains.payload), self.keys.is_erased(number));
        let record = read(remains.record).and_then(|json| serde_json::from_slice::<Record>(&json).ok());
        let is_latest = remains.record.is_some_and(|found| found.head.written == remains.written);
        let record = match record {
            Some(record) if record.is_finished() => record,
            None if is_erased => return Ok(()),
            Some(record) if is_erased => record.given_up(State::Dropped, "what became of it is lost to damage on disk"),
            Some(record) if is_latest && (sealed.is_some() || record.state == State::Dead) => {
                self.kept += 1;
                record
            }
            Some(record) => {
                self.note_lost(number);
                record.given_up(State::Dead, "it is damaged on disk, and may have been sent")
            }
            None => {
                self.note_lost(number);
                let payload =
                    sealed.as_ref().and_then(|sealed| QueuedRequest::decode(&self.keys.open(number, sealed).ok()?));
                Record::of_lost(payload.as_ref(), clock::now())
            }
        };
        if let Some(sealed) = sealed.filter(|_| !record.is_finished()) {
            tables.put_payload(number, &sealed)?;
        }
        tables.put(number, &record, None)
    }

    fn note_lost(&mut self, number: u64) {
        match self.lost.last_mut() {
            Some((_, last)) if *last + 1 == number => *last = number,
            _ => self.lost.push((number, number)),
        }
    }

    fn describe_losses(&self, is_count_known: bool) -> String {
        let count: u64 = self.lost.iter().map(|(first, last)| last - first + 1).sum();
        let describe = |&(first, last): &(u64, u64)| {
            if first == last { first.to_string() } else { format!("{first} to {last}") }
        };
        let mut runs: Vec<String> = self.lost.iter().take(MAX_RUNS_NAMED).map(describe).collect();
        runs.extend((self.lost.len() > MAX_RUNS_NAMED).then(|| "and more".to_owned()));
        let remedy = "have their senders repeat them, or restore the queue from a backup";
        if !is_count_known {
            format!("an unknown number of accepted requests are lost: {remedy}")
        } else if count == 0 {
            "none is lost".to_owned()
        } else {
            format!("{count} accepted requests are damaged or lost (numbers {}): {remedy}", runs.join(", "))
        }
    }
}
