//! `tidegate explain`.

use super::{check, output};
use crate::tools::analysis::explain::{self, Question};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: check::Args,
    #[command(flatten)]
    question: Question,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (_, config) = check::load(&args.file.config)?;
    let explanation = explain::run(&config, &args.question)?;
    output::print(&config.secret_files.hide_in(explanation.text), &explanation.notes)
}
