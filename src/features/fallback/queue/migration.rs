//! Format 1 → 2: records and letters get frames, and waiting requests their marks. It goes a little at a time, so
//! that it needs no room for a second copy and takes up where a crash left it.

use anyhow::{Context, Result, ensure};
use redb::ReadableTable;

use super::record::Record;
use super::tables::Tables;

/// A release that changes what is stored moves this on, and migrates.
pub const FORMAT: u64 = 2;
const BYTES_PER_COMMIT: u64 = 256 << 10;
/// The first request that is still in format 1.
const CURSOR: &str = "migrated_to";

/// Says whether there is more to do.
pub fn step(tables: &mut Tables) -> Result<bool> {
    let format = tables.setting("format", FORMAT)?;
    ensure!(format <= FORMAT, "it is in format {format}, which a later release wrote");
    if format < FORMAT {
        tables.meta.insert("format", FORMAT)?;
        tables.meta.insert(CURSOR, 0)?;
    }
    let Some(mut cursor) = tables.meta.get(CURSOR)?.map(|cursor| cursor.value()) else { return Ok(false) };
    while tables.bytes_written < BYTES_PER_COMMIT {
        let next = tables.records.range(cursor..)?.next().transpose()?;
        let Some((number, json)) = next.map(|(number, json)| (number.value(), json.value().to_vec())) else {
            tables.meta.remove(CURSOR)?;
            return Ok(false);
        };
        let record: Record = serde_json::from_slice(&json).with_context(|| format!("request {number} is damaged"))?;
        let letter = tables.letters.get(number)?.map(|letter| letter.value().to_vec());
        if let Some(letter) = letter {
            tables.put_letter(number, &letter)?;
        }
        tables.put_record(number, &record)?;
        cursor = number + 1;
    }
    tables.meta.insert(CURSOR, cursor)?;
    Ok(true)
}
