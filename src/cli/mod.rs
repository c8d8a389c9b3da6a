//! The command line, with one file to a command. Results go to stdout, and everything else to stderr.

mod check;
mod completions;
mod demo;
#[cfg(feature = "analysis")]
mod explain;
#[cfg(feature = "analysis")]
mod forecast;
#[cfg(feature = "analysis")]
mod import;
mod key;
#[cfg(feature = "analysis")]
mod output;
mod ready;
#[cfg(feature = "analysis")]
mod replay;
mod run;
mod schema;
#[cfg(feature = "analysis")]
mod tune;
mod usage;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

const DEFAULT_FILE: &str = "tidegate.yaml";

/// An API gateway that keeps services standing when traffic surges or a dependency fails.
#[derive(Parser)]
#[command(name = "tidegate", version, after_help = "New here? Try `tidegate demo`.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway, from a file or in front of one service
    Run(run::Args),
    /// Validate a config file, without opening a socket
    Check(check::Args),
    /// Show the route, limits, breaker and fallbacks that one request would meet
    #[cfg(feature = "analysis")]
    Explain(explain::Args),
    /// Show what the rules would have done to recorded traffic
    #[cfg(feature = "analysis")]
    Replay(replay::Args),
    /// Find the tightest limits that refuse no more than a share of recorded traffic
    #[cfg(feature = "analysis")]
    Tune(tune::Args),
    /// Forecast traffic from a log or a series
    #[cfg(feature = "analysis")]
    Forecast(forecast::Args),
    /// Print a config made from another product's, and name what could not be carried over
    #[cfg(feature = "analysis")]
    #[command(subcommand)]
    Import(import::Product),
    /// Print each caller's use of a limit by day, for billing
    Usage(usage::Args),
    /// Manage API keys
    #[command(subcommand)]
    Key(key::Command),
    /// Run a gateway in front of sample services, under sample traffic
    Demo(demo::Args),
    /// Ask a running gateway whether it is ready; exit 0 if it is
    Ready(ready::Args),
    /// Print the config's JSON Schema, for editors
    Schema(schema::Args),
    /// Print the completion script for a shell
    Completions(completions::Args),
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(args) => run::run(args),
        Command::Check(args) => check::run(&args),
        #[cfg(feature = "analysis")]
        Command::Explain(args) => explain::run(&args),
        #[cfg(feature = "analysis")]
        Command::Replay(args) => replay::run(&args),
        #[cfg(feature = "analysis")]
        Command::Tune(args) => tune::run(&args),
        #[cfg(feature = "analysis")]
        Command::Forecast(args) => forecast::run(&args),
        #[cfg(feature = "analysis")]
        Command::Import(product) => import::run(&product),
        Command::Usage(args) => usage::run(&args),
        Command::Key(command) => key::run(&command),
        Command::Demo(args) => demo::run(args),
        Command::Ready(args) => ready::run(args),
        Command::Schema(args) => schema::run(&args),
        Command::Completions(args) => completions::run(&args),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    format!("{error:#}").lines().for_each(|line| eprintln!("error: {line}"));
    ExitCode::FAILURE
}
