//! The state of the whole gateway in one line.

use serde::Serialize;

use super::words::percent;
use super::{Facts, Finding, Severity};
use crate::base::words::counted;
use crate::telemetry::reasons::Group;

const ABOUT_REQUESTS: [&str; 3] = ["route_rejecting", "unrouted", "waiting"];

#[derive(Serialize)]
pub struct Verdict {
    /// That of the worst finding. A notice counts only if it is about requests that were rejected or are waiting.
    pub severity: Option<Severity>,
    pub text: String,
}

impl Verdict {
    pub(super) fn of(facts: &Facts, findings: &[Finding]) -> Self {
        let all = facts.traffic.recent_of_all().map(|recent| recent.tally).unwrap_or_default();
        let share = |group: Group| format!("{} {}", percent(all.share(group)), group.name());
        let troubles = [Group::Failed, Group::Refused, Group::Degraded];
        let mut parts: Vec<_> = troubles.into_iter().filter(|group| all.in_group(*group) > 0).map(share).collect();
        let waiting: u64 = facts.waiting.values().map(|waiting| waiting.requests).sum();
        let worst = findings.first().filter(|finding| finding.severity < Severity::Notice);
        if waiting > 0 && (all.total() == 0 || findings.iter().any(|finding| finding.kind == "waiting")) {
            parts.push(format!("{} waiting", counted(waiting, "request")));
        }
        let text = match worst {
            _ if !parts.is_empty() => parts.join(", "),
            Some(finding) => finding.title.clone(),
            None if all.total() == 0 => "No requests".to_owned(),
            None if all.in_group(Group::Rejected) > 0 => {
                format!("{}, {}", share(Group::Passed), share(Group::Rejected))
            }
            None => "Every request passes".to_owned(),
        };
        let notice = findings.iter().find(|finding| ABOUT_REQUESTS.contains(&finding.kind));
        Self { severity: worst.or(notice).map(|finding| finding.severity), text }
    }
}
