//! The last acknowledged write to a resource wins.

use serde_json::json;

use super::{LATER, await_empty, bodies, close, dead_letters, putting_off, queueing};
use crate::support::*;

fn write(gateway: &Gateway, line: &str, body: &str) -> u16 {
    gateway.send(line, &[], body.as_bytes()).status
}

fn queue(gateway: &Gateway, line: &str, body: &str) {
    assert_eq!(gateway.send(line, &[LATER], body.as_bytes()).status, 202);
}

#[test]
fn a_live_write_goes_behind_the_queued_writes_to_its_resource_also_after_a_restart() {
    let cases = [
        ("PUT /a", "PUT /a", 202),
        ("PUT /a", "DELETE /A/?force", 202),
        ("PUT /a", "PATCH /%61", 202),
        ("DELETE /a", "POST /a", 202),
        ("POST /a", "PUT /a", 202),
        ("PUT /a/1/photo", "DELETE /a/1", 202),
        ("DELETE /a", "POST /a/items", 202),
        ("POST /a", "POST /a", 200),
        ("PUT /a/1", "PUT /a/2", 200),
        ("PUT /a", "DELETE /ab", 200),
        ("PUT /a", "GET /a", 200),
    ];
    let upstream = putting_off();
    let config = queueing(&upstream, true, "concurrency: 30", "");
    let placed = |line: &str, case: usize| line.replacen(" /", &format!(" /{case}/"), 1);
    let mut gateway = start(&config);
    for (case, (queued, ..)) in cases.iter().enumerate() {
        queue(&gateway, &placed(queued, case), "old");
    }
    gateway.process.kill();
    let gateway = gateway.folder.start(&config);
    for (case, (queued, live, status)) in cases.iter().enumerate() {
        assert_eq!(write(&gateway, &placed(live, case), "new"), *status, "{queued}, then {live}");
    }
    assert_eq!(count(&bodies(&upstream), "new".into()), 4);

    upstream.set_status(201);
    await_empty(&gateway);
    for (case, _) in cases.iter().enumerate().filter(|(_, (.., status))| *status == 202) {
        let last = upstream.requests().into_iter().rfind(|sent| sent.first_line.contains(&format!(" /{case}/")));
        assert_eq!(last.unwrap().text(), "new", "{:?}", cases[case]);
    }
    assert_eq!(write(&gateway, "PUT /0/a", "newest"), 201);
}

#[test]
fn a_delivery_in_flight_is_not_passed_and_no_callers_write_is_dropped() {
    let upstream = Upstream::named("app");
    let gateway = start(&queueing(&upstream, true, "concurrency: 8", ""));
    upstream.hold(true);
    queue(&gateway, "PUT /me", "0");
    upstream.await_hits(1);
    for caller in 1..20 {
        let answer = gateway.send("PUT /me", &[&format!("Authorization: {caller}")], caller.to_string().as_bytes());
        assert_eq!(answer.status, 202);
    }
    assert_eq!(upstream.hits(), 1);
    upstream.hold(false);
    await_empty(&gateway);
    assert_eq!(bodies(&upstream), (0..20).map(|caller| caller.to_string()).collect::<Vec<_>>());
}

#[test]
fn other_routes_to_the_upstream_wait_too() {
    let (upstream, other, nobody) = (putting_off(), Upstream::named("other"), Nobody::new());
    let gateway = start(&format!(
        "
        state_dir: state
        upstreams: {{app: '{upstream}'}}
        routes:
          orders: {{prefix: /v1, strip_prefix: true, upstream: app, fallback: [queue: {{prefer_async: true}}]}}
          admin: {{prefix: /admin, strip_prefix: true, upstream: '{upstream}'}}
          spare: {{prefix: /spare, strip_prefix: true, upstream: '{nobody}', fallback: [upstream: app]}}
          other: {{upstream: '{other}'}}"
    ));
    queue(&gateway, "PUT /v1/a", "old");
    let refused = gateway.send("DELETE /admin/a", &[], b"");
    assert_eq!((refused.status, refused.header("retry-after")), (503, Some("1")));
    assert_eq!(["PUT /spare/a", "PUT /spare/b", "PUT /a"].map(|line| write(&gateway, line, "new")), [502, 200, 200]);
    upstream.set_status(204);
    eventually("it goes through", || write(&gateway, "DELETE /admin/a", "") == 204);
    await_empty(&gateway);
    assert_eq!(upstream.last().first_line, "DELETE /a HTTP/1.1");
}

