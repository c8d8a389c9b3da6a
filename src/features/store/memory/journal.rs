//! Saves counters in a folder, so that they outlast a restart.
//!
//! The folder holds numbered files, which are read in order. A file starts with a copy of all counters, and then grows
//! by those that change. When it has doubled, the next file is started. The older files are deleted once that has a
//! whole copy, so a crash at any moment loses only the latest changes.
//!
//! A file is a row of frames. A frame is its length, the CRC-32 of that, the CRC-32 of its body, and the body. The first
//! frame holds the header, and the others a block each.

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use bytes::Buf;
use prost::Message;

use super::{Block, HashSecret, KeyHash, NamedTable};
use crate::base::{clock, state};
use crate::policy::{Micros, SECOND};

/// Changes are written at least this often.
pub const INTERVAL: Micros = SECOND;
const FOLDER: &str = "quotas";
const FORMAT: u32 = 1;
/// A smaller file is not worth replacing.
const MIN_BYTES_TO_COMPACT: u64 = 1 << 20;
const HEAD_BYTES: usize = 12;
/// A longer frame is taken for damage.
const MAX_FRAME_BYTES: u32 = 64 << 20;

#[derive(Message)]
struct Header {
    #[prost(uint32, tag = "1")]
    format: u32,
    /// What the keys were hashed with.
    #[prost(bytes = "vec", tag = "2")]
    secret: Vec<u8>,
}

pub struct Journal {
    folder: PathBuf,
    tables: Vec<NamedTable>,
    /// `None` until there is a file with a whole copy of the tables.
    file: Option<JournalFile>,
}

struct JournalFile {
    writer: BufWriter<File>,
    bytes: u64,
    synced_bytes: u64,
    /// The file's size when its copy of all counters was complete.
    first_bytes: u64,
}

impl Journal {
    pub fn new(state_dir: &Path) -> Self {
        Self { folder: state_dir.join(FOLDER), tables: Vec::new(), file: None }
    }

    /// The next save writes all of these tables, and drops what was saved of any others.
    pub fn set_tables(&mut self, tables: Vec<NamedTable>) {
        let is_kept = |old: &NamedTable| tables.iter().any(|new| std::sync::Arc::ptr_eq(&old.table, &new.table));
        for dropped in self.tables.iter().filter(|old| !is_kept(old)) {
            dropped.stop_copying();
        }
        if tables.is_empty() {
            self.delete_files_before(u64::MAX);
        }
        (self.tables, self.file) = (tables, None);
    }

    /// Returns once every change so far is on disk.
    pub fn save(&mut self) -> io::Result<()> {
        if self.tables.is_empty() {
            return Ok(());
        }
        let mut file = match self.file.take() {
            Some(file) if !file.needs_replacing() => file,
            _ => self.start_file()?,
        };
        file.append_changes(&self.tables)?;
        self.file = Some(file);
        Ok(())
    }

    fn start_file(&self) -> io::Result<JournalFile> {
        state::make_folder(&self.folder)?;
        let number = numbered_files(&self.folder).last().map_or(1, |(number, _)| number + 1);
        let path = self.folder.join(number.to_string());
        // On a full disk, a partial copy would only take up the space that the queue needs.
        let file = self.write_whole_copy(&path).inspect_err(|_| _ = std::fs::remove_file(&path))?;
        self.delete_files_before(number);
        Ok(file)
    }

    fn write_whole_copy(&self, path: &Path) -> io::Result<JournalFile> {
        let writer = BufWriter::new(OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?);
        let mut file = JournalFile { writer, bytes: 0, synced_bytes: 0, first_bytes: 0 };
        file.append(&Header { format: FORMAT, secret: KeyHash::secret().to_vec() })?;
        let mut due = clock::now() + INTERVAL;
        for table in &self.tables {
            for shard in 0..table.shards() {
                table.copy_shard(shard, &mut |block| file.append(&block))?;
                if clock::now() >= due {
                    file.append_changes(&self.tables)?;
                    due = clock::now() + INTERVAL;
                }
            }
        }
        file.append_changes(&self.tables)?;
        File::open(&self.folder)?.sync_all()?;
        Ok(JournalFile { first_bytes: file.bytes, ..file })
    }

