//! Who is told of trouble, and of its end.

use serde_json::Value;

use crate::queue::{order, queueing};
use crate::support::*;

/// Each as its status and name.
fn received(webhook: &Upstream) -> Vec<String> {
    let alerts = webhook.requests().into_iter().flat_map(|post| post.json()["alerts"].as_array().unwrap().clone());
    alerts
        .map(|alert| {
            format!("{} {}", alert["status"].as_str().unwrap(), alert["labels"]["alertname"].as_str().unwrap())
        })
        .collect()
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn a_webhook_hears_each_kind_of_trouble_begin_and_end() {
    let (webhook, upstream, mut redis) = (Upstream::named(""), Upstream::named("app"), Redis::start());
    let more = format!(
        "alerts: [webhook: '{webhook}/s3cret']\nstores: {{main: {{{}, timeout: 5s}}}}\ncircuit_breakers: {{orders: {{}}}}",
        redis.store()
    );
    let config = queueing(&upstream, true, "", &more).replace("idempotency_keys", "concurrency: 1, idempotency_keys");
    let gateway = start(&config);
    let hears = |alert: &str| eventually(alert, || received(&webhook).iter().any(|heard| heard == alert));

    eventually("shedding lasts", || {
        together(2, |_| gateway.get_with("/", &["X-Delay: 500"]));
        received(&webhook).contains(&"firing TidegateShedding".to_owned())
    });
    order(&gateway, &["X-Status: 400"], "order");
    hears("firing TidegateDeadLetters");
    gateway.admin("PUT /api/circuit_breakers/orders", r#"{"state": "open"}"#);
    redis.process.kill();
    gateway.rewrite("routes: nonsense");
    for name in ["BreakerOpen", "StoreDown", "ReloadFailed"] {
        hears(&format!("firing Tidegate{name}"));
    }

    gateway.admin("POST /api/circuit_breakers/orders/reset", "");
    gateway.admin("DELETE /api/queue/dead_letters/1", "");
    redis.restart();
    gateway.reload(&config);
    for name in ["Shedding", "DeadLetters", "BreakerOpen", "StoreDown", "ReloadFailed"] {
        hears(&format!("resolved Tidegate{name}"));
    }
    assert!(
        received(&webhook).len() == 10 && webhook.last().first_line.starts_with("POST /s3cret"),
        "{:?}",
        received(&webhook)
    );
}

#[test]
fn a_flapping_breaker_is_no_flood_and_a_failing_webhook_loses_nothing() {
    let (webhook, upstream) = (Upstream::named(""), Upstream::named("app"));
    webhook.set_status(500);
    let gateway = start(&format!(
        "
        alerts: [webhook: '{webhook}/s3cret']
        upstreams: {{app: '{upstream}'}}
        circuit_breakers: {{app: {{failure_threshold: 1, timeout: 150ms}}}}
        routes: {{all: {{upstream: app}}}}
        "
    ));
    for _ in 0..10 {
        gateway.get_with("/", &["X-Status: 500"]);
        eventually("it closes", || gateway.get("/").status == 200);
    }
    gateway.await_log("cannot send alerts");
    webhook.set_status(200);
    eventually("the end is told", || webhook.last().text().contains("resolved"));
    assert!(webhook.last().json()["alerts"].as_array().unwrap().len() <= 4 && !gateway.log().contains("s3cret"));
}

#[test]
#[ignore = "needs Alertmanager: run scripts/test"]
fn a_real_alertmanager_receives_an_alert_and_its_end() {
    let (folder, port) = (Folder::new(), free_port());
    folder.write("alertmanager.yml", "route: {receiver: nobody}\nreceivers: [name: nobody]");
    let arguments = [
        "--config.file=alertmanager.yml",
        "--storage.path=data",
        "--cluster.listen-address=",
        &format!("--web.listen-address=127.0.0.1:{port}"),
    ];
    let _alertmanager = Process::quiet(&mut folder.command(program("prometheus-alertmanager"), &arguments));
    eventually("it starts", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let active = || -> Value { Wire::to(([127, 0, 0, 1], port).into()).get("/api/v2/alerts").json() };

    let more = format!(
        "alerts: [alertmanager: 'http://127.0.0.1:{port}']\nupstreams: {{app: '{}'}}\ncircuit_breakers: {{app: {{}}}}",
        Nobody::new()
    );
    let gateway = in_front_of("app", &more);
    gateway.statuses(25, "/", &[]);
    eventually("it fires", || {
        active()[0]["labels"]["alertname"] == "TidegateBreakerOpen" && active()[0]["labels"]["subject"] == "app"
    });
    gateway.admin("POST /api/circuit_breakers/app/reset", "");
    eventually("it ends", || active()[0].is_null());
}

#[test]
fn a_webhook_is_left_alone_for_as_long_as_it_asks() {
    let times = std::sync::Arc::new(parking_lot::Mutex::new(Vec::new()));
    let posts = times.clone();
    let webhook = Upstream::answering(move |_| {
        posts.lock().push(std::time::Instant::now());
        response(429, &["Retry-After: 3"], "")
    });
    let gateway = in_front_of(Nobody::new(), &format!("alerts: [webhook: '{webhook}']"));
    gateway.rewrite("routes: nonsense");
    eventually("it is tried again", || times.lock().len() >= 2);
    let times = times.lock();
    assert!((times[1] - times[0]).as_secs() >= 3);
}
