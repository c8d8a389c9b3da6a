//! A forecast, laid out for people.

use super::{Outlook, Point};
use crate::policy::forecast::{Seasons, Series};
use crate::tools::analysis::report::{
    Chart, Figure, Layer, Page, Section, Shape, Table, Time, Tone, amount, counted, length,
};

/// The chart shows this many horizons of history, within bounds.
const HORIZONS_SHOWN: usize = 4;
const STEPS_SHOWN: (usize, usize) = (100, 1500);

pub fn page(outlook: &Outlook, series: &Series, seasons: Seasons, unit: &str, names: &str) -> Page {
    let figure = |label, value, detail, tone| Figure { label, value, detail, tone };
    let peak = outlook.points.iter().rev().max_by(|a, b| a.value.total_cmp(&b.value));
    let error = amount(outlook.backtest[outlook.model].mae);
    let mut figures = vec![
        figure("model", outlook.model.to_owned(), String::new(), Tone::Plain),
        figure("mean error", error, "on the last quarter, unseen".to_owned(), Tone::Plain),
    ];
    figures.extend(peak.map(|peak| figure("peak", amount(peak.value), format!("at {}", peak.time), Tone::Good)));
    let crossed =
        outlook.limits.iter().filter_map(|(name, limit)| Some((limit.expected?, name))).min_by_key(|it| it.0.0);
    figures.extend(
        crossed.map(|(time, name)| figure("first limit crossed", name.clone(), format!("at {time}"), Tone::Bad)),
    );

    let tables = [limits(outlook), scores(outlook, series, seasons), points(outlook, unit)];
    let tables = tables.into_iter().filter(|table| !table.rows.is_empty()).map(Section::Table);
    let gaps = series.values.iter().filter(|value| value.is_nan()).count() as u64;
    Page {
        title: format!("Forecast from {names}"),
        subtitle: format!(
            "{} of {} from {} UTC{}",
            counted(series.values.len() as u64, "step"),
            length(series.step),
            Time(series.start),
            if gaps > 0 { format!(", {gaps} of them missing") } else { String::new() }
        ),
        figures,
        sections: [Section::Chart(chart(outlook, series, unit))].into_iter().chain(tables).collect(),
        notes: outlook.notes.clone(),
    }
}

fn chart(outlook: &Outlook, series: &Series, unit: &str) -> Chart {
    let shown = (HORIZONS_SHOWN * outlook.points.len()).clamp(STEPS_SHOWN.0, STEPS_SHOWN.1).min(series.values.len());
    let from = series.values.len() - shown;
    let ahead = |value: fn(&Point) -> f64| {
        std::iter::repeat_n(f64::NAN, shown).chain(outlook.points.iter().map(value)).collect()
    };
    let mut layers = vec![
        Layer { name: "recorded", tone: Tone::Plain, shape: Shape::Line(series.values[from..].to_vec()) },
        Layer { name: "90% interval", tone: Tone::Good, shape: Shape::Band(ahead(|it| it.low), ahead(|it| it.high)) },
        Layer { name: "forecast", tone: Tone::Good, shape: Shape::Line(ahead(|it| it.value)) },
    ];
    // A limit far above the traffic would flatten the rest.
    let highest = outlook.points.iter().map(|point| point.high).fold(0.0, f64::max);
    let lowest_limit =
        outlook.limits.values().map(|limit| limit.level).reduce(f64::min).filter(|it| *it < 2.0 * highest);
    let line = |level| Layer {
        name: "lowest limit",
        tone: Tone::Bad,
        shape: Shape::Line(vec![level; shown + outlook.points.len()]),
    };
    layers.extend(lowest_limit.map(line));
    Chart { title: unit.to_owned(), start: series.time_of(from), step: series.step, layers }
}

fn limits(outlook: &Outlook) -> Table {
    let when = |time: Option<Time>| time.map_or("not in this horizon".to_owned(), |time| time.to_string());
    let rows = outlook
        .limits
        .iter()
        .map(|(name, it)| vec![name.clone(), it.rate.clone(), when(it.expected), when(it.possible), amount(it.level)]);
    Table::new(
        "Limits",
        4,
        &["limit", "rate", "expected to be crossed", "may be crossed", "at a value of"],
        rows.collect(),
    )
}

fn scores(outlook: &Outlook, series: &Series, seasons: Seasons) -> Table {
    let mut scores: Vec<_> = outlook.backtest.iter().collect();
    scores.sort_by(|a, b| a.1.mae.total_cmp(&b.1.mae));
    let rows = scores.into_iter().map(|(model, score)| {
        let cycle = if *model == "last_cycle" {
            format!(" of {}", length(seasons.cycle as u64 * series.step))
        } else {
            String::new()
        };
        vec![format!("{model}{cycle}{}", if *model == outlook.model { " (used)" } else { "" }), amount(score.mae)]
    });
    Table::new("Backtest", 1, &["model", "mean absolute error"], rows.collect())
}

fn points(outlook: &Outlook, unit: &str) -> Table {
    let row = |point: &Point| vec![point.time.to_string(), amount(point.value), amount(point.low), amount(point.high)];
    Table::new(
        &format!("{unit}, with a 90% interval"),
        1,
        &["time", "forecast", "low", "high"],
        outlook.points.iter().map(row).collect(),
    )
}
