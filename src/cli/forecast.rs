//! `tidegate forecast`.

use std::path::PathBuf;

use super::check;
use super::output::Output;
use crate::tools::analysis::input::Logs;
use crate::tools::analysis::outlook::{self, Options};

#[derive(clap::Args)]
#[command(mut_arg("paths", |paths| paths.value_name("FILE").help("Logs, as for `replay`, or CSV rows of time and value")))]
pub struct Args {
    #[command(flatten)]
    logs: Logs,
    #[command(flatten)]
    options: Options,
    /// A config file, to say when the traffic will cross its limits
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    args.output.spare(args.logs.paths.iter().chain(&args.config))?;
    let config = args.config.as_deref().map(check::load).transpose()?.map(|(_, config)| config);
    let (outlook, page) = outlook::run(&args.logs, &args.options, config.as_ref())?;
    args.output.write(&outlook, &page)
}
