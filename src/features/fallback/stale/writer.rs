//! A copy whose body is still arriving.

use std::sync::Arc;

use bytes::Bytes;

use super::{Copy, Item, Keys, Sharing, StaleCache};
use crate::base::system::budget::Purpose;
use crate::http::body::{self, Ending, Watcher};

pub struct CopyWriter {
    pub(super) store: Arc<StaleCache>,
    /// The request's keys, now that the response's `Vary` is known.
    pub(super) keys: Keys,
    pub(super) key: u128,
    /// `None` once it has grown too large, or memory is short.
    pub(super) copy: Option<Copy>,
}

impl CopyWriter {
    /// False if there will be no copy.
    pub fn append(&mut self, data: &[u8]) -> bool {
        let most = self.store.config.max_entry_size;
        self.copy.take_if(|copy| {
            (copy.body_length() + data.len()) as u64 > most || !body::append(Purpose::SpareCopy, &mut copy.bytes, data)
        });
        self.copy.is_some()
    }

    pub fn sharing(&self) -> Sharing {
        match &self.copy {
            Some(copy) if copy.terms.is_public => Sharing::Everyone,
            Some(_) => Sharing::SameCaller,
            None => Sharing::Nobody,
        }
    }

    pub fn note_sharing(&self, sharing: Sharing) {
        self.store.note_sharing(self.keys, sharing);
    }

    /// Call this when the whole body has been appended.
    pub fn finish(mut self) {
        let Some(mut copy) = self.copy.take() else { return self.give_up() };
        copy.bytes.shrink_to_fit();
        self.store.items.insert(self.key, Item::Copy(Arc::new(copy)));
    }

    /// Drops the older copy, which this response has outdated.
    pub fn give_up(self) {
        self.store.items.remove(&self.key);
    }
}

impl Watcher for CopyWriter {
    fn data(&mut self, data: &Bytes) {
        self.append(data);
    }

    fn end(self: Box<Self>, ending: Ending) {
        if ending == Ending::Complete(None) || self.copy.is_none() {
            self.finish();
        }
    }
}