#[test]
fn a_dead_letter_is_not_retried_over_a_later_write_unless_that_is_asked_for() {
    let upstream = Upstream::answering(|request| match &*request.text() {
        "rejected" => response(422, &[], ""),
        "poison" => response(500, &["Retry-After: 0"], ""),
        _ => response(200, &[], ""),
    });
    let gateway = start(&queueing(&upstream, true, "", ""));
    close(&gateway, true);
    for (line, body) in [("PUT /a", "rejected"), ("PUT /b", "rejected"), ("PUT /c", "poison"), ("PUT /c", "good")] {
        queue(&gateway, line, body);
    }
    close(&gateway, false);
    await_empty(&gateway);
    assert_eq!((upstream.last().text(), write(&gateway, "PUT /a", "live")), ("good".into(), 200));
    let overtaken = || dead_letters(&gateway).iter().map(|letter| letter["overtaken"].clone()).collect::<Vec<_>>();
    eventually("the list shows it", || json!(overtaken()) == json!([true, false, true]));
    let retry = |rest| gateway.admin(&format!("POST /api/queue/dead_letters/{rest}"), "").status;
    let before = upstream.hits();
    assert_eq!(["1/retry", "3/retry", "2/retry", "1/retry?overwrite=true"].map(retry), [409, 409, 200, 200]);
    upstream.await_hits(before + 2);
}

#[test]
#[ignore = "needs Redis: run scripts/test"]
fn a_write_through_another_gateway_of_the_fleet_goes_behind_too() {
    let (redis, upstream) = (Redis::start(), putting_off());
    let fleet = format!("stores: {{main: {{{}, timeout: 5s}}}}\nfleet: {{store: main}}", redis.store());
    let gateways = [(); 2].map(|()| start(&queueing(&upstream, true, "", &fleet)));
    let [first, second] = &gateways;
    eventually("they meet", || gateways.iter().all(|each| each.status()["fleet"]["gateways"][1].is_object()));
    queue(first, "PUT /a", "old");
    eventually("the other knows of it", || write(second, "PUT /a", "probe") == 202);
    assert_eq!(["PUT /b", "PUT /a"].map(|line| write(second, line, line)), [200, 202]);
    assert_eq!(write(first, "PUT /a", "newest"), 202);
    upstream.set_status(201);
    gateways.iter().for_each(await_empty);
    assert!(bodies(&upstream).ends_with(&["old", "probe", "PUT /a", "newest"].map(String::from)));
}

#[test]
fn a_queued_write_that_a_live_one_waits_for_goes_out_of_turn_so_busy_resources_leave_the_backlog() {
    let upstream = putting_off();
    let gateway = start(&queueing(&upstream, true, "", ""));
    close(&gateway, true);
    // The backlog moves until it comes to `/stuck`.
    for (line, body) in
        [("PUT /first", "first"), ("PUT /stuck", "old"), ("PUT /b", "b"), ("PUT /a", "1"), ("PUT /a", "2")]
    {
        queue(&gateway, line, body);
    }
    close(&gateway, false);
    upstream.await_hits(2);
    eventually("the resource is written to live again", || write(&gateway, "PUT /a", "3") == 200);
    let sent = upstream.requests().into_iter().filter(|sent| sent.first_line.starts_with("PUT /a "));
    let mut sent: Vec<_> = sent.map(|sent| sent.text()).collect();
    assert_eq!(sent.drain(..2).collect::<Vec<_>>(), ["1", "2"]);
    assert!(sent.iter().all(|body| body == "3") && !bodies(&upstream).contains(&"b".into()));
}
