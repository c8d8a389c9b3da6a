//! How long to wait before a retry, and how many retries an upstream can bear.

use super::rolling::{Counts, Rolling};
use super::{Micros, SECOND};

const WINDOW: Micros = 10 * SECOND;
/// Retries allowed in a window however few requests there are, so that a quiet upstream is retried too.
const FLOOR: u64 = 10;

/// A wait between half of and all of `base` doubled for each retry already made, up to 32 times `base`.
/// `chance` is uniform in 0..1.
pub fn backoff(base: Micros, retries_made: u32, chance: f64) -> Micros {
    ((base << retries_made.min(5)) as f64 * (1.0 + chance) / 2.0) as Micros
}

/// How long a try may go unanswered before the request is also sent to another server. `late_after` is when its endpoint
/// counts as late, if that is known. An endpoint that usually needs most of the timeout is not hedged.
pub fn hedge_delay(late_after: Option<Micros>, timeout: Micros, retries: u32) -> Option<Micros> {
    let share = timeout / (u64::from(retries) + 1);
    late_after
        .map_or(Some(share), |late_after| (late_after < timeout).then(|| (2 * late_after).min(share.max(late_after))))
}

/// Holds retries to a share of recent requests, so that they cannot multiply the load on a failing upstream.
#[derive(Debug)]
pub struct Budget {
    share: f64,
    recent: Rolling,
}

impl Budget {
    pub fn new(share: f64) -> Self {
        Self { share, recent: Rolling::new(WINDOW) }
    }

    pub fn note_request(&mut self, now: Micros) {
        self.recent.add(now, Counts { all: 1, marked: 0 });
    }

    pub fn take_retry(&mut self, now: Micros) -> bool {
        let Counts { all: requests, marked: retries } = self.recent.counts(now);
        let allowed = retries < FLOOR.max((requests as f64 * self.share) as u64);
        self.recent.add(now, Counts { all: 0, marked: allowed.into() });
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_stay_within_their_share_for_as_long_as_everything_fails() {
        let mut budget = Budget::new(0.2);
        let retries: usize = (0..100_000)
            .map(|request| {
                budget.note_request(request * 1_000);
                (0..3).take_while(|_| budget.take_retry(request * 1_000)).count()
            })
            .sum();
        assert!((19_000..=20_000).contains(&retries), "{retries}");
    }

    #[test]
    fn a_hedge_waits_until_the_try_is_overdue_but_leaves_time_for_an_answer() {
        let delays =
            [None, Some(50), Some(200), Some(600), Some(900)].map(|late_after| hedge_delay(late_after, 900, 2));
        assert_eq!(delays, [Some(300), Some(100), Some(300), Some(600), None]);
    }

    #[test]
    fn backoff_doubles_up_to_a_cap() {
        assert_eq!([0, 1, 2, 9].map(|made| backoff(100, made, 0.0)), [50, 100, 200, 1_600]);
        assert_eq!(backoff(100, 1, 1.0), 200);
    }
}
