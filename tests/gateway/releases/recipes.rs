//! The configs in docs/releases.md do what the page says.

use super::{all_from, bodies, sides_of_users};
use crate::manual::config;
use crate::support::*;

fn recipe(heading: &str) -> (Upstream, Upstream, Gateway) {
    let (v1, v2) = (Upstream::named("v1"), Upstream::named("v2"));
    let gateway = start(&config("docs/releases.md", heading, &[&v1, &v2]));
    (v1, v2, gateway)
}

#[test]
fn the_split_recipe_keeps_a_few_sessions_on_the_new_version() {
    let (_v1, v2, gateway) = recipe("Split traffic");
    let sides = sides_of_users(&gateway, "/");
    assert!((3..20).contains(&v2.hits()) && sides == sides_of_users(&gateway, "/cart"));
}

#[test]
fn the_canary_recipe_rolls_a_bad_release_back_and_no_client_notices() {
    let (_v1, v2, gateway) = recipe("Release with a canary");
    v2.set_status(500);
    for _ in 0..3 {
        assert!(sides_of_users(&gateway, "/").iter().all(|side| side == "v1"));
    }
    gateway.await_log("canary v2 of route shop rolled itself back: it failed");
}

#[test]
fn the_mirror_recipe_copies_some_reads() {
    let (v1, v2, gateway) = recipe("Mirror requests");
    eventually("copies arrive", || all_from("v1", &gateway) && v2.hits() >= 10);
    assert!(v2.hits() < v1.hits() / 3);
}

#[test]
fn the_drain_recipe_takes_a_server_out_and_puts_it_back() {
    let (v1, _v2, gateway) = recipe("Drain a server");
    let server = format!("PUT /api/upstreams/app/servers/{}", v1.address);
    gateway.admin(&server, r#"{"drained": true}"#);
    assert!(all_from("v2", &gateway));
    gateway.admin(&server, r#"{"drained": false}"#);
    eventually("it serves again", || bodies(&gateway, 10, "/").contains(&"v1".to_owned()));
}
