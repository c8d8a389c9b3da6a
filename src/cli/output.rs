//! Where a report goes.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::tools::analysis::report::Page;

#[derive(clap::Args)]
pub struct Output {
    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,
    /// Also write a self-contained page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Output {
    /// Refuses to write over an input, or over what a forgotten file name has left in its place: `--html *.log`.
    pub fn spare<'a>(&self, mut inputs: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
        let Some(existing) = self.html.as_ref().and_then(|path| path.canonicalize().ok()) else { return Ok(()) };
        let is_input = inputs.any(|input| input.canonicalize().is_ok_and(|input| input == existing));
        let is_log = existing.extension().is_some_and(|ending| ["log", "gz", "csv"].iter().any(|it| ending == *it));
        ensure!(
            !is_input && !is_log,
            "--html would write over {}; name a file such as report.html",
            existing.display()
        );
        Ok(())
    }

    pub fn write(&self, data: &impl serde::Serialize, page: &Page) -> Result<()> {
        print(&if self.json { serde_json::to_string_pretty(data)? + "\n" } else { page.to_string() }, &page.notes)?;
        let Some(path) = &self.html else { return Ok(()) };
        std::fs::write(path, page.html()).with_context(|| format!("cannot write {}", path.display()))
    }
}

pub fn print(result: &str, notes: &[String]) -> Result<()> {
    let written = std::io::stdout().write_all(result.as_bytes());
    for note in notes {
        eprintln!("warning: {note}");
    }
    // A reader such as `head` may leave early.
    Ok(written.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?)
}
