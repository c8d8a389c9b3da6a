//! Histograms of durations, and the figures that are read from them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prometheus::Histogram;
use prometheus::core::Metric;

use super::metrics::DURATION_BUCKETS;
use crate::policy::{Micros, SECOND};

/// One for each bound, and one for what is longer.
const BUCKETS: usize = DURATION_BUCKETS.len() + 1;

/// A histogram that is small enough for every route to have one.
#[derive(Default)]
pub struct Durations {
    counts: [AtomicU64; BUCKETS],
    total: AtomicU64,
}

impl Durations {
    pub fn record(&self, duration: Micros) {
        let seconds = duration as f64 / SECOND as f64;
        let bucket = DURATION_BUCKETS.iter().take_while(|bound| seconds > **bound).count();
        self.counts[bucket].fetch_add(1, Relaxed);
        self.total.fetch_add(duration, Relaxed);
    }

    /// Like [`cumulative_counts`].
    pub fn cumulative_counts(&self) -> [u64; BUCKETS] {
        let mut sum = 0;
        self.counts.each_ref().map(|count| {
            sum += count.load(Relaxed);
            sum
        })
    }

    pub fn total_seconds(&self) -> f64 {
        self.total.load(Relaxed) as f64 / SECOND as f64
    }
}

/// How many durations were no longer than each of the histogram's bounds, and last, how many there were in all.
pub fn cumulative_counts(histogram: &Histogram) -> Vec<u64> {
    let metric = histogram.metric();
    let histogram = metric.get_histogram();
    histogram
        .get_bucket()
        .iter()
        .map(|bucket| bucket.cumulative_count())
        .chain([histogram.get_sample_count()])
        .collect()
}

/// Estimates a quantile from such counts. `None` if nothing was counted.
pub fn quantile_ms(counts: &[u64], share: f64) -> Option<f64> {
    let rank = share * *counts.last().filter(|all| **all > 0)? as f64;
    let index = counts.partition_point(|count| (*count as f64) < rank);
    let (from, below) = index.checked_sub(1).map_or((0.0, 0), |lower| (DURATION_BUCKETS[lower], counts[lower]));
    let to = DURATION_BUCKETS.get(index).copied().unwrap_or(from);
    Some(1e3 * (from + (to - from) * (rank - below as f64) / (counts[index] - below) as f64))
}
