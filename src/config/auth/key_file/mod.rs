//! The CSV file of API keys. Only a digest of each key is kept.

mod layout;
mod table;

use std::cell::LazyCell;

use csv::StringRecord;

pub use layout::{Layout, NEVER, expiry};
pub use table::{Key, KeyTable};

use super::credential_file::{Credentials, Mistakes};
use crate::config::csv_file::{fingerprint_in, fingerprint_of, line_of, rows, text_from};
use table::Builder;

impl KeyTable {
    /// The first thing that is wrong with a key file's text.
    pub fn mistake_in(text: &str) -> Option<String> {
        let mut mistakes = Mistakes::default();
        Self::parse(text, &mut mistakes).err().or(mistakes.into_first())
    }
}

impl Credentials for KeyTable {
    fn parse(text: &str, mistakes: &mut Mistakes) -> Result<Self, String> {
        let Some(layout) = Layout::of(text)? else { return Ok(Self::default()) };
        let others = (0..layout.titles.len()).filter(|column| ![layout.key, layout.consumer].contains(column));
        let kept: Vec<usize> = [layout.consumer].into_iter().chain(others).collect();
        // No row that is of any use is shorter than this.
        let mut table =
            Builder::with_capacity(memchr::memchr_iter(b'\n', text.as_bytes()).count().min(text.len() / 16));
        let date_order = LazyCell::new(|| layout.date_order(text));
        let (mut reader, mut row) = (rows(text, layout.separator), StringRecord::new());
        // Many keys share a date, and dates are slow to read.
        let mut last_expiry = (String::new(), Ok(NEVER));
        while reader.read_record(&mut row).map_err(|why| why.to_string())? {
            let cell = |column| row.get(column).unwrap_or_default().trim();
            let (key, consumer) = (cell(layout.key), cell(layout.consumer));
            if !layout.is_below_titles(&row)
                || text_from(&row, text).trim_start_matches([' ', '\t']).starts_with('#')
                || row.iter().all(|cell| cell.trim().is_empty())
                || layout.repeats_titles(key, consumer)
            {
                continue;
            }
            let expires = layout.expires.map_or("", cell);
            if expires != last_expiry.0 {
                last_expiry = (expires.to_owned(), expiry(expires, || *date_order));
            }
            // A quote that is never closed takes the rest of the file, and would take a further row too.
            let is_unclosed = reader.position().byte() == text.len() as u64
                && rows(&format!("{}\n.", text_from(&row, text)), layout.separator).into_records().count() == 1;
            let fingerprint = fingerprint_in(key).unwrap_or_else(|| fingerprint_of(key.as_bytes()));
            let added = check(&row, key, consumer, &layout, is_unclosed)
                .and(last_expiry.1)
                .and_then(|expires| table.add(fingerprint, expires, kept.iter().map(|column| cell(*column))));
            if let Err(why) = added {
                mistakes.add(|| line_of(&row, text), why);
            }
        }
        Ok(table.finish(kept.iter().map(|column| layout.titles[*column].clone()).collect()))
    }

    fn count(&self) -> usize {
        self.count
    }
}

fn check(
    row: &StringRecord,
    key: &str,
    consumer: &str,
    layout: &Layout,
    is_unclosed: bool,
) -> Result<(), &'static str> {
    let whole = row.as_slice();
    // Any other cell may span lines, as a note does.
    let spans_lines = |cell: &str| memchr::memchr2(b'\n', b'\r', cell.as_bytes()).is_some();
    if spans_lines(key) || spans_lines(consumer) || (spans_lines(whole) && is_unclosed) {
        Err("a quote is not closed")
    } else if whole.contains('\0') || [key, consumer].iter().any(|cell| cell.contains(char::REPLACEMENT_CHARACTER)) {
        Err("this is not UTF-8; save the file as UTF-8")
    } else if row.iter().skip(layout.titles.len()).any(|cell| !cell.trim().is_empty()) {
        Err("the row has more cells than there are titles; put quotes around a cell that holds the separator")
    } else if key.is_empty() {
        Err("the row has no key")
    } else if consumer.is_empty() {
        Err("the row has no consumer")
    } else if key.starts_with("sha256:") && fingerprint_in(key).is_none() {
        Err("a SHA-256 is 64 hex digits")
    } else {
        Ok(())
    }
}
