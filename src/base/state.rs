//! Files under `state_dir`, which only their owner can read.
//!
//! A saved map or list is JSON with one entry to a line, and a checksum of each in the first line. Damage then costs
//! only the entries that it touched.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, ensure};
use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use siphasher::sip::SipHasher13;

static IS_REPLACED: AtomicBool = AtomicBool::new(false);

/// Makes later writes do nothing, because the files now belong to the process that has taken over.
pub fn stop_writing() {
    IS_REPLACED.store(true, Relaxed);
}

pub fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Replaces the file atomically, and returns once it is on disk.
pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    if IS_REPLACED.load(Relaxed) {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(path);
    make_folder(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(contents)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}

#[derive(Deserialize)]
struct Stored<'a> {
    format: u32,
    checksums: Option<&'a RawValue>,
    #[serde(borrow)]
    data: &'a RawValue,
}

/// Saves a map or a list under the version of its format, off the calling thread.
pub async fn save(path: PathBuf, format: u32, data: &impl Serialize) -> io::Result<()> {
    let text = render(format, &serde_json::to_string(data)?)?;
    tokio::task::spawn_blocking(move || write(&path, text.as_bytes())).await?
}

/// Returns the default if nothing was ever saved. Damaged entries are logged and left out.
pub fn load<T: DeserializeOwned + Default>(path: &Path, format: u32) -> anyhow::Result<T> {
    let (data, damage) = recover(path, format)?;
    if let Some(damage) = damage {
        tracing::warn!("{damage}");
    }
    Ok(data)
}

/// Like `load`, but returns the report of any damage instead of logging it.
pub fn recover<T: DeserializeOwned + Default>(path: &Path, format: u32) -> anyhow::Result<(T, Option<String>)> {
    let bytes = match std::fs::read(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok((T::default(), None));
        }
        bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let text = String::from_utf8_lossy(&bytes);
    let entries = intact_entries(&text, format);
    if let Ok(stored) = serde_json::from_slice::<Stored>(&bytes) {
        ensure!(
            stored.format == format || !entries.is_empty(),
            "cannot read {}: it is in format {}, which a later release wrote; run that release, or move the file away",
            path.display(),
            stored.format
        );
        let is_intact = stored.checksums.is_none() || render(format, stored.data.get()).is_ok_and(|own| own == text);
        if let (true, Ok(data)) = (is_intact, serde_json::from_str(stored.data.get())) {
            return Ok((data, None));
        }
    }

    let joined = entries.join(",");
    let mut candidates = [format!("{{{joined}}}"), format!("[{joined}]")].into_iter();
    let rescued = candidates.find_map(|json| Some((serde_json::from_str(&json).ok()?, json)));
    let (copy, kept) = (path.with_added_extension("damaged"), if rescued.is_some() { entries.len() } else { 0 });
    // On a disk that cannot be written, the file stays as it is and is reported again at the next start.
    _ = write(&copy, &bytes).and_then(|()| match &rescued {
        Some((_, json)) => write(path, render(format, json)?.as_bytes()),
        None => std::fs::remove_file(path),
    });
    let report = format!(
        "{} is damaged; going on with the {kept} entries that are intact. Set the others again, or restore the file \
         from a backup and restart; the damaged one is kept as {}",
        path.display(),
        copy.display()
    );
    Ok((rescued.map(|(data, _)| data).unwrap_or_default(), Some(report)))
}

fn render(format: u32, json: &str) -> serde_json::Result<String> {
    let (entries, open, close): (Vec<String>, _, _) = if json.starts_with('[') {
        (serde_json::from_str::<Vec<&RawValue>>(json)?.iter().map(ToString::to_string).collect(), '[', ']')
    } else {
        let members: IndexMap<String, &RawValue> = serde_json::from_str(json)?;
        (members.into_iter().map(|(name, value)| format!("{}:{value}", serde_json::json!(name))).collect(), '{', '}')
    };
    let checksums = serde_json::json!(entries.iter().map(|entry| checksum(format, entry)).collect::<Vec<_>>());
    Ok(format!("{{\"format\":{format},\"checksums\":{checksums},\"data\":{open}\n{}\n{close}}}\n", entries.join(",\n")))
}

fn intact_entries(text: &str, format: u32) -> Vec<&str> {
    let words: std::collections::HashSet<&str> = text.split('"').collect();
    let entries = text.lines().map(|line| line.trim_end_matches(','));
    entries.filter(|entry| words.contains(&*checksum(format, entry))).collect()
}

fn checksum(format: u32, entry: &str) -> String {
    format!("{:016x}", SipHasher13::new_with_keys(format.into(), 0).hash(entry.as_bytes()))
}
