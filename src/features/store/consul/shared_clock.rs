//! A clock that the gateways on one Consul store share. Consul offers none: its `Date` header comes from whichever
//! agent answers. So one gateway, the keeper, writes its time to a key twice a second, and the others follow it. If the
//! keeper stops, another gateway takes over.

use serde::{Deserialize, Serialize};

use crate::policy::{MILLISECOND, Micros, SECOND};

/// Clocks that are this close count as agreeing.
pub const TOLERANCE: Micros = 2 * SECOND;
/// How long a write of the time may take to reach Consul.
const WRITE_TIME: Micros = 250 * MILLISECOND;
/// A keeper that has not written for this long is considered gone. Until a gateway knows the time, its requests wait.
const SILENCE: Micros = 5 * SECOND;
const SILENCE_AT_START: Micros = 1_500 * MILLISECOND;

/// The stored format.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub keeper: String,
    pub time: Micros,
}

#[derive(Default)]
pub struct SharedClock {
    /// How far the keeper's clock is ahead of this gateway's; `None` until that is known.
    offset: Option<i64>,
    last: Option<Sighting>,
}

/// A stamp that was read, with times on this gateway's clock.
struct Sighting {
    stamp: Stamp,
    first_seen: Micros,
    last_asked: Micros,
}

impl SharedClock {
    pub fn is_set(&self) -> bool {
        self.offset.is_some()
    }

    pub fn time_at(&self, own_time: Micros) -> Micros {
        own_time.saturating_add_signed(self.offset.unwrap_or(0))
    }

    /// This gateway has written `stamp` at `own_time`.
    pub fn become_keeper(&mut self, stamp: &Stamp, own_time: Micros) {
        *self = Self { offset: Some(stamp.time.wrapping_sub(own_time).cast_signed()), last: None };
    }

    /// Records another gateway's stamp, which was read between `asked` and `now`. Returns false if its keeper is gone.
    pub fn follow(&mut self, stamp: Stamp, asked: Micros, now: Micros) -> bool {
        let ahead_of = |own_time: Micros| stamp.time.wrapping_sub(own_time).cast_signed();
        match &mut self.last {
            Some(last) if last.stamp == stamp => {
                last.last_asked = last.last_asked.max(asked);
                return asked < last.first_seen + if self.offset.is_some() { SILENCE } else { SILENCE_AT_START };
            }
            // The stamp was written since the previous read. Change the offset as little as possible to agree with
            // that.
            Some(last) => {
                let latest_offset = ahead_of(last.last_asked.saturating_sub(WRITE_TIME));
                self.offset = Some(self.offset.unwrap_or(0).min(latest_offset).max(ahead_of(now)));
            }
            // The age of the first stamp is unknown. If it is close to our own time, there is no need to wait for a
            // second one.
            None if stamp.time.abs_diff(now) < TOLERANCE => self.offset = Some(0),
            None => {}
        }
        self.last = Some(Sighting { stamp, first_seen: now, last_asked: asked });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::HOUR;

    fn stamp(time: Micros) -> Stamp {
        Stamp { keeper: "other".to_owned(), time }
    }

    #[test]
    fn a_clock_that_is_ahead_or_behind_follows_a_keeper_that_writes() {
        for own_time in [HOUR, 9 * HOUR] {
            let mut clock = SharedClock::default();
            assert!(clock.follow(stamp(5 * HOUR), own_time, own_time) && !clock.is_set());
            let later = own_time + SECOND / 2;
            assert!(clock.follow(stamp(5 * HOUR + SECOND / 2), later, later));
            assert!(clock.time_at(later).abs_diff(5 * HOUR + SECOND / 2) < SECOND);
        }
    }

    #[test]
    fn a_stamp_that_never_changes_is_not_believed() {
        let mut clock = SharedClock::default();
        let is_kept = [0, SECOND, 2 * SECOND].map(|now| clock.follow(stamp(HOUR), now, now));
        assert_eq!((is_kept, clock.is_set()), ([true, true, false], false));
    }
}
