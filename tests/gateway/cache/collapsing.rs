//! Requests that miss together.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::{caching, numbered, numbering};
use crate::support::*;

const CROWD: usize = 20;

/// A request is charged to a rate limit just before it reaches the cache, so the limit's count shows who has arrived.
fn counting(upstream: &Upstream, cache: &str) -> Gateway {
    caching(upstream, cache, "rate_limits: {arrivals: {rate: 10000/s}}\ndefaults: {rate_limits: arrivals}")
}

/// Sends `count` requests, each with the header for its number, and returns when they have reached the cache.
fn send_crowd(gateway: &Gateway, count: usize, path: &str, header: impl Fn(usize) -> String) -> Vec<Wire> {
    let arrivals = || gateway.metric("rate_limit_decisions_total", &[]) as usize;
    let before = arrivals();
    let mut wires: Vec<Wire> = (0..count).map(|_| gateway.connect()).collect();
    for (number, wire) in wires.iter_mut().enumerate() {
        wire.begin(&format!("GET {path}"), &[&header(number)], b"");
    }
    eventually("the crowd arrives", || arrivals() == before + count);
    wires
}

fn answers(wires: Vec<Wire>) -> Vec<Message> {
    wires.into_iter().map(|mut wire| wire.message().unwrap()).collect()
}

fn texts(wires: Vec<Wire>) -> Vec<String> {
    answers(wires).iter().map(Message::text).collect()
}

fn alike(_: usize) -> String {
    "Accept: */*".to_owned()
}

fn own_cookie(number: usize) -> String {
    format!("Cookie: user={number}")
}

#[test]
fn a_crowd_on_several_workers_makes_one_call() {
    let upstream = numbering();
    let gateway = counting(&upstream, "1h");
    for (calls, path, header) in [(1, "/a", alike as fn(usize) -> String), (2, "/b?Cache-Control:public", own_cookie)] {
        upstream.hold(true);
        let crowd = send_crowd(&gateway, CROWD, path, header);
        upstream.hold(false);
        assert_eq!((texts(crowd), upstream.hits()), (vec![calls.to_string(); CROWD], calls));
    }
    assert_eq!(gateway.metric("cache_requests_total", &["result=miss"]), 2.0);
}

#[test]
fn callers_who_miss_together_each_get_their_own_answer() {
    let upstream = Upstream::answering(|request| response(200, &[], request.header("cookie").unwrap()));
    let gateway = counting(&upstream, "1h");
    upstream.hold(true);
    let crowd = send_crowd(&gateway, CROWD, "/me", |number| own_cookie(number % 4));
    upstream.hold(false);
    assert_eq!(texts(crowd), (0..CROWD).map(|number| format!("user={}", number % 4)).collect::<Vec<_>>());
    assert_eq!(upstream.hits(), 4);

    // It is now known to be private, so other callers do not wait for one another.
    upstream.hold(true);
    let _crowd = send_crowd(&gateway, 3, "/me", |number| own_cookie(number + 4));
    upstream.await_hits(7);
}

#[test]
fn a_crowd_makes_one_call_for_each_variant() {
    let upstream = Upstream::answering(|request| {
        response(200, &["Cache-Control: public", "Vary: Accept-Language"], request.header("accept-language").unwrap())
    });
    let gateway = counting(&upstream, "1h");
    let language = |number: usize| ["de", "fr", "it"][number % 3];
    upstream.hold(true);
    let crowd = send_crowd(&gateway, CROWD, "/a", |number| format!("Accept-Language: {}", language(number)));
    upstream.hold(false);
    assert_eq!(texts(crowd), (0..CROWD).map(language).collect::<Vec<_>>());
    assert_eq!(upstream.hits(), 3);
}

#[test]
fn waiters_do_not_queue_behind_one_another_for_an_answer_that_cannot_be_kept() {
    for headers in ["Cache-Control:private", "Set-Cookie:a=b", "Cache-Control:max-age=0&ETag:1", "Vary:*", "Status:500"]
    {
        let arrived = AtomicUsize::new(0);
        // After its first answer, it gives none until all the other requests are there at once.
        let upstream = Upstream::answering(move |request| {
            let number = arrived.fetch_add(1, SeqCst);
            eventually("the waiters call together", || number == 0 || arrived.load(SeqCst) >= CROWD);
            numbered(request, number)
        });
        let (gateway, path) = (counting(&upstream, "{ttl: 1h, max_wait: 1h}"), format!("/a?{headers}"));
        upstream.hold(true);
        let crowd = send_crowd(&gateway, CROWD, &path, alike);
        upstream.hold(false);
        let distinct: std::collections::BTreeSet<String> = texts(crowd).into_iter().collect();
        assert_eq!(distinct.len(), CROWD, "{headers}");

        if headers != "Status:500" {
            upstream.hold(true);
            let _later = send_crowd(&gateway, 3, &path, alike);
            upstream.await_hits(CROWD + 3);
        }
    }
}

