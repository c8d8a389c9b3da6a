//! What other features keep through a take-over.

use super::{assert_exits_cleanly, take_over};
use crate::support::*;

#[test]
fn a_canary_that_is_rolled_back_during_the_take_over_stays_rolled_back() {
    let (stable, canary, orders) = (Upstream::named("stable"), Upstream::named("canary"), Upstream::named("done"));
    let old = start(&format!(
        "
        state_dir: state
        upstreams: {{v1: '{stable}', v2: '{canary}'}}
        routes:
          app: {{upstream: v1, canary: {{upstream: v2, steps: 50%}}}}
          orders: {{path: /orders, upstream: '{orders}', fallback: [queue: {{prefer_async: true}}]}}"
    ));
    let state = |gateway: &Gateway| gateway.status()["routes"]["app"]["canary"]["state"].take();
    // A delivery holds the take-over up after the new process has read `state_dir`.
    orders.hold(true);
    crate::queue::order(&old, &[], "slow");
    orders.await_hits(1);
    let new = std::thread::scope(|scope| {
        let new = scope.spawn(|| take_over(&old));
        old.await_log("the take-over waits");
        canary.set_status(500);
        eventually("the rollback is saved", || {
            old.statuses(10, "/", &[]);
            old.folder.read("state/canaries.json").contains("rolled_back")
        });
        orders.hold(false);
        new.join().unwrap()
    });
    assert_exits_cleanly(old);
    assert_eq!((state(&new), new.passes("/", &[])), ("rolled_back".into(), 30));
}

#[test]
fn a_drained_server_stays_drained() {
    let (kept, drained) = (Upstream::named("kept"), Upstream::named("drained"));
    let old = in_front_of("app", &format!("upstreams: {{app: ['{kept}', '{drained}']}}"));
    let path = format!("PUT /api/upstreams/app/servers/{}", drained.address);
    assert_eq!(old.admin(&path, r#"{"drained": true}"#).status, 200);
    let new = take_over(&old);
    assert_exits_cleanly(old);
    assert_eq!((new.passes("/", &[]), drained.hits()), (30, 0));
}
