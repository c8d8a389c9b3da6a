//! Reads figures back from the histograms of durations.

use prometheus::Histogram;
use prometheus::core::Metric;

use super::metrics::DURATION_BUCKETS;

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