#[test]
fn a_waiter_takes_over_when_the_leaders_client_leaves() {
    let upstream = numbering();
    let gateway = counting(&upstream, "1h");
    upstream.hold(true);
    let leader = send_crowd(&gateway, 1, "/a", alike);
    upstream.await_hits(1);
    let crowd = send_crowd(&gateway, CROWD, "/a", alike);
    drop(leader);
    upstream.await_hits(2);
    upstream.hold(false);
    let texts = texts(crowd);
    assert_eq!((count(&texts, texts[0].clone()), upstream.hits()), (CROWD, 2));
}

#[test]
fn a_leader_whose_client_does_not_read_holds_nobody_up() {
    let upstream = Upstream::answering(|_| response(200, &[], vec![b'x'; 20_000_000]));
    let config = "stale_cache: {max_size: 100MB, max_entry_size: 25MB}";
    let gateway = caching(&upstream, "{ttl: 1h, max_wait: 1h}", config);
    let mut stalled = gateway.connect();
    stalled.begin("GET /a", &[], b"").head().unwrap();
    assert_eq!((gateway.get("/a").body.len(), upstream.hits()), (20_000_000, 1));
    assert!(stalled.bytes(20_000_000).is_ok());
}

#[test]
fn a_stream_is_neither_delayed_nor_waited_for_without_end() {
    let upstream = Upstream::scripted(|wire, _| {
        wire.message().unwrap();
        _ = wire.write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n").line();
    });
    let gateway = counting(&upstream, "{ttl: 1h, max_wait: 1h}");
    let mut crowd = send_crowd(&gateway, 3, "/feed", alike);
    for wire in &mut crowd {
        wire.head().unwrap();
        assert_eq!(wire.chunk().unwrap().unwrap(), b"ab");
    }
}

#[test]
fn a_waiter_calls_the_upstream_itself_after_max_wait() {
    let upstream = numbering();
    let gateway = counting(&upstream, "{ttl: 1h, max_wait: 50ms}");
    upstream.hold(true);
    let _crowd = send_crowd(&gateway, 3, "/a", alike);
    upstream.await_hits(3);
}

#[test]
fn equal_requests_share_a_failed_call() {
    let may_fail = Arc::new(AtomicBool::new(false));
    let is_told = may_fail.clone();
    let upstream = Upstream::scripted(move |wire, number| {
        wire.message().unwrap();
        eventually("the crowd is there", || is_told.load(SeqCst));
        wire.write(if number == 0 { b"nonsense\r\n\r\n".into() } else { response(200, &[], "") });
    });
    let gateway = counting(&upstream, "1h");
    let equal = send_crowd(&gateway, CROWD, "/a", alike);
    eventually("the leader calls", || upstream.connections() == 1);
    let other = send_crowd(&gateway, 1, "/a", own_cookie);
    may_fail.store(true, SeqCst);
    assert!(answers(equal).iter().all(|answer| answer.status == 502));
    assert_eq!((answers(other)[0].status, upstream.connections()), (200, 2));
}

#[test]
fn an_expired_copy_is_served_while_it_is_being_renewed_if_that_is_allowed() {
    for (cache, headers, expected) in [
        ("{ttl: 1ms, stale_while_revalidate: 1h}", "", "1"),
        ("0s", "Cache-Control:s-maxage=1,stale-while-revalidate=3600", "1"),
        ("{ttl: 0s, stale_while_revalidate: 1h}", "Cache-Control:max-age=1,must-revalidate", "2"),
        ("1ms", "", "2"),
    ] {
        let upstream = numbering();
        let (gateway, path) = (counting(&upstream, cache), format!("/a?{headers}"));
        gateway.get(&path);
        pause(if headers.is_empty() { 2 } else { 1_000 });
        upstream.hold(true);
        let leader = send_crowd(&gateway, 1, &path, alike);
        upstream.await_hits(2);
        let waiter = send_crowd(&gateway, 1, &path, alike);
        upstream.hold(false);
        assert_eq!([texts(leader), texts(waiter)].concat(), ["2", expected], "{cache} {headers}");
    }
}
