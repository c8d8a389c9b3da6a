//! The memory budget. Whatever is about to hold buffers asks here first.
//!
//! The process's use is measured, so nothing is missed, and two things cover the time between measurements. Bytes
//! that are filled at once are [`charge`]d, and enough of them bring the next measurement forward. Bytes that will be
//! filled soon are [`reserve`]d, until they are given back or a measurement has had time to see them.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::MEMORY_LIMIT;
use super::meter::Meter;
use crate::base::clock;
use crate::policy::concurrency::Priority;
use crate::policy::{MILLISECOND, Micros};

/// A reservation lasts for the period in which it is made, and the next.
const PERIOD: Micros = 500 * MILLISECOND;
/// Threads that tick together share a measurement.
const FRESH: Micros = 50 * MILLISECOND;
/// What the kernel holds for a transfer that has stalled: one socket's receive buffer and the other's unsent bytes.
const SOCKET_BUFFERS: usize = 256 << 10;

/// What memory is wanted for, with the percentage of the limit up to which it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// Larger buffers than a transfer needs.
    Speed = 50,
    /// A copy that can be done without.
    SpareCopy = 75,
    LowRequest = 85,
    NormalRequest = 92,
    /// The rest of an upload or answer that has begun, or a fallback for a request that is shed.
    Finishing = 95,
    CriticalRequest = 97,
    /// Any read from a socket.
    Reading = 99,
}

impl From<Priority> for Purpose {
    fn from(priority: Priority) -> Self {
        match priority {
            Priority::Low => Self::LowRequest,
            Priority::Normal => Self::NormalRequest,
            Priority::Critical => Self::CriticalRequest,
        }
    }
}

impl Purpose {
    pub fn to_finish(priority: Priority) -> Self {
        Self::from(priority).max(Self::Finishing)
    }
}

struct Budget {
    percent: u64,
    /// Threads report in steps of this size, so that a plain request writes nothing that they share.
    step: u64,
    counts_sockets: bool,
    measured: AtomicU64,
    /// Since the last measurement.
    charged: AtomicU64,
    /// The use before the reservations that still last. Adding them to the latest would count their bytes twice.
    baseline: AtomicU64,
    reserved: AtomicU64,
    history: Mutex<History>,
}

struct History {
    meter: Meter,
    measured_at: Micros,
    period: u64,
    /// The lowest measurements of this period and of the one before.
    lowest: [u64; 2],
}

/// One thread's reservations.
struct Account {
    period: u64,
    /// From this period and from the one before.
    held: [u64; 2],
    reported: u64,
}

static BUDGET: LazyLock<Budget> = LazyLock::new(|| {
    let meter = Meter::open();
    let used = meter.read().unwrap_or(0);
    Budget {
        percent: *MEMORY_LIMIT / 100,
        step: (*MEMORY_LIMIT / 2048).clamp(32 << 10, 1 << 20),
        counts_sockets: meter.counts_sockets(),
        measured: used.into(),
        charged: 0.into(),
        baseline: used.into(),
        reserved: 0.into(),
        history: Mutex::new(History { meter, measured_at: 0, period: 0, lowest: [used; 2] }),
    }
});

thread_local! {
    static ACCOUNT: RefCell<Account> = const { RefCell::new(Account { period: 0, held: [0; 2], reported: 0 }) };
    static UNREPORTED_CHARGES: Cell<u64> = const { Cell::new(0) };
}

/// Given back on drop, by the thread that made it.
pub struct Reservation {
    bytes: u64,
    period: u64,
    thread_bound: PhantomData<*const ()>,
}

pub fn has_room(purpose: Purpose, bytes: usize) -> bool {
    let budget = &*BUDGET;
    let promised = budget.baseline.load(Relaxed) + budget.reserved.load(Relaxed);
    budget.in_use().max(promised) + bytes as u64 <= budget.ceiling(purpose)
}

/// Goes by what is really in use. Work that is under way is not cut off for what has only been promised to others.
pub fn is_used_up(purpose: Purpose) -> bool {
    let budget = &*BUDGET;
    budget.in_use() > budget.ceiling(purpose)
}

pub fn reserve(purpose: Purpose, bytes: usize) -> Option<Reservation> {
    if !has_room(purpose, bytes) {
        return None;
    }
    ACCOUNT.with_borrow_mut(|account| {
        let reservation = account.hold(bytes as u64);
        if account.total() > account.reported {
            account.report(BUDGET.step);
        }
        Some(reservation)
    })
}

