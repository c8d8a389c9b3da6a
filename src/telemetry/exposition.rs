//! Writes metrics in Prometheus's text format, for the families that keep no series in the registry.

use std::fmt::{Display, Write};

use super::histogram::Durations;
use super::metrics::DURATION_BUCKETS;

pub struct Family {
    pub(super) name: &'static str,
    pub(super) kind: &'static str,
    pub(super) labels: &'static [&'static str],
    pub(super) help: &'static str,
}

impl Family {
    /// The lines before its samples.
    pub fn head(&self) -> String {
        let Self { name, kind, help, .. } = self;
        format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
    }

    /// `labels` has a value for each of the family's labels.
    pub fn write(&self, out: &mut String, labels: &[&str], value: impl Display) {
        _ = writeln!(out, "{}{{{}}} {value}", self.name, self.pairs(labels));
    }

    pub fn write_histogram(&self, out: &mut String, labels: &[&str], durations: &Durations) {
        let (name, pairs, counts) = (self.name, self.pairs(labels), durations.cumulative_counts());
        for (bound, count) in DURATION_BUCKETS.iter().zip(counts) {
            _ = writeln!(out, "{name}_bucket{{{pairs},le=\"{bound}\"}} {count}");
        }
        let all = counts[DURATION_BUCKETS.len()];
        _ = writeln!(out, "{name}_bucket{{{pairs},le=\"+Inf\"}} {all}");
        _ = writeln!(out, "{name}_sum{{{pairs}}} {}\n{name}_count{{{pairs}}} {all}", durations.total_seconds());
    }

    fn pairs(&self, values: &[&str]) -> String {
        let mut pairs = String::new();
        for (label, value) in self.labels.iter().zip(values) {
            _ = write!(pairs, "{}{label}=\"", if pairs.is_empty() { "" } else { "," });
            for character in value.chars() {
                match character {
                    '\n' => pairs.push_str("\\n"),
                    '\\' | '"' => pairs.extend(['\\', character]),
                    _ => pairs.push(character),
                }
            }
            pairs.push('"');
        }
        pairs
    }
}

#[cfg(test)]
mod tests {
    use prometheus::core::Collector;
    use prometheus::{HistogramOpts, HistogramVec, TextEncoder};

    use super::*;

    #[test]
    fn a_histogram_is_written_as_the_prometheus_library_writes_it() {
        let family = Family { name: "time", kind: "histogram", labels: &["a", "b"], help: "Time." };
        let options = HistogramOpts::new(family.name, family.help).buckets(DURATION_BUCKETS.into());
        let (theirs, ours) = (HistogramVec::new(options, family.labels).unwrap(), Durations::default());
        let labels = ["plain", "a \"quote\", a \\ and a\nline"];
        // These sum exactly in binary, and some lie on a bound.
        for micros in [0, 15_625, 250_000, 250_000, 500_000, 30_000_000, 31_000_000] {
            theirs.with_label_values(&labels).observe(micros as f64 / 1e6);
            ours.record(micros);
        }
        let mut text = family.head();
        family.write_histogram(&mut text, &labels, &ours);
        assert_eq!(text, TextEncoder::new().encode_to_string(&theirs.collect()).unwrap());
    }
}
