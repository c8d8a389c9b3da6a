//! The memory budget: what a slow reader costs, and that no crowd takes the gateway past its limit.

mod crowds;

use std::net::TcpStream;

use crate::support::*;
use crowds::*;

const LIMIT_KB: u64 = 128 << 10;

fn limited(service: &Service) -> Gateway {
    let (folder, upstream) = (Folder::new(), &service.upstream);
    let config = format!(
        "
        clients: {{header_timeout: 5m, body_timeout: 5m}}
        upstreams: {{app: {{servers: '{upstream}', timeout: 5m}}}}
        rate_limits:
          by_user: {{rate: 1000/s, key: 'json:user'}}
          one_a_second: {{rate: 1/s, max_wait: 1h}}
        routes:
          normal: {{upstream: app}}
          low: {{prefix: /low, upstream: app, priority: low}}
          critical: {{prefix: /critical, upstream: app, priority: critical}}
          keyed: {{prefix: /keyed, upstream: app, rate_limits: by_user}}
          waiting: {{prefix: /waiting, upstream: app, rate_limits: one_a_second}}
          resent: {{prefix: /resent, upstream: app, fallback: [upstream: '{upstream}']}}
          stale: {{prefix: /stale, upstream: app, fallback: [stale: 1m]}}
          queued: {{prefix: /queued, upstream: app, fallback: [queue: {{prefer_async: true}}]}}
          composed: {{prefix: /composed, upstream: app, parts: {{more: {{upstream: app, path: /unfinished, timeout: 5m}}}}}}
        state_dir: state
        "
    );
    folder.write("tidegate.yaml", completed(&config));
    folder.launch(folder.command("sh", &["-c", &format!("ulimit -m {LIMIT_KB} && exec \"$0\" run"), BINARY]))
}

fn status(gateway: &Gateway, path: &str) -> Option<u16> {
    gateway.connect().begin(&format!("GET {path}"), &[], b"").message().ok().map(|answer| answer.status)
}

/// `count` of these clients would need more memory than there is.
fn withstands(count: usize, join: impl Fn(&Gateway, usize) -> TcpStream) {
    let service = Service::new();
    let gateway = limited(&service);
    let crowd: Vec<TcpStream> = (0..count).map(|index| join(&gateway, index)).collect();
    service.await_standstill();
    eventually("a critical request is served", || status(&gateway, "/critical/ok") == Some(200));
    let peak = gateway.process.kilobytes("VmHWM");
    assert!((LIMIT_KB / 2..=LIMIT_KB).contains(&peak), "{peak} kB");
    drop(crowd);
    eventually("a low request is served", || status(&gateway, "/low/ok") == Some(200));
}

fn long_head(gateway: &Gateway) -> TcpStream {
    stalled(gateway, "GET / HTTP/1.1\r\nHost: a\r\nX: ", 60_000)
}

