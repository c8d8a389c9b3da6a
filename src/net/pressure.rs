//! The gateway guards itself: as it nears the end of its memory, its open files or a worker's time, it sheds low
//! requests first and critical ones last.

use std::cell::Cell;
use std::sync::LazyLock;

use crate::base::system::FILE_LIMIT;
use crate::base::system::budget;
use crate::config::concurrency::PRIORITIES;
use crate::net::socket;
use crate::policy::concurrency::Priority;
use crate::policy::{MILLISECOND, Micros};
use crate::telemetry::metrics::METRICS;
use crate::telemetry::shedding::Shedding;

// Each by priority, from critical to low.
const FILE_SHARES: [f64; 3] = [1.0, 0.95, 0.88];
/// A worker that is merely busy is not late. One that is, this often in a row, has more work than time.
const LATENESS: [Micros; 3] = [Micros::MAX, 500 * MILLISECOND, 100 * MILLISECOND];
const LATE_TICKS: usize = 4;
/// Work that no client waits for stops at this lateness, and at this share of the files.
const SPARE_LATENESS: Micros = 10 * MILLISECOND;
const SPARE_FILE_SHARE: f64 = 0.5;
/// Work that can be left out stops sooner, and at a smaller lateness, than any request is shed.
const SHORT_OF_CPU: Micros = 50 * MILLISECOND;
/// Leaving that work out ends the lateness, so it stays out for this many ticks more.
const RECOVERY_TICKS: u8 = 20;

/// For listeners, logs, stores, the queue and the admin port.
const RESERVED_FILES: usize = 96;

thread_local! {
    /// How many priorities, counted from the lowest, are shed.
    static BY_LATENESS: Cell<u8> = const { Cell::new(0) };
    static TICKS_TO_RECOVER: Cell<u8> = const { Cell::new(0) };
    static RECENT_LATENESS: Cell<[Micros; LATE_TICKS]> = const { Cell::new([0; LATE_TICKS]) };
}

pub static SHEDDING: LazyLock<Shedding> = LazyLock::new(|| {
    let counts = PRIORITIES.map(|(priority, _)| METRICS.shed.with_label_values(&["gateway", "", priority]));
    Shedding::new("the gateway itself".to_owned(), counts)
});

/// How late this worker's timer rang.
pub fn note_lateness(lateness: Micros) {
    let mut recent = RECENT_LATENESS.get();
    recent.rotate_right(1);
    recent[0] = lateness;
    RECENT_LATENESS.set(recent);
    BY_LATENESS.set(LATENESS.iter().filter(|most| recent.iter().all(|late| late >= most)).count() as u8);
    let is_short = recent[..LATE_TICKS - 1].iter().all(|late| *late >= SHORT_OF_CPU);
    TICKS_TO_RECOVER.set(if is_short { RECOVERY_TICKS } else { TICKS_TO_RECOVER.get().saturating_sub(1) });
}

/// Whether this worker should leave out the work that requests can do without, such as compression.
pub fn is_short_of_cpu() -> bool {
    TICKS_TO_RECOVER.get() > 0
}

pub fn sheds(priority: Priority) -> bool {
    priority as u8 + BY_LATENESS.get() >= Priority::ALL.len() as u8 || !budget::has_room(priority.into(), 0)
}

/// Whether there is room for work that no client waits for, such as a mirror's copy. It ends before any request is shed.
pub fn has_spare_capacity() -> bool {
    RECENT_LATENESS.get().iter().any(|late| *late < SPARE_LATENESS)
        && has_spare_files()
        && budget::has_room(budget::Purpose::SpareCopy, 0)
}

pub fn has_spare_files() -> bool {
    (socket::open_count() as f64) < *FILE_LIMIT as f64 * SPARE_FILE_SHARE
}

/// Whether a request of this priority must do without a new socket.
pub fn lacks_files(priority: Priority) -> bool {
    let usable = *FILE_LIMIT - RESERVED_FILES.min(*FILE_LIMIT / 4);
    socket::open_count() as f64 >= usable as f64 * FILE_SHARES[priority as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lasting_lateness_sheds_from_the_lowest_priority_up() {
        let shed = || Priority::ALL.map(sheds);
        for (lateness, expected) in [(900, 0), (900, 0), (150, 0), (900, 1), (900, 1), (900, 1), (900, 2), (5, 0)] {
            note_lateness(lateness * MILLISECOND);
            assert_eq!(shed(), [false, expected == 2, expected >= 1]);
        }
    }
}
