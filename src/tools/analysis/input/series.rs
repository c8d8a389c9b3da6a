//! A table with a row for each step of time, and its value.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::csv_log::Columns;
use super::log::Skipped;
use super::number;
use super::record::Wanted;
use super::source::Source;
use super::table::{Layout, cell, line_of, simplified};
use crate::policy::forecast::{MAX_STEPS, Series};
use crate::policy::{Micros, SECOND};
use crate::tools::analysis::report::{counted, length};
use crate::tools::analysis::secrets::masked_line;

pub const COUNTS: [&str; 9] = ["value", "count", "requests", "requestcount", "hits", "y", "total", "sum", "traffic"];
const RATES: [&str; 3] = ["rps", "qps", "requestspersecond"];
const MAX_ROWS: usize = 5_000_000;

/// The column of values, if the table is a series and not a row for each request.
pub fn value_column(layout: &Layout, named: Option<&str>) -> Result<Option<usize>> {
    if let Some(name) = named {
        let column = layout.titles.iter().position(|title| title.eq_ignore_ascii_case(name));
        let column = column.or_else(|| layout.column(&[&simplified(name)]).filter(|_| !simplified(name).is_empty()));
        return column
            .map(Some)
            .ok_or_else(|| anyhow!("no column is titled `{name}`, only {}", layout.titles.join(", ")));
    }
    let row = &layout.first_row;
    let is_filled =
        |column: usize| !cell(row, column).is_empty() || layout.titles.get(column).is_some_and(|it| !it.is_empty());
    let others: Vec<usize> = (0..row.len()).filter(|column| !layout.is_time(*column) && is_filled(*column)).collect();
    let describes_requests = Columns::of(layout, &Wanted::by(&[])).is_ok_and(|columns| columns.describe_requests());
    let sole = match others[..] {
        [column] if !describes_requests && matches!(number::parse(cell(row, column)), Ok(Some(_))) => Some(column),
        _ => None,
    };
    Ok(layout.column(&COUNTS).or(layout.column(&RATES)).or(sole))
}

#[derive(Default)]
pub struct Samples {
    /// The values are per second, not per step.
    pub is_rate: bool,
    points: Vec<(Micros, f64)>,
    skipped: Skipped,
    blanks: Skipped,
}

impl Samples {
    pub fn read(&mut self, source: Source, layout: Layout, column: usize) -> Result<()> {
        self.is_rate = layout.column(&RATES) == Some(column);
        let (name, mut rows) = (source.name.clone(), layout.into_rows(source));
        // `1.234` beside `987`, and never `1.5` or `1234`, is probably a thousand and more.
        let (mut dotted, mut has_short, mut has_plain) = (None, false, false);
        while rows.advance().with_context(|| format!("cannot read {name}"))? {
            let (line, text) = (line_of(&rows.row), String::from_utf8_lossy(cell(&rows.row, column)));
            let Some(time) = rows.time() else {
                self.skipped.add(&name, line, || rows.excerpt(&[column]));
                continue;
            };
            let value = match number::parse(text.as_bytes()) {
                Ok(Some(value)) if !(0.0..1e18).contains(&value) => Err("it cannot be a count of requests"),
                parsed => parsed,
            };
            match value.map_err(|why| anyhow!("{name}:{line}: cannot use `{}`: {why}", masked_line(&text)))? {
                Some(value) => self.points.push((time, value)),
                None => self.blanks.add(&name, line, || rows.excerpt(&[column])),
            }
            match number::may_group_thousands(&text, '.') {
                true => dotted = dotted.or_else(|| Some(format!("{name}:{line}: the point in `{text}`"))),
                false if text.len() <= 3 && !text.contains('.') => has_short = true,
                false => has_plain = true,
            }
            ensure!(self.points.len() <= MAX_ROWS, "{name} has over {}", counted(MAX_ROWS as u64, "row"));
        }
        match dotted.filter(|_| !has_plain && (has_short || rows.layout.separator == b';')) {
            Some(point) => bail!("{point} may mark thousands or decimals; write numbers without thousands separators"),
            None => Ok(()),
        }
    }

    /// In the rows' own step, or summed into `step`.
    pub fn into_series(mut self, step: Option<Micros>, notes: &mut Vec<String>) -> Result<Series> {
        self.points.sort_by_key(|(time, _)| *time);
        let own = self.own_step()?;
        let (step, first) = (step.unwrap_or(own), self.points[0].0);
        ensure!(step.is_multiple_of(own), "the rows are {} apart, so `--step` must be a multiple of that", length(own));
        let place = |time: Micros| (time - first + own / 2) / own;
        let (rows, per_step) = (self.points.last().map_or(0, |last| place(last.0)) + 1, step / own);
        let steps = (rows / per_step) as usize;
        ensure!(
            steps <= MAX_STEPS,
            "that is {} of {}, and {MAX_STEPS} is the most; give a longer `--step`",
            counted(steps as u64, "step"),
            length(step)
        );
        // Steps are counted back from the last row, so that it is the oldest rows that are left over.
        let (left_over, mut sums, mut repeats) = (rows % per_step, vec![(0.0, 0.0); steps], 0);
        for same in self.points.chunk_by(|a, b| place(a.0) == place(b.0)) {
            repeats += same.len() as u64 - 1;
            let Some(row) = place(same[0].0).checked_sub(left_over) else { continue };
            let (sum, count) = &mut sums[(row / per_step) as usize];
            *sum += same.iter().map(|(_, value)| value).sum::<f64>() / same.len() as f64;
            *count += 1.0;
        }
        notes.extend(self.skipped.note("unreadable line"));
        notes.extend(self.blanks.note("empty value"));
        notes.extend(
            (repeats > 0).then(|| format!("Averaged {} with others of the same time.", counted(repeats, "row"))),
        );
        let scale = if self.is_rate { 1.0 } else { per_step as f64 };
        let values = sums.into_iter().map(|(sum, count)| sum / count * scale).collect();
        Ok(Series { start: first + left_over * own, step, values })
    }

    /// The commonest distance between rows, in whole seconds where a scraper's jitter blurs it.
    fn own_step(&self) -> Result<Micros> {
        let mut distances = BTreeMap::<Micros, usize>::new();
        for distance in self.points.windows(2).map(|pair| pair[1].0 - pair[0].0).filter(|distance| *distance > 0) {
            let rounded = (distance + SECOND / 2) / SECOND * SECOND;
            *distances.entry(if rounded > 0 { rounded } else { distance }).or_default() += 1;
        }
        let commonest = distances.iter().rev().max_by_key(|(_, count)| **count);
        let (step, _) = commonest.context("a series needs values at several different times")?;
        let near = |distance: Micros| (distance + step / 10) % step <= step / 5 && distance > step / 2;
        let fitting: usize = distances.iter().filter(|(distance, _)| near(**distance)).map(|(_, count)| count).sum();
        ensure!(
            4 * fitting >= 3 * distances.values().sum::<usize>(),
            "the rows are not evenly spaced in time; if each is one request, add `--count-rows`"
        );
        Ok(*step)
    }
}
