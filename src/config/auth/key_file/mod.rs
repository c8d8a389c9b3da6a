//! The CSV file of API keys. Only a digest of each key is kept.

mod layout;

use std::cell::LazyCell;

use csv::StringRecord;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

pub use layout::{Layout, NEVER, expiry};

use super::credential_file::Credentials;
use crate::config::csv_file::{Fingerprint, fingerprint_in, fingerprint_of, line_of, plain_title, rows, text_from};

use super::credential_file::Mistakes;

#[derive(Default)]
pub struct KeyTable {
    keys: HashTable<Key>,
    /// The titles of the columns besides `key`. The consumer's comes first.
    titles: Vec<String>,
    /// Those columns of every row, with a NUL after each cell.
    cells: String,
}

#[derive(Clone, Copy)]
pub struct Key {
    fingerprint: Fingerprint,
    /// Where its row starts in `cells`.
    start: u32,
    /// In seconds since 1970.
    pub expires: u32,
}

impl KeyTable {
    /// The look-up goes by digest, so its timing tells nothing about any key.
    pub fn find(&self, key: &[u8]) -> Option<Key> {
        let fingerprint = fingerprint_of(key);
        self.keys.find(hash(&fingerprint), |known| known.fingerprint == fingerprint).copied()
    }

    pub fn consumer(&self, key: Key) -> &str {
        let row = &self.cells[key.start as usize..];
        &row[..memchr::memchr(0, row.as_bytes()).unwrap_or(0)]
    }

    /// The titles and cells of a key's row.
    pub fn columns(&self, key: Key) -> impl Iterator<Item = (&str, &str)> {
        self.titles.iter().map(String::as_str).zip(self.cells_from(key.start))
    }

    /// Letter case, spaces, `-` and `_` do not count in `title`.
    pub fn cell(&self, key: Key, title: &str) -> Option<&str> {
        let is_plain = title.bytes().all(|byte| byte.is_ascii_lowercase());
        let title = if is_plain { title } else { &plain_title(title) };
        self.columns(key).find(|(own, _)| *own == title).map(|(_, cell)| cell)
    }

    /// The first thing that is wrong with a key file's text.
    pub fn mistake_in(text: &str) -> Option<String> {
        let mut mistakes = Mistakes::default();
        Self::parse(text, &mut mistakes).err().or(mistakes.into_first())
    }

    fn cells_from(&self, start: u32) -> impl Iterator<Item = &str> {
        self.cells[start as usize..].split('\0').take(self.titles.len())
    }

    fn add<'a>(&mut self, key: &str, expires: u32, cells: impl Iterator<Item = &'a str>) -> Result<(), &'static str> {
        let fingerprint = fingerprint_in(key).unwrap_or_else(|| fingerprint_of(key.as_bytes()));
        let start = self.cells.len().try_into().map_err(|_| "the file has too many columns")?;
        for cell in cells {
            self.cells.push_str(cell);
            self.cells.push('\0');
        }
        let is_same = |known: &Key| known.fingerprint == fingerprint;
        let earlier = match self.keys.entry(hash(&fingerprint), is_same, |known| hash(&known.fingerprint)) {
            Entry::Vacant(place) => {
                place.insert(Key { fingerprint, start, expires });
                return Ok(());
            }
            Entry::Occupied(earlier) => *earlier.get(),
        };
        if self.cells_from(earlier.start).eq(self.cells_from(start)) {
            return Ok(());
        }
        // Either row may be the one that is meant, so the key is not to work.
        if let Some(known) = self.keys.find_mut(hash(&fingerprint), is_same) {
            known.expires = 0;
        }
        Err("an earlier line has the same key, with other values")
    }
}

fn hash(fingerprint: &Fingerprint) -> u64 {
    u128::from_le_bytes(*fingerprint) as u64
}

impl Credentials for KeyTable {
    fn parse(text: &str, mistakes: &mut Mistakes) -> Result<Self, String> {
        let Some(layout) = Layout::of(text)? else { return Ok(Self::default()) };
        let others = (0..layout.titles.len()).filter(|column| ![layout.key, layout.consumer].contains(column));
        let kept: Vec<usize> = [layout.consumer].into_iter().chain(others).collect();
        let mut table = Self {
            // No row that is of any use is shorter than this.
            keys: HashTable::with_capacity(memchr::memchr_iter(b'\n', text.as_bytes()).count().min(text.len() / 16)),
            titles: kept.iter().map(|column| layout.titles[*column].clone()).collect(),
            cells: String::new(),
        };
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
            let added = check(&row, key, consumer, &layout, is_unclosed)
                .and(last_expiry.1)
                .and_then(|expires| table.add(key, expires, kept.iter().map(|column| cell(*column))));
            if let Err(why) = added {
                mistakes.add(|| line_of(&row, text), why);
            }
        }
        table.cells.shrink_to_fit();
        Ok(table)
    }

    fn count(&self) -> usize {
        self.keys.len()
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
