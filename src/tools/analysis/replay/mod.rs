//! What a config would have done to recorded traffic.

mod circuits;
mod engine;
mod findings;
mod page;
mod tally;

use anyhow::{Result, ensure};

pub use findings::{Comparison, Findings};
pub use page::page;

use super::input::{Logs, Wanted};
use super::rules::Rules;
use crate::config::Config;
use engine::Replay;
use tally::Fate;

/// Replays `logs` under `config`, and in the same pass under `against`.
pub fn run(config: &Config, against: Option<&Config>, logs: &Logs) -> Result<Findings> {
    let configs: Vec<&Config> = std::iter::once(config).chain(against).collect();
    let wanted = Wanted::by(&configs);
    let (rules, other_rules) = (Rules::new(config, &wanted), against.map(|config| Rules::new(config, &wanted)));
    let (mut replay, mut other) = (Replay::new(&rules), other_rules.as_ref().map(Replay::new));
    let (mut newly_refused, mut newly_admitted) = (0, 0);
    let reading = logs.open()?.read(&wanted, |record| {
        let is_admitted = replay.handle(record) == Fate::Admitted;
        if let Some(was_admitted) = other.as_mut().map(|other| other.handle(record) == Fate::Admitted) {
            newly_refused += u64::from(was_admitted && !is_admitted);
            newly_admitted += u64::from(!was_admitted && is_admitted);
        }
        Ok(())
    })?;
    let mut findings = replay.finish(&reading);
    ensure!(findings.requests > 0, "the logs have no readable line");
    findings.against =
        other.map(|other| Box::new(Comparison { newly_refused, newly_admitted, findings: other.finish(&reading) }));
    Ok(findings)
}
