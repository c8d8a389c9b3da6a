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
    let explanation = explain::run(&check::load(&args.file.config)?.1, &args.question)?;
    output::print(&explanation.text, &explanation.notes)
}
