//! Distinguishes a damaged database, which needs a rebuild, from a disk that is full or failing.

use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;
use redb::{DatabaseError, StorageError, TableError};

#[derive(Debug)]
pub struct Damage(pub String);

impl std::fmt::Display for Damage {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Damage {}

pub fn is_damage(error: &anyhow::Error) -> bool {
    let storage = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(DatabaseError::Storage(storage)), _) | (_, Some(TableError::Storage(storage))) => Some(storage),
        (Some(DatabaseError::UpgradeRequired(_)), _) => return true,
        _ => error.downcast_ref(),
    };
    match storage {
        Some(StorageError::Corrupted(_)) => true,
        Some(StorageError::Io(error)) => matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof),
        _ => error.is::<Damage>(),
    }
}

/// redb trusts the pages that it reads, and may panic on one that was damaged after it was opened.
pub fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Damage("a page makes no sense".to_owned()).into()))
}
