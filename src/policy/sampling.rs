//! Decides which requests are traced.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Micros, SECOND};

pub struct Sampler {
    share: f64,
    /// How many requests each second are traced only because their callers ask. `None` ignores what callers decided.
    max_parent_sampled: Option<u64>,
    /// The time up to which that allowance is used.
    used_until: AtomicU64,
}

impl Sampler {
    pub fn new(share: f64, max_parent_sampled: Option<u64>) -> Self {
        Self { share, max_parent_sampled, used_until: AtomicU64::new(0) }
    }

    /// `parent` is the caller's decision. `random` is from 0 up to 1, and must not come from the trace's ID, which the
    /// caller can choose.
    pub fn samples(&self, parent: Option<bool>, random: f64, now: Micros) -> bool {
        let is_drawn = random < self.share;
        match parent.zip(self.max_parent_sampled) {
            None => is_drawn,
            Some((false, _)) => false,
            Some((true, per_second)) => is_drawn || self.take_allowance(per_second, now),
        }
    }

    /// A token bucket that holds one second's allowance.
    fn take_allowance(&self, per_second: u64, now: Micros) -> bool {
        let Some(cost) = SECOND.checked_div(per_second) else { return false };
        let take = |used_until: Micros| Some(used_until.max(now) + cost).filter(|until| *until <= now + SECOND);
        self.used_until.try_update(Relaxed, Relaxed, take).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::MILLISECOND;

    /// Of 1,000 requests a second for 100 seconds.
    fn sampled(sampler: &Sampler, parent: Option<bool>) -> usize {
        let mut random = fastrand::Rng::with_seed(1);
        (0..100_000).filter(|index| sampler.samples(parent, random.f64(), index * MILLISECOND)).count()
    }

    #[test]
    fn callers_who_always_ask_add_only_their_allowance() {
        let by_share = sampled(&Sampler::new(0.01, Some(5)), None);
        assert!((900..1100).contains(&by_share), "{by_share}");
        assert_eq!(sampled(&Sampler::new(0.01, Some(5)), Some(true)), by_share + 5 * 100 + 4);
        assert_eq!(sampled(&Sampler::new(0.01, Some(0)), Some(true)), by_share);
        assert_eq!(sampled(&Sampler::new(0.0, Some(1000)), Some(true)), 100_000);
    }

    #[test]
    fn a_caller_that_does_not_sample_is_followed_unless_parents_are_ignored() {
        assert_eq!(sampled(&Sampler::new(1.0, Some(5)), Some(false)), 0);
        assert_eq!(sampled(&Sampler::new(1.0, None), Some(false)), 100_000);
        assert_eq!(sampled(&Sampler::new(0.0, None), Some(true)), 0);
    }
}
