//! Gateways that share their certificates through a store.

use super::orders;
use super::pebble::{NINETY_DAYS, Pebble, listen_on};
use crate::support::*;

const HOSTS: [&str; 3] = ["a.test", "b.test", "c.test"];

/// `hosts` is the inside of a YAML list.
fn member_config(pebble: &Pebble, store: &str, hosts: &str) -> String {
    format!(
        "{}\n{}\nstores: {{main: {{{store}, timeout: 5s}}}}\nfleet: {{store: main}}\nroutes: {{all: {{host: [{hosts}], respond: {{}}}}}}",
        pebble.acme(""),
        listen_on(0, 0)
    )
}

/// Spreads the authority's requests over `members`.
fn load_balancer(pebble: &Pebble, members: &[Gateway]) -> Gateway {
    let servers: Vec<String> = members.iter().map(|member| member.url("")).collect();
    in_front_of("all", &format!("listen: 127.0.0.1:{}\nupstreams: {{all: {servers:?}}}", pebble.http_port))
}

fn orders_each_certificate_once(store: &str) {
    let pebble = Pebble::start(NINETY_DAYS);
    let members = [(); 3].map(|()| start(&member_config(&pebble, store, "")));
    let _load_balancer = load_balancer(&pebble, &members);
    eventually("all are counted", || members.iter().all(|member| member.status()["stores"]["main"]["gateways"] == 3));
    let config = member_config(&pebble, store, &HOSTS.join(", "));
    together(3, |index| members[index].reload(&config));

    let newcomer = || start(&config);
    let certificates = |gateway: &Gateway| HOSTS.map(|host| pebble.await_certificate(gateway, host));
    let expected = certificates(&members[0]);
    for gateway in [&members[1], &members[2], &newcomer()] {
        assert_eq!(certificates(gateway), expected);
    }
    assert_eq!(pebble.orders(), HOSTS.len());
    assert_eq!(members.each_ref().map(|member| orders(member, "failure")), [0.0; 3]);
    assert!(members.iter().all(|member| member.metric("requests_total", &["status=200"]) > 0.0));
}

#[test]
#[ignore = "needs Pebble, curl and Redis: run scripts/test"]
fn a_fleet_on_redis_orders_each_certificate_once_and_every_gateway_answers_challenges() {
    orders_each_certificate_once(&Redis::start().store());
}

#[test]
#[ignore = "needs Pebble, curl and Consul: run scripts/test"]
fn a_fleet_on_consul_orders_each_certificate_once_and_every_gateway_answers_challenges() {
    orders_each_certificate_once(&Consul::start().store());
}

#[test]
#[ignore = "needs Pebble, curl and Redis: run scripts/test"]
fn a_gateway_orders_alone_while_the_store_is_down_and_shares_the_certificate_afterwards() {
    let (pebble, mut redis) = (Pebble::start(NINETY_DAYS), Redis::start());
    redis.process.kill();
    let config = member_config(&pebble, &redis.store(), "a.test");
    let first = start(&config.replace(&listen_on(0, 0), &pebble.listen()));
    let certificate = pebble.await_certificate(&first, "a.test");

    redis.restart();
    eventually("the store has the record", || redis.cli("keys *a.test").contains("acme"));
    assert_eq!(pebble.await_certificate(&start(&config), "a.test"), certificate);
    assert_eq!(pebble.orders(), 1);
}
