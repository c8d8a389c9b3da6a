//! `tidegate tune`.

use super::{check, output};
use crate::tools::analysis::input::Logs;
use crate::tools::analysis::tune;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: check::Args,
    #[command(flatten)]
    logs: Logs,
    /// The share of requests that the limits may refuse, such as 1% or 0%
    #[arg(long, value_name = "SHARE", value_parser = budget)]
    refuse_at_most: f64,
}

/// A bare `1` might mean 1% or everything, and `0.5` half of either.
fn budget(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().replace(',', ".").parse::<f64>().ok());
    let percent = percent.or((text == "0").then_some(0.0)).filter(|percent| (0.0..100.0).contains(percent));
    percent.map(|percent| percent / 100.0).ok_or("write a percentage below 100 with its sign, such as 1% or 0.1%")
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (source, config) = check::load(&args.file.config)?;
    let tuned = tune::run(&source, config, &args.logs, args.refuse_at_most)?;
    output::print(&tuned.yaml, &tuned.notes)
}
