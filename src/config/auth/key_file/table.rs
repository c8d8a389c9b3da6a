//! The keys in memory. Each row lies right behind its key's digest, and rows are ordered by digest. So a look-up among
//! a million keys waits for main memory once, where a hash table that points at the rows would wait three times.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::config::csv_file::{Fingerprint, fingerprint_of, plain_title};

/// A record has a fingerprint, an expiry, the length of its cells, and the cells with a NUL after each.
const EXPIRES_AT: usize = size_of::<Fingerprint>();
const LENGTH_AT: usize = EXPIRES_AT + 4;
const CELLS_AT: usize = LENGTH_AT + 4;
const KEYS_PER_BUCKET: usize = 3;
const TOO_LARGE: &str = "the file has too many cells";

#[derive(Default)]
pub struct KeyTable {
    /// The titles of the columns besides `key`. The consumer's comes first.
    titles: Vec<String>,
    records: Vec<u8>,
    /// Where each bucket's records start, and lastly where all end.
    bucket_starts: Vec<u32>,
    pub(super) count: usize,
}

#[derive(Clone, Copy)]
pub struct Key {
    /// Where its record starts.
    start: u32,
    /// In seconds since 1970.
    pub expires: u32,
}

/// Gathers rows in the file's order.
pub(super) struct Builder {
    records: Vec<u8>,
    /// The hash of each record's fingerprint, and where the record starts.
    starts: HashTable<(u64, u32)>,
}

impl KeyTable {
    /// The look-up goes by digest, so its timing tells nothing about any key.
    pub fn find(&self, key: &[u8]) -> Option<Key> {
        let fingerprint = fingerprint_of(key);
        let bucket = bucket_of(hash(&fingerprint), self.count);
        let (mut start, end) = (*self.bucket_starts.get(bucket)?, self.bucket_starts[bucket + 1]);
        while start < end {
            let record = record_at(&self.records, start);
            if record.starts_with(&fingerprint) {
                return Some(Key { start, expires: number_at(record, EXPIRES_AT) });
            }
            start += record.len() as u32;
        }
        None
    }

    pub fn consumer(&self, key: Key) -> &str {
        let cells = &self.records[key.start as usize + CELLS_AT..];
        str::from_utf8(&cells[..memchr::memchr(0, cells).unwrap_or(0)]).unwrap_or_default()
    }

    /// The titles and cells of a key's row.
    pub fn columns(&self, key: Key) -> impl Iterator<Item = (&str, &str)> {
        self.titles.iter().map(String::as_str).zip(self.cells(key))
    }

    /// Letter case, spaces, `-` and `_` do not count in `title`.
    pub fn cell(&self, key: Key, title: &str) -> Option<&str> {
        let is_plain = title.bytes().all(|byte| byte.is_ascii_lowercase());
        let title = if is_plain { title } else { &plain_title(title) };
        self.columns(key).find(|(own, _)| *own == title).map(|(_, cell)| cell)
    }

    fn cells(&self, key: Key) -> impl Iterator<Item = &str> {
        let cells = record_at(&self.records, key.start)[CELLS_AT..].split(|byte| *byte == 0);
        cells.map(|cell| str::from_utf8(cell).unwrap_or_default())
    }
}

impl Builder {
    pub fn with_capacity(rows: usize) -> Self {
        Self { records: Vec::new(), starts: HashTable::with_capacity(rows) }
    }

    pub fn add<'a>(
        &mut self,
        fingerprint: Fingerprint,
        expires: u32,
        cells: impl Iterator<Item = &'a str>,
    ) -> Result<(), &'static str> {
        let (Self { records, starts }, hash) = (self, hash(&fingerprint));
        let start = records.len();
        records.extend_from_slice(&fingerprint);
        records.extend_from_slice(&expires.to_le_bytes());
        records.resize(start + CELLS_AT, 0);
        for cell in cells {
            records.extend_from_slice(cell.as_bytes());
            records.push(0);
        }
        u32::try_from(records.len()).map_err(|_| TOO_LARGE)?;
        let length = (records.len() - start - CELLS_AT) as u32;
        records[start + LENGTH_AT..start + CELLS_AT].copy_from_slice(&length.to_le_bytes());

        let is_same =
            |(known, start): &(u64, u32)| *known == hash && records[*start as usize..].starts_with(&fingerprint);
        let earlier = match starts.entry(hash, is_same, |(known, _)| *known) {
            Entry::Vacant(place) => {
                place.insert((hash, start as u32));
                return Ok(());
            }
            Entry::Occupied(earlier) => earlier.get().1,
        };
        if record_at(records, earlier)[CELLS_AT..] == records[start + CELLS_AT..] {
            return Ok(());
        }
        // Either row may be the one that is meant, so the key is not to work.
        records[earlier as usize..][EXPIRES_AT..LENGTH_AT].fill(0);
        Err("an earlier line has the same key, with other values")
    }

    pub fn finish(self, titles: Vec<String>) -> KeyTable {
        let mut starts: Vec<_> = self.starts.into_iter().collect();
        starts.sort_unstable_by_key(|(hash, _)| *hash);
        let (count, mut records, mut bucket_starts) =
            (starts.len(), Vec::with_capacity(self.records.len()), Vec::new());
        for (hash, start) in starts {
            bucket_starts.resize(bucket_of(hash, count) + 1, records.len() as u32);
            records.extend_from_slice(record_at(&self.records, start));
        }
        bucket_starts.resize(bucket_of(u64::MAX, count) + 2, records.len() as u32);
        KeyTable { titles, records, bucket_starts, count }
    }
}

fn hash(fingerprint: &Fingerprint) -> u64 {
    u128::from_le_bytes(*fingerprint) as u64
}

/// A greater hash is never in an earlier bucket.
fn bucket_of(hash: u64, keys: usize) -> usize {
    ((u128::from(hash) * (keys / KEYS_PER_BUCKET + 1) as u128) >> 64) as usize
}

fn record_at(records: &[u8], start: u32) -> &[u8] {
    let rest = &records[start as usize..];
    &rest[..CELLS_AT + number_at(rest, LENGTH_AT) as usize]
}

fn number_at(record: &[u8], position: usize) -> u32 {
    record[position..].first_chunk().copied().map_or(0, u32::from_le_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_is_found_with_its_own_row_and_no_other_key_is() {
        assert!(KeyTable::default().find(b"0").is_none());
        for count in (0..20u32).chain([5_000]) {
            let (mut builder, name) = (Builder::with_capacity(0), |number: u32| "é".repeat(number as usize % 9));
            for number in 0..count {
                builder
                    .add(fingerprint_of(&number.to_le_bytes()), number, [&*name(number), "pro"].into_iter())
                    .unwrap();
            }
            let table = builder.finish(vec!["consumer".into(), "tier".into()]);
            for number in 0..2 * count + 1 {
                let found = table.find(&number.to_le_bytes());
                let row = found.map(|key| (key.expires, table.consumer(key).to_owned(), table.cell(key, "Tier")));
                assert_eq!(row, (number < count).then(|| (number, name(number), Some("pro"))));
            }
        }
    }
}
