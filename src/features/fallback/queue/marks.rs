//! Decides which writes must stay in order. A queued write stores marks, which are hashes of its resource. A later
//! write waits while a mark that it conflicts with is stored. The hashes are part of the stored format.
//!
//! A resource is a path. The host, query and caller are ignored, because ordering too many writes is harmless. Two
//! POSTs both add to a resource and need no order. A DELETE also covers the paths below its own.

use std::hash::Hasher;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use siphasher::sip::SipHasher13;
use smallvec::SmallVec;

use crate::http::routing::{path, text};

/// A DELETE of a path with more segments than this does not cover the paths below it.
const MAX_PARENTS: usize = 8;
const COUNTERS: usize = 1 << 16;

#[derive(Clone, Default)]
pub struct Marks {
    pub left: SmallVec<[u64; 8]>,
    pub awaited: SmallVec<[u64; 8]>,
}

/// Whether the path is the one that the client sent to a route, or the one that is sent to an upstream.
#[derive(Clone, Copy)]
pub enum Scope {
    Route = 1,
    Upstream = 2,
}

#[derive(Clone, Copy)]
enum Use {
    Post = 1,
    Change = 2,
    Delete = 3,
    WriteBelow = 4,
}

impl Marks {
    pub fn add(&mut self, scope: Scope, name: &str, method: &str, sent_path: &str) {
        let mark = |mut resource: SipHasher13, usage: Use| {
            resource.write_u8(usage as u8);
            resource.finish()
        };
        let mut resource = SipHasher13::new();
        resource.write_u8(scope as u8);
        resource.write(name.as_bytes());
        let plain = text::plain(sent_path);
        for (depth, segment) in path::segments(&String::from_utf8_lossy(&plain)).enumerate() {
            if (1..=MAX_PARENTS).contains(&depth) {
                self.left.push(mark(resource, Use::WriteBelow));
                self.awaited.push(mark(resource, Use::Delete));
            }
            resource.write_u8(b'/');
            resource.write(&path::canonical(segment));
        }
        self.awaited.push(mark(resource, Use::Change));
        if method == "POST" {
            return self.left.push(mark(resource, Use::Post));
        }
        self.left.push(mark(resource, Use::Change));
        self.awaited.push(mark(resource, Use::Post));
        if method == "DELETE" {
            self.left.push(mark(resource, Use::Delete));
            self.awaited.push(mark(resource, Use::WriteBelow));
        }
    }
}

/// Counts the stored marks by their low bits, so that most live writes need not read the database.
pub(super) struct Filter {
    counters: Box<[AtomicU32]>,
    total: AtomicU64,
}

impl Filter {
    pub fn new() -> Self {
        Self { counters: std::iter::repeat_with(AtomicU32::default).take(COUNTERS).collect(), total: 0.into() }
    }

    pub fn is_empty(&self) -> bool {
        self.total.load(SeqCst) == 0
    }

    pub fn may_hold(&self, mark: u64) -> bool {
        self.counter(mark).load(SeqCst) > 0
    }

    pub fn add(&self, mark: u64) {
        self.counter(mark).fetch_add(1, SeqCst);
        self.total.fetch_add(1, SeqCst);
    }

    pub fn remove(&self, mark: u64) {
        self.counter(mark).fetch_sub(1, SeqCst);
        self.total.fetch_sub(1, SeqCst);
    }

    pub fn copy_from(&self, other: &Self) {
        for (own, other) in self.counters.iter().zip(&other.counters) {
            own.store(other.load(SeqCst), SeqCst);
        }
        self.total.store(other.total.load(SeqCst), SeqCst);
    }

    fn counter(&self, mark: u64) -> &AtomicU32 {
        &self.counters[mark as usize % COUNTERS]
    }
}
