//! The gateways of the soak, and everything that they talk to.

use std::io::Read;
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::callers::{TOKEN_SECRET, htpasswd, key_file};
use super::service::Service;
use crate::acme::pebble::Pebble;
use crate::support::*;

/// This gateway runs from start to end, so its metrics and its memory cover the whole soak.
pub const LASTING: usize = 0;
/// This one is taken over again and again.
pub const UPGRADED: usize = 1;

pub const HOST: &str = "soak.test";
pub const REQUESTS_PER_SECOND: f64 = 6.0;
pub const TOKENS_PER_SECOND: f64 = 90.0;
pub const QUOTA: u64 = 10;

pub struct Rig {
    pub gateways: [Gateway; 2],
    pub configs: [String; 2],
    pub redis: Redis,
    pub pebble: Arc<Pebble>,
    pub certificate_seconds: u64,
    pub service: Arc<Service>,
    pub server_addresses: [SocketAddr; 3],
    /// Empty while they are dead.
    pub servers: Vec<Upstream>,
    pub log_is_unread: Arc<AtomicBool>,
    /// The process that was last taken over, until it has ended.
    pub draining: Option<Gateway>,
    /// The logs of the processes that have ended.
    pub past_logs: String,
    pub take_overs: usize,
}

fn config(rig_lines: &str, [first, second, next]: [SocketAddr; 3]) -> String {
    format!(
        "
{rig_lines}
state_dir: state
access_log: stdout
forecast: {{step: 20s}}
fleet: {{store: main}}
auth:
  keys: {{api_keys: keys.csv}}
  passwords: {{basic: {{file: htpasswd}}}}
  tokens: {{jwt: {{secret: {TOKEN_SECRET}, audience: soak}}}}
upstreams:
  app: {{servers: ['http://{first}', 'http://{second}'], timeout: 1s, retries: 1, concurrency: adaptive, idempotency_keys: true}}
  next: {{servers: 'http://{next}', timeout: 1s}}
circuit_breakers: {{app: {{failure_threshold: 20, timeout: 500ms, single_probe: true}}}}
rate_limits:
  shared: {{rate: {REQUESTS_PER_SECOND}/s, store: main}}
  leased: {{rate: 500/s, key: header:X-User, store: main, prefetch: true}}
  tokens: {{rate: {TOKENS_PER_SECOND}/s, store: main, counts: llm_tokens}}
  billed: {{rate: 100000000/day, key: consumer, counts: llm_tokens, usage: true}}
  quota: {{rate: 1/366d, burst: {QUOTA}, algorithm: token_bucket}}
routes:
  pages: {{prefix: /pages, upstream: app, rate_limits: leased, fallback: [stale: 1m]}}
  limited: {{prefix: /limited, upstream: app, rate_limits: shared}}
  orders: {{prefix: /orders, upstream: app, fallback: [queue: {{prefer_async: true, concurrency: 4}}]}}
  account: {{prefix: /account, upstream: app, auth: [keys, passwords, tokens], cache: 10s, fallback: [stale: 1m]}}
  catalog: {{prefix: /catalog, upstream: app, cache: {{ttl: 2s, stale_while_revalidate: 2s}}}}
  split: {{prefix: /split, split: [{{upstream: app}}, {{upstream: next}}], split_by: header:X-User, cache: 1s}}
  canary: {{prefix: /canary, upstream: app, canary: {{upstream: next, steps: [25%, 50%], every: 10s}}}}
  chat: {{prefix: /chat, upstream: app, auth: [keys, passwords, tokens], rate_limits: [tokens, billed]}}
  quota: {{prefix: /quota, upstream: app, rate_limits: quota}}
  downloads: {{prefix: /downloads, upstream: app}}
  secure: {{host: {HOST}, respond: {{}}}}
  other: {{upstream: app, priority: low}}
"
    )
}

/// Its wall clock follows the file `clock`, a limit on file size fails its writes, and its log is read unless paused.
pub fn launch(folder: &Folder, arguments: &[&str], log_is_unread: &Arc<AtomicBool>) -> Gateway {
    let mut command = with_clock_file(folder, &std::env::var("SOAK_BINARY").unwrap_or(BINARY.to_owned()));
    command.args(arguments).stdout(Stdio::piped());
    let mut gateway = folder.launch(command);
    let (mut log, is_unread) = (gateway.process.0.stdout.take().unwrap(), log_is_unread.clone());
    std::thread::spawn(move || {
        while is_unread.load(SeqCst) || log.read(&mut [0; 1 << 16]).is_ok_and(|length| length > 0) {
            pause(5);
        }
    });
    gateway
}

impl Rig {
    pub fn start(length: Duration) -> Self {
        let certificate_seconds = (length.as_secs() / 6).clamp(15, 600);
        let (redis, pebble, service) = (Redis::start(), Pebble::start(certificate_seconds), Arc::<Service>::default());
        let server_addresses = [(); 3].map(|()| ([127, 0, 0, 1], free_port()).into());
        let servers = service.listen(server_addresses);
        // The authority asks the upgraded gateway, which must also answer the other one's challenges.
        let configs = [0, pebble.http_port].map(|port| {
            let listen = format!("listen: [127.0.0.1:{port}, {{address: 127.0.0.1:0, tls: acme}}]");
            config(&format!("{listen}\n{}\nstores: {{main: {{{}}}}}", pebble.acme(""), redis.store()), server_addresses)
        });
        let log_is_unread = Arc::default();
        let [upgraded, lasting] = [UPGRADED, LASTING].map(|index| {
            let folder = Folder::new();
            folder.write("tidegate.yaml", completed(&configs[index])).write("clock", "+0");
            let gateway =
                launch(folder.write("keys.csv", key_file()).write("htpasswd", htpasswd()), &[], &log_is_unread);
            pebble.await_certificate(&gateway, HOST);
            gateway
        });
        let gateways = [lasting, upgraded];
        eventually("they see each other", || {
            gateways.iter().all(|each| each.status()["stores"]["main"]["gateways"] == 2)
        });
        Self {
            gateways,
            configs,
            redis,
            pebble: pebble.into(),
            certificate_seconds,
            service,
            server_addresses,
            servers,
            log_is_unread,
            draining: None,
            past_logs: String::new(),
            take_overs: 0,
        }
    }

    /// Over all processes, past and present.
    pub fn times_logged(&self, text: &str) -> usize {
        let present: usize = self.gateways.iter().map(|each| each.log().matches(text).count()).sum();
        present + self.past_logs.matches(text).count()
    }

    /// Over the processes that run now.
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        self.gateways.iter().map(|each| each.metric(name, labels)).sum()
    }
}
