//! Retries: when they are made, and how many.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use crate::support::*;

pub fn with_upstream(settings: &str, more: &str) -> Gateway {
    start(&format!("upstreams: {{service: {{{settings}}}}}\nroutes: {{all: {{upstream: service}}}}\n{more}"))
}

#[test]
fn a_retry_goes_to_another_server_and_only_where_it_is_safe() {
    let failing = Upstream::named("failing");
    failing.set_status(503);
    let hits = |gateway: &Gateway, line, headers: &[&str]| {
        let before = failing.hits();
        assert_eq!(gateway.send(line, headers, b"body").status, 503);
        assert_eq!(failing.last().text(), "body");
        failing.hits() - before
    };
    let plain = with_upstream(&format!("servers: '{failing}', retries: 2"), "");
    assert_eq!(
        [hits(&plain, "PUT /", &[]), hits(&plain, "POST /", &[]), hits(&plain, "PATCH /", &["Idempotency-Key: 1"])],
        [3, 1, 1]
    );
    let declared = with_upstream(&format!("servers: '{failing}', retries: 2, idempotency_keys: true"), "");
    assert_eq!([hits(&declared, "POST /", &[]), hits(&declared, "POST /", &["Idempotency-Key: 1"])], [1, 3]);

    let good = Upstream::named("good");
    assert_eq!(
        with_upstream(&format!("servers: ['{failing}', '{good}'], retries: 1"), "").statuses(8, "/", &[]),
        [200; 8]
    );
}

#[test]
fn only_the_listed_statuses_are_retried() {
    let app = Upstream::named("app");
    for (statuses, tries) in [("[404, 503]", [2, 1, 2]), ("[]", [1, 1, 1])] {
        let gateway = with_upstream(&format!("servers: '{app}', retries: {{count: 1, statuses: {statuses}}}"), "");
        let hits = [404, 500, 503].map(|status| {
            let before = app.hits();
            assert_eq!(gateway.get_with("/", &[&format!("X-Status: {status}")]).status, status);
            app.hits() - before
        });
        assert_eq!(hits, tries, "{statuses}");
    }
}

#[test]
fn retry_after_is_waited_out_if_it_fits_in_the_timeout() {
    let calls = AtomicUsize::new(0);
    let upstream = Upstream::answering(move |request| match calls.fetch_add(1, SeqCst) {
        1 => response(200, &[], ""),
        _ => response(503, &[&format!("Retry-After: {}", request.header("wait").unwrap())], ""),
    });
    let gateway = with_upstream(&format!("servers: '{upstream}', retries: 3, timeout: 20s"), "");
    let start = Instant::now();
    assert!(gateway.get_with("/", &["Wait: 1"]).status == 200 && start.elapsed().as_secs() >= 1);
    for wait in ["21", "Fri, 31 Dec 2999 23:59:59 GMT"] {
        assert_eq!(gateway.get_with("/", &[&format!("Wait: {wait}")]).header("retry-after"), Some(wait));
    }
    assert_eq!(upstream.hits(), 4);
}

#[test]
fn all_tries_share_one_timeout() {
    let upstream = Upstream::named("a");
    let gateway = with_upstream(&format!("servers: '{upstream}', retries: 9, timeout: 1s"), "");
    assert!(gateway.get_with("/", &["X-Status: 500", "X-Delay: 400"]).status >= 500 && upstream.hits() <= 3);
}

#[test]
fn when_every_server_fails_they_see_at_most_a_quarter_more() {
    let servers = ["a", "b", "c"].map(Upstream::named);
    for server in &servers {
        server.set_status(503);
    }
    let gateway =
        with_upstream(&format!("servers: ['{}', '{}', '{}'], retries: 3", servers[0], servers[1], servers[2]), "");
    assert_eq!(together(10, |_| gateway.statuses(40, "/", &[])).concat(), [503; 400]);
    let hits: usize = servers.iter().map(Upstream::hits).sum();
    assert!((410..=500).contains(&hits), "{hits}");
}

#[test]
fn killing_one_of_three_servers_under_load_fails_no_get() {
    let [a, b, doomed] = ["a", "b", "c"].map(Upstream::named);
    let gateway = with_upstream(&format!("servers: ['{a}', '{b}', '{doomed}'], retries: 1"), "");
    std::thread::scope(|scope| {
        let load = scope.spawn(|| together(24, |_| gateway.statuses(100, "/", &["X-Delay: 5"])).concat());
        doomed.await_hits(200);
        drop(doomed);
        assert_eq!(count(&load.join().unwrap(), 200), 2_400);
    });
    assert_eq!(gateway.metric("upstream_servers", &["state=down"]), 1.0);
}

#[test]
fn with_one_hung_server_every_get_is_answered_by_the_other() {
    for retries in ["2", "{count: 2, per_try_timeout: 1s}"] {
        let (hung, well) = (Upstream::named("hung"), Upstream::named("well"));
        let gateway = with_upstream(&format!("servers: ['{hung}', '{well}'], timeout: 5s, retries: {retries}"), "");
        hung.hold(true);
        // More at once than the retry budget holds.
        assert_eq!(together(60, |_| gateway.statuses(3, "/", &[])).concat(), [200; 180], "{retries}");
    }
}

#[test]
fn a_hedge_does_not_cut_a_slow_answer_short_and_never_repeats_a_post() {
    let (a, b) = (Upstream::named("a"), Upstream::named("b"));
    let gateway = with_upstream(&format!("servers: ['{a}', '{b}'], timeout: 6s, retries: 2"), "");
    assert_eq!(gateway.statuses(10, "/", &[]), [200; 10]);
    b.hold(true);
    assert_eq!(gateway.send("PUT /", &["X-Delay: 4000"], b"body").text(), "a");
    assert_eq!((b.hits(), b.last().text()), (6, "body".to_owned()));
    assert_eq!(gateway.metric("upstream_retries_total", &["decision=hedged"]), 1.0);

    b.hold(false);
    let hits = a.hits() + b.hits();
    assert_eq!(gateway.send("POST /", &["X-Delay: 2500"], b"order").status, 200);
    assert_eq!(a.hits() + b.hits(), hits + 1);
}

#[test]
fn an_endpoint_that_stalls_on_every_server_is_not_sent_twice_over() {
    let (a, b) = (Upstream::named("a"), Upstream::named("b"));
    let gateway = with_upstream(&format!("servers: ['{a}', '{b}'], retries: {{count: 1, budget: 100%}}"), "");
    assert_eq!(gateway.statuses(100, "/report", &[]), [200; 100]);
    assert_eq!(together(40, |_| gateway.get_with("/report", &["X-Delay: 1500"]).status), [200; 40]);
    assert!(a.hits() + b.hits() <= 150, "{}", a.hits() + b.hits());
}

#[test]
fn a_try_that_takes_too_long_is_given_up_for_the_next() {
    let upstream = Upstream::named("a");
    let gateway = with_upstream(&format!("servers: '{upstream}', retries: {{per_try_timeout: 200ms}}"), "");
    upstream.hold(true);
    assert_eq!((gateway.get("/").status, upstream.hits()), (504, 2));
    assert_eq!((gateway.send("POST /", &[], b"order").status, upstream.hits()), (504, 3));
}
