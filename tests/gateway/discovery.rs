//! Servers that come from Consul's catalog and from SRV records.

use std::sync::Arc;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;
use hickory_proto::rr::rdata::SRV;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::dns::{Reply, loopback, name_server};
use crate::support::*;

/// Who answers 12 requests in a row, in sorted order.
fn answers(gateway: &Gateway) -> String {
    let text = |answer: Message| if answer.status == 200 { answer.text() } else { "-".to_owned() };
    let mut names: Vec<String> = (0..12).map(|_| text(gateway.get("/"))).collect();
    names.sort();
    names.concat()
}

fn register(consul: &Consul, id: &str, upstream: &Upstream, mut more: Value) {
    (more["ID"], more["Name"], more["Port"]) = (id.into(), "search".into(), upstream.address.port().into());
    more["Check"] = json!({"TTL": "1h", "Status": "passing", "CheckID": id});
    assert_eq!(consul.call("PUT /v1/agent/service/register", &more.to_string()).status, 200);
}

fn await_catalog(consul: &Consul, count: usize) {
    let healthy = || consul.call("GET /v1/health/service/search?passing", "").json().as_array().unwrap().len();
    eventually("the catalog has them", || healthy() == count);
}

#[test]
#[ignore = "needs consul: run scripts/test"]
fn consuls_healthy_instances_are_followed_and_stay_while_it_is_down() {
    let (consul, [a, b, other]) = (Consul::start(), ["a", "b", "x"].map(Upstream::named));
    register(&consul, "a", &a, json!({"Tags": ["v1"]}));
    register(&consul, "other", &other, json!({"Tags": ["v2"]}));
    await_catalog(&consul, 2);
    let config = |timeout| {
        format!(
            "
            upstreams:
              search: {{servers: [{{consul: {{url: 'http://{}', service: search, tags: v1}}}}], timeout: {timeout}}}
            routes: {{all: {{upstream: search}}}}",
            consul.address
        )
    };
    let gateway = start(&config("30s"));
    assert_eq!(answers(&gateway), "a".repeat(12));

    register(
        &consul,
        "b",
        &b,
        json!({"Tags": ["v1"], "Address": "localhost", "Weights": {"Passing": 3, "Warning": 1}}),
    );
    eventually("the new instance gets its share", || answers(&gateway) == "aaabbbbbbbbb");
    consul.call("PUT /v1/agent/check/fail/a", "");
    eventually("the sick instance is left out", || answers(&gateway) == "b".repeat(12));
    consul.call("PUT /v1/agent/check/fail/b", "");
    eventually("none is left", || answers(&gateway) == "-".repeat(12));
    gateway.await_log("no healthy server is listed");
    consul.call("PUT /v1/agent/check/pass/a", "");
    eventually("one is back", || answers(&gateway) == "a".repeat(12));

    consul.process.signal(Signal::INT);
    gateway.await_log("the registry cannot be read");
    gateway.reload(&config("20s"));
    assert_eq!(answers(&gateway), "a".repeat(12));
    assert!(gateway.status()["upstreams"]["search"]["registries"][0]["error"].is_string());
    assert_eq!(gateway.metric("upstream_registries_down", &["upstream=search"]), 1.0);
}

#[test]
fn an_answer_that_is_not_a_usable_list_leaves_the_servers_in_place() {
    let upstream = Upstream::named("a");
    let entry = |port| json!({"Node": {"Address": "127.0.0.1"}, "Service": {"Port": port}});
    let answer = Arc::new(Mutex::new(response(200, &[], json!([entry(upstream.address.port())]).to_string())));
    let current = answer.clone();
    let agent = Upstream::answering(move |_| current.lock().clone());
    let gateway = start(&format!(
        "
        upstreams: {{search: [{{consul: {{url: '{agent}', service: search, token: the-token, datacenter: east}}}}]}}
        routes: {{all: {{upstream: search}}}}"
    ));
    assert_eq!(gateway.get("/").text(), "a");
    assert!(agent.last().first_line.contains("dc=east") && agent.last().header("x-consul-token") == Some("the-token"));
    for (bad, reason) in [
        (response(500, &[], "No cluster leader"), "No cluster leader"),
        (response(200, &[], "<html>"), "not Consul's list"),
        (response(200, &["X-Consul-Results-Filtered-By-ACLs: true"], "[]"), "the token may not read"),
        (response(200, &[], json!([entry(0)]).to_string()), "an address and a port"),
        (response(200, &[], json!(vec![entry(1); 10_001]).to_string()), "more than 10000"),
    ] {
        *answer.lock() = bad;
        eventually(reason, || gateway.status()["upstreams"]["search"]["registries"].to_string().contains(reason));
        assert_eq!(gateway.get("/").text(), "a");
    }
    assert!(!gateway.status().to_string().contains("the-token") && !gateway.log().contains("the-token"));
}

#[test]
fn srv_records_give_ports_weights_and_a_standby_and_stay_while_dns_fails() {
    let [a, b, standby, listed] = ["a", "b", "s", "l"].map(Upstream::named);
    let record = |priority, weight, upstream: &Upstream| {
        SRV::new(priority, weight, upstream.address.port(), "node.example.net.".parse().unwrap())
    };
    let records = Arc::new(Mutex::new(Some(vec![record(1, 1000, &a), record(1, 3000, &b), record(2, 0, &standby)])));
    let current = records.clone();
    let server = name_server(move |_, kind| match current.lock().clone() {
        Some(records) if kind == RecordType::SRV => Reply::Services(records),
        Some(_) => loopback(),
        None => Reply::Error(ResponseCode::ServFail),
    });
    let config = |more: &str| {
        format!(
            "
            dns_servers: {server}
            upstreams: {{search: [{{srv: _http._tcp.search.example.net}}, {more}]}}
            routes: {{all: {{upstream: search}}}}"
        )
    };
    let gateway = start(&config(""));
    let first = answers(&gateway);
    assert!(first.starts_with("aa") && first.ends_with("bbbbbbbb"), "{first}");
    drop((a, b));
    assert_eq!(answers(&gateway), "s".repeat(12));

    *records.lock() = Some(vec![record(1, 0, &standby)]);
    eventually("the list shrinks", || gateway.metric("upstream_servers", &[]) == 1.0);
    *records.lock() = None;
    gateway.await_log("the registry cannot be read");
    gateway.reload(&config(&format!("'{listed}'")));
    assert_eq!(answers(&gateway), "llllllssssss");
    let explained = output_of(&mut gateway.folder.command(BINARY, &["explain", "GET", "/"]));
    assert!(explained.contains("1 server and the servers of SRV record _http._tcp.search.example.net"), "{explained}");
}

#[test]
#[ignore = "needs consul: run scripts/test"]
fn srv_records_that_do_not_fit_in_a_datagram_are_all_found() {
    let consul = Consul::start();
    for port in 1..=100 {
        let entry = json!({"Node": "node", "Address": "127.0.0.1", "Service": {"ID": port.to_string(), "Service": "search", "Port": port}});
        assert_eq!(consul.call("PUT /v1/catalog/register", &entry.to_string()).status, 200);
    }
    let gateway = start(&format!(
        "dns_servers: {}\nupstreams: {{search: [{{srv: search.service.consul}}]}}\nroutes: {{all: {{respond: {{}}}}}}",
        consul.dns
    ));
    eventually("all are known", || gateway.metric("upstream_servers", &[]) == 100.0);
}
