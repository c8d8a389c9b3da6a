//! A limit's usage over some days, as JSON or CSV. It is made one day at a time, so a long report needs no more memory
//! than a short one.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::{Day, Folder, Totals, sharing};
use crate::config::limits::Counts;
use crate::config::{Config, hint};
use crate::features::store::Session;

const MAX_DAYS: u32 = 3_660;
const TITLES: [&str; 7] = ["day", "caller", "requests", "used", "input_tokens", "cached_tokens", "output_tokens"];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Csv,
    Json,
}

#[derive(clap::Args)]
pub struct Query {
    /// The rate limit; it can be left out if only one has `usage: true`
    #[arg(long, value_name = "NAME")]
    pub limit: Option<String>,
    /// The first day in UTC, such as 2027-01-01; by default, the first of the last day's month
    #[arg(long, value_name = "DAY")]
    pub from: Option<Day>,
    /// The last day; by default, today
    #[arg(long, value_name = "DAY")]
    pub to: Option<Day>,
    #[arg(long, value_enum, default_value = "csv")]
    pub format: Format,
    /// Leave out the other gateways, and so do without the store
    #[arg(long)]
    pub local: bool,
}

pub struct Report {
    pub limit: String,
    folder: Folder,
    session: Option<Session>,
    format: Format,
    has_tokens: bool,
    /// `None` once the report is complete.
    next_day: Option<Day>,
    last_day: Day,
    /// Text that comes before the next rows.
    start: Vec<u8>,
    has_rows: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    day: &'a str,
    caller: &'a str,
    #[serde(flatten)]
    totals: BTreeMap<&'static str, u64>,
}

impl Report {
    /// `session_with` is given the name of the limit's store. An error is a mistake in the query.
    pub fn new(query: &Query, config: &Config, session_with: impl FnOnce(&str) -> Session) -> Result<Self> {
        let limit = choose_limit(query.limit.as_deref(), config)?;
        let last_day = query.to.unwrap_or_else(Day::today);
        let first_day = query.from.unwrap_or(Day(last_day.0 + 1 - last_day.date().day() as u32));
        ensure!(first_day <= last_day, "`from` is after `to`");
        ensure!(last_day.0 - first_day.0 < MAX_DAYS, "a report can cover at most {MAX_DAYS} days");
        let store = config.usage_store(&limit).filter(|_| !query.local);
        let counts = config.rate_limits.get(&limit).map(|limit| &limit.counts);
        let has_tokens = matches!(counts, None | Some(Some(Counts::ModelTokens(_))));
        let start = match query.format {
            Format::Csv => format!("{}\r\n", TITLES[..if has_tokens { 7 } else { 4 }].join(",")),
            Format::Json => format!(r#"{{"limit":"{limit}","from":"{first_day}","to":"{last_day}","usage":["#),
        };
        Ok(Self {
            folder: Folder::new(&config.state_dir, &limit),
            session: store.map(|name| session_with(name)),
            limit,
            format: query.format,
            has_tokens,
            next_day: Some(first_day),
            last_day,
            start: start.into(),
            has_rows: false,
        })
    }

    /// The next part of the report's text. `None` at its end.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(day) = self.next_day else { return Ok(None) };
        let (mut text, date) = (std::mem::take(&mut self.start), day.to_string());
        for (caller, totals) in self.totals_on(day).await? {
            let values = &totals.to_array()[..if self.has_tokens { 5 } else { 2 }];
            match self.format {
                Format::Csv => {
                    let numbers: Vec<String> = values.iter().map(u64::to_string).collect();
                    text.extend(format!("{date},{},{}\r\n", as_text_cell(&caller), numbers.join(",")).bytes());
                }
                Format::Json => {
                    text.extend(if self.has_rows { &b",\n"[..] } else { b"\n" });
                    let totals = TITLES[2..].iter().copied().zip(values.iter().copied()).collect();
                    serde_json::to_writer(&mut text, &Row { day: &date, caller: &caller, totals })?;
                }
            }
            self.has_rows = true;
        }
        self.next_day = (day < self.last_day).then_some(Day(day.0 + 1));
        if self.next_day.is_none() && self.format == Format::Json {
            text.extend(b"\n]}\n");
        }
        Ok(Some(text))
    }

    async fn totals_on(&mut self, day: Day) -> Result<BTreeMap<String, Totals>> {
        let folder = self.folder.clone();
        let own = tokio::task::spawn_blocking(move || folder.read(day)).await??;
        let own_writer = own.as_ref().map(|rows| rows.writer);
        let mut totals: BTreeMap<String, Totals> = own.into_iter().flat_map(|rows| rows.totals).collect();
        if let Some(session) = &mut self.session {
            for row in sharing::download(session, &self.limit, day).await? {
                // This gateway's own file is more recent than its copy in the store.
                if Some(row.writer) != own_writer {
                    *totals.entry(row.caller).or_default() += row.totals;
                }
            }
        }
        Ok(totals)
    }
}

/// A limit that is no longer in the config can still be asked about.
fn choose_limit(asked: Option<&str>, config: &Config) -> Result<String> {
    let recorded = config.rate_limits.iter().filter(|(_, limit)| limit.usage);
    let names: Vec<&str> = recorded.map(|(name, _)| name.as_str()).collect();
    let has_files = |name: &str| !name.contains(['/', '"', '\\']) && Folder::new(&config.state_dir, name).exists();
    match (asked, &names[..]) {
        (Some(name), _) if names.contains(&name) || has_files(name) => Ok(name.to_owned()),
        (None, [only]) => Ok((*only).to_owned()),
        (_, []) => bail!("no rate limit has `usage: true`"),
        (Some(name), _) => bail!("no rate limit with `usage: true` has this name; {}", hint(name, &names)),
        (None, _) => bail!("name the `limit`: {}", names.join(", ")),
    }
}

/// A spreadsheet would run a cell that starts with one of these signs as a formula. Some also split a row at a
/// semicolon or a tab, whatever the quotes.
fn as_text_cell(name: &str) -> Cow<'_, str> {
    if name.chars().all(|letter| letter.is_alphanumeric() || "_.@-:/ ".contains(letter))
        && name.starts_with(char::is_alphanumeric)
    {
        return name.into();
    }
    let (mut cell, mut is_at_start) = (String::from('"'), true);
    for letter in name.chars() {
        if is_at_start && "=+-@".contains(letter) {
            cell.push('\'');
        }
        if letter == '"' {
            cell.push('"');
        }
        cell.push(if letter.is_control() { ' ' } else { letter });
        is_at_start =
            letter == ';' || (is_at_start && (letter.is_whitespace() || letter.is_control() || letter == '"'));
    }
    (cell + "\"").into()
}
