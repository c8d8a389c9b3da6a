//! Which requests are traced, and what their upstreams are told.

use std::time::Instant;

use super::collector::Collector;
use super::{CALLER, TRACE, traceparent};
use crate::access_log::lines;
use crate::support::*;

fn routed_to(upstream: &Upstream) -> String {
    format!("access_log: access.log\ntrusted_proxies: 127.0.0.1\nroutes: {{all: {{upstream: '{upstream}'}}}}")
}

fn told_to_sample(upstream: &Upstream) -> usize {
    upstream.requests().iter().filter(|request| request.header("traceparent").unwrap().ends_with("-01")).count()
}

#[test]
fn a_share_of_requests_is_traced_and_the_upstream_and_the_log_agree() {
    let (collector, upstream) = (Collector::new(), Upstream::named("a"));
    let gateway = collector.gateway("sample: 25%", &routed_to(&upstream));
    gateway.statuses(400, "/", &[]);
    let sampled = told_to_sample(&upstream);
    assert!((45..160).contains(&sampled), "{sampled}");
    assert_eq!(lines(&gateway, 400).iter().filter(|line| line["sampled"] == true).count(), sampled);
    eventually("the spans are counted", || {
        gateway.metric("trace_spans_total", &["result=exported"]) == 2.0 * sampled as f64
    });
}

#[test]
fn a_client_can_ask_for_a_trace_but_not_for_all_of_them() {
    let (collector, upstream) = (Collector::new(), Upstream::named("a"));
    let (gateway, start) = (collector.gateway("sample: 0%", &routed_to(&upstream)), Instant::now());
    gateway.statuses(200, "/", &[&traceparent("01"), "X-Forwarded-For: 192.0.2.1"]);
    assert!((1..=start.elapsed().as_secs() as usize + 1).contains(&told_to_sample(&upstream)));
    assert!(upstream.requests().iter().all(|request| request.header("traceparent").unwrap().contains(TRACE)));
    assert_eq!(collector.trace("GET /*").0.parent, CALLER);
}

#[test]
fn a_caller_that_does_not_sample_is_followed_unless_parent_based_is_off() {
    for (keys, sampled) in [("", 0), ("parent_based: false", 5)] {
        let (collector, upstream) = (Collector::new(), Upstream::named("a"));
        collector.gateway(keys, &routed_to(&upstream)).statuses(5, "/", &[&traceparent("00")]);
        assert_eq!(told_to_sample(&upstream), sampled);
    }
}

#[test]
fn an_invalid_traceparent_starts_a_new_trace() {
    let (collector, upstream) = (Collector::new(), Upstream::named("a"));
    let gateway = collector.gateway("", &routed_to(&upstream));
    for (value, is_valid) in [
        (format!("00-{TRACE}-{CALLER}-03"), true),
        (format!("01-{TRACE}-{CALLER}-01-more"), true),
        (format!("00-{TRACE}-{CALLER}-01-more"), false),
        (format!("ff-{TRACE}-{CALLER}-01"), false),
        (format!("00-{}-{CALLER}-01", TRACE.to_uppercase()), false),
        (format!("00-{}-{CALLER}-01", "0".repeat(32)), false),
        (format!("00-{TRACE}-{}-01", "0".repeat(16)), false),
        (format!("00-{TRACE}-{CALLER}"), false),
        (format!("00-{TRACE}-{CALLER}-01\r\n{}", traceparent("01")), false),
        ("é".to_owned(), false),
    ] {
        assert_eq!(gateway.get_with("/", &[&format!("traceparent: {value}"), "tracestate: a=1"]).status, 200);
        let seen = upstream.last();
        let [passed_on] = seen.all("traceparent")[..] else { panic!("{value}") };
        assert!(passed_on.len() == 55 && passed_on.starts_with("00-") && !passed_on.contains(&"0".repeat(16)));
        assert_eq!([passed_on.contains(TRACE), seen.header("tracestate").is_some()], [is_valid; 2], "{value}");
    }
}
