//! The queue's database. One thread makes all changes, and commits those that arrive together with one sync.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, RwLock};
use redb::{CompactionMode, ReadTransaction, ReadableDatabase, ReadableTable};
use tokio::sync::oneshot;

use super::checkpoint::{self, Checkpoint};
use super::damage::{self, Damage};
use super::keys::{self, Keys};
use super::marks::Filter;
use super::tables::{DEAD_MARKS, Effects, META, Tables, WAITING_MARKS};
use super::{migration, salvage};
use crate::base::state;
use crate::telemetry::events::{self, Kind};

pub const FILE: &str = "queue.redb";
const CACHE_BYTES: usize = 8 << 20;
const MAX_CHANGES_PER_COMMIT: usize = 2048;
const RECLAIM_TRIES: usize = 100;
const RECLAIM_PAUSE: Duration = Duration::from_millis(20);
/// The progress that redb reports when it is about to undo a last commit that fails its checksums.
const ROLLING_BACK: std::ops::Range<f64> = 0.2..0.5;

/// Returns a callback to run after the commit.
type Change = Box<dyn FnOnce(&mut Tables, &Disk) -> Result<Box<dyn FnOnce()>> + Send>;

pub struct Database {
    pub disk: Arc<Disk>,
    changes: mpsc::Sender<Change>,
}

pub struct Disk {
    pub folder: PathBuf,
    pub keys: Keys,
    pub(super) marks: Filter,
    /// After a failed write redb serves nothing until it is opened again.
    redb: RwLock<Option<redb::Database>>,
    /// Damage that was found while the database was open, and is not repaired yet.
    damage: Mutex<Option<anyhow::Error>>,
    commits: AtomicU64,
    /// The database belongs to another process, so changes fail. The lock is held during each commit.
    is_released: Mutex<bool>,
    /// A process that was using the database has just closed it, so the next opening need not verify every page.
    is_trusted: AtomicBool,
}

impl Database {
    /// `prepare` runs as the first transaction. If it fails, its error is returned.
    pub fn open<T>(folder: &Path, prepare: impl FnOnce(&mut Tables, &Disk) -> Result<T>) -> Result<(Self, T)> {
        state::make_folder(folder)?;
        let database = Self::released(folder)?;
        let prepared = database.disk.commit(|tables| prepare(tables, &database.disk))?;
        *database.disk.is_released.lock() = false;
        Ok((database, prepared))
    }

    /// A database that is not opened until [`Self::take_over`].
    pub fn released(folder: &Path) -> Result<Self> {
        let disk = Arc::new(Disk {
            folder: folder.to_owned(),
            keys: Keys(folder.join(keys::FOLDER)),
            marks: Filter::new(),
            redb: RwLock::default(),
            damage: Mutex::default(),
            commits: 0.into(),
            is_released: Mutex::new(true),
            is_trusted: false.into(),
        });
        let (changes, inbox) = mpsc::channel();
        let writer = disk.clone();
        std::thread::Builder::new().name("queue".to_owned()).spawn(move || writer.write_all(&inbox))?;
        Ok(Self { disk, changes })
    }

    /// Returns once the changes that are waiting have been committed, or have failed.
    pub fn flush(&self) {
        let (committed, has_committed) = mpsc::channel();
        _ = self.changes.send(Box::new(move |_, _| Ok(Box::new(move || _ = committed.send(())))));
        _ = has_committed.recv();
    }

    /// Commits the changes that are waiting, and closes the database so that another process can open it.
    pub fn release(&self) {
        self.flush();
        *self.disk.is_released.lock() = true;
        self.disk.close();
    }

    /// Opens the database that another process has just released.
    pub fn take_over(&self) -> Result<()> {
        self.disk.is_trusted.store(true, SeqCst);
        self.open_released()
    }

    /// Undoes [`Self::release`]. If the database cannot be opened now, each later change tries again.
    pub fn reclaim(&self) {
        // The other process may take a moment to exit.
        for _ in 0..RECLAIM_TRIES {
            if self.open_released().is_ok() {
                return;
            }
            std::thread::sleep(RECLAIM_PAUSE);
        }
    }

