//! A CSV file that assigns tiers to values such as API keys. Only digests of the values are kept, and no message
//! quotes one.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use csv::StringRecord;
use parking_lot::Mutex;

use super::csv_file::{Fingerprint, SEPARATORS, fingerprint_in, fingerprint_of, line_of, number_of, plain_title, rows};
use super::files::{Stamp, text_of};
use super::syntax::Field;

const MAX_BYTES: u64 = 1 << 30;
/// The separator and the columns are worked out from this many rows.
const SAMPLE_ROWS: usize = 200;
const TIER_TITLES: [&str; 3] = ["tier", "plan", "level"];
const VALUE_TITLES: [&str; 5] = ["sha256", "hash", "key", "token", "value"];

pub struct TierFile {
    /// A tier past the end of `names` is one that has no rate of its own.
    tiers: foldhash::HashMap<Fingerprint, u32>,
    names: Vec<String>,
    unrated: BTreeSet<String>,
    stamp: Stamp,
}

impl TierFile {
    /// The position of the value's tier in `rates`.
    pub fn tier_of(&self, value: &[u8]) -> Option<usize> {
        self.tiers.get(&fingerprint_of(value)).map(|tier| *tier as usize).filter(|tier| *tier < self.names.len())
    }
}

pub(super) fn read(field: &Field, names: Vec<String>) -> Option<Arc<TierFile>> {
    // Parsing a million rows is slow, so a reload reuses a file that has not changed.
    static IN_USE: Mutex<Vec<Weak<TierFile>>> = Mutex::new(Vec::new());
    let path = field.file_path()?;
    let stamp = field.reader.files.borrow_mut().note(&path);
    let mut in_use = IN_USE.lock();
    in_use.retain(|file| file.strong_count() > 0);
    let file = match in_use.iter().filter_map(Weak::upgrade).find(|file| file.stamp == stamp && file.names == names) {
        Some(file) => file,
        None => {
            let parsed = parse(&text_of(&field.file_up_to(MAX_BYTES)?), names, stamp);
            let file =
                Arc::new(parsed.map_or_else(|why| field.error(format_args!("{}: {why}", path.display())), Some)?);
            in_use.push(Arc::downgrade(&file));
            file
        }
    };
    if file.tiers.is_empty() {
        field.warn("the file has no rows, so every caller gets the limit's own rate");
    }
    if !file.unrated.is_empty() {
        let names = file.unrated.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        field.warn(format_args!("these tiers are not in `rates`, so they get the limit's own rate: {names}"));
    }
    Some(file)
}

/// Titles, comments and empty rows have fewer than two cells with text in them.
fn is_table_row(row: &StringRecord) -> bool {
    row.iter().filter(|cell| !cell.trim().is_empty()).count() >= 2 && !row[0].starts_with("# ")
}

#[derive(Clone, Copy)]
struct Layout {
    separator: u8,
    first_row: u64,
    value: usize,
    tier: usize,
    /// The title says that the values are digests, so none is also taken literally.
    hashed: bool,
}

/// The layout under which most rows name a known tier; `None` for a file without rows.
fn layout(text: &str, tier_named: impl Fn(&str) -> Option<usize>) -> Result<Option<Layout>, String> {
    let samples = SEPARATORS.map(|separator| {
        let sample = rows(text, separator).into_records().map_while(Result::ok).take(SAMPLE_ROWS);
        (separator, sample.filter(is_table_row).collect::<Vec<_>>())
    });
    let known_in = |row: &StringRecord| (0..row.len()).rfind(|column| tier_named(row[*column].trim()).is_some());
    let score = |(_, sample): &&(u8, Vec<StringRecord>)| (sample.iter().filter_map(known_in).count(), sample.len());
    let Some((separator, sample)) = samples.iter().max_by_key(score).filter(|(_, sample)| !sample.is_empty()) else {
        let is_blank = |line: &str| line.starts_with('#') || line.trim_matches([',', ';', '|', '\t', ' ']).is_empty();
        return if text.lines().all(is_blank) { Ok(None) } else { Err("expected rows of `value,tier`".to_owned()) };
    };

    let titled = |row: &StringRecord, titles: &[&str]| {
        titles
            .iter()
            .find_map(|title| row.iter().position(|cell| plain_title(cell).trim_end_matches('s').ends_with(title)))
    };
    let above_data = sample.iter().take_while(|row| known_in(row).is_none());
    let header = above_data.take(10).find_map(|row| Some((row, titled(row, &TIER_TITLES)?)));
    let model =
        header.map(|(row, _)| row).or_else(|| sample.iter().find(|row| known_in(row).is_some())).unwrap_or(&sample[0]);
    let filled = || (0..model.len()).filter(|column| !model[*column].trim().is_empty());
    let tier = header.map(|(_, column)| column).or(known_in(model)).or(filled().nth(1)).unwrap_or(1);
    let value = match header.and_then(|(row, _)| titled(row, &VALUE_TITLES)) {
        Some(column) => column,
        None if filled().count() == 2 => filled().find(|column| *column != tier).unwrap_or(0),
        None => return Err("there are more than two columns; title the two that count `key` and `tier`".to_owned()),
    };
    let hashed = header.is_some_and(|(row, _)| titled(row, &VALUE_TITLES[..2]) == Some(value));
    let first_row = header.map_or(number_of(&sample[0]), |(row, _)| number_of(row) + 1);
    Ok(Some(Layout { separator: *separator, first_row, value, tier, hashed }))
}

fn parse(text: &str, names: Vec<String>, stamp: Stamp) -> Result<TierFile, String> {
    let tier_named = |cell: &str| names.iter().position(|name| name.eq_ignore_ascii_case(cell));
    let (mut tiers, mut unrated) = (foldhash::HashMap::default(), BTreeSet::new());
    if let Some(layout) = layout(text, tier_named)? {
        let (mut reader, mut row) = (rows(text, layout.separator), StringRecord::new());
        while reader.read_record(&mut row).map_err(|why| why.to_string())? {
            let line = || line_of(&row, text);
            if number_of(&row) < layout.first_row || !is_table_row(&row) {
                continue;
            }
            let cell = |column| row.get(column).unwrap_or_default().trim();
            let (value, tier_name) = (cell(layout.value), cell(layout.tier));
            if value.contains(['\n', char::REPLACEMENT_CHARACTER]) || tier_name.contains('\n') {
                return Err(format!("line {}: a quote is not closed, or the text is not UTF-8", line()));
            }
            let tier = tier_named(tier_name).unwrap_or_else(|| {
                // Longer text may be a key in the wrong column.
                if unrated.len() < 10 && !tier_name.is_empty() {
                    unrated.insert(if tier_name.len() <= 12 { tier_name.to_lowercase() } else { "…".to_owned() });
                }
                names.len()
            });
            for key in fingerprints(value, layout.hashed).into_iter().flatten().filter(|_| !value.is_empty()) {
                if tiers.insert(key, tier as u32).is_some_and(|earlier| earlier as usize != tier) {
                    return Err(format!("line {}: an earlier line gives the same value another tier", line()));
                }
            }
        }
    }
    Ok(TierFile { tiers, names, unrated, stamp })
}

/// 64 hex digits may be a key or a key's digest; unless the file says which, both readings hold.
fn fingerprints(value: &str, hashed: bool) -> [Option<Fingerprint>; 2] {
    let as_digest = fingerprint_in(value);
    let is_literal = as_digest.is_none() || (!value.starts_with("sha256:") && !hashed);
    [as_digest, is_literal.then(|| fingerprint_of(value.as_bytes()))]
}
