//! Findings that remind operators of what they have changed.

use super::words::{capitalized, sentences};
use super::{Facts, Finding, Severity};
use crate::base::clock;
use crate::runtime::overrides::Change;

pub(super) fn in_force(Facts { snapshot, .. }: &Facts) -> Vec<Finding> {
    let mut found = Vec::new();
    for (path, made) in snapshot.overrides.in_force() {
        let (name, config) = (path.split_once('/').unwrap_or_default().1, &snapshot.config);
        let side_effect = match &made.change {
            Some(Change::Flag { enabled: Some(_), .. }) => {
                config.flags.get(name).and_then(|flag| flag.when.as_ref()).map(|_| "Its trigger is ignored meanwhile.")
            }
            Some(Change::Limit { rate: Some(_), .. }) => {
                config.rate_limits.get(name).and_then(|limit| limit.auto_tune).map(|_| "auto_tune is off meanwhile.")
            }
            _ => None,
        };
        let until = made.until.map_or("it is removed".to_owned(), clock::timestamp);
        let origin = format!("Overridden by {} at {}, until {until}.", made.by, clock::timestamp(made.at));
        let detail = sentences([Some(origin), side_effect.map(str::to_owned)]);
        found.push(Finding::new("override", path, Severity::Notice, capitalized(&made.summary(path)), detail));
    }
    found
}
