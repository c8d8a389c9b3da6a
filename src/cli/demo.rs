//! `tidegate demo`.

use std::net::{SocketAddr, TcpListener};

use rustix::process::{Signal, getpid, kill_process};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use super::run::{on_main_thread, serve};
use crate::config;
use crate::runtime::Origin;
use crate::tools::demo::Demo;

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen [default: 127.0.0.1:8080, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = config::parse_socket_address)]
    listen: Option<SocketAddr>,
    /// Where the admin port listens [default: 127.0.0.1:9901, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = config::parse_socket_address)]
    admin: Option<SocketAddr>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let listen = args.listen.unwrap_or_else(|| usual_or_any(8080));
    let admin = args.admin.unwrap_or_else(|| usual_or_any(9901));
    on_main_thread(LevelFilter::ERROR, async {
        let demo = Demo::start(listen, admin).await?;
        // A gateway reloads when its terminal closes; a demo should end, and clear up.
        let mut hangup = signal(SignalKind::hangup())?;
        tokio::spawn(async move { hangup.recv().await.map(|()| kill_process(getpid(), Signal::TERM)) });
        serve(Origin::File(demo.config_path()), false, Some(demo.demo_faults.clone()), async |gateway| {
            demo.play(gateway).await
        })
        .await
    })
}

fn usual_or_any(port: u16) -> SocketAddr {
    let is_free = TcpListener::bind(("127.0.0.1", port)).is_ok();
    SocketAddr::from(([127, 0, 0, 1], if is_free { port } else { 0 }))
}
