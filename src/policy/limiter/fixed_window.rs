//! At most the count in each window. Windows are numbered from the Unix epoch; months follow the UTC calendar.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::{LONGEST_DEBT, Meter, Rule, Usage, Verdict};
use crate::policy::Micros;
use crate::policy::rate::Period;

#[derive(Clone, Copy, Debug)]
pub struct FixedWindow {
    count: u64,
    period: Period,
    max_wait: Micros,
}

/// The latest window charged. It lies ahead while requests wait for it, and the windows before it are then closed.
#[derive(Clone, Copy, Debug)]
struct Window {
    number: u64,
    used: u64,
    /// What is used above the count is a debt, and goes on to the next window. After a limit is lowered, it is not.
    is_overdrawn: bool,
}

/// A [`Window`] in eight bytes: the low bits of its number, then `is_overdrawn`, then `used`.
#[derive(Clone, Copy, Debug)]
pub struct Tally(u64);

/// The other 24 bits of the number tell apart more windows than a request can wait for.
const NUMBER_SHIFT: u32 = 40;
const OVERDRAWN: u64 = 1 << (NUMBER_SHIFT - 1);
const MAX_USED: u64 = OVERDRAWN - 1;

impl From<Window> for Tally {
    fn from(Window { number, used, is_overdrawn }: Window) -> Self {
        Self(number << NUMBER_SHIFT | if is_overdrawn { OVERDRAWN } else { 0 } | used.min(MAX_USED))
    }
}

impl FixedWindow {
    pub fn new(rule: &Rule) -> Self {
        Self { count: rule.rate.count, period: rule.rate.period, max_wait: rule.max_wait.unwrap_or(0) }
    }

    fn window_at(&self, time: Micros) -> u64 {
        match self.period {
            Period::Span(length) => time / length,
            Period::Month => {
                let date = Offset::UTC.to_datetime(Timestamp::from_microsecond(time as i64).unwrap_or(Timestamp::MAX));
                (date.year() as u64 - 1970) * 12 + date.month() as u64 - 1
            }
        }
    }

    fn start_of(&self, window: u64) -> Micros {
        match self.period {
            Period::Span(length) => window * length,
            Period::Month => Date::new((1970 + window / 12) as i16, (window % 12 + 1) as i8, 1)
                .and_then(|first| Offset::UTC.to_timestamp(first.into()))
                .map_or(Micros::MAX, |start| start.as_microsecond() as Micros),
        }
    }

    /// The earliest window that can still be charged.
    fn open_window(&self, Tally(bits): Tally, now: Micros) -> Window {
        let current = self.window_at(now);
        let ahead = bits.wrapping_sub(current << NUMBER_SHIFT).cast_signed() >> NUMBER_SHIFT;
        let number = current.wrapping_add_signed(ahead);
        let window = Window { number, used: bits & MAX_USED, is_overdrawn: bits & OVERDRAWN != 0 };
        if ahead < 0 { self.later(window, ahead.unsigned_abs()) } else { window }
    }

    /// The window that comes `count` windows after this one. Each of them pays off one window's worth of a debt.
    fn later(&self, window: Window, count: u64) -> Window {
        let used = if window.is_overdrawn { window.used.saturating_sub(count.saturating_mul(self.count)) } else { 0 };
        Window { number: window.number.wrapping_add(count), used, is_overdrawn: used > self.count }
    }

    /// The first window in which `cost` fits, with the cost added.
    fn place(&self, tally: Tally, now: Micros, cost: u64) -> Window {
        let (cost, mut window) = (cost.min(self.count), self.open_window(tally, now));
        if window.used + cost > self.count {
            window = self.later(window, if window.is_overdrawn { (window.used + cost - 1) / self.count } else { 1 });
        }
        Window { used: window.used + cost, ..window }
    }

    fn overdrawn(&self, window: Window, cost: u64) -> Window {
        let before = if window.is_overdrawn { window.used } else { window.used.min(self.count) };
        let most = self.count.saturating_mul(LONGEST_DEBT / self.period.length() + 1);
        let used = before.saturating_add(cost).min(most);
        Window { used, is_overdrawn: used > self.count, ..window }
    }
}

impl Meter for FixedWindow {
    type State = Tally;

    fn fresh(&self, now: Micros) -> Tally {
        Window { number: self.window_at(now), used: 0, is_overdrawn: false }.into()
    }

    fn judge(&self, tally: &mut Tally, now: Micros, cost: u64) -> Verdict {
        let Window { number, used, .. } = self.place(*tally, now, cost);
        let wait = self.start_of(number).saturating_sub(now);
        if wait > self.max_wait {
            return Verdict::refused(wait - self.max_wait);
        }
        let remaining = if wait == 0 { self.count - used } else { 0 };
        Verdict { admitted: true, wait, remaining, reset: self.start_of(number + 1) - now }
    }

    fn charge(&self, tally: &mut Tally, now: Micros, _wait: Micros, cost: u64) {
        *tally = self.place(*tally, now, cost).into();
    }

    fn charge_on_credit(&self, tally: &mut Tally, now: Micros, _wait: Micros, cost: u64) {
        *tally = self.overdrawn(self.place(*tally, now, 1), cost.min(self.count).saturating_sub(1)).into();
    }

    fn overdraw(&self, tally: &mut Tally, now: Micros, cost: u64) {
        *tally = self.overdrawn(self.open_window(*tally, now), cost).into();
    }

    fn refund(&self, tally: &mut Tally, now: Micros, turn: Micros, cost: u64) {
        let window = self.open_window(*tally, now);
        if window.number == self.window_at(turn) {
            let used = window.used.saturating_sub(cost.min(self.count));
            *tally = Window { used, is_overdrawn: window.is_overdrawn && used > self.count, ..window }.into();
        }
    }

    fn idle_in(&self, tally: &Tally, now: Micros) -> Micros {
        let window = self.open_window(*tally, now);
        let in_use = if window.is_overdrawn { window.used.div_ceil(self.count) } else { window.used.min(1) };
        self.start_of(window.number + in_use).saturating_sub(now)
    }

    fn export(&self, tally: Tally, now: Micros) -> Usage {
        let Window { number, used, is_overdrawn } = self.open_window(tally, now);
        let overdraft = if is_overdrawn { used - self.count } else { 0 };
        let at = self.start_of(number).max(now);
        Usage::Units { units: (used - overdraft) as f64, overdraft: overdraft as f64, at }
    }

    fn import(&self, usage: Usage, now: Micros) -> Tally {
        let (units, overdraft, at) = usage.into_units(now);
        let number = self.window_at(at.min(now + self.max_wait));
        let window = Window { number, used: units.ceil() as u64, is_overdrawn: false };
        if overdraft > 0.0 { self.overdrawn(window, overdraft.ceil() as u64) } else { window }.into()
    }
}
