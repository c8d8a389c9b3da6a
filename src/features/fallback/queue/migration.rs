//! Migrates format 1 to format 2, which puts records and requests in frames and stores marks for waiting requests. It
//! works in small batches, so it needs no space for a second copy and can resume after a crash.

use anyhow::{Context, Result, ensure};
use redb::ReadableTable;

use super::record::Record;
use super::tables::Tables;

/// A release that changes what is stored must raise this and add a migration.
pub const FORMAT: u64 = 2;
const BYTES_PER_COMMIT: u64 = 256 << 10;
/// The first request that is still in format 1.
const CURSOR: &str = "migrated_to";

/// Migrates one batch. Returns whether more remain.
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
        let payload = tables.payloads.get(number)?.map(|payload| payload.value().to_vec());
        if let Some(payload) = payload {
            tables.put_payload(number, &payload)?;
        }
        tables.put_record(number, &record)?;
        cursor = number + 1;
    }
    tables.meta.insert(CURSOR, cursor)?;
    Ok(true)
}
