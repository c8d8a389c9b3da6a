//! Traffic that is shared by weight.

use super::{all_from, bodies, sides_of_users};
use crate::support::*;

fn split(v1: &Upstream, v2: &Upstream, weights: [u32; 2], route: &str, more: &str) -> String {
    let sides = format!("[{{upstream: v1, weight: {}}}, {{upstream: v2, weight: {}}}]", weights[0], weights[1]);
    format!("upstreams: {{v1: '{v1}', v2: '{v2}'}}\nroutes: {{app: {{split: {sides}, {route}}}}}\n{more}")
}

#[test]
fn each_side_gets_its_weight_and_its_own_figures() {
    let (v1, v2) = (Upstream::named("v1"), Upstream::named("v2"));
    let gateway = start(&split(&v1, &v2, [3, 1], "", "access_log: access.log"));
    v2.set_status(404);
    let on_v2 = count(&bodies(&gateway, 600, "/"), "v2".to_owned());
    assert!((90..210).contains(&on_v2), "{on_v2}");
    assert_eq!(gateway.metric("split_requests_total", &["upstream=v2", "status=404"]), on_v2 as f64);
    assert_eq!(gateway.metric("split_duration_seconds_count", &["upstream=v1"]), (600 - on_v2) as f64);
    eventually("the log names the side", || {
        gateway.folder.read("access.log").matches(r#""upstream":"v2""#).count() == on_v2
    });

    gateway.reload(&split(&v1, &v2, [0, 1], "", ""));
    assert!(all_from("v2", &gateway));
    let side = &gateway.status()["routes"]["app"]["split"][1];
    assert_eq!((&side["percent"], &side["statuses"]["404"]), (&100.0.into(), &(on_v2 + 60).into()));
}

#[test]
fn a_caller_stays_on_one_side_of_every_gateway_and_moves_only_one_way() {
    let (v1, v2) = (Upstream::named("v1"), Upstream::named("v2"));
    let config = |weights| split(&v1, &v2, weights, "split_by: cookie:session", "");
    let (gateway, other) = (start(&config([90, 10])), start(&config([90, 10])));
    let before = sides_of_users(&gateway, "/");
    assert_eq!(before, sides_of_users(&other, "/"));

    let user = before.iter().position(|side| side == "v2").unwrap();
    let explained = gateway.folder.tidegate(&["explain", "GET", "/", "-H", &format!("Cookie: session={user}")]);
    let explained = String::from_utf8(explained.stdout).unwrap();
    assert!(explained.contains("v1 90%, v2 10%") && explained.contains("target       upstream v2"), "{explained}");

    gateway.reload(&config([50, 50]));
    let after = sides_of_users(&gateway, "/");
    assert!(before.iter().zip(&after).all(|(before, after)| before == "v1" || after == "v2"));
    assert!(count(&after, "v2".to_owned()) > 2 * count(&before, "v2".to_owned()));
}

#[test]
fn a_breaker_opens_for_one_side_only() {
    for (route, breaker) in [("", "v2: {"), ("circuit_breaker: own,", "own: {scope: route,")] {
        let (v1, v2) = (Upstream::named("v1"), Upstream::named("v2"));
        let more = format!("circuit_breakers: {{{breaker} failure_threshold: 3, timeout: 1h}}}}");
        let route = format!("{route} fallback: [respond: {{body: spare}}]");
        let gateway = start(&split(&v1, &v2, [1, 1], &route, &more));
        v2.set_status(500);
        let answers = bodies(&gateway, 200, "/");
        assert_eq!((v2.hits(), count(&answers, "spare".to_owned())), (3, 200 - v1.hits()));
        assert!(v1.hits() > 60);
    }
}

#[test]
fn the_routes_limits_count_all_sides_and_an_upstreams_only_its_own() {
    let (v1, v2) = (Upstream::named("v1"), Upstream::named("v2"));
    let config = split(&v1, &v2, [1, 1], "rate_limits: all", "rate_limits: {all: {rate: 40/day}, few: {rate: 2/day}}");
    let gateway = start(&config.replace(&format!("'{v2}'"), &format!("{{servers: '{v2}', rate_limits: few}}")));
    gateway.statuses(200, "/", &[]);
    assert_eq!((v1.hits(), v2.hits()), (38, 2));
}

#[test]
fn a_queued_request_is_delivered_to_a_side_that_still_has_weight() {
    let (v1, v2) = (Upstream::named("v1"), Upstream::named("v2"));
    let config = |weights| split(&v1, &v2, weights, "fallback: [queue: {}]", "state_dir: state");
    let gateway = start(&config([0, 1]));
    v2.set_status(503);
    assert_eq!(gateway.send("PUT /orders/1", &[], b"boots").status, 202);
    gateway.reload(&config([1, 0]));
    v1.await_hits(1);
    assert_eq!(v1.last().text(), "boots");
}

#[test]
fn a_write_to_one_side_does_not_pass_a_write_that_was_queued_on_another() {
    let (v1, v2) = (Upstream::named("v1"), Upstream::named("v2"));
    let config = split(&v1, &v2, [0, 1], "methods: PUT, fallback: [queue: {}]", "state_dir: state");
    let gateway = start(&config.replace("routes: {", "routes: {deleting: {methods: DELETE, upstream: v1}, "));
    v2.set_status(503);
    assert_eq!(gateway.send("PUT /orders/1", &[], b"boots").status, 202);
    assert_eq!((gateway.send("DELETE /orders/1", &[], b"").status, v1.hits()), (503, 0));
}

#[test]
fn each_side_has_its_own_cached_copies() {
    let cacheable = |name| Upstream::answering(move |_| response(200, &["Cache-Control: public, max-age=600"], name));
    let (v1, v2) = (cacheable("v1"), cacheable("v2"));
    let gateway = start(&split(&v1, &v2, [1, 1], "cache: 1h, split_by: cookie:session", ""));
    let sides = sides_of_users(&gateway, "/");
    assert!((60..140).contains(&count(&sides, "v2".to_owned())) && sides == sides_of_users(&gateway, "/"));
    assert_eq!((v1.hits(), v2.hits()), (1, 1));
}