/// For a body that is passed on in pieces, with `bytes` of buffers in the process.
pub fn reserve_transfer(purpose: Purpose, bytes: usize) -> Option<Reservation> {
    reserve(purpose, bytes + if BUDGET.counts_sockets { SOCKET_BUFFERS } else { 0 })
}

pub fn charge(bytes: usize) {
    let (budget, unreported) = (&*BUDGET, UNREPORTED_CHARGES.get() + bytes as u64);
    if unreported < budget.step {
        return UNREPORTED_CHARGES.set(unreported);
    }
    UNREPORTED_CHARGES.set(0);
    let charged = budget.charged.fetch_add(unreported, Relaxed) + unreported;
    if charged >= MEMORY_LIMIT.saturating_sub(budget.measured.load(Relaxed)) / 16 {
        budget.measure(0);
    }
}

/// Charges `bytes` if there is room for them.
pub fn try_charge(purpose: Purpose, bytes: usize) -> bool {
    let fits = has_room(purpose, bytes);
    if fits {
        charge(bytes);
    }
    fits
}

/// Every thread that reserves calls this regularly.
pub fn tick(now: Micros) {
    BUDGET.measure(FRESH);
    ACCOUNT.with_borrow_mut(|account| {
        account.enter(now / PERIOD);
        account.report(0);
    });
}

impl Budget {
    fn ceiling(&self, purpose: Purpose) -> u64 {
        self.percent * purpose as u64
    }

    fn in_use(&self) -> u64 {
        self.measured.load(Relaxed) + self.charged.load(Relaxed)
    }

    /// Does nothing if the last measurement is younger than `age`, or another thread is making one.
    #[cold]
    fn measure(&self, age: Micros) {
        let Some(mut history) = self.history.try_lock() else { return };
        let (now, charged) = (clock::now(), self.charged.load(Relaxed));
        if now < history.measured_at + age {
            return;
        }
        let used = history.meter.read().unwrap_or(0);
        history.measured_at = now;
        if std::mem::replace(&mut history.period, now / PERIOD) != now / PERIOD {
            history.lowest = [used, history.lowest[0]];
        }
        history.lowest[0] = history.lowest[0].min(used);
        self.baseline.store(history.lowest[0].min(history.lowest[1]), Relaxed);
        self.measured.store(used, Relaxed);
        self.charged.fetch_sub(charged, Relaxed);
    }
}

impl Account {
    fn total(&self) -> u64 {
        self.held[0] + self.held[1]
    }

    fn hold(&mut self, bytes: u64) -> Reservation {
        self.held[0] += bytes;
        Reservation { bytes, period: self.period, thread_bound: PhantomData }
    }

    fn enter(&mut self, period: u64) {
        if period > self.period {
            self.held = [0, if period == self.period + 1 { self.held[0] } else { 0 }];
            self.period = period;
        }
    }

    fn report(&mut self, margin: u64) {
        let reported = self.total() + margin;
        // A wrapped difference lowers the sum.
        BUDGET.reserved.fetch_add(reported.wrapping_sub(self.reported), Relaxed);
        self.reported = reported;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        ACCOUNT.with_borrow_mut(|account| {
            if let Some(held) = account.held.get_mut((account.period - self.period) as usize) {
                *held -= self.bytes;
            }
            if account.total() + 4 * BUDGET.step < account.reported {
                account.report(BUDGET.step);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservation_counts_until_it_is_dropped_or_its_second_period_ends() {
        let percent = |count: u64| (*MEMORY_LIMIT / 100 * count) as usize;
        let admitted = || Priority::ALL.map(|priority| has_room(priority.into(), percent(45)));
        tick(10 * PERIOD);
        let first = reserve(Purpose::LowRequest, percent(41)).unwrap();
        assert_eq!(admitted(), [true, true, false]);
        assert!(reserve(Purpose::Speed, percent(10)).is_none());

        tick(11 * PERIOD);
        let second = reserve(Purpose::LowRequest, percent(7)).unwrap();
        assert_eq!(admitted(), [true, false, false]);
        assert!(!is_used_up(Purpose::Speed));
        drop(second);
        assert_eq!(admitted(), [true, true, false]);

        tick(12 * PERIOD);
        assert_eq!(admitted(), [true; 3]);
        let _third = reserve(Purpose::LowRequest, percent(41)).unwrap();
        drop(first);
        assert_eq!(admitted(), [true, true, false]);
    }
}
