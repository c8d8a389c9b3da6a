//! Two gateways and Redis under mixed load, while one fault follows another. `SOAK_SECONDS` says for how long.

mod clients;
mod leaks;
mod service;

use std::io::Read;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::*;
use clients::{Seen, UNANSWERED};
use service::{Mood, Service};

const RATE: f64 = 6.0;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Upstream(Mood),
    UpstreamDies,
    RedisStalls,
    BadConfig,
    DiskFull,
    LogUnread,
    ClockJumps,
}

const FAULTS: [Fault; 10] = [
    Fault::Upstream(Mood::Hanging),
    Fault::Upstream(Mood::Resetting),
    Fault::Upstream(Mood::Garbling),
    Fault::Upstream(Mood::BreakingOff),
    Fault::UpstreamDies,
    Fault::RedisStalls,
    Fault::BadConfig,
    Fault::DiskFull,
    Fault::LogUnread,
    Fault::ClockJumps,
];

fn config(service: &Upstream, redis: &Redis) -> String {
    format!(
        "
        state_dir: state
        access_log: stdout
        forecast: {{step: 20s}}
        stores: {{main: {{{}}}}}
        fleet: {{store: main}}
        upstreams:
          app: {{servers: '{service}', timeout: 1s, retries: 1, concurrency: adaptive, idempotency_keys: true}}
        circuit_breakers: {{app: {{failure_threshold: 20, timeout: 500ms, single_probe: true}}}}
        rate_limits:
          shared: {{rate: {RATE}/s, store: main}}
          leased: {{rate: 500/s, key: header:X-User, store: main, prefetch: true}}
        routes:
          pages: {{prefix: /pages, upstream: app, rate_limits: leased, fallback: [stale: 1m]}}
          limited: {{prefix: /limited, upstream: app, rate_limits: shared}}
          orders: {{prefix: /orders, upstream: app, fallback: [queue: {{prefer_async: true, concurrency: 4}}]}}
          other: {{upstream: app, priority: low}}
        ",
        redis.store()
    )
}

/// Its wall clock follows the file `clock`, a limit on file size fails its writes, and its log is read unless paused.
fn launch(config: &str, log_is_unread: &Arc<AtomicBool>) -> Gateway {
    let folder = Folder::new();
    folder.write("tidegate.yaml", completed(config)).write("clock", "+0");
    let mut command = with_clock_file(&folder, &std::env::var("SOAK_BINARY").unwrap_or(BINARY.to_owned()));
    command.stdout(Stdio::piped());
    let mut gateway = folder.launch(command);
    let (mut log, is_unread) = (gateway.process.0.stdout.take().unwrap(), log_is_unread.clone());
    std::thread::spawn(move || {
        while is_unread.load(SeqCst) || log.read(&mut [0; 1 << 16]).is_ok_and(|length| length > 0) {
            pause(5);
        }
    });
    gateway
}

/// Kilobytes of memory, and open files.
fn footprint(gateway: &Gateway) -> (u64, usize) {
    (
        gateway.process.kilobytes("RssAnon"),
        std::fs::read_dir(format!("/proc/{}/fd", gateway.process.0.id())).unwrap().count(),
    )
}

