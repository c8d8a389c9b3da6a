//! One database for each limit and day. It is open only while it is used, so the two processes of a take-over and
//! `tidegate usage` can all share it. Damage costs one day at most.

use std::collections::HashMap;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use redb::{ReadableTable, ReadableTableMetadata, TableDefinition, WriteTransaction};

use super::{DAYS_KEPT, Day, OTHERS, Totals};
use crate::base::{random, state};

/// The folder's name holds the version of the format.
const FOLDER: &str = "usage-v1";
const CACHE_BYTES: usize = 8 << 20;
const MAX_CALLERS_IN_A_DAY: u64 = 2_000_000;

const TOTALS: TableDefinition<&str, [u64; 5]> = TableDefinition::new("totals");
/// The callers whose latest totals the store lacks.
const UNSENT: TableDefinition<&str, ()> = TableDefinition::new("unsent");
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// A random number that tells this file's totals from other gateways' in a store.
const WRITER: &str = "writer";
/// Which life of the store the totals were sent to.
const STORE_EPOCH: &str = "store_epoch";

/// One limit's files. Its methods block.
#[derive(Clone)]
pub struct Folder(PathBuf);

pub struct Rows {
    pub writer: u64,
    pub totals: Vec<(String, Totals)>,
}

impl Folder {
    pub fn new(state_dir: &Path, limit: &str) -> Self {
        Self(state_dir.join(FOLDER).join(format!("limit-{limit}")))
    }

    pub fn exists(&self) -> bool {
        self.0.is_dir()
    }

    pub(super) fn days(&self) -> Vec<Day> {
        let files = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
        files.filter_map(|file| file.file_name().to_str()?.strip_suffix(".redb")?.parse().ok()).collect()
    }

    pub(super) fn add(&self, day: Day, callers: &HashMap<String, Totals>) -> Result<()> {
        if !self.file(day).exists() {
            state::make_folder(&self.0).with_context(|| format!("cannot create {}", self.0.display()))?;
            self.delete_old_days();
        }
        let added = self.change(day, |transaction| {
            let (mut table, mut unsent) = (transaction.open_table(TOTALS)?, transaction.open_table(UNSENT)?);
            for (caller, more) in callers {
                let has_room = table.len()? < MAX_CALLERS_IN_A_DAY || table.get(caller.as_str())?.is_some();
                let caller = if has_room { caller } else { OTHERS };
                let mut totals = table.get(caller)?.map(|known| Totals::from_array(known.value())).unwrap_or_default();
                totals += *more;
                table.insert(caller, totals.to_array())?;
                unsent.insert(caller, ())?;
            }
            Ok(())
        });
        // A new file takes its place, so that the rest of the day is still recorded.
        let Err(error) = &added else { return added };
        let kept_as = self.file(day).with_added_extension("damaged");
        if error.downcast_ref::<Damaged>().is_some() && std::fs::rename(self.file(day), &kept_as).is_ok() {
            return added.with_context(|| format!("the day's usage so far is set aside as {}", kept_as.display()));
        }
        added
    }

    /// `None` if nothing was recorded here on that day.
    pub(super) fn read(&self, day: Day) -> Result<Option<Rows>> {
        let read = |transaction: &WriteTransaction| {
            let mut totals = Vec::new();
            for row in transaction.open_table(TOTALS)?.iter()? {
                let (caller, values) = row?;
                totals.push((caller.value().to_owned(), Totals::from_array(values.value())));
            }
            Ok(Rows { writer: writer(transaction)?, totals })
        };
        self.file(day).exists().then(|| self.change(day, read)).transpose()
    }

    /// Up to `most` of the rows that the store lacks. A store with a new `epoch` has lost its data, and lacks them all.
    pub(super) fn unsent(&self, day: Day, epoch: u64, most: usize) -> Result<Rows> {
        self.change(day, |transaction| {
            let (table, mut unsent) = (transaction.open_table(TOTALS)?, transaction.open_table(UNSENT)?);
            if transaction.open_table(META)?.insert(STORE_EPOCH, epoch)?.is_some_and(|last| last.value() != epoch) {
                for row in table.iter()? {
                    unsent.insert(row?.0.value(), ())?;
                }
            }
            let mut totals = Vec::new();
            for row in unsent.iter()?.take(most) {
                let caller = row?.0.value().to_owned();
                let values = table.get(caller.as_str())?.map(|values| values.value()).unwrap_or_default();
                totals.push((caller, Totals::from_array(values)));
            }
            Ok(Rows { writer: writer(transaction)?, totals })
        })
    }

    /// A row that has changed since it was read stays unsent.
    pub(super) fn mark_sent(&self, day: Day, sent: &Rows) -> Result<()> {
        self.change(day, |transaction| {
            let (table, mut unsent) = (transaction.open_table(TOTALS)?, transaction.open_table(UNSENT)?);
            for (caller, totals) in &sent.totals {
                if table.get(caller.as_str())?.is_some_and(|now| now.value() == totals.to_array()) {
                    unsent.remove(caller.as_str())?;
                }
            }
            Ok(())
        })
    }

    pub(super) fn upload_lock(&self) -> std::io::Result<File> {
        File::create(self.0.join("upload.lock"))
    }

    fn file(&self, day: Day) -> PathBuf {
        self.0.join(format!("{day}.redb"))
    }

    /// This goes by the number of files and not by their dates, so that a wrong clock cannot delete them.
    fn delete_old_days(&self) {
        let mut days = self.days();
        days.sort();
        for day in days.into_iter().rev().skip(DAYS_KEPT as usize) {
            _ = std::fs::remove_file(self.file(day));
        }
    }

    fn change<T>(&self, day: Day, work: impl FnOnce(&WriteTransaction) -> Result<T, redb::Error>) -> Result<T> {
        let path = self.file(day);
        let in_one_transaction = || {
            let folder = File::open(&self.0)?;
            folder.lock()?;
            let database = redb::Builder::new().set_cache_size(CACHE_BYTES).create(&path)?;
            let transaction = database.begin_write()?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        };
        // redb may panic on a damaged page.
        let result = match catch_unwind(AssertUnwindSafe(in_one_transaction)) {
            Err(_) | Ok(Err(redb::Error::Corrupted(_))) => Err(anyhow!(Damaged)),
            Ok(Err(redb::Error::Io(error))) if error.kind() == std::io::ErrorKind::InvalidData => Err(anyhow!(Damaged)),
            Ok(result) => result.map_err(Into::into),
        };
        result.with_context(|| path.display().to_string())
    }
}

fn writer(transaction: &WriteTransaction) -> Result<u64, redb::Error> {
    let mut meta = transaction.open_table(META)?;
    let known = meta.get(WRITER)?.map(|writer| writer.value());
    let writer = known.unwrap_or_else(|| u64::from_le_bytes(random::bytes()));
    meta.insert(WRITER, writer)?;
    Ok(writer)
}

#[derive(Debug)]
struct Damaged;

impl std::fmt::Display for Damaged {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("the file is damaged")
    }
}
