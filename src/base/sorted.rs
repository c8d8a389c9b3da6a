//! Compares sequences that are sorted by name, in one pass and with no look-ups.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::iter::Peekable;
use std::sync::Arc;

/// Finds entries in a sequence that is sorted by name. Ask for the names in that order too.
pub struct Cursor<I: Iterator>(Peekable<I>);

impl<N: AsRef<str>, V, I: Iterator<Item = (N, V)>> Cursor<I> {
    pub fn new(entries: impl IntoIterator<IntoIter = I>) -> Self {
        Self(entries.into_iter().peekable())
    }

    pub fn find(&mut self, name: &str) -> Option<V> {
        loop {
            match self.0.peek()?.0.as_ref().cmp(name) {
                Ordering::Less => _ = self.0.next(),
                Ordering::Equal => return self.0.next().map(|(_, value)| value),
                Ordering::Greater => return None,
            }
        }
    }
}

/// The names that only one of the maps has, or whose values are not the same object in both.
pub fn differences<'a, T>(old: &'a BTreeMap<String, Arc<T>>, new: &'a BTreeMap<String, Arc<T>>) -> Vec<&'a str> {
    let (mut old, mut names) = (old.iter().peekable(), Vec::new());
    for (name, value) in new {
        while let Some((removed, _)) = old.next_if(|(other, _)| *other < name) {
            names.push(removed.as_str());
        }
        let before = old.next_if(|(other, _)| *other == name);
        if before.is_none_or(|(_, before)| !Arc::ptr_eq(before, value)) {
            names.push(name);
        }
    }
    names.extend(old.map(|(removed, _)| removed.as_str()));
    names
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn one_pass_finds_what_look_ups_find() {
        let (mut random, values) = (fastrand::Rng::with_seed(1), [Arc::new(0), Arc::new(0)]);
        for _ in 0..500 {
            let [old, new]: [BTreeMap<String, Arc<u8>>; 2] = std::array::from_fn(|_| {
                let size = random.usize(..12);
                (0..size).map(|_| (random.u8(..15).to_string(), values[random.usize(..2)].clone())).collect()
            });
            let differs = |name: &&String| old.get(*name).map(Arc::as_ptr) != new.get(*name).map(Arc::as_ptr);
            let expected: BTreeSet<_> = old.keys().chain(new.keys()).filter(differs).collect();
            assert_eq!(differences(&old, &new), Vec::from_iter(expected));

            let mut cursor = Cursor::new(&old);
            for name in new.keys() {
                assert_eq!(cursor.find(name).map(Arc::as_ptr), old.get(name).map(Arc::as_ptr));
            }
        }
    }
}
