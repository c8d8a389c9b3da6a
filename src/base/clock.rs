//! The process's clock, and a cheap way to wait on it.
//!
//! [`now`] is the wall clock's time at the start plus the monotonic time since, so setting the system's time harms no
//! timeout. What is shown as a date or follows the calendar goes through [`wall_time`].

use std::pin::Pin;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant, SystemTime};

use tokio::time::Sleep;

use crate::base::free_list::{self, FreeList};
use crate::policy::{MILLISECOND, Micros};

static START: LazyLock<(Instant, Micros)> = LazyLock::new(|| (Instant::now(), system_time()));
/// How far the wall clock is ahead of [`now`], after it was set or the machine was suspended.
static WALL_OFFSET: AtomicI64 = AtomicI64::new(0);
/// A smaller difference between the two clocks comes from reading one after the other.
const TOLERANCE: Micros = 10 * MILLISECOND;

pub fn now() -> Micros {
    let (instant, time) = *START;
    time + micros(instant.elapsed())
}

/// Converts a time from [`now`] to the wall clock. Unlike [`now`], the result can jump forwards or backwards.
pub fn wall_time(time: Micros) -> Micros {
    time.saturating_add_signed(WALL_OFFSET.load(Relaxed))
}

/// The reverse of [`wall_time`].
pub fn from_wall_time(time: Micros) -> Micros {
    time.saturating_add_signed(-WALL_OFFSET.load(Relaxed))
}

/// Brings [`wall_time`] in line with the system's clock.
pub fn follow_wall_clock() {
    let (before, wall, after) = (now(), system_time(), now());
    let was_interrupted = after - before > TOLERANCE;
    if !was_interrupted && wall.abs_diff(wall_time(after)) > TOLERANCE {
        WALL_OFFSET.store(wall.cast_signed() - after.cast_signed(), Relaxed);
    }
}

fn system_time() -> Micros {
    micros(SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

pub fn micros(duration: Duration) -> Micros {
    duration.as_secs() * 1_000_000 + Micros::from(duration.subsec_micros())
}

pub fn sleep_until(time: Micros) -> Sleep {
    tokio::time::sleep_until(instant_at(time))
}

pub fn sleep(length: Micros) -> Sleep {
    tokio::time::sleep(Duration::from_micros(length))
}

/// `None` if `work` takes longer than `length`.
pub async fn within<T>(length: Micros, work: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(Duration::from_micros(length), work).await.ok()
}

/// The wall clock's time in RFC 3339, to the microsecond.
pub fn timestamp(time: Micros) -> String {
    format!("{:.6}", jiff::Timestamp::from_microsecond(wall_time(time).cast_signed()).unwrap_or_default())
}

fn instant_at(time: Micros) -> tokio::time::Instant {
    (START.0 + Duration::from_micros(time.saturating_sub(START.1))).into()
}

struct Timer {
    sleep: Pin<Box<Sleep>>,
    rings_at: Micros,
}

thread_local!(static SPARE_TIMERS: FreeList<Timer, 1024> = const { FreeList::none() });

/// A cheap timer for deadlines that are almost never reached. It reuses a timer that an earlier alarm left running, and
/// resets it only if it fires too early. A request that ends in time therefore never touches tokio's timer wheel.
#[derive(Default)]
pub struct Alarm(Option<Timer>);

impl Alarm {
    /// `deadline` may differ from one call to the next.
    pub fn poll_until(&mut self, deadline: Micros, cx: &mut Context<'_>) -> Poll<()> {
        let timer = self.0.get_or_insert_with(|| {
            let spare = free_list::take(&SPARE_TIMERS);
            spare.unwrap_or_else(|| Timer { sleep: Box::pin(sleep_until(deadline)), rings_at: deadline })
        });
        if timer.rings_at <= deadline {
            ready!(timer.sleep.as_mut().poll(cx));
            if timer.rings_at == deadline {
                return Poll::Ready(());
            }
        }
        timer.rings_at = deadline;
        timer.sleep.as_mut().reset(instant_at(deadline));
        timer.sleep.as_mut().poll(cx)
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if let Some(timer) = self.0.take() {
            free_list::keep(&SPARE_TIMERS, timer);
        }
    }
}
