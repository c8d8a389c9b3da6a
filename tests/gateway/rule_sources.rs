//! Rules from Consul and Nacos, in Tidegate's form and in Sentinel's.

use serde_json::json;

use crate::support::*;

const FILE: &str = "
rate_limits: {api: {rate: 20/h, key: header:K}}
routes:
  shop: {respond: {}, rate_limits: api}
";

fn source_error(gateway: &Gateway) -> String {
    gateway.status()["rules_from"].as_object().unwrap().values().next().unwrap()["error"].to_string()
}

/// What a caller that has used nothing gets through.
fn allowance(gateway: &Gateway) -> usize {
    gateway.passes("/", &[&format!("K: {}", fastrand::u64(..))])
}

fn follows(source: &str, publish: impl Fn(&str), delete: impl Fn(), server: &mut Process) {
    let config = format!("{FILE}rules_from: [{source}]");
    let mut gateways = [0; 3].map(|_| start(&config));
    assert_eq!(allowance(&gateways[0]), 20);
    publish(
        "\u{feff}rate_limits:\r\n  api: {rate: 7/h, key: header:K}\r\nroutes: {new: {prefix: /new, respond: {body: '${HOME}'}}}",
    );
    eventually("all take them", || gateways.iter().all(|gateway| allowance(gateway) == 7));
    assert_eq!(gateways[0].get("/new").text(), "${HOME}");

    for (bad, named) in [
        ("\nrate_limits: {api: {rate: fast}}", "rules:2: rate_limits.api.rate"),
        ("admin: {token: mine}", "a rule source cannot set this"),
        ("routes: {leak: {prefix: /leak, respond: {file: tidegate.yaml}}}", "cannot name files"),
    ] {
        publish(bad);
        eventually(named, || source_error(&gateways[0]).contains(named));
    }
    delete();
    eventually("the deletion is noticed", || source_error(&gateways[0]).contains("does not exist"));
    gateways[0].reload(&config);
    assert_eq!((allowance(&gateways[0]), gateways[0].metric("rule_source_up", &[])), (7, 0.0));

    server.kill();
    gateways[0].process.kill();
    let restarted = gateways[0].folder.start(&config);
    assert_eq!(allowance(&restarted), 7);
    restarted.reload(FILE);
    assert_eq!(allowance(&restarted), 20);
}

#[test]
#[ignore = "needs Consul: run scripts/test"]
fn rules_follow_consul_and_the_last_good_ones_outlast_it() {
    let mut consul = Consul::start();
    let (address, key) = (consul.address, "/v1/kv/shop%20a/rules");
    let call = |method, body: &str| {
        assert_eq!(Wire::to(address).send(&format!("{method} {key}"), &[], body.as_bytes()).status, 200)
    };
    let source = format!("consul: {{url: 'http://{address}', key: shop a/rules}}");
    follows(&source, |text| call("PUT", text), || call("DELETE", ""), &mut consul.process);
}

#[test]
#[ignore = "needs Nacos: run scripts/test"]
fn rules_follow_nacos_and_the_last_good_ones_outlast_it() {
    let (folder, port) = (Folder::new(), free_port());
    let mut command = folder.command(program("rnacos"), &[]);
    command.envs(
        [("RNACOS_HTTP_PORT", port), ("RNACOS_GRPC_PORT", free_port()), ("RNACOS_HTTP_CONSOLE_PORT", 0)]
            .map(|(name, port)| (name, port.to_string())),
    );
    command.envs([
        ("RNACOS_SDK_HOST", "127.0.0.1"),
        ("RNACOS_DATA_DIR", "data"),
        ("RNACOS_ENABLE_OPEN_API_AUTH", "true"),
    ]);
    let mut nacos = Process::quiet(command.env("RNACOS_INIT_ADMIN_PASSWORD", "p&ss word"));
    let call = |line: &str, form: &[(&str, &str)]| {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let stream = std::net::TcpStream::connect(("127.0.0.1", port)).ok()?;
        Some(Wire::on(stream).send(line, &["Content-Type: application/x-www-form-urlencoded"], body.as_bytes()))
            .filter(|answer| answer.status == 200)
    };
    let log_in = || call("POST /nacos/v1/auth/login", &[("username", "admin"), ("password", "p&ss word")]);
    eventually("Nacos starts", || log_in().is_some());
    let target = format!(
        "/nacos/v1/cs/configs?dataId=rules&group=SHOP&accessToken={}",
        log_in().unwrap().json()["accessToken"].as_str().unwrap()
    );
    let source = format!(
        "nacos: {{url: 'http://127.0.0.1:{port}', data_id: rules, group: SHOP, username: admin, password: p&ss word}}"
    );
    let publish = |text: &str| _ = call(&format!("POST {target}"), &[("content", text)]).unwrap();
    follows(&source, publish, || _ = call(&format!("DELETE {target}"), &[]).unwrap(), &mut nacos);
}

