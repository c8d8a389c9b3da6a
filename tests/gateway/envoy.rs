//! Envoy's rate limit protocol, spoken by a client built from Envoy's own protocol files.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::support::*;

struct Envoy(Process, BufReader<ChildStdout>);

impl Envoy {
    fn run(arguments: &[&str]) -> Self {
        let mut command = Command::new(program("python"));
        command.arg(format!("{ROOT}/tests/gateway/support/envoy_client.py")).args(arguments);
        let mut process = Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let answers = BufReader::new(process.0.stdout.take().unwrap());
        Self(process, answers)
    }

    fn of(gateway: &Gateway) -> Self {
        Self::run(&["ask", &gateway.listeners[1].to_string()])
    }

    fn send(&mut self, question: &Value) -> Value {
        writeln!(self.0.0.stdin.as_ref().unwrap(), "{question}").unwrap();
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    /// Each descriptor's code, as `+` for OK and `-` for over the limit.
    fn codes(&mut self, domain: &str, descriptors: &[&str]) -> String {
        let answer = self.send(&question(domain, descriptors));
        let statuses = answer["statuses"].as_array().unwrap().iter();
        let codes: String = statuses.map(|status| if status["code"] == "OK" { '+' } else { '-' }).collect();
        assert_eq!(answer["overall_code"], if codes.contains('-') { "OVER_LIMIT" } else { "OK" });
        codes
    }

    fn passes(&mut self, domain: &str, descriptor: &str) -> usize {
        (0..8).filter(|_| self.codes(domain, &[descriptor]) == "+").count()
    }
}

/// A descriptor is written `key=value key=value`.
fn question(domain: &str, descriptors: &[&str]) -> Value {
    let entry = |pair: &str| pair.split_once('=').map(|(key, value)| json!({"key": key, "value": value}));
    let descriptor = |text: &&str| json!({"entries": text.split(' ').map(entry).collect::<Vec<_>>()});
    json!({"domain": domain, "descriptors": descriptors.iter().map(descriptor).collect::<Vec<_>>()})
}

const CONFIG: &str = "
    rate_limit_service: {listen: 127.0.0.1:0}
    trusted_proxies: [127.0.0.1]
    rate_limits:
      all: {rate: 5/h}
      by-ip: {rate: 3/h, key: ip, exempt: [10.9.0.0/16]}
      by-key: {rate: 2/h, key: header:x-api-key, tiers: {by: header:x-plan, rates: {pro: 4/h, staff: unlimited}}}
      watch: {rate: 1/h, shadow: true}
    routes:
      ip: {prefix: /ip, rate_limits: by-ip, respond: {}}
      key: {prefix: /key, rate_limits: by-key, respond: {}}
";

#[test]
#[ignore = "needs Python: run scripts/test"]
fn a_descriptor_finds_its_limit_and_shares_its_counter_with_proxied_requests() {
    let gateway = start(CONFIG);
    let mut envoy = Envoy::of(&gateway);
    assert_eq!(envoy.passes("by-ip", "remote_address=10.0.0.1"), 3);
    assert_eq!(envoy.passes("shop", "generic_key=by-ip remote_address=10.0.0.2"), 3);
    assert_eq!(envoy.passes("shop", "by-ip=10.0.0.3"), 3);
    assert_eq!(gateway.passes("/ip", &["X-Forwarded-For: 10.0.0.3"]), 0);
    assert_eq!(envoy.passes("by-ip", "remote_address=10.9.0.1"), 8, "exempt");
    assert_eq!(envoy.passes("by-ip", "remote_address=2001:db8::1") + envoy.passes("by-ip", "ip=2001:db8::2"), 3);

    assert_eq!(gateway.get_with("/key", &["X-Api-Key: a"]).status, 200);
    assert_eq!(envoy.passes("shop", "by-key=a"), 1);
    assert_eq!(envoy.passes("by-key", "PATH=/x X_API_KEY=a"), 0);
    assert_eq!(envoy.passes("shop", "generic_key=by-key user=b x-plan=pro"), 4);
    assert_eq!(envoy.passes("shop", "by-key=c x-plan=staff"), 8);
    assert_eq!(envoy.passes("by-key", "remote_address=10.0.0.4"), 2);
    assert_eq!(gateway.passes("/key", &["X-Forwarded-For: 10.0.0.4"]), 0, "the address stands in for both");

    assert_eq!(envoy.passes("shop", "header_match=watch"), 8);
    assert_eq!(gateway.metric("rate_limit_decisions_total", &["limit=watch", "decision=shadow_refused"]), 7.0);
    assert_eq!(envoy.passes("shop", "user=all"), 8, "a client's value picks no limit");
    gateway.await_log(r#"no rate limit has one of its names: ["user", "shop"]"#);
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn descriptors_are_answered_in_order_and_charged_all_or_none() {
    let gateway = start(CONFIG);
    let mut envoy = Envoy::of(&gateway);
    let descriptors = ["by-key=a", "other=x", "generic_key=all", "by-key=b", "by-key=a"];
    assert_eq!(envoy.codes("shop", &["by-key=b"]), "+");
    assert_eq!(envoy.codes("shop", &descriptors), "+++++");
    (0..3).for_each(|_| assert_eq!(envoy.codes("shop", &descriptors), "+++-+"));
    assert_eq!((envoy.passes("shop", "by-key=a"), envoy.passes("all", "path=/")), (1, 4));
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn hits_are_charged_and_the_answer_says_where_the_caller_stands() {
    let gateway = start(CONFIG);
    let mut envoy = Envoy::of(&gateway);
    let mut ask = |hits: u32, own: Value| {
        let mut question = question("all", &["path=/"]);
        (question["hits_addend"], question["descriptors"][0]["hits_addend"]) = (hits.into(), own);
        envoy.send(&question)
    };
    assert_eq!(ask(6, Value::Null)["statuses"][0]["code"], "OVER_LIMIT", "more than it ever holds");
    let answer = ask(2, Value::Null);
    let limit = json!({"requests_per_unit": 5, "unit": "HOUR", "name": "all"});
    let status = json!({"code": "OK", "current_limit": limit, "limit_remaining": 3, "duration_until_reset": "1440s"});
    assert_eq!(answer["statuses"], json!([status]));
    assert_eq!(answer["response_headers_to_add"][1], json!({"key": "ratelimit", "value": "\"all\";r=3;t=1440"}));
    assert_eq!(ask(1, 0.into())["statuses"][0]["limit_remaining"], 3);
    assert_eq!(ask(1, 2.into())["statuses"][0]["limit_remaining"], 1);
    let refused = ask(2, Value::Null);
    assert_eq!(
        (&refused["overall_code"], &refused["response_headers_to_add"][2]["key"]),
        (&json!("OVER_LIMIT"), &json!("retry-after"))
    );
    assert_eq!(ask(0, Value::Null)["overall_code"], "OK");
    assert_eq!(ask(0, Value::Null)["overall_code"], "OVER_LIMIT");

    assert_eq!(envoy.send(&question("all", &["a=b"; 300]))["error"], "RESOURCE_EXHAUSTED");
    assert_eq!(envoy.send(&question(&"x".repeat(70_000), &[]))["error"], "RESOURCE_EXHAUSTED");
    gateway.reload(&CONFIG.replace("5/h", "50/h"));
    assert_eq!(envoy.send(&question("all", &["a=b"]))["statuses"][0]["current_limit"]["requests_per_unit"], 50);
}

#[test]
#[ignore = "needs Python and Redis: run scripts/test"]
fn gateways_on_one_store_decide_as_one() {
    let redis = Redis::start();
    let config = format!(
        "rate_limit_service: {{listen: 127.0.0.1:0}}
stores: {{main: {{redis: '{}', timeout: 10s}}}}
rate_limits: {{user: {{rate: 5/h, key: header:x-user, store: main, on_store_failure: deny}}}}
routes: {{all: {{rate_limits: user, respond: {{}}}}}}",
        redis.url()
    );
    let (proxy, service) = (start(&config), start(&config));
    let mut envoy = Envoy::of(&service);
    assert_eq!(proxy.statuses(2, "/", &["X-User: ann"]), [200, 200]);
    assert_eq!(envoy.passes("shop", "user=ann"), 3);
    drop(redis);
    assert_eq!(envoy.codes("shop", &["user=bob"]), "-");
}

#[test]
#[ignore = "needs Python: run scripts/test"]
fn the_istio_example_is_valid_for_envoy_and_names_its_configs_limits() {
    let example = |name| -> Value {
        serde_yaml::from_str(&std::fs::read_to_string(format!("{ROOT}/examples/istio/{name}")).unwrap()).unwrap()
    };
    let filter = example("envoy-filter.yml");
    let values =
        filter["spec"]["configPatches"].as_array().unwrap().iter().map(|patch| patch["patch"]["value"].clone());
    let limits: Vec<_> = example("tidegate.yaml")["rate_limits"].as_object().unwrap().keys().cloned().collect();
    assert_eq!(Envoy::run(&["check"]).send(&values.collect()), json!({"domain": "shop", "labels": limits}));
    assert!(Folder::new().tidegate(&["check", "-c", &format!("{ROOT}/examples/istio/tidegate.yaml")]).status.success());
}

#[test]
#[ignore = "needs Consul, Python and Redis: run scripts/test"]
fn usage_beyond_what_is_left_is_a_debt_that_a_refund_pays_first() {
    let (redis, consul) = (Redis::start(), Consul::start());
    let gateway = start(&format!(
        "
        rate_limit_service: {{listen: 127.0.0.1:0}}
        stores:
          redis: {{{}, timeout: 10s}}
          consul: {{{}, timeout: 10s}}
          down: {{redis: 'redis://127.0.0.1:{}'}}
        rate_limits:
          memory: {{rate: 100/366d, key: header:user}}
          sliding: {{rate: 100/366d, key: header:user, store: redis, algorithm: sliding_window}}
          sharded: {{rate: 100/366d, key: header:user, store: redis, shards: 4}}
          consul: {{rate: 100/366d, key: header:user, store: consul}}
          outage: {{rate: 100/366d, key: header:user, store: down}}
          wide: {{rate: 5000/366d, key: header:user}}
        ",
        redis.store(),
        consul.store(),
        free_port()
    ));
    let mut envoy = Envoy::of(&gateway);
    let mut report = |descriptors: &[&str], hits: u64, is_refund: bool| {
        let mut question = question("shop", descriptors);
        for descriptor in question["descriptors"].as_array_mut().unwrap() {
            (descriptor["hits_addend"], descriptor["is_negative_hits"]) = (hits.into(), is_refund.into());
        }
        let answer = envoy.send(&question);
        (answer["overall_code"] == "OK").then(|| answer["statuses"][0]["limit_remaining"].as_u64().unwrap_or(0))
    };
    for limit in ["memory", "sliding", "sharded", "consul"] {
        // A debt is spread evenly over shards, so it must be large enough to empty each one.
        for (user, usage) in [("ann", if limit == "sharded" { 120 } else { 90 }), ("bob", 900)] {
            let (own, wide) = (format!("{limit}={user}"), format!("wide={limit}-{user}"));
            assert!(report(&[&own], 20, false).is_some());
            assert_eq!(report(&[&own, &wide], usage, false), None);
            assert_eq!([report(&[&own], 0, false), report(&[&wide], 0, false)], [None, Some(5_000 - usage)], "{own}");
            assert!(report(&[&own], 4, true).is_some());
            assert_eq!(report(&[&own], 1, false), None, "{own}");
        }
        let without_debt = format!("{limit}=cy");
        report(&[&without_debt], 100, false);
        assert!(report(&[&without_debt], 4, true).is_some());
        assert_eq!((0..8).filter(|_| report(&[&without_debt], 1, false).is_some()).count(), 4, "{limit}");
    }
    assert_eq!([report(&["outage=ann"], 900, false), report(&["outage=ann"], 0, false)], [None; 2]);
}

#[test]
#[ignore = "needs grpcurl: run scripts/test"]
fn the_port_answers_grpc_health_checks() {
    let gateway = start(&format!("{CONFIG}    drain_delay: 1min\n"));
    let messages = "syntax = 'proto3'; package grpc.health.v1;
        service Health { rpc Check(Question) returns (Answer); }
        message Question { string service = 1; }
        message Answer { int32 status = 1; }";
    gateway.folder.write("health.proto", messages);
    let check = |service: &str| {
        let (question, address) = (json!({"service": service}).to_string(), gateway.listeners[1].to_string());
        let arguments = ["-plaintext", "-proto", "health.proto", "-d", &question, &address];
        output_of(gateway.folder.command(program("grpcurl"), &arguments).arg("grpc.health.v1.Health/Check"))
    };
    for service in ["", "envoy.service.ratelimit.v3.RateLimitService"] {
        assert!(check(service).contains(r#""status": 1"#), "{}", check(service));
    }
    assert!(check("other").contains("NotFound"));
    gateway.signal(rustix::process::Signal::TERM);
    eventually("it says that it is leaving", || check("").contains(r#""status": 2"#));
}
