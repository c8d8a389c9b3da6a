//! Releases: which side of a split a caller is on, and whether a canary goes on or is rolled back.

mod comparison;
mod evidence;
mod rollout;
mod sequential;

pub use comparison::{Comparison, Observation, Outcome};
pub use evidence::{Evidence, Totals};
pub use rollout::{Progress, Schedule, State};

use super::balance::distance;

/// A canary's share is turned into a weight out of this many.
const FULL_WEIGHT: u32 = 1_000_000;

/// The index of a caller's side. Each side is a hash of its name, and its weight.
///
/// This is rendezvous hashing. A caller's side does not depend on the order of the sides, and raising one weight moves
/// callers only to that side, however many there are.
pub fn choose_side(caller: u64, sides: impl IntoIterator<Item = (u64, u32)>) -> usize {
    let (mut nearest, mut least) = (0, f64::INFINITY);
    for (index, (name, weight)) in sides.into_iter().enumerate().filter(|(_, (_, weight))| *weight > 0) {
        let distance = distance(caller, name, weight);
        if distance < least {
            (nearest, least) = (index, distance);
        }
    }
    nearest
}

/// The weights of the stable side and of a canary that has `share` of the traffic.
pub fn canary_weights(share: f64) -> [u32; 2] {
    let canary = (share * f64::from(FULL_WEIGHT)).round() as u32;
    [FULL_WEIGHT - canary, canary]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sides_get_their_weights_and_a_raised_weight_only_gains_callers() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let mut sides: Vec<(u64, u32)> = (0..4).map(|_| (random.u64(..), random.u32(1..100))).collect();
            sides[3].1 = 0;
            let (mut raised, gainer) = (sides.clone(), random.usize(..4));
            raised[gainer].1 += random.u32(1..100);
            let mut counts = [0.0; 4];
            for caller in 0..4_000 {
                let before = choose_side(caller, sides.clone());
                assert!([before, gainer].contains(&choose_side(caller, raised.clone())));
                assert_eq!(3 - before, choose_side(caller, sides.iter().rev().copied()));
                counts[before] += 1.0;
            }
            let total: u32 = sides.iter().map(|(_, weight)| weight).sum();
            for ((_, weight), count) in sides.iter().zip(counts) {
                assert!((count / 4_000.0 - f64::from(*weight) / f64::from(total)).abs() < 0.03, "{sides:?} {counts:?}");
            }
            assert_eq!(counts[3], 0.0);
        }
    }
}