fn queued_upload(gateway: &Gateway) -> TcpStream {
    let head = "PUT /queued HTTP/1.1\r\nHost: a\r\nPrefer: respond-async\r\nContent-Length: 1000001\r\n\r\n";
    stalled(gateway, head, MEGABYTE)
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn slow_readers_stay_within_the_limit() {
    withstands(2_500, |gateway, _| reader(gateway, "/endless"));
    withstands(30, |gateway, _| http2_readers(gateway, 100));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn uploads_stay_within_the_limit() {
    withstands(150, |gateway, _| uploader(gateway, "/resent/silent"));
    withstands(150, |gateway, _| uploader(gateway, "/keyed/silent"));
    withstands(150, |gateway, _| queued_upload(gateway));
    withstands(200, |gateway, _| http2_uploader(gateway));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn gathered_and_copied_answers_stay_within_the_limit() {
    withstands(100, |gateway, _| reader(gateway, "/composed/unfinished"));
    withstands(150, |gateway, _| {
        let mut wire = gateway.connect();
        _ = wire.begin("GET /stale/unfinished", &[], b"").head();
        _ = wire.bytes(MEGABYTE);
        wire.0.into_inner()
    });
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn heads_and_waiters_stay_within_the_limit() {
    withstands(2_500, |gateway, _| long_head(gateway));
    let waiter = format!("GET /waiting/ok HTTP/1.1\r\nHost: a\r\nCookie: {}\r\n\r\n", "c".repeat(50_000));
    withstands(2_500, |gateway, _| stalled(gateway, &waiter, 0));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn a_mixed_crowd_stays_within_the_limit() {
    withstands(800, |gateway, index| match index % 8 {
        0 => http2_readers(gateway, 10),
        1 => tunnel(gateway),
        2 => uploader(gateway, "/resent/silent"),
        3 => uploader(gateway, "/keyed/silent"),
        4 => http2_uploader(gateway),
        5 => reader(gateway, "/composed/unfinished"),
        6 => long_head(gateway),
        _ => queued_upload(gateway),
    });
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn low_requests_are_shed_first_and_critical_ones_last() {
    let service = Service::new();
    let gateway = limited(&service);
    let statuses = || ["/low/ok", "/ok", "/critical/ok"].map(|path| status(&gateway, path).unwrap_or(503));
    let mut crowd = Vec::new();
    for expected in [[503, 200, 200], [503, 503, 200]] {
        while statuses() != expected {
            assert!(crowd.len() < 10_000, "never {expected:?}");
            let mut more: Vec<_> = (0..25).map(|_| Wire::on(reader(&gateway, "/critical/endless"))).collect();
            for wire in &mut more {
                _ = wire.head();
            }
            crowd.extend(more);
        }
    }
    assert!(gateway.metric("shed_total", &["scope=gateway", "priority=low"]) > 0.0);
    drop(crowd);
    eventually("all are served", || statuses() == [200; 3]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn a_body_whose_key_cannot_be_read_for_lack_of_memory_is_refused() {
    let service = Service::new();
    let gateway = limited(&service);
    let head = "PUT /keyed/silent HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked";
    let crowd: Vec<_> = (0..150).map(|_| stalled(&gateway, format!("{head}\r\n\r\nfffff\r\n"), MEGABYTE)).collect();
    eventually("some are refused", || gateway.metric("requests_total", &["route=keyed", "outcome=overloaded"]) > 0.0);
    assert_eq!(service.upstream.connections(), 0);
    drop(crowd);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn a_slow_reader_costs_under_100_kb() {
    const READERS: u64 = 400;
    let service = Service::new();
    let check = |what: &str, gateway: Gateway, readers_each: u64, join: &dyn Fn(&Gateway) -> TcpStream| {
        let crowd = |readers: u64| {
            let connections = service.upstream.connections() + readers as usize;
            let crowd: Vec<_> = (0..readers / readers_each).map(|_| join(&gateway)).collect();
            eventually("all are forwarded", || service.upstream.connections() >= connections);
            service.await_standstill();
            (crowd, gateway.process.kilobytes("RssAnon"))
        };
        let ((_first, before), (_more, after)) = (crowd(40), crowd(READERS));
        let cost = (after - before) / READERS;
        assert!((10..100).contains(&cost), "{what}: {cost} kB");
    };
    let plain = || in_front_of(&service.upstream, "workers: 1");
    check("HTTP/1", plain(), 1, &|gateway| reader(gateway, "/endless"));
    check("after a quick client on the same upstream connection", plain(), 1, &|gateway| {
        assert_eq!(status(gateway, "/large"), Some(200));
        reader(gateway, "/endless")
    });
    check("HTTP/2", plain(), 20, &|gateway| http2_readers(gateway, 20));
    check("a tunnel", plain(), 1, &tunnel);

    let folder = Folder::new();
    Authority::new(&folder, "ca").issue("site", &["localhost"]);
    let listen = "listen: {address: 127.0.0.1:0, tls: {cert: site.pem, key: site.key}}";
    let secure = folder.start(&format!("{listen}\nworkers: 1\nroutes: {{all: {{upstream: '{}'}}}}", service.upstream));
    check("TLS", secure, 1, &tls_reader);

    let inner = plain();
    let upstreams = format!("upstreams: {{inner: {{servers: '{}', protocol: http2}}}}", inner.url(""));
    let outer = in_front_of("inner", &format!("workers: 1\n{upstreams}"));
    check("an HTTP/2 upstream", outer, 20, &|gateway| http2_readers(gateway, 20));
}

#[test]
fn a_reader_that_pauses_gets_every_byte() {
    let body: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(3 * MEGABYTE).collect();
    let answer = response(200, &[], &body);
    let upstream = Upstream::answering(move |_| answer.clone());
    let gateway = in_front_of(&upstream, "");
    let mut wire = Wire::on(reader(&gateway, "/"));
    wire.head().unwrap();
    for piece in body.chunks(300_000) {
        pause(50);
        assert!(wire.bytes(piece.len()).unwrap() == piece);
    }
}
