//! `tidegate check`.

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::base::words::counted;
use crate::config::files::Files;
use crate::config::plan::RoutePlan;
use crate::config::{Config, Source};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The config file
    #[arg(short, long, value_name = "FILE", default_value = super::DEFAULT_FILE)]
    pub config: PathBuf,
}

/// Reads a config file, and prints its warnings.
pub fn load(path: &Path) -> anyhow::Result<(Source, Config)> {
    let mut files = Files::default();
    let source = Source::read(path, &mut files)?;
    let (config, warnings) = source.load(&mut files)?;
    for warning in warnings.lines() {
        eprintln!("warning: {warning}");
    }
    Ok((source, config))
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (source, config) = load(&args.config)?;
    let counts = [
        (RoutePlan::compile_all(&config).len(), "route"),
        (config.upstreams.len(), "upstream"),
        (config.rate_limits.len(), "rate limit"),
        (config.circuit_breakers.len(), "circuit breaker"),
        (config.flags.len(), "flag"),
    ];
    let if_any = [
        (config.auth.len(), "auth provider"),
        (source.includes.paths().count(), "included file"),
        (config.acme_hosts.len(), "ACME certificate"),
    ];
    let counts = counts.into_iter().chain(if_any.into_iter().filter(|(count, _)| *count > 0));
    let counts: Vec<_> = counts.map(|(count, what)| counted(count as u64, what)).collect();
    let tracing = config.tracing.as_ref().map(|tracing| format!("; traces {tracing}")).unwrap_or_default();
    let mut out = std::io::stdout();
    writeln!(out, "{} is valid: {}{tracing}", args.config.display(), counts.join(", "))?;
    for (name, limit) in config.rate_limits.iter().filter(|(_, limit)| limit.counts.is_some() || limit.usage) {
        let unit = limit.counts.as_ref().map_or("requests".to_owned(), ToString::to_string);
        let usage = match config.usage_store(name) {
            _ if !limit.usage => String::new(),
            Some(store) => format!(", and records usage in {} and in the store {store}", config.state_dir.display()),
            None => format!(", and records usage in {}", config.state_dir.display()),
        };
        writeln!(out, "rate limit {name} counts {unit}{usage}")?;
    }
    Ok(())
}