    fn delete_files_before(&self, first_kept: u64) {
        for (_, path) in numbered_files(&self.folder).into_iter().filter(|(number, _)| *number < first_kept) {
            _ = std::fs::remove_file(path);
        }
    }
}

impl JournalFile {
    fn needs_replacing(&self) -> bool {
        let is_deleted = self.writer.get_ref().metadata().is_ok_and(|file| file.nlink() == 0);
        is_deleted || self.bytes > (2 * self.first_bytes).max(MIN_BYTES_TO_COMPACT)
    }

    fn append_changes(&mut self, tables: &[NamedTable]) -> io::Result<()> {
        for table in tables {
            table.copy_changes(&mut |block| self.append(&block))?;
        }
        if self.bytes > self.synced_bytes {
            self.writer.flush()?;
            self.writer.get_ref().sync_data()?;
            self.synced_bytes = self.bytes;
        }
        Ok(())
    }

    fn append(&mut self, message: &impl Message) -> io::Result<()> {
        let body = message.encode_to_vec();
        let length = (body.len() as u32).to_be_bytes();
        for part in [&length[..], &checksum(&length).to_be_bytes(), &checksum(&body).to_be_bytes(), &body] {
            self.writer.write_all(part)?;
            self.bytes += part.len() as u64;
        }
        Ok(())
    }
}

/// The files of a journal, opened for reading.
#[derive(Default)]
pub struct SavedCounters {
    /// The secret that keys must be hashed with to find their counters. `None` if nothing was saved.
    pub secret: Option<HashSecret>,
    files: Vec<(PathBuf, FrameReader)>,
    damaged: Vec<PathBuf>,
}

impl SavedCounters {
    pub fn open(state_dir: &Path) -> anyhow::Result<Self> {
        let mut saved = Self::default();
        for (_, path) in numbered_files(&state_dir.join(FOLDER)) {
            let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
            let mut frames = FrameReader { file: BufReader::new(file), has_met_damage: false };
            match frames.read_frame() {
                Ok(Some(Header { format, secret })) => {
                    ensure!(
                        format == FORMAT,
                        "cannot read {}: it is in format {format}, which a later release wrote; run that release, or \
                         move the file away",
                        path.display()
                    );
                    saved.secret = secret.try_into().ok();
                    saved.files.push((path, frames));
                }
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                _ => saved.damaged.push(path),
            }
        }
        Ok(saved)
    }

    /// Passes every intact block to `restore`, oldest first. Returns the files that are damaged.
    pub fn read(mut self, mut restore: impl FnMut(Block)) -> Vec<PathBuf> {
        for (path, mut frames) in self.files {
            while let Some(block) = frames.next_intact() {
                restore(block);
            }
            self.damaged.extend(frames.has_met_damage.then_some(path));
        }
        self.damaged
    }
}

struct FrameReader {
    file: BufReader<File>,
    has_met_damage: bool,
}

impl FrameReader {
    /// Skips frames that are damaged. A last frame that is cut off is not damage, because a crash leaves that.
    fn next_intact<T: Message + Default>(&mut self) -> Option<T> {
        loop {
            match self.read_frame() {
                Ok(Some(message)) => return Some(message),
                Ok(None) => self.has_met_damage = true,
                Err(error) => {
                    self.has_met_damage |= error.kind() != io::ErrorKind::UnexpectedEof;
                    return None;
                }
            }
        }
    }

    fn read_frame<T: Message + Default>(&mut self) -> io::Result<Option<T>> {
        let mut head = [0; HEAD_BYTES];
        self.file.read_exact(&mut head)?;
        let mut fields = &head[..];
        let [length, length_checksum, body_checksum] = [(); 3].map(|()| fields.get_u32());
        if length_checksum != checksum(&length.to_be_bytes()) || length > MAX_FRAME_BYTES {
            // The next frame could start at any byte.
            self.file.seek_relative(1 - HEAD_BYTES as i64)?;
            return Ok(None);
        }
        let mut body = vec![0; length as usize];
        self.file.read_exact(&mut body)?;
        Ok(if checksum(&body) == body_checksum { T::decode(&body[..]).ok() } else { None })
    }
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

/// Oldest first.
fn numbered_files(folder: &Path) -> Vec<(u64, PathBuf)> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<_> =
        entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path()))).collect();
    files.sort();
    files
}
