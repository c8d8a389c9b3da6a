//! Divides up the free disk space. A reserve is kept so that deliveries can always be recorded. New requests cannot use
//! it, and stored results use at most half of the space above it.

use anyhow::Result;
use redb::ReadableTable;
use serde_json::value::{RawValue, to_raw_value};

use super::database::Disk;
use super::tables::{self, Tables};
use super::{Queue, Receipt};
use crate::base::clock;
use crate::policy::{DAY, Micros};

const RESULTS_KEPT_FOR: Micros = DAY;
const RESERVE_BYTES: u64 = 4 << 20;
/// The largest body that is queued.
const LARGEST_LETTER_BYTES: u64 = 1 << 20;

/// Whether this many more bytes fit without using the reserve. redb may round a value's size up to twice as much.
fn fits(bytes: u64, tables: &Tables, disk: &Disk) -> bool {
    disk.free_bytes() >= RESERVE_BYTES + 2 * (tables.bytes_written + bytes)
}

pub fn fits_payload(length: usize, tables: &Tables, disk: &Disk) -> bool {
    fits(length as u64, tables, disk)
}

/// The result as it is stored: whole if there is room, and otherwise its status alone.
pub fn fit_result(receipt: Receipt, tables: &mut Tables, disk: &Disk) -> Result<Box<RawValue>> {
    let whole = to_raw_value(&receipt)?;
    if fits(whole.get().len() as u64 + tables.result_bytes()? / 2, tables, disk) {
        return Ok(whole);
    }
    Ok(to_raw_value(&Receipt { status: receipt.status, content_type: None, location: None, body: None })?)
}

impl Queue {
    /// Deletes a batch of old results. Returns whether more remain.
    pub async fn tidy(&self) -> bool {
        const AT_ONCE: usize = 500;
        let tidying = self.database.change(|tables, disk| {
            let last = tables.setting("last", 0)?;
            let is_empty = |numbers| tables.payloads.range(numbers).is_ok_and(|mut payloads| payloads.next().is_none());
            disk.keys.delete_spent(|numbers| numbers.end <= last && is_empty(numbers));
            let old = tables.done.extract_if(..(clock::now() - RESULTS_KEPT_FOR, 0), |_, _| true)?.take(AT_ONCE);
            let old: Vec<u64> = old.map(|entry| entry.map(|(key, _)| key.value().1)).collect::<Result<_, _>>()?;
            for &number in &old {
                let record = tables::listed_record(&tables.records, number)?;
                tables.take_record(number, &record)?;
            }
            Ok(old.len() == AT_ONCE)
        });
        tidying.await == Some(true)
    }

    /// Whether the disk is so full that some requests would be refused.
    pub fn is_short_of_room(&self) -> bool {
        self.database.disk.free_bytes() < RESERVE_BYTES + 2 * LARGEST_LETTER_BYTES
    }

    /// Shrinks the database's file, which otherwise keeps the space that delivered requests used.
    pub async fn compact(&self) {
        self.database.compact().await;
    }
}