#[test]
fn a_nacos_server_that_has_only_the_v3_api_is_read_too() {
    let nacos = Upstream::answering(|request| {
        if request.first_line.contains("/nacos/v3/client/cs/config?dataId=rules&groupName=DEFAULT_GROUP") {
            response(
                200,
                &[],
                json!({"code": 0, "data": {"content": "rate_limits: {api: {rate: 3/h, key: header:K}}"}}).to_string(),
            )
        } else {
            response(410, &[], "")
        }
    });
    let gateway = start(&format!("{FILE}rules_from: [nacos: {{url: '{nacos}', data_id: rules}}]"));
    eventually("it takes them", || allowance(&gateway) == 3);
}

#[test]
#[ignore = "needs Consul: run scripts/test"]
fn sentinels_rules_add_to_the_routes_that_they_name() {
    let (consul, upstream) = (Consul::start(), Upstream::named("app"));
    let kinds = [
        (
            "flow",
            json!([{"resource": "app", "grade": 0, "count": 9}, {"resource": "gone", "count": 1}, {"resource": "app", "count": 1, "limitApp": "web"}]),
        ),
        (
            "gateway_flow",
            json!([{"resource": "shop", "count": 2, "intervalSec": 3600, "burst": 1, "paramItem": {"parseStrategy": 2, "fieldName": "K"}}]),
        ),
        (
            "degrade",
            json!([{"resource": "app", "grade": 2, "count": 2, "timeWindow": 60, "minRequestAmount": 1, "statIntervalMs": 60000}]),
        ),
    ];
    let sources = kinds.each_ref().map(|(kind, rules)| {
        consul.call(&format!("PUT /v1/kv/{kind}"), &rules.to_string());
        format!("consul: {{url: 'http://{}', key: {kind}, format: sentinel_{kind}}}", consul.address)
    });
    let gateway =
        start(&format!("{FILE}  app: {{prefix: /app, upstream: '{upstream}'}}\nrules_from: [{}]", sources.join(", ")));
    eventually("all three apply", || {
        gateway.status()["rules_from"].as_object().unwrap().values().all(|source| source["has_rules"] == true)
    });
    assert_eq!(
        (allowance(&gateway), gateway.get_with("/", &["K: a"]).header("ratelimit").unwrap().matches("r=").count()),
        (3, 2)
    );
    assert_eq!(gateway.statuses(5, "/app", &["X-Status: 500"]), [500, 500, 500, 503, 503]);
    assert_eq!(gateway.status()["routes"]["app"]["concurrency"]["limit"], 9);
    gateway.await_log("rule 2 (gone) is left out: no route has this name");
    gateway.await_log("rule 3 (app) is left out: `limitApp`");
    consul.call("PUT /v1/kv/gateway_flow", "[]");
    eventually("an empty list lifts them", || allowance(&gateway) == 20);
}

/// A gateway whose one source is a stand-in for Nacos that holds `rules`.
fn under_rules(file: &str, format: &str, rules: String) -> (Gateway, Upstream) {
    let nacos = Upstream::answering(move |_| response(200, &[], &rules));
    let gateway = start(&format!("{file}rules_from: [nacos: {{url: '{nacos}', data_id: rules, format: {format}}}]"));
    gateway.await_log("config reloaded");
    (gateway, nacos)
}