    fn open_released(&self) -> Result<()> {
        let mut is_released = self.disk.is_released.lock();
        *is_released = false;
        // A commit is what makes the dispatcher publish the backlog to the fleet.
        self.disk.commit(|_| Ok(()))
    }

    /// The change is made even if the result is not awaited. The result is `None` if the commit failed.
    pub fn change<T: Send + 'static, F>(&self, change: F) -> impl Future<Output = Option<T>> + use<T, F>
    where
        F: FnOnce(&mut Tables, &Disk) -> Result<T> + Send + 'static,
    {
        let (reply_to, reply) = oneshot::channel();
        _ = self.changes.send(Box::new(move |tables, disk| {
            let result = change(tables, disk)?;
            Ok(Box::new(move || _ = reply_to.send(result)))
        }));
        async { reply.await.ok() }
    }

    /// Fails at once while the database is being opened again.
    pub fn read<T>(&self, read: impl FnOnce(&ReadTransaction) -> Result<T>) -> Result<T> {
        let redb = self.disk.redb.try_read();
        let redb = redb.as_deref().and_then(Option::as_ref).context("the queue's database is not open")?;
        let result = damage::catching(|| read(&redb.begin_read()?));
        if result.as_ref().is_err_and(|error| self.disk.note_damage(error)) {
            // The next change starts the rebuild.
            drop(self.change(|_, _| Ok(())));
        }
        result
    }

    /// Gives the database's free pages back to the disk. Nothing can be read or written meanwhile.
    pub async fn compact(&self) {
        let disk = self.disk.clone();
        let compact = move || disk.redb.write().as_mut().map(|redb| redb.compact(CompactionMode::Balanced));
        _ = tokio::task::spawn_blocking(compact).await;
    }
}

impl Disk {
    pub fn free_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.folder).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    pub fn commits(&self) -> u64 {
        self.commits.load(SeqCst)
    }

    fn write_all(&self, inbox: &mpsc::Receiver<Change>) {
        let mut is_failing = false;
        while let Ok(first) = inbox.recv() {
            let changes: Vec<Change> =
                [first].into_iter().chain(inbox.try_iter().take(MAX_CHANGES_PER_COMMIT)).collect();
            let is_released = self.is_released.lock();
            if *is_released {
                continue;
            }
            let committed = self
                .commit(|tables| changes.into_iter().map(|change| change(tables, self)).collect::<Result<Vec<_>>>());
            match (std::mem::replace(&mut is_failing, committed.is_err()), &committed) {
                (false, Err(why)) => {
                    events::trouble(Kind::Queue, "disk", format!("the queue cannot write to its disk: {why:#}"))
                }
                (true, Ok(_)) => {
                    events::notice(Kind::Queue, "disk", "the queue can write to its disk again".to_owned())
                }
                _ => {}
            }
            match committed {
                Ok(replies) => replies.into_iter().for_each(|reply| reply()),
                Err(why) => {
                    self.note_damage(&why);
                    self.close();
                    _ = self.reopen();
                }
            }
        }
    }

    fn commit<T>(&self, change: impl FnOnce(&mut Tables) -> Result<T>) -> Result<T> {
        self.reopen()?;
        let redb = self.redb.read();
        let redb = redb.as_ref().context("the database is closed")?;
        let (result, effects, checkpoint) = damage::catching(|| transact(redb, change))?;
        checkpoint.save(&self.folder);
        for mark in effects.marks_added {
            self.marks.add(mark);
        }
        for mark in effects.marks_removed {
            self.marks.remove(mark);
        }
        for number in effects.finished {
            self.keys.erase(number);
        }
        self.commits.fetch_add(1, SeqCst);
        Ok(result)
    }

    /// Returns true if the error shows damage that was not known before.
    fn note_damage(&self, error: &anyhow::Error) -> bool {
        damage::is_damage(error) && self.damage.lock().replace(anyhow::anyhow!("{error:#}")).is_none()
    }

    fn close(&self) {
        let redb = self.redb.write().take();
        _ = damage::catching(|| {
            drop(redb);
            Ok(())
        });
    }

    fn reopen(&self) -> Result<()> {
        if self.damage.lock().is_some() {
            self.close();
            if let Some(damage) = &*self.damage.lock() {
                salvage::rebuild(&self.folder, &self.keys, damage)?;
            }
            *self.damage.lock() = None;
        }
        if self.redb.read().is_some() {
            return Ok(());
        }
        let redb = match damage::catching(|| self.open_checked()) {
            Err(damage) if damage::is_damage(&damage) => {
                if damage::catching(|| self.undo_unfinished_commit()).is_err() {
                    _ = std::fs::remove_file(self.folder.join(salvage::DRAFT));
                    salvage::rebuild(&self.folder, &self.keys, &damage)?;
                }
                self.open_checked()?
            }
            redb => redb?,
        };
        while transact(&redb, migration::step)?.0 {}
        let (tables, marks) = (redb.begin_read()?, Filter::new());
        for table in [WAITING_MARKS, DEAD_MARKS] {
            for entry in tables.open_table(table)?.iter()? {
                marks.add(entry?.0.value().0);
            }
        }
        self.marks.copy_from(&marks);
        *self.redb.write() = Some(redb);
        Ok(())
    }

    /// A crash in the middle of a commit leaves pages that fail their checksums, but nothing in that commit was acknowledged.
    /// It is undone on a copy, because that would lose requests if the pages belong to a commit that was finished.
    fn undo_unfinished_commit(&self) -> Result<()> {
        let (path, draft) = (self.folder.join(FILE), self.folder.join(salvage::DRAFT));
        let checkpoint = Checkpoint::load(&self.folder).context("there is no checkpoint to compare with")?;
        ensure!(std::fs::copy(&path, &draft)? > 0, "the database is empty");
        let repaired =
            redb::Builder::new().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).open(&draft)?;
        check_is_current(&repaired, checkpoint)?;
        drop(repaired);
        std::fs::rename(draft, path)?;
        Ok(File::open(&self.folder)?.sync_all()?)
    }

    fn open_checked(&self) -> Result<redb::Database> {
        let (path, checkpoint) = (self.folder.join(FILE), Checkpoint::load(&self.folder));
        let is_empty = make_file(&path)?.metadata()?.len() == 0;
        ensure!(!is_empty || !self.keys.0.exists(), Damage("it was empty or missing".to_owned()));
        let redb = open_file(&path, !self.is_trusted.swap(false, SeqCst))?;
        if let Some(checkpoint) = checkpoint {
            check_is_current(&redb, checkpoint)?;
        } else if std::fs::remove_file(self.folder.join(checkpoint::FILE)).is_ok() {
            let message = format!("{} was damaged and has been made anew; no request is affected", checkpoint::FILE);
            events::trouble(Kind::Queue, "disk", message);
        }
        Ok(redb)
    }
}

