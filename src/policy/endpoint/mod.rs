//! Tells an upstream's endpoints apart by the shape of their paths, and remembers facts about them in bounded memory.
//!
//! Nobody says which parts of a path are ids or names. So each request counts at several levels, from its route down to
//! its whole path, and a policy uses the most specific level of which it knows enough.

mod scope;

use std::collections::HashMap;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

pub use scope::Scope;

/// How many leading segments get a level of their own.
const PREFIXES: usize = 3;
/// Deeper segments are ignored.
const MOST_SEGMENTS: usize = 8;
const MOST_ENTRIES: usize = 1_024;
/// A longer segment is taken for an id or a token, and so never reaches a log.
const LONGEST_NAME: usize = 32;

/// Hashes of a request's route and method, of the first segments of its path, and of its whole path, in that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    levels: [u64; PREFIXES + 2],
    depth: u8,
}

impl Default for Endpoint {
    fn default() -> Self {
        Self { levels: [0; PREFIXES + 2], depth: 1 }
    }
}

impl Endpoint {
    /// `route` is a hash that differs between routes, and that clients cannot guess.
    pub fn new(route: u64, method: &str, path: &str) -> Self {
        let mut hash = mix(route, method);
        let mut endpoint = Self { levels: [hash; PREFIXES + 2], depth: 1 };
        for (index, segment) in segments(path).enumerate() {
            hash = mix(hash, segment);
            if index < PREFIXES {
                endpoint.push(hash);
            }
        }
        endpoint.push(mix(hash, "/"));
        endpoint
    }

    fn push(&mut self, level: u64) {
        self.levels[usize::from(self.depth)] = level;
        self.depth += 1;
    }

    pub fn levels(&self) -> &[u64] {
        &self.levels[..usize::from(self.depth)]
    }

    /// How many segments it takes to name a level. The route's level is named by the first.
    pub fn segments_at(&self, level: usize) -> usize {
        if level + 1 < self.levels().len() { level.max(1) } else { MOST_SEGMENTS }
    }

    /// The hash of the whole path.
    pub fn id(&self) -> u64 {
        self.levels[usize::from(self.depth) - 1]
    }
}

/// A path's segments, with `*` for those that look like ids.
fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').skip(1).take(MOST_SEGMENTS).map(|segment| if is_id(segment) { "*" } else { segment })
}

/// Names such as `v2` and `oauth2` hold a digit or two, but do not start with one.
fn is_id(segment: &str) -> bool {
    segment.len() > LONGEST_NAME
        || segment.starts_with(|first: char| first.is_ascii_digit())
        || segment.bytes().filter(u8::is_ascii_digit).count() > 2
}

pub fn mix(hash: u64, more: impl std::hash::Hash) -> u64 {
    FixedState::with_seed(hash).hash_one(more)
}

/// A map with hashes for keys. Its order is the same in every run.
pub type ByHash<T> = HashMap<u64, T, FixedState>;

/// Facts about the levels that are used most. When it is full, it forgets the least used half.
#[derive(Debug, Default)]
pub struct Table<T>(ByHash<(T, u32)>);

impl<T: Default> Table<T> {
    pub fn get(&self, level: u64) -> Option<&T> {
        self.0.get(&level).map(|(facts, _)| facts)
    }

    pub fn entry(&mut self, level: u64) -> &mut T {
        if self.0.len() >= MOST_ENTRIES {
            self.forget_half();
        }
        let (facts, uses) = self.0.entry(level).or_default();
        *uses = uses.saturating_add(1);
        facts
    }

    #[cold]
    fn forget_half(&mut self) {
        let mut uses: Vec<u32> = self.0.values().map(|(_, uses)| *uses).collect();
        let (_, &mut median, _) = uses.select_nth_unstable(MOST_ENTRIES / 2);
        self.0.retain(|_, (_, uses)| {
            let is_kept = *uses > median;
            // Age slowly, so that a flood of new paths does not wash out an endpoint that is seldom called.
            *uses -= *uses / 16;
            is_kept
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_do_not_make_an_endpoint_but_names_methods_and_routes_do() {
        let id = |route, method, path| Endpoint::new(route, method, path).id();
        let order = id(0, "GET", "/v2/orders/17");
        assert_eq!(order, id(0, "GET", "/v2/orders/f81d4fae-7dec-11d0-a765-00a0c91e6bf6"));
        for other in [
            id(0, "GET", "/v3/orders/17"),
            id(0, "GET", "/v2/orders"),
            id(0, "GET", "/v2/orders/17/lines"),
            id(0, "PUT", "/v2/orders/17"),
            id(1, "GET", "/v2/orders/17"),
        ] {
            assert_ne!(order, other);
        }
    }

    #[test]
    fn paths_with_the_same_start_share_their_first_levels() {
        let [shirt, shoes] = ["/products/shirt", "/products/shoes"].map(|path| Endpoint::new(0, "GET", path));
        assert_eq!(shirt.levels()[..2], shoes.levels()[..2]);
        assert_ne!(shirt.levels()[2], shoes.levels()[2]);
    }

    #[test]
    fn a_flood_of_paths_neither_grows_the_table_nor_evicts_an_endpoint_in_use() {
        let mut table = Table::<u32>::default();
        for _ in 0..3 {
            *table.entry(0) += 1;
        }
        for level in 1..1_000_000 {
            table.entry(level);
            assert!(table.0.len() <= MOST_ENTRIES);
        }
        assert_eq!(table.get(0), Some(&3));
    }
}
