//! The series to forecast: as a table gives it, or counted from logs.

use anyhow::{Context, Result, ensure};

use crate::config::Config;
use crate::policy::forecast::{MAX_STEPS, Series};
use crate::policy::{MINUTE, Micros, SECOND};
use crate::tools::analysis::input::{Logs, Opened, Wanted};
use crate::tools::analysis::report::length;
use crate::tools::analysis::rules::{Destination, Rules};
use crate::tools::analysis::timeline::Timeline;

/// A log is counted in the shortest steps of which there are no more than this, but in minutes where it is long enough.
const MAX_CHOSEN_STEPS: usize = 2400;
const ENOUGH_STEPS: usize = 240;

#[derive(clap::Args)]
pub struct Counting {
    /// The length of a step, such as 5m; by default the series' own, or one that suits the log's length
    #[arg(long, value_name = "DURATION", value_parser = step)]
    step: Option<Micros>,
    /// The column that holds the values, where its title does not say so
    #[arg(long, value_name = "TITLE")]
    value: Option<String>,
    /// Take each row of a table for one request
    #[arg(long, conflicts_with = "value")]
    count_rows: bool,
}

fn step(text: &str) -> Result<Micros, &'static str> {
    let length = humantime::parse_duration(&text.to_ascii_lowercase()).ok();
    let length = length.filter(|length| (1..=366 * 86_400).contains(&length.as_secs()));
    length
        .map(crate::base::clock::micros)
        .ok_or("write a duration of a second to a year with its unit, such as 30s, 5m or 1h")
}

pub struct Traffic {
    pub series: Series,
    /// What the values are.
    pub unit: String,
    /// For each limit, what one unit of the series charges to its own rate.
    pub loads: Vec<f64>,
    pub notes: Vec<String>,
}

pub fn read(logs: &Logs, counting: &Counting, config: Option<&Config>) -> Result<Traffic> {
    let mut opened = logs.open()?;
    let samples = if counting.count_rows { None } else { opened.samples(counting.value.as_deref())? };
    let Some(samples) = samples else { return count(opened, counting, config) };
    let (mut notes, is_rate) = (Vec::new(), samples.is_rate);
    let series = samples.into_series(counting.step, &mut notes).with_context(|| logs.paths[0].display().to_string())?;
    let (period, load) = if is_rate { (SECOND, (series.step / SECOND) as f64) } else { (series.step, 1.0) };
    let loads = vec![load; config.map_or(0, |config| config.rate_limits.len())];
    Ok(Traffic { series, unit: format!("Requests per {}", length(period)), loads, notes })
}

fn count(opened: Opened, counting: &Counting, config: Option<&Config>) -> Result<Traffic> {
    let wanted = Wanted::by(config.as_slice());
    let rules = config.map(|config| Rules::new(config, &wanted));
    let mut timeline =
        counting.step.map_or(Timeline::new(MAX_CHOSEN_STEPS), |step| Timeline::with_step(step, MAX_STEPS));
    let (mut charged, mut span) = (vec![0; wanted.limits.len()], None);
    let reading = opened.read(&wanted, |record| {
        let [count] = timeline.at(record.time);
        *count += 1;
        span.get_or_insert((record.time, record.time)).1 = record.time;
        let is_as_asked = counting.step.is_none_or(|step| step == timeline.step);
        ensure!(is_as_asked, "the log is over {MAX_STEPS} steps long; give a longer `--step`");
        if let Some(rules) = &rules
            && let Some(request) = rules.request(record)
            && let Destination::Route(route) = rules.destination(&request)
        {
            let plan = &rules.routes[route];
            for index in &plan.limits {
                let charge = rules.charge(*index, record, plan.routed(&request), plan.config.cost);
                charged[*index] += charge.filter(|charge| charge.tier.label.is_none()).map_or(0, |charge| charge.cost);
            }
        }
        Ok(())
    })?;
    while counting.step.is_none() && timeline.step < MINUTE && timeline.counts.len() > ENOUGH_STEPS {
        timeline.coarsen();
    }
    let (Timeline { start, step, counts, .. }, (first, last)) = (timeline, span.unwrap_or_default());
    let requests = counts.iter().map(|[count]| *count as f64).sum::<f64>();
    // A step in which the log starts or ends has only a part of its traffic.
    let skipped = usize::from(first - start > step / 20);
    let kept = counts.len().saturating_sub(usize::from(step - last % step > step / 20));
    let values: Vec<f64> = counts.iter().take(kept).skip(skipped).map(|[count]| *count as f64).collect();
    let mut busy = values.iter().filter(|value| **value > 0.0);
    let is_level = busy.next().is_some_and(|first| busy.all(|value| value == first));
    ensure!(
        !is_level || counting.count_rows || reading.files.iter().any(|(_, fields)| fields.client || fields.path),
        "the rows are evenly spaced, like a series: name the column of its values with `--value`, or add `--count-rows`"
    );
    Ok(Traffic {
        series: Series { start: start + skipped as u64 * step, step, values },
        unit: format!("Requests per {}", length(step)),
        loads: charged.into_iter().map(|units| units as f64 / requests).collect(),
        notes: reading.notes(),
    })
}
