//! When to order a certificate: in good time before the old one expires, and ever more slowly after failures.

use serde::{Deserialize, Serialize};

use super::{DAY, HOUR, MINUTE, Micros, SECOND};

/// Each further wait is four times as long. Let's Encrypt allows a host five failed validations an hour.
const FIRST_WAIT: Micros = 5 * SECOND;
const LONGEST_WAIT: Micros = HOUR;
/// An authority's `Retry-After` is obeyed up to this.
const LONGEST_ASKED_WAIT: Micros = DAY;
/// A restart shortens a wait to this, so that a fix can be tried soon and a crash loop still orders slowly.
const WAIT_ACROSS_RESTART: Micros = MINUTE;
/// A recorded time that is further in the future than this came from a wrong clock.
const CLOCK_TOLERANCE: Micros = HOUR;
const SHORTEST_WAIT_FOR_STORE: Micros = 10 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dates {
    pub not_before: Micros,
    pub not_after: Micros,
    /// By the gateway's clock. The other two are by the authority's.
    pub obtained_at: Micros,
}

/// The orders that have failed in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backoff {
    pub failures: u32,
    pub failed_at: Micros,
    pub retry_at: Micros,
}

impl Dates {
    fn lifetime(&self) -> Micros {
        self.not_after.saturating_sub(self.not_before)
    }

    /// When a third of the lifetime is left.
    fn renewal_time(&self, now: Micros) -> Micros {
        let usual = self.not_before + self.lifetime() / 3 * 2;
        if self.obtained_at > now + CLOCK_TOLERANCE {
            return usual;
        }
        // To a clock that is far ahead, every new certificate looks due at once.
        usual.max(self.obtained_at + self.lifetime() / 10)
    }
}

impl Backoff {
    /// `chance` is uniform in 0..1.
    pub fn after_failure(earlier: Option<Self>, asked_wait: Option<Micros>, now: Micros, chance: f64) -> Self {
        let earlier_failures = earlier.map_or(0, |earlier| earlier.failures);
        let wait = FIRST_WAIT.saturating_mul(4u64.saturating_pow(earlier_failures)).min(LONGEST_WAIT);
        let wait = wait + (wait as f64 * chance / 4.0) as Micros;
        let wait = wait.max(asked_wait.unwrap_or(0).min(LONGEST_ASKED_WAIT));
        Self { failures: earlier_failures.saturating_add(1), failed_at: now, retry_at: now + wait }
    }

    fn retry_time(&self, started_at: Micros, now: Micros) -> Micros {
        if self.failed_at > now + CLOCK_TOLERANCE {
            0
        } else if self.failed_at < started_at {
            self.retry_at.min(self.failed_at + WAIT_ACROSS_RESTART)
        } else {
            self.retry_at
        }
    }
}

/// When the next order is due, for a gateway that has run since `started_at`.
pub fn next_order(certificate: Option<Dates>, backoff: Option<Backoff>, started_at: Micros, now: Micros) -> Micros {
    let renewal = certificate.map_or(0, |dates| dates.renewal_time(now));
    renewal.max(backoff.map_or(0, |backoff| backoff.retry_time(started_at, now)))
}

/// Whether an order that is due should go ahead although the fleet's store has been down for `outage`. Each gateway
/// then orders its own certificate, so they wait while there is plenty of time.
pub fn may_order_alone(certificate: Option<Dates>, outage: Micros, now: Micros) -> bool {
    outage >= SHORTEST_WAIT_FOR_STORE && certificate.is_none_or(|dates| now + dates.lifetime() / 4 >= dates.not_after)
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Micros = 20_000 * DAY;

    fn issued(at: Micros, days: u64) -> Dates {
        Dates { not_before: at, not_after: at + days * DAY, obtained_at: at }
    }

    #[test]
    fn a_certificate_is_renewed_with_a_third_of_its_lifetime_left() {
        let due = |days| (next_order(Some(issued(START, days)), None, START, START) - START) / DAY;
        assert_eq!([90, 45, 6].map(due), [60, 30, 4]);
        assert_eq!(next_order(None, None, START, START), 0);
    }

    #[test]
    fn failing_orders_slow_down_to_one_an_hour_and_never_stop() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..100 {
            let (mut now, mut backoff, mut times) = (START, None, Vec::new());
            while now < START + 30 * DAY {
                times.push(now);
                backoff = Some(Backoff::after_failure(backoff, None, now, random.f64()));
                now = next_order(None, backoff, START, now);
            }
            assert!(times[1] < START + 7 * SECOND && times[5] > START + 25 * MINUTE);
            assert!(times[5..].windows(2).all(|pair| (HOUR..=75 * MINUTE).contains(&(pair[1] - pair[0]))));
        }
    }

    #[test]
    fn retry_after_is_obeyed_up_to_a_day_and_a_restart_waits_a_minute() {
        let asked = |wait| Some(Backoff::after_failure(None, Some(wait), START, 0.0));
        let waits = [0, 3 * HOUR, Micros::MAX].map(|wait| next_order(None, asked(wait), START, START) - START);
        assert_eq!(waits, [FIRST_WAIT, 3 * HOUR, DAY]);
        assert_eq!(next_order(None, asked(DAY), START + SECOND, START + SECOND), START + MINUTE);
    }

    #[test]
    fn a_wrong_clock_causes_no_flood_of_orders_and_delays_none_once_it_is_right() {
        let ahead = START + 365 * DAY;
        let dates = Some(Dates { obtained_at: ahead, ..issued(START, 90) });
        assert_eq!(next_order(dates, None, ahead, ahead), ahead + 9 * DAY);
        let backoff = Some(Backoff::after_failure(None, None, ahead, 0.0));
        assert_eq!(next_order(dates, backoff, START, START), START + 60 * DAY);
    }

    #[test]
    fn without_the_store_a_gateway_orders_only_what_cannot_wait() {
        let dates = Some(issued(START, 90));
        assert_eq!([SECOND, MINUTE].map(|outage| may_order_alone(None, outage, START)), [false, true]);
        assert_eq!([61, 68].map(|day| may_order_alone(dates, DAY, START + day * DAY)), [false, true]);
    }
}
