//! Copies a table's counters out while requests go on, and puts them back in.
//!
//! A copy of a shard is made in small slices, so it is not from one instant. The shard also notes which keys change.
//! Copying those afterwards brings the copy up to date, because a later block replaces what an earlier one said of a key.

use std::io;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::block::{Block, Counters};
use super::remote::RemoteTable;
use super::shard::Shard;
use super::{Locked, Table, ledger};
use crate::base::clock;
use crate::net::rpc;

/// A shard's lock is held for at most this many keys at a time.
pub(super) const KEYS_PER_BLOCK: usize = 256;
/// If more of a shard's keys change than this, they are not listed, and the whole shard is copied.
const MAX_CHANGED_KEYS: usize = 50_000;

pub type Sink<'a> = &'a mut dyn FnMut(Block) -> io::Result<()>;

/// The keys of one shard that have changed since they were last copied.
#[derive(Default)]
pub(super) struct Changes {
    keys: foldhash::HashSet<u64>,
    is_incomplete: bool,
}

impl Changes {
    pub fn note(&mut self, key: u64) {
        if self.keys.len() < MAX_CHANGED_KEYS {
            self.keys.insert(key);
        } else {
            self.is_incomplete = true;
        }
    }

    /// A copy of the whole shard would not show that the key is gone, so it is always listed.
    pub fn note_removal(&mut self, key: u64) {
        self.keys.insert(key);
    }
}

/// A table, and the ID under which another process can find it. Only one thread at a time may copy a table.
#[derive(Clone)]
pub struct NamedTable {
    pub id: u64,
    pub table: Arc<Table>,
}

impl NamedTable {
    pub fn shards(&self) -> usize {
        self.table.shards.len()
    }

    /// Copies all of a shard. From here on the shard notes its changes, until [`Self::stop_copying`].
    pub fn copy_shard(&self, index: usize, sink: Sink) -> io::Result<()> {
        let mut shard = self.table.shards[index].0.lock();
        let changes = shard.changes.get_or_insert_default();
        changes.is_incomplete = true;
        self.copy_changes_of(index, &mut shard, false, sink)
    }

    pub fn copy_changes(&self, sink: Sink) -> io::Result<()> {
        for (index, Locked(shard)) in self.table.shards.iter().enumerate() {
            self.copy_changes_of(index, &mut shard.lock(), false, sink)?;
        }
        Ok(())
    }

    /// Copies each shard's last changes, and has the process behind `successor` decide for that shard from then on.
    pub fn hand_over(&self, successor: &Arc<rpc::Client>, sink: Sink) -> io::Result<()> {
        for (index, Locked(shard)) in self.table.shards.iter().enumerate() {
            let mut shard = shard.lock();
            self.copy_changes_of(index, &mut shard, false, sink)?;
            self.copy_changes_of(index, &mut shard, true, sink)?;
            shard.successor = Some(RemoteTable { client: successor.clone(), id: self.id });
        }
        Ok(())
    }

    /// This also undoes [`Self::hand_over`].
    pub fn stop_copying(&self) {
        for Locked(shard) in &self.table.shards {
            let mut shard = shard.lock();
            (shard.changes, shard.successor) = (None, None);
        }
    }

    /// Unless `keeps_lock` is set, requests can use the shard while `sink` runs.
    fn copy_changes_of(
        &self,
        index: usize,
        shard: &mut MutexGuard<Shard>,
        keeps_lock: bool,
        sink: Sink,
    ) -> io::Result<()> {
        let Some(Changes { keys, is_incomplete }) = shard.changes.as_mut().map(std::mem::take) else { return Ok(()) };
        let mut emit = |shard: &mut MutexGuard<Shard>, counters: Counters| {
            let (shard_keys, is_empty) = (shard.len(), counters.usages.is_empty());
            let write = || if is_empty { Ok(()) } else { sink(Block::new(self.id, index, shard_keys, counters)) };
            if keeps_lock { write() } else { MutexGuard::unlocked(shard, write) }
        };
        let mut keys = keys.into_iter().peekable();
        while keys.peek().is_some() {
            let counters = shard.copy_keys(keys.by_ref().take(KEYS_PER_BLOCK), clock::now());
            emit(shard, counters)?;
        }
        if is_incomplete {
            shard.start_copy();
            while let Some(counters) = shard.copy_slice(clock::now()) {
                emit(shard, counters)?;
            }
        }
        Ok(())
    }
}

impl Table {
    /// Sets the counters to what the block says, less what has drained since then.
    pub fn restore(&self, block: Block) {
        let (index, shard_keys) = (block.shard as usize, block.shard_keys as usize);
        let Some(Locked(shard)) = self.shards.get(index) else { return };
        let now = clock::now();
        let Some(Counters { rule, at, usages }) = block.open(now) else { return };
        let old_ledger = ledger::empty(&rule, self.allowance.clone());
        let mut shard = shard.lock();
        shard.reserve(shard_keys);
        for (key, usage) in usages {
            shard.restore(key, old_ledger.age(usage, at, now), now);
        }
    }
}
