//! Buffers that a thread's sockets borrow, so that a quiet socket holds none.

use crate::base::free_list::{self, FreeList};

pub const LEAST_CAPACITY: usize = 4096;
/// A larger buffer is not worth its memory as a spare.
const MOST_CAPACITY: usize = 32 << 10;

thread_local!(static BUFFERS: FreeList<Vec<u8>, 256> = const { FreeList::none() });

pub fn take() -> Vec<u8> {
    free_list::take(&BUFFERS).unwrap_or_else(|| Vec::with_capacity(LEAST_CAPACITY))
}

/// Leaves `buffer` empty and without room.
pub fn give_back(buffer: &mut Vec<u8>) {
    let mut buffer = std::mem::take(buffer);
    if (1..=MOST_CAPACITY).contains(&buffer.capacity()) {
        buffer.clear();
        free_list::keep(&BUFFERS, buffer);
    }
}
