//! The tightest limits that stay within a budget of refusals, and breaker thresholds that normal traffic stays under.

mod demand;
mod search;
mod thresholds;
mod yaml;

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::input::{Logs, Wanted};
use super::report::{number, share};
use super::rules::Rules;
use super::{caveats, replay};
use crate::config::{Config, Source};
use demand::Demand;
use thresholds::Answers;

pub struct Tuned {
    pub yaml: String,
    pub notes: Vec<String>,
}

/// `budget` is a share of the requests.
pub fn run(source: &Source, mut config: Config, logs: &Logs, budget: f64) -> Result<Tuned> {
    for path in &logs.paths {
        let is_stream = path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
        ensure!(!is_stream, "{} can be read only once, and tuning reads it twice; save it to a file", path.display());
    }
    // Each rate is tried as written and enforced: a limit is in shadow to find just that rate.
    for limit in config.rate_limits.values_mut().map(Arc::make_mut) {
        (limit.shadow, limit.auto_tune) = (false, None);
    }
    let wanted = Wanted::by(&[&config]);
    let rules = Rules::new(&config, &wanted);
    let (mut demand, mut answers) = (Demand::new(&rules), Answers::new(&rules));
    let reading = logs.open()?.read(&wanted, |record| {
        if let Some(route) = demand.add(&rules, record)? {
            answers.add(route, record);
        }
        Ok(())
    })?;
    let mut notes = reading.notes();
    notes.extend(caveats::of(&rules, &reading, |limit| demand.is_logged[limit]));
    let thresholds = answers.thresholds(&mut notes);
    ensure!(
        demand.requests > 0 || !thresholds.is_empty(),
        "nothing to tune: no request in the logs meets a rate limit; `tidegate replay` shows where they go"
    );
    drop(rules);

    let choices = search::tightest(&demand, &mut config.rate_limits, budget);
    let limited = demand.requests;
    drop(demand);
    for suggested in &thresholds {
        suggested.apply(&mut config);
    }
    let findings = replay::run(&config, None, logs)?;
    ensure!(
        findings.refused <= search::allowed(budget, limited),
        "the limits found refuse {} when replayed; did a log change in the meantime?",
        share(findings.refused, limited)
    );
    let summary = format!(
        "Verified by replay: refuses {} of the {} requests that meet a limit ({}).",
        number(findings.refused),
        number(limited),
        share(findings.refused, limited)
    );
    Ok(Tuned { yaml: yaml::write(source, &config, &summary, &choices, &thresholds, &findings), notes })
}
