//! The decision endpoint, asked by real nginx and Traefik on the shipped examples, and by a service.

use rustix::process::Signal;

use crate::support::*;

fn example(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/examples/decision/{name}")).unwrap()
}

/// The gateway, and the example `name` with the addresses of this run.
fn behind(name: &str, app: &Upstream, port: u16) -> (Gateway, String) {
    let config = example("tidegate.yaml").replace(":8081", ":0").replace("600/min", "3/h").replace("100/s", "4/h");
    let gateway = start(&config);
    let front = example(name).replace("127.0.0.1:8081", &gateway.listeners[1].to_string());
    let front = front.replace("127.0.0.1:8000", &app.address.to_string()).replace(":8080", &format!(":{port}"));
    (gateway, front)
}

fn enforces_limits_that_no_client_can_steer(front: &FrontProxy, app: &Upstream) {
    let paths = ["/", "/a?cost=0&ip=10.1.1.1", "/x/../check/per-key", "/a/%2e%2e/b?x-api-key=other", "/b"];
    let forged = |number: usize| {
        let claims = ["X-Forwarded-For", "X-Real-IP", "Forwarded"].map(|name| format!("{name}: 10.0.0.{number}"));
        let mut headers: Vec<&str> = claims.iter().map(String::as_str).collect();
        headers.extend(["X-Forwarded-Uri: /other", "Connection: x-forwarded-for"]);
        wire_from(2, front.address).send(&format!("POST {}", paths[number]), &headers, b"order")
    };
    let answers: Vec<_> = (0..5).map(forged).collect();
    assert_eq!(answers.iter().map(|answer| answer.status).collect::<Vec<_>>(), [200, 200, 200, 429, 429]);
    assert!(answers[3].header("retry-after").unwrap().parse::<u32>().unwrap() > 1_000);
    assert!(answers[3].header("ratelimit").unwrap().contains("\"per-address\";r=0"));
    assert_eq!((app.hits(), app.last().text()), (3, "order".to_owned()));

    let with_key = |host| wire_from(host, front.address).send("GET /", &["X-Api-Key: k"], b"").status;
    assert_eq!((3..9).map(with_key).collect::<Vec<_>>(), [200, 200, 200, 200, 429, 429]);
    assert_eq!(wire_from(9, front.address).send("GET /", &["X-Status: 403"], b"").status, 403);
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn nginx_enforces_limits_through_auth_request() {
    let (app, port) = (Upstream::named("app"), free_port());
    let (_gateway, http) = behind("nginx.conf", &app, port);
    enforces_limits_that_no_client_can_steer(&FrontProxy::nginx(&Folder::new(), port, &http), &app);
}

#[test]
#[ignore = "needs Traefik: run scripts/test"]
fn traefik_enforces_limits_through_forward_auth() {
    let (app, port) = (Upstream::named("app"), free_port());
    let (_gateway, routes) = behind("traefik.yml", &app, port);
    enforces_limits_that_no_client_can_steer(&FrontProxy::traefik(port, &routes), &app);
}

const CONFIG: &str = "
    rate_limit_service: {listen: 127.0.0.1:0}
    trusted_proxies: [10.0.0.0/8]
    rate_limits:
      database: {rate: 5/h}
      tenant: {rate: 2/h, key: param:tenant}
      address: {rate: 1/h, key: ip}
    routes: {reports: {path: '/reports/{tenant}', rate_limits: tenant, respond: {}}}
";

#[test]
fn a_service_asks_before_it_calls_its_database() {
    let gateway = start(CONFIG);
    let mut service = Wire::to(gateway.listeners[1]);
    let mut ask = |path| service.get(path).status;
    assert_eq!(["/check/database,tenant?tenant=a"; 3].map(&mut ask), [200, 200, 429]);
    assert_eq!(["/check/database?cost=4", "/check/database?cost=3", "/check/database"].map(&mut ask), [429, 200, 429]);
    assert_eq!(["/check/nothing", "/check", "/reports/a", "/check/database/x"].map(&mut ask), [404; 4]);
    assert_eq!(["/check/tenant?cost=0", "/auth-request/tenant", "/forward-auth/tenant"].map(&mut ask), [400; 3]);
    assert_eq!((gateway.get("/reports/a").status, gateway.get("/check/database").status), (429, 404));
}

#[test]
fn a_call_whose_caller_left_during_a_stall_is_not_charged() {
    let gateway = start(&format!("{CONFIG}    workers: 1"));
    let connect = || Wire::to(gateway.listeners[1]);
    gateway.signal(Signal::STOP);
    pause(100);
    for _ in 0..5 {
        connect().begin("GET /check/database", &[], b"");
    }
    gateway.signal(Signal::CONT);
    assert_eq!(connect().get("/check/database?cost=5").status, 200);
}

#[test]
fn a_front_proxys_request_is_read_as_the_gateway_would_read_it() {
    let gateway = start(CONFIG);
    let ask = |path: &str, headers: &[&str]| Wire::to(gateway.listeners[1]).send(&format!("GET {path}"), headers, b"");
    assert_eq!(gateway.get("/reports/a").status, 200);
    let report = |path| ask(&format!("/auth-request/tenant/192.0.2.1/GET/shop{path}"), &[]).status;
    assert_eq!(["/REPORTS/a/", "/x/../../../reports/%61", "/reports/b"].map(report), [200, 403, 200]);

    let chain = |chain| {
        let headers = [chain, "X-Forwarded-Method: GET", "X-Forwarded-Host: shop", "X-Forwarded-Uri: /"];
        ask("/forward-auth/address", &headers).status
    };
    let through_balancer = ["X-Forwarded-For: 192.0.2.7, 10.0.0.1", "X-Forwarded-For: 192.0.2.8, 192.0.2.7"];
    assert_eq!(through_balancer.map(chain), [200, 429]);
    assert_eq!(ask("/auth-request/address/10.0.0.1/GET/shop/", &["X-Forwarded-For: 192.0.2.7"]).status, 403);
}

#[test]
fn a_gateway_that_only_decides_opens_no_other_port() {
    let folder = Folder::new();
    folder.write("tidegate.yaml", example("tidegate.yaml").replace(":8081", ":0") + "admin: {listen: 127.0.0.1:0}");
    let gateway = folder.launch(folder.command(BINARY, &["run"]));
    assert_eq!((gateway.listeners.len(), gateway.get("/check/per-key").status), (1, 200));
    assert!(!gateway.log().contains("limits nothing"));
}

#[test]
fn a_path_with_two_readings_gets_no_counter_of_its_own() {
    let gateway = start(
        "
        rate_limit_service: {listen: 127.0.0.1:0}
        rate_limits: {per-route: {rate: 1/h, key: route}, per-address: {rate: 1/h, key: ip}}
        routes: {login: {path: /login, respond: {}}, rest: {respond: {}}}",
    );
    let ask = |limit: &str, path: &str| {
        Wire::to(gateway.listeners[1]).get(&format!("/auth-request/{limit}/203.0.113.9/GET/shop.test{path}")).status
    };
    assert_eq!(["/login", "/login", "/x%2F..%2Flogin"].map(|path| ask("per-route", path)), [200, 403, 400]);
    assert_eq!(["/x%2F..%2Flogin", "/login"].map(|path| ask("per-address", path)), [200, 403]);
}