#[test]
fn sentinels_rules_find_their_requests_by_path_and_by_regex() {
    let file = "
routes:
  rest: {respond: {}}
  pay: {path: '/pay/{order}', respond: {}}
  user-read: {prefix: /read, respond: {}}
  user-write: {prefix: /write, respond: {}}
";
    let hourly =
        |resource, count, regex| json!({"resource": resource, "count": count, "intervalSec": 3600, "regex": regex});
    let rules = json!([
        hourly("GET:/orders/{id}", 2, false),
        hourly("/files/**", 3, false),
        hourly(r"/v\d+/search", 4, true),
        hourly("user-.*", 5, true),
        {"resource": "/pay/{id}", "grade": 0, "count": 9},
        {"resource": "/orders", "grade": 0, "count": 9},
        hourly("(?<=a)", 1, true),
    ]);
    let (gateway, _nacos) = under_rules(file, "sentinel_gateway_flow", rules.to_string());
    let paths = ["/orders/1", "/orders/2", "/orders", "/files/a/b", "/v2/search", "/v2/search/x", "/read", "/write"];
    assert_eq!(paths.map(|path| gateway.passes(path, &[])), [2, 0, 30, 3, 4, 30, 5, 5]);
    assert_eq!(gateway.send("PUT /orders/1", &[], b"").status, 200);
    assert_eq!(gateway.status()["routes"]["pay"]["concurrency"]["limit"], 9);
    gateway.await_log("rule 6 (/orders) is left out: this kind of rule guards a whole route");
    gateway.await_log("rule 7 ((?<=a)) is left out: its regex");
}

#[test]
fn a_source_cannot_name_a_unix_socket() {
    let nacos = Upstream::answering(|_| response(200, &[], "routes: {shop: {upstream: 'unix:app.sock'}}"));
    let gateway = start(&format!("{FILE}rules_from: [nacos: {{url: '{nacos}', data_id: rules}}]"));
    gateway.await_log("rules from a source cannot name Unix sockets");
    assert_eq!(gateway.get("/").status, 200);
}

#[test]
fn a_source_that_replaces_a_route_says_so_and_one_that_amends_it_does_not() {
    for (route, is_replaced) in [("{respond: {}}", true), ("{cost: 2}", false)] {
        let (gateway, _nacos) = under_rules(FILE, "tidegate", format!("routes: {{shop: {route}}}"));
        let events = || gateway.admin("GET /api/events", "").text();
        eventually("the reload is an event", || events().contains("config reloaded"));
        assert_eq!(events().contains("routes.shop: replaces the earlier route"), is_replaced, "{}", events());
    }
}

#[test]
fn nacos_gets_a_bearer_token_that_is_renewed_in_time_and_when_it_is_refused() {
    for (life, is_revoked) in [(1, false), (18_000, true)] {
        let logins = std::sync::atomic::AtomicUsize::new(0);
        let nacos = Upstream::answering(move |request| {
            use std::sync::atomic::Ordering::SeqCst;
            if request.first_line.starts_with("POST /nacos/v1/auth/login") {
                let token = format!("t{}", logins.fetch_add(1, SeqCst) + 1);
                return response(200, &[], json!({"accessToken": token, "tokenTtl": life}).to_string());
            }
            if request.header("authorization") != Some(&format!("Bearer t{}", logins.load(SeqCst))) {
                return response(403, &[], "");
            }
            logins.fetch_add(is_revoked.into(), SeqCst);
            response(200, &[], "rate_limits: {api: {rate: 3/h, key: header:K}}")
        });
        let source = format!("nacos: {{url: '{nacos}', data_id: rules, username: a, password: b}}");
        let gateway = start(&format!("{FILE}rules_from: [{source}]"));
        let logins = || nacos.requests().iter().filter(|request| request.first_line.contains("v1/auth/login")).count();
        eventually("it logs in again", || logins() >= 3);
        assert!(allowance(&gateway) == 3 && !gateway.log().contains("is not used"), "{}", gateway.log());
    }
}
