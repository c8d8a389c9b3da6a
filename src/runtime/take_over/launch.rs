//! On SIGUSR2, the gateway starts the process that will take over from it. A child stays in its parent's systemd
//! service, which a process started from a shell would not.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, bail, ensure};
use tokio::signal::unix::Signal;

use crate::base::clock;
use crate::policy::MILLISECOND;
use crate::telemetry::events::{self, Kind};

const FLAG: &str = "--take-over";

/// Cancel this when the gateway has been replaced.
pub async fn on_signal(mut signal: Signal) {
    while signal.recv().await.is_some() {
        if let Err(why) = launch().await {
            events::trouble(Kind::Config, "take-over", format!("the upgrade has failed (SIGUSR2): {why:#}"));
        }
    }
}

/// Returns only if the new process fails.
async fn launch() -> anyhow::Result<()> {
    ensure!(std::process::id() != 1, "this is the first process of a container, which would stop when it exits");
    // The program is found by the name that it was started with, so a link that now leads to a new release is followed.
    let mut arguments = std::env::args_os();
    let program = arguments.next().context("the program has no name")?;
    let arguments: Vec<OsString> = arguments.filter(|argument| argument != FLAG).chain([FLAG.into()]).collect();
    let child = Command::new(&program).args(arguments).spawn();
    let mut child = child.with_context(|| format!("cannot start {}", program.display()))?;
    loop {
        if let Some(status) = child.try_wait()? {
            bail!("the new process has ended with {status}");
        }
        clock::sleep(100 * MILLISECOND).await;
    }
}
