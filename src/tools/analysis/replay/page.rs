//! A replay's findings, laid out for people.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::findings::{Comparison, Findings, LimitFindings, Step};
use crate::http::routing::masking::EVERYONE;
use crate::policy::{MILLISECOND, SECOND};
use crate::tools::analysis::report::{Chart, Figure, Layer, Page, Section, Shape, Table, Tone, length, number, share};

const WORST_STEPS: usize = 5;
const MAX_ROWS: usize = 20;

/// `names` are those of the config and of the one that it is compared with.
pub fn page(findings: &Findings, names: [&str; 2]) -> Page {
    let figure =
        |label, count: u64, tone| Figure { label, value: number(count), detail: share(count, findings.requests), tone };
    let mut figures = vec![
        Figure { detail: String::new(), ..figure("requests", findings.requests, Tone::Plain) },
        figure("admitted", findings.admitted, Tone::Good),
        figure("refused", findings.refused, Tone::Bad),
    ];
    let others = [
        ("delayed", findings.delayed, Tone::Warning),
        ("breaker open", findings.breaker_open, Tone::Other),
        ("unrouted", findings.unrouted, Tone::Plain),
    ];
    figures.extend(
        others.into_iter().filter(|(_, count, _)| *count > 0).map(|(label, count, tone)| figure(label, count, tone)),
    );

    let mut sections = vec![Section::Chart(chart(findings, findings.against.is_some().then_some(names[0])))];
    if let Some(against) = &findings.against {
        sections.push(Section::Chart(chart(&against.findings, Some(names[1]))));
        sections.push(Section::Table(comparison(findings, against, names)));
    }
    let tables = [limits(findings), callers(findings), worst_times(findings), openings(findings), routes(findings)];
    sections.extend(tables.into_iter().filter(|table| !table.rows.is_empty()).map(Section::Table));

    let mut notes = findings.notes.clone();
    let of_other = findings.against.iter().flat_map(|against| &against.findings.notes);
    notes.extend(
        of_other.filter(|note| !findings.notes.contains(note)).map(|note| format!("Under {}: {note}", names[1])),
    );
    let subtitle = format!("{} to {} UTC", findings.from, findings.until);
    Page { title: format!("Replay under {}", names[0]), subtitle, figures, sections, notes }
}

fn chart(findings: &Findings, config: Option<&str>) -> Chart {
    let layer = |name, tone, count: fn(&Step) -> u64| Layer {
        name,
        tone,
        shape: Shape::Bars(findings.timeline.iter().map(|step| count(step) as f64).collect()),
    };
    let layers = [
        (findings.admitted, layer("admitted at once", Tone::Good, |step| step.admitted.saturating_sub(step.delayed))),
        (findings.delayed, layer("delayed", Tone::Warning, |step| step.delayed.min(step.admitted))),
        (findings.refused, layer("refused", Tone::Bad, |step| step.refused)),
        (findings.breaker_open, layer("breaker open", Tone::Other, |step| step.breaker_open)),
        (findings.unrouted, layer("unrouted", Tone::Plain, |step| step.unrouted)),
    ];
    let step = findings.step_seconds * SECOND;
    Chart {
        title: format!(
            "Requests per {}{}",
            length(step),
            config.map(|name| format!(", under {name}")).unwrap_or_default()
        ),
        start: findings.timeline.first().map_or(0, |first| first.time.0),
        step,
        layers: layers.into_iter().filter(|(total, _)| *total > 0).map(|(_, layer)| layer).collect(),
    }
}

fn comparison(findings: &Findings, against: &Comparison, names: [&str; 2]) -> Table {
    let other = &against.findings;
    let row = |what: &str, here: u64, there: u64| {
        let sign = if here == there {
            ""
        } else if here > there {
            "+"
        } else {
            "-"
        };
        vec![what.to_owned(), number(here), number(there), format!("{sign}{}", number(here.abs_diff(there)))]
    };
    let mut rows = vec![
        row("admitted", findings.admitted, other.admitted),
        row("admitted by this config alone", against.newly_admitted, against.newly_refused),
        row("refused", findings.refused, other.refused),
        row("delayed", findings.delayed, other.delayed),
        row("breaker open", findings.breaker_open, other.breaker_open),
        row("unrouted", findings.unrouted, other.unrouted),
    ];
    let limits: BTreeSet<_> = findings.limits.keys().chain(other.limits.keys()).collect();
    let refused = |of: &Findings, name| of.limits.get(name).map_or(0, |limit| limit.refused);
    rows.extend(
        limits
            .into_iter()
            .map(|name| row(&format!("refused by {name}"), refused(findings, name), refused(other, name))),
    );
    Table::new("Comparison", 1, &["requests", names[0], names[1], "difference"], rows)
}