fn check_is_current(redb: &redb::Database, checkpoint: Checkpoint) -> Result<()> {
    let committed = match redb.begin_read()?.open_table(META) {
        // A database in format 1, restored from a backup, has no time to compare.
        Ok(meta) => meta.get("committed")?.map_or(checkpoint.committed, |time| time.value()),
        Err(_) => 0,
    };
    ensure!(committed >= checkpoint.committed, Damage("its latest changes were missing".to_owned()));
    Ok(())
}

/// Opens the file, which only its owner can read if it is new.
pub fn make_file(path: &Path) -> Result<File> {
    let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()?;
    Ok(file)
}

/// `is_checked` verifies every page. A bad last commit is not undone, since the requests in it may have been acknowledged.
pub fn open_file(path: &Path, is_checked: bool) -> Result<redb::Database> {
    make_file(path)?;
    let mut builder = redb::Builder::new();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(is_checked).set_repair_callback(|repair| {
        if ROLLING_BACK.contains(&repair.progress()) {
            repair.abort();
        }
    });
    match builder.create(path) {
        Err(redb::DatabaseError::RepairAborted) => Err(Damage("a page fails its checksum".to_owned()).into()),
        opened => Ok(opened?),
    }
}

pub fn transact<T>(
    redb: &redb::Database,
    change: impl FnOnce(&mut Tables) -> Result<T>,
) -> Result<(T, Effects, Checkpoint)> {
    let transaction = redb.begin_write()?;
    let mut tables = Tables::open(&transaction)?;
    let result = change(&mut tables)?;
    let (effects, checkpoint) = tables.close()?;
    transaction.commit()?;
    Ok((result, effects, checkpoint))
}
