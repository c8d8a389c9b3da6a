//! `tidegate key`.

use std::fs::OpenOptions;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sha2::{Digest, Sha256};

use crate::base::random;
use crate::config::auth::key_file::{KeyTable, Layout, expiry};
use crate::config::csv_file::plain_title;
use crate::config::files::text_of;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new API key, and add its digest to a key file
    New(NewKey),
}

#[derive(clap::Args)]
pub struct NewKey {
    /// Whom the key belongs to
    #[arg(long, value_name = "NAME")]
    consumer: String,
    /// The key file; it is created if it is missing
    #[arg(long, value_name = "FILE", default_value = "keys.csv")]
    file: PathBuf,
    /// When the key stops working, such as 2027-12-31
    #[arg(long, value_name = "DATE")]
    expires: Option<String>,
    /// The value of another column, such as tier=pro; may be repeated
    #[arg(long = "set", value_name = "COLUMN=VALUE")]
    columns: Vec<String>,
}

pub fn run(Command::New(args): &Command) -> Result<()> {
    // The prefix lets a secret scanner recognise the key.
    let key = format!("tg_{}", hex::encode(random::bytes::<24>()));
    let digest = hex::encode(Sha256::digest(&key));
    add_row(args, &args.cells(&digest)?).with_context(|| args.file.display().to_string())?;
    writeln!(std::io::stdout(), "{key}")?;
    eprintln!("{} holds only this key's digest, so the key cannot be shown again.", args.file.display());
    Ok(())
}

impl NewKey {
    /// Each with its column's title.
    fn cells<'a>(&'a self, digest: &'a str) -> Result<Vec<(&'a str, &'a str)>> {
        let expires = self.expires.as_deref().unwrap_or_default().trim();
        expiry(expires, || None).map_err(|why| anyhow!("--expires: {why}"))?;
        ensure!(!self.consumer.trim().is_empty(), "--consumer: the name is empty");
        let mut cells = vec![("key", digest), ("consumer", self.consumer.trim()), ("expires", expires)];
        for column in &self.columns {
            let (title, value) = column.split_once('=').context("--set: expected COLUMN=VALUE")?;
            ensure!(
                cells.iter().all(|(other, _)| plain_title(other) != plain_title(title)),
                "--set: `{title}` is already set"
            );
            cells.push((title, value));
        }
        for text in cells.iter().flat_map(|(title, value)| [title, value]) {
            // A spreadsheet would run it as a formula, and the gateway reads a row that starts with # as a comment.
            ensure!(!text.trim().starts_with(['=', '+', '-', '@', '#']), "a value cannot start with =, +, -, @ or #");
            ensure!(!text.contains(char::is_control), "a value cannot hold a line break or another control character");
        }
        Ok(cells)
    }
}

/// Appends one row in the file's own form, so that the rest of it stays as it was saved.
fn add_row(args: &NewKey, cells: &[(&str, &str)]) -> Result<()> {
    let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(&args.file)?;
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    file.lock()?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    ensure!(!bytes.contains(&0), "it is not UTF-8; save it as UTF-8");
    let text = text_of(&bytes);
    if let Some(mistake) = KeyTable::mistake_in(&text) {
        bail!(mistake);
    }

    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let mut added = if text.is_empty() || text.ends_with(['\n', '\r']) { Vec::new() } else { line_end.into() };
    let mut writer = csv::WriterBuilder::new();
    writer.terminator(if line_end == "\n" { csv::Terminator::Any(b'\n') } else { csv::Terminator::CRLF });
    let rows = match Layout::of(&text).map_err(anyhow::Error::msg)? {
        None => vec![cells.iter().map(|(title, _)| *title).collect(), cells.iter().map(|(_, value)| *value).collect()],
        Some(layout) => {
            writer.delimiter(layout.separator);
            let mut row = vec![""; layout.titles.len()];
            for (title, value) in cells.iter().filter(|(_, value)| !value.is_empty()) {
                row[layout
                    .column(title)
                    .with_context(|| format!("it has no column `{title}`; add it to the row of titles"))?] = value;
            }
            vec![row]
        }
    };
    let mut writer = writer.from_writer(&mut added);
    for row in rows {
        writer.write_record(row)?;
    }
    drop(writer);
    file.write_all(&added)?;
    Ok(file.sync_all()?)
}
