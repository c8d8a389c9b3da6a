//! `tidegate usage`. It reads `state_dir` and the store itself, so the gateway need not be running.

use std::io::Write;

use tracing::level_filters::LevelFilter;

use super::check;
use super::run::on_main_thread;
use crate::features::store::Session;
use crate::features::usage::{Query, Report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: check::Args,
    #[command(flatten)]
    query: Query,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (_, config) = check::load(&args.file.config)?;
    on_main_thread(LevelFilter::OFF, async {
        let session_with = |store: &str| Session::new(store, &config.stores[store], &config.dns_servers);
        let mut report = Report::new(&args.query, &config, session_with)?;
        while let Some(part) = report.next().await? {
            std::io::stdout().write_all(&part)?;
        }
        Ok(())
    })
}