#[test]
#[ignore = "needs faketime and Redis: run scripts/test"]
fn nothing_is_lost_mixed_up_or_leaked_while_faults_follow_each_other() {
    let length = Duration::from_secs(std::env::var("SOAK_SECONDS").map_or(30, |seconds| seconds.parse().unwrap()));
    let (redis, service, address) =
        (Redis::start(), Arc::new(Service::default()), ([127, 0, 0, 1], free_port()).into());
    let (mut upstream, log_is_unread, seen) =
        (Some(service.listen(address)), Arc::new(AtomicBool::new(false)), Seen::default());
    let good = config(upstream.as_ref().unwrap(), &redis);
    let gateways = [launch(&good, &log_is_unread), launch(&good, &log_is_unread)];
    eventually("they see each other", || gateways.iter().all(|each| each.status()["stores"]["main"]["gateways"] == 2));

    let mut switch = |fault, is_on: bool| match fault {
        Fault::Upstream(mood) => *service.mood.lock() = if is_on { mood } else { Mood::Well },
        Fault::UpstreamDies => upstream = (!is_on).then(|| service.listen(address)),
        Fault::RedisStalls => redis.process.signal(if is_on { Signal::STOP } else { Signal::CONT }),
        Fault::BadConfig => gateways.iter().for_each(|each| each.rewrite(if is_on { "routes: [" } else { &good })),
        Fault::LogUnread => log_is_unread.store(is_on, SeqCst),
        Fault::ClockJumps => gateways.iter().for_each(|each| {
            _ = each.folder.write("clock", ["+0", "-3h", "+2d"][if is_on { fastrand::usize(1..3) } else { 0 }])
        }),
        Fault::DiskFull => gateways.iter().for_each(|each| {
            each.process.limit_file_size(is_on.then_some(0));
        }),
    };
    let (started, mut footprints, mut faults) = (Instant::now(), Vec::new(), 0);
    std::thread::scope(|scope| {
        for (seen, gateway) in gateways.iter().map(|gateway| (&seen, gateway.address)) {
            for (route, every) in [("pages", 30), ("limited", 30), ("orders", 100)] {
                scope.spawn(move || seen.http1(gateway, route, every));
            }
            for client in [Seen::http2, Seen::websocket, Seen::vanishing] {
                scope.spawn(move || client(seen, gateway));
            }
        }
        // Each fault comes alone in the first round, and later with another on top.
        while started.elapsed() < length {
            let fault = FAULTS[faults % FAULTS.len()];
            let other = Some(fastrand::choice(FAULTS).unwrap()).filter(|other| {
                faults >= FAULTS.len() && std::mem::discriminant(other) != std::mem::discriminant(&fault)
            });
            for (is_on, milliseconds) in [(true, 1_500), (false, 1_500)] {
                other.into_iter().chain([fault]).for_each(|fault| switch(fault, is_on));
                pause(milliseconds);
            }
            footprints.push(gateways.each_ref().map(footprint));
            faults += 1;
        }
        seen.is_over.store(true, SeqCst);
    });
    let (seconds, sum) = (started.elapsed().as_secs_f64(), |name, labels: &[&str]| {
        gateways.iter().map(|each| each.metric(name, labels)).sum::<f64>()
    });
    let answers = seen.answers.lock().clone();
    println!("{faults} faults in {seconds:.0} s; answers by route and status: {answers:?}");
    assert!(
        [("pages", 200), ("limited", 429), ("orders", 202), ("orders", 503), ("socket", 101)]
            .iter()
            .all(|kind| answers.contains_key(kind))
    );

    for route in ["pages", "limited", "orders"] {
        let (label, of_route) =
            (format!("route={route}"), || answers.iter().filter(move |((other, _), _)| *other == route));
        assert_eq!(
            sum("requests_total", &[&label]),
            of_route().map(|(_, count)| *count as f64).sum::<f64>(),
            "{route}"
        );
        for ((_, status), count) in of_route().filter(|((_, status), _)| *status != UNANSWERED) {
            assert!(sum("requests_total", &[&label, &format!("status={status}")]) >= *count as f64, "{route} {status}");
        }
    }

    // Each time that a gateway loses the store, it starts on its half of a burst.
    let outages: usize = gateways.iter().map(|each| each.log().matches("store main is down").count()).sum();
    let (admitted, bound) = (
        sum("rate_limit_decisions_total", &["limit=shared", "decision=allowed"]),
        RATE * (seconds + 1.0 + outages as f64 / 2.0),
    );
    println!("the shared limit admitted {admitted} of at most {bound:.0}, over {outages} store outages");
    assert!(outages > 0 && admitted <= bound);

    eventually("the queues empty", || {
        for gateway in &gateways {
            let dead = gateway.admin("GET /api/queue/dead_letters", "").json();
            dead.as_array().into_iter().flatten().for_each(|letter| {
                _ = gateway.admin(&format!("POST /api/queue/dead_letters/{}/retry", letter["id"]), "")
            });
        }
        sum("queue_depth", &[]) == 0.0
    });
    let (accepted, delivered) = (seen.accepted_orders.lock(), service.orders.lock());
    println!(
        "{} orders accepted, {} of them dead letters on their way",
        accepted.len(),
        sum("queue_requests_total", &["result=dead_lettered"]) as u64
    );
    assert!(accepted.iter().all(|order| delivered.contains(order)));

    eventually("nothing is left in flight", || sum("concurrency_in_flight", &[]) + sum("connections", &[]) == 0.0);
    for index in 0..gateways.len() {
        let quarters: Vec<_> = footprints
            .chunks(footprints.len().div_ceil(4))
            .map(|quarter| {
                quarter.iter().map(|both| both[index]).fold((0, 0), |most, now| (most.0.max(now.0), most.1.max(now.1)))
            })
            .collect();
        println!("gateway {index}: the most kB and open files in each quarter: {quarters:?}");
        // Caches fill for minutes, so a short run shows only a gross leak. `leaks` finds the small ones.
        let allowed_kilobytes = if length >= Duration::from_secs(1_800) { quarters[1].0 / 10 } else { 16_000 };
        assert!(quarters[3].0 < quarters[1].0 + allowed_kilobytes && quarters[3].1 < quarters[1].1 + 15);
    }
}
