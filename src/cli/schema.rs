//! `tidegate schema`.

use std::io::Write;

use crate::config::reference;

pub fn run() -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(&reference::json_schema())?)?)
}
