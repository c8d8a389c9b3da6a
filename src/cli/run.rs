//! `tidegate run`, and the life of a gateway's process.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use tokio::runtime::{self, LocalOptions};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use crate::admin::DemoFaults;
use crate::config::{self, Source, upstreams};
use crate::policy::rate::Rate;
use crate::runtime::server::WorkerPool;
use crate::runtime::take_over::launch;
use crate::runtime::{Gateway, Origin, Phase, systemd};
use crate::telemetry::logging;

#[derive(clap::Args)]
pub struct Args {
    /// The config file; it is reloaded when it changes
    #[arg(short, long, value_name = "FILE", default_value = super::DEFAULT_FILE, conflicts_with = "upstream")]
    config: PathBuf,
    /// Guard one service, with no file; repeat it for each of the service's servers
    #[arg(long, value_name = "URL")]
    upstream: Vec<String>,
    /// With --upstream: the limit for each client address
    #[arg(long, default_value = "100/s", requires = "upstream")]
    rate: Rate,
    /// With --upstream: where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", requires = "upstream", value_parser = config::parse_socket_address)]
    listen: SocketAddr,
    /// With --upstream: where the admin port listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9901", requires = "upstream", value_parser = config::parse_socket_address)]
    admin: SocketAddr,
    /// Replace the running gateway that has the same `state_dir`, without dropping a request
    #[arg(long)]
    take_over: bool,
    /// off, error, warn or info
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let origin =
        if args.upstream.is_empty() { Origin::File(args.config) } else { Origin::Text(guard_one_service(&args)?) };
    on_main_thread(args.log_level, async {
        let upgrade = signal(SignalKind::user_defined2())?;
        serve(origin, args.take_over, None, async |_| launch::on_signal(upgrade).await).await
    })
}

fn guard_one_service(args: &Args) -> anyhow::Result<Source> {
    // Checked here, because clap's own message would repeat a password.
    let servers = args.upstream.iter().map(|url| {
        if url.starts_with("unix:") {
            Ok(url.clone())
        } else {
            upstreams::Server::of_url(url).map(|server| server.to_string())
        }
    });
    let servers = servers.collect::<Result<Vec<_>, _>>().unwrap_or_else(|why| {
        clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("invalid value for '--upstream': {why}\n"))
            .exit()
    });
    // A retry helps when it can go to another server.
    let retries = u8::from(servers.len() > 1);
    let text = serde_yaml::to_string(&json!({
        "listen": args.listen,
        "admin": {"listen": args.admin},
        "upstreams": {"service": {"servers": servers, "concurrency": "adaptive", "retries": retries}},
        "rate_limits": {"per-client": {"rate": args.rate.to_string(), "key": "ip"}},
        "circuit_breakers": {"service": {"failure_threshold": 10, "error_rate_threshold": 0.5, "timeout": "10s"}},
        "routes": {"all": {"prefix": "/", "upstream": "service", "rate_limits": "per-client"}},
    }))?;
    Ok(Source::generated("the command line", PathBuf::new(), text))
}

pub(super) fn on_main_thread(
    log_level: LevelFilter,
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let _log = logging::start(log_level)?;
    let runtime = runtime::Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// Serves until a signal or a take-over ends it. `beside` runs for as long as the gateway takes new requests.
pub(super) async fn serve(
    origin: Origin,
    take_over: bool,
    demo: Option<Arc<DemoFaults>>,
    beside: impl AsyncFnOnce(&Arc<Gateway>),
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let mut hangup = signal(SignalKind::hangup())?;

    let start = async {
        let (gateway, claim) = Gateway::start(origin, take_over).await?;
        let worker_pool = WorkerPool::start(&gateway)?;
        anyhow::Ok((claim.complete(&gateway).await?, gateway, worker_pool))
    };
    let (owner, gateway, worker_pool) = tokio::select! {
        biased;
        started = start => started?,
        () = stop() => return Ok(()),
    };
    tokio::task::spawn_local(crate::admin::serve(gateway.clone(), worker_pool.clone(), demo));
    let reloading = gateway.clone();
    tokio::task::spawn_local(async move {
        while hangup.recv().await.is_some() {
            _ = reloading.reload("SIGHUP").await;
        }
    });
    announce(&gateway, &worker_pool);
    systemd::announce_ready();

    let mut phase = gateway.phase.subscribe();
    let is_signalled = tokio::select! {
        () = stop() => true,
        _ = phase.wait_for(|phase| *phase == Phase::Replaced) => false,
        () = async { beside(&gateway).await; std::future::pending().await } => false,
    };
    let forced = async {
        // Stopping a service signals all of its processes, and that must not cut this drain short.
        if !is_signalled {
            tracing::info!("finishing the requests in flight");
            stop().await;
        }
        tracing::info!("stopping: finishing the requests in flight; signal again to stop at once");
        stop().await;
    };
    tokio::select! {
        biased;
        () = forced => {}
        () = worker_pool.drain(&gateway) => {}
    }
    tokio::select! {
        () = owner.stop() => {}
        () = stop() => {}
    }
    gateway.flush_usage().await;
    gateway.snapshot.load().loaded.access_log.iter().for_each(|log| log.flush());
    if let Some(tracer) = &gateway.snapshot.load_full().frontend.tracer {
        tracer.flush().await;
    }
    tracing::info!("stopped");
    Ok(())
}

fn announce(gateway: &Gateway, worker_pool: &WorkerPool) {
    let (listeners, snapshot) = (gateway.listeners.borrow(), gateway.snapshot.load());
    tracing::info!(
        "tidegate {} with {} workers, config version {}",
        env!("CARGO_PKG_VERSION"),
        worker_pool.workers(),
        snapshot.version
    );
    for listener in &listeners.clients {
        tracing::info!(
            "{}listening on {}://{}",
            if listener.config.decides { "rate limit service " } else { "" },
            listener.scheme(),
            listener.address
        );
    }
    if let Some(admin) = &listeners.admin {
        tracing::info!("admin port on {}://{}", admin.scheme(), admin.address);
    }
}