fn limits(findings: &Findings) -> Table {
    let row = |(name, limit): (&String, &LimitFindings)| {
        let refused = limit.refused + limit.shadow_refused;
        vec![
            format!("{name}{}", if limit.shadow_refused > 0 { " (shadow)" } else { "" }),
            number(limit.requests),
            number(refused),
            share(refused, limit.requests),
            if limit.top_keys.iter().any(|caller| caller.key == EVERYONE) {
                "-".to_owned()
            } else {
                number(limit.keys_refused)
            },
            number(limit.delayed),
            if limit.delayed > 0 { length(limit.longest_wait_ms * MILLISECOND) } else { "-".to_owned() },
        ]
    };
    let headers = ["limit", "requests", "refused", "share", "callers refused", "delayed", "longest wait"];
    Table::new("Limits", 1, &headers, findings.limits.iter().map(row).collect())
}

fn callers(findings: &Findings) -> Table {
    let rows = findings.limits.iter().flat_map(|(name, limit)| {
        let callers = limit.top_keys.iter().filter(|caller| caller.key != EVERYONE);
        callers.map(|caller| vec![name.clone(), caller.key.clone(), number(caller.refused), number(caller.delayed)])
    });
    Table::new("Callers hit hardest", 2, &["limit", "caller", "refused", "delayed"], rows.collect())
}

fn worst_times(findings: &Findings) -> Table {
    let mut steps: Vec<&Step> = findings.timeline.iter().filter(|step| step.refused + step.delayed > 0).collect();
    steps.sort_by_key(|step| Reverse((step.refused, step.delayed)));
    let row =
        |step: &&Step| vec![step.time.to_string(), number(step.requests()), number(step.refused), number(step.delayed)];
    let from = format!("{} from", length(findings.step_seconds * SECOND));
    Table::new(
        "Worst times",
        1,
        &[&from, "requests", "refused", "delayed"],
        steps.iter().take(WORST_STEPS).map(row).collect(),
    )
}

fn openings(findings: &Findings) -> Table {
    let mut rows = Vec::new();
    for (name, breaker) in &findings.circuit_breakers {
        for opening in breaker.openings.iter().take(MAX_ROWS) {
            let whose = if opening.guarded == *name { name.clone() } else { format!("{name} for {}", opening.guarded) };
            let until = opening.until.map_or("not by the log's end".to_owned(), |time| time.to_string());
            rows.push(vec![whose, opening.from.to_string(), until, number(opening.refused)]);
        }
        let listed: u64 = breaker.openings.iter().take(MAX_ROWS).map(|opening| opening.refused).sum();
        let summary = match breaker.opened {
            0 => "never".to_owned(),
            opened if opened > MAX_ROWS as u64 => format!("{} more", number(opened - MAX_ROWS as u64)),
            _ => continue,
        };
        rows.push(vec![name.clone(), summary, "-".to_owned(), number(breaker.refused - listed)]);
    }
    Table::new("Circuit breakers", 3, &["breaker", "opened", "closed", "turned away"], rows)
}

fn routes(findings: &Findings) -> Table {
    let mut routes: Vec<_> =
        findings.routes.iter().filter(|(_, route)| route.requests > 0 && findings.routes.len() > 1).collect();
    routes.sort_by_key(|(_, route)| Reverse((route.refused + route.breaker_open, route.requests)));
    let title = if routes.len() > MAX_ROWS { "Routes hit hardest" } else { "Routes" };
    let rows = routes.into_iter().take(MAX_ROWS).map(|(name, route)| {
        let refused = [number(route.refused), share(route.refused, route.requests)];
        [name.clone(), number(route.requests)].into_iter().chain(refused).chain([number(route.breaker_open)]).collect()
    });
    Table::new(title, 1, &["route", "requests", "refused", "share", "breaker open"], rows.collect())
}
