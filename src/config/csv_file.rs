//! What the config's CSV files have in common.

use csv::StringRecord;
use sha2::{Digest, Sha256};

pub const SEPARATORS: [u8; 4] = [b'|', b'\t', b';', b','];

/// The first half of a secret's SHA-256.
pub type Fingerprint = [u8; 16];

pub fn fingerprint_of(secret: &[u8]) -> Fingerprint {
    Sha256::digest(secret).first_chunk().copied().unwrap_or_default()
}

/// `None` unless `cell` is a SHA-256 in hex.
pub fn fingerprint_in(cell: &str) -> Option<Fingerprint> {
    let mut digest = [0; 32];
    hex::decode_to_slice(cell.strip_prefix("sha256:").unwrap_or(cell), &mut digest).ok()?;
    digest.first_chunk().copied()
}

pub fn rows(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes())
}

pub fn number_of(row: &StringRecord) -> u64 {
    row.position().map_or(0, csv::Position::record)
}

/// The text from the start of `row` on. The csv crate's own position lags behind CRLF.
pub fn text_from<'a>(row: &StringRecord, text: &'a str) -> &'a str {
    let start = row.position().map_or(0, |position| position.byte() as usize);
    text.get(start..).unwrap_or_default().trim_start_matches(['\r', '\n'])
}

pub fn line_of(row: &StringRecord, text: &str) -> usize {
    let before = &text[..text.len() - text_from(row, text).len()];
    1 + before.replace("\r\n", "\n").matches(['\r', '\n']).count()
}

/// A column's title in lower case, without the spaces and dashes between its words.
pub fn plain_title(title: &str) -> String {
    title.trim().to_lowercase().replace(['-', '_', ' '], "")
}
