//! `tidegate replay`.

use std::path::PathBuf;

use super::check;
use super::output::Output;
use crate::tools::analysis::input::Logs;
use crate::tools::analysis::replay;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: check::Args,
    #[command(flatten)]
    logs: Logs,
    /// Another config file, to compare with
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    args.output.spare(args.logs.paths.iter().chain([&args.file.config]).chain(&args.against))?;
    let (source, config) = check::load(&args.file.config)?;
    let (other_source, other) = args.against.as_deref().map(check::load).transpose()?.unzip();
    let findings = replay::run(&config, other.as_ref(), &args.logs)?;
    let names = [&*source.name, other_source.as_ref().map_or("", |source| &source.name)];
    args.output.write(&findings, &replay::page(&findings, names))
}
