//! An upstream's report of its own load: the `endpoint-load-metrics` header (ORCA), in its TEXT and JSON forms.

use http::{HeaderName, HeaderValue};

use crate::policy::load_scale::Load;

pub static HEADER: HeaderName = HeaderName::from_static("endpoint-load-metrics");

pub fn parse(value: &HeaderValue) -> Option<Load> {
    let text = value.to_str().ok()?;
    let figures: Vec<(String, f64)> = match text.strip_prefix("JSON") {
        Some(json) => {
            let object: serde_json::Map<_, _> = serde_json::from_str(json).ok()?;
            object.into_iter().filter_map(|(name, figure)| Some((name, figure.as_f64()?))).collect()
        }
        None => {
            let pairs = text.trim_start_matches("TEXT").split(',').filter_map(|pair| pair.split_once(['=', ':']));
            pairs.filter_map(|(name, figure)| Some((name.trim().to_owned(), figure.trim().parse().ok()?))).collect()
        }
    };
    // Protobuf's JSON may spell `cpu_utilization` as `cpuUtilization`.
    let utilization = |of: &str| {
        let is_named = |name: &str| matches!(name.strip_prefix(of), Some("_utilization" | "Utilization"));
        figures
            .iter()
            .find(|(name, figure)| is_named(name) && figure.is_finite() && *figure >= 0.0)
            .map(|found| found.1)
    };
    let (cpu, memory) =
        (utilization("application").filter(|share| *share > 0.0).or(utilization("cpu")), utilization("mem"));
    cpu.or(memory).map(|_| Load { cpu: cpu.unwrap_or(0.0), memory: memory.unwrap_or(0.0) })
}
