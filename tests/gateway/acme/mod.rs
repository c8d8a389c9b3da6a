//! Automatic HTTPS. Every gateway here names a `directory` on this machine.

mod fleet;
pub mod pebble;
mod redirect;

use std::os::unix::fs::PermissionsExt;

use crate::project::files_under;
use crate::support::*;
use pebble::{NINETY_DAYS, Pebble, listen_on};

const SHOP: &str = "routes: {shop: {host: shop.test, respond: {body: shop}}}";
/// Nothing connects to it, since these configs are only checked.
const UNUSED_AUTHORITY: &str = "acme: {directory: 'https://127.0.0.1:1/dir', accept_terms: true}";

fn config_for(pebble: &Pebble, more: &str) -> String {
    format!("{}\n{}\n{more}", pebble.acme(""), pebble.listen())
}

fn orders(gateway: &Gateway, result: &str) -> f64 {
    gateway.metric("certificate_orders_total", &[&format!("result={result}")])
}

fn error_of(gateway: &Gateway, host: &str) -> String {
    gateway.status()["certificates"][host]["error"].as_str().unwrap_or_default().to_owned()
}

fn checked(config: &str) -> String {
    output_of(&mut Folder::new().write("tidegate.yaml", config).command(BINARY, &["check"]))
}

#[test]
#[ignore = "needs Pebble and curl: run scripts/test"]
fn the_hosts_of_routes_get_certificates_past_every_guard_and_no_other_name_does() {
    let (pebble, upstream) = (Pebble::start(NINETY_DAYS), Upstream::named("shop"));
    let gateway = start(&config_for(
        &pebble,
        &format!(
            "
routes:
  shop: {{host: Shop.Test., upstream: '{upstream}'}}
  cart: {{host: shop.test, prefix: /cart, upstream: '{upstream}'}}
  closed: {{host: closed.test, allow: 192.0.2.0/24, upstream: '{upstream}'}}
  blocked: {{host: blocked.test, upstream: '{upstream}'}}
  tenants: {{host: '*.tenants.test', upstream: '{upstream}'}}
  rest: {{upstream: '{upstream}'}}"
        ),
    ));
    for stranger in ["other.test", "a.tenants.test"] {
        assert_eq!(pebble.certificate_of(&gateway, stranger), None);
        assert_eq!(gateway.get_with("/", &[&format!("Host: {stranger}")]).status, 308);
    }
    pebble.await_certificate(&gateway, "shop.test");
    pebble.await_certificate(&gateway, "closed.test");
    eventually("the refusal is shown", || error_of(&gateway, "blocked.test").contains("rejectedIdentifier"));
    assert_eq!((pebble.orders(), pebble.times_logged("accounts in memory"), upstream.hits()), (2, 1, 0));

    let mut curl = gateway.folder.command(program("curl"), &["-sL", "--noproxy", "*", "--cacert", &pebble.root_file()]);
    curl.args(["--resolve", &format!("shop.test:{}:127.0.0.1", pebble.http_port)]);
    curl.args(["--resolve", &format!("shop.test:{}:127.0.0.1", pebble.tls_port), "-d", "tea"]);
    assert_eq!(output_of(curl.arg(format!("http://shop.test:{}/cart?a=1", pebble.http_port))), "shop");
    let received = upstream.last();
    assert_eq!((&*received.first_line, &*received.text()), ("POST /cart?a=1 HTTP/1.1", "tea"));

    let expiry = |host: &str| gateway.metric("certificate_expiry_timestamp_seconds", &[&format!("host={host}")]);
    let days_left = (expiry("shop.test") - jiff::Timestamp::now().as_second() as f64) / 86_400.0;
    assert_eq!((days_left.round(), expiry("blocked.test")), (90.0, 0.0));
    let date = |key: &str| gateway.status()["certificates"]["shop.test"][key].as_str()?.parse::<jiff::Timestamp>().ok();
    assert_eq!((date("expires").unwrap().as_second() - date("next_order").unwrap().as_second() + 60) / 86_400, 30);
    for file in files_under(gateway.folder.path("tidegate-state/acme"), "json") {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
    assert!(!format!("{} {}", gateway.log(), gateway.status()).contains("PRIVATE KEY"));
}

#[test]
#[ignore = "needs Pebble and curl: run scripts/test"]
fn reloads_and_restarts_order_only_what_is_missing() {
    let pebble = Pebble::start(NINETY_DAYS);
    let gateway = start(&config_for(&pebble, SHOP));
    let first = Some(pebble.await_certificate(&gateway, "shop.test"));

    let with_team = config_for(&pebble, &format!("{SHOP}\ninclude: 'team-*.yaml'"));
    gateway.reload(&with_team);
    assert_eq!(pebble.certificate_of(&gateway, "shop.test"), first);
    gateway.folder.write("team-api.yaml", "routes: {api: {host: api.test, respond: {}}}");
    let of_api = Some(pebble.await_certificate(&gateway, "api.test"));
    gateway.reload(&config_for(&pebble, SHOP));
    eventually("the host is dropped", || pebble.certificate_of(&gateway, "api.test").is_none());
    assert!(gateway.status()["certificates"]["api.test"].is_null());

    let folder = gateway.folder.clone();
    drop(gateway);
    let gateway = folder.start(&with_team);
    assert_eq!(["shop.test", "api.test"].map(|host| pebble.certificate_of(&gateway, host)), [first.clone(), of_api]);
    assert_eq!(pebble.orders(), 2);

    drop(gateway);
    let files = files_under(folder.path("tidegate-state/acme"), "json");
    std::fs::write(files.iter().find(|file| file.ends_with("shop.test.json")).unwrap(), "{\"form").unwrap();
    let gateway = folder.start(&with_team.replace("accept_terms", "email: ops@shop.test, accept_terms"));
    assert_ne!(Some(pebble.await_certificate(&gateway, "shop.test")), first);
    assert_eq!((pebble.orders(), pebble.times_logged("accounts in memory")), (3, 1));
}

#[test]
#[ignore = "needs Pebble and curl: run scripts/test"]
fn a_gateway_that_cannot_be_reached_on_port_80_is_validated_over_tls() {
    let pebble = Pebble::start(NINETY_DAYS);
    let only_tls = format!("listen: {{address: 127.0.0.1:{}, tls: acme}}", pebble.tls_port);
    let gateway = start(&format!("{}\n{only_tls}\n{SHOP}", pebble.acme("")));
    pebble.await_certificate(&gateway, "shop.test");
    assert_eq!(orders(&gateway, "failure"), 0.0);
    drop(gateway);

    let gateway = start(&format!("{}\n{}\n{SHOP}", pebble.acme(""), listen_on(0, pebble.tls_port)));
    gateway.await_log("the HTTP-01 challenge on port 80 failed");
    assert!(gateway.log().contains("connection refused"));
    pebble.await_certificate(&gateway, "shop.test");
    assert_eq!(error_of(&gateway, "shop.test"), "");
}

#[test]
#[ignore = "needs Pebble and curl: run scripts/test"]
fn a_short_lived_certificate_is_renewed_without_a_reload() {
    let pebble = Pebble::start(6);
    let gateway = start(&config_for(&pebble, SHOP));
    let first = pebble.await_certificate(&gateway, "shop.test");
    eventually("it is renewed", || pebble.certificate_of(&gateway, "shop.test").is_some_and(|next| next != first));
    assert_eq!(gateway.status()["config"]["generation"], 1);
}

#[test]
#[ignore = "needs Pebble, curl and faketime: run scripts/test"]
fn a_failed_renewal_keeps_the_old_certificate_and_raises_an_alert_until_one_succeeds() {
    let (mut pebble, webhook) = (Pebble::start(NINETY_DAYS), Upstream::named(""));
    let gateway = start(&config_for(&pebble, &format!("{SHOP}\nalerts: [webhook: '{webhook}']")));
    let old = pebble.await_certificate(&gateway, "shop.test");
    let folder = gateway.folder.clone();
    drop(gateway);
    pebble.stop();

    folder.write("clock", "+61d");
    let gateway = folder.launch(with_clock_file(&folder, BINARY));
    let has_heard = |status: &str| {
        let mut alerts =
            webhook.requests().into_iter().flat_map(|post| post.json()["alerts"].as_array().unwrap().clone());
        alerts.any(|alert| alert["status"] == status && alert["labels"]["alertname"] == "TidegateCertificateFailed")
    };
    eventually("the alert fires", || has_heard("firing"));
    assert!(error_of(&gateway, "shop.test").contains("cannot reach https://localhost"));
    assert_eq!(pebble.certificate_of(&gateway, "shop.test"), Some(old));

    // The authority has now forgotten the account.
    pebble.run();
    pebble.await_certificate(&gateway, "shop.test");
    eventually("the alert ends", || has_heard("resolved"));
    // To the gateway's clock the new certificate is as old as the last, and still it is ordered only once.
    assert_eq!(pebble.orders(), 1);
}

#[test]
#[ignore = "needs Pebble and curl: run scripts/test"]
fn another_authority_replaces_the_certificates_and_the_old_ones_serve_until_then() {
    let (trial, mut real) = (Pebble::start(NINETY_DAYS), Pebble::start(NINETY_DAYS));
    let gateway = start(&config_for(&trial, SHOP));
    let of_trial = trial.await_certificate(&gateway, "shop.test");
    let _to_gateway = start(&format!(
        "listen: 127.0.0.1:{}\nroutes: {{all: {{upstream: 'http://{}'}}}}",
        real.http_port, gateway.address
    ));
    real.stop();
    gateway.reload(&format!("{}\n{}\n{SHOP}", real.acme(""), trial.listen()));
    gateway.await_log("cannot get a certificate");
    assert_eq!(trial.certificate_of(&gateway, "shop.test"), Some(of_trial));

    real.run();
    real.await_certificate(&gateway, "shop.test");
}

#[test]
fn an_authority_that_asks_for_a_pause_gets_it_across_reloads_and_restarts() {
    let folder = Folder::new();
    Authority::new(&folder, "ca").issue("authority", &["localhost"]);
    let authority = folder.start(
        "
        listen: {address: 127.0.0.1:0, tls: {cert: authority.pem, key: authority.key}}
        routes: {all: {respond: {status: 429, headers: {Retry-After: '7200'}}}}",
    );
    let (port, ca) = (authority.address.port(), folder.path("ca.pem"));
    let config = format!(
        "acme: {{directory: 'https://localhost:{port}/dir', ca: '{}', accept_terms: true}}\n{}\n{SHOP}",
        ca.display(),
        listen_on(0, 0)
    );
    let seconds_to_wait = |gateway: &Gateway| {
        eventually("the order fails", || error_of(gateway, "shop.test").contains("answered 429"));
        let next = gateway.status()["certificates"]["shop.test"]["next_order"].as_str().unwrap().to_owned();
        next.parse::<jiff::Timestamp>().unwrap().as_second() - jiff::Timestamp::now().as_second()
    };
    let gateway = start(&config);
    assert!(seconds_to_wait(&gateway) > 7_000);
    gateway.reload(&format!("{config}\nrequest_id: false"));
    assert!(seconds_to_wait(&gateway) > 7_000);

    let folder = gateway.folder.clone();
    drop(gateway);
    assert!((1..=60).contains(&seconds_to_wait(&folder.start(&config))));
    assert_eq!(authority.metric("requests_total", &[]), 1.0);
}

#[test]
fn check_counts_the_certificates_and_names_the_hosts_that_get_none() {
    let folder = Folder::new();
    Authority::new(&folder, "ca").issue("own", &["own.test", "*.own.test"]);
    let config = format!(
        "{UNUSED_AUTHORITY}
listen:
  - {{name: inner, address: 127.0.0.1:8080}}
  - {{name: outer, address: 127.0.0.1:8443, tls: [acme, {{cert: own.pem, key: own.key}}]}}
routes:
  shop: {{host: [shop.test, www.shop.test], listeners: outer, respond: {{}}}}
  own: {{host: [own.test, a.own.test, '*.own.test'], respond: {{}}}}
  inner: {{host: inner.test, listeners: inner, respond: {{}}}}
  odd: {{host: ['*.shop.test', 192.0.2.1, localhost, a_b.test], respond: {{}}}}"
    );
    let tidegate =
        |arguments: &[&str]| output_of(&mut folder.write("tidegate.yaml", &config).command(BINARY, arguments));
    let output = tidegate(&["check"]);
    assert!(output.contains("2 ACME certificates"), "{output}");
    assert_eq!(output.matches("warning").count(), 4, "{output}");
    assert!(
        output.contains("tidegate.yaml:9: routes.odd.host: `acme` gets no certificate for *.shop.test"),
        "{output}"
    );
    let explains_certificate = |url| tidegate(&["explain", "GET", url]).contains("ordered and renewed");
    assert_eq!(["https://shop.test/", "https://own.test/"].map(explains_certificate), [true, false]);
}

#[test]
fn mistakes_in_acme_are_named() {
    let listen = listen_on(8080, 8443);
    let many: Vec<String> = (0..1_001).map(|number| format!("h{number}.test")).collect();
    let many = format!("routes: {{all: {{host: [{}], respond: {{}}}}}}", many.join(", "));
    let with = |from, to| format!("{}\n{listen}\n{SHOP}", UNUSED_AUTHORITY.replace(from, to));
    for (config, message) in [
        (format!("{listen}\n{SHOP}"), "this needs a top-level `acme`"),
        (with("true", "false"), "unless you accept its terms"),
        (with(", accept_terms: true", ""), "`accept_terms` is missing"),
        (with("https", "http"), "must start with https://"),
        (with("true", "true, email: ops"), "expected one address"),
        (with("true", "true, store: main"), "no store has this name"),
        (with("", "").replace("tls: acme", "tls: amce"), "expected `acme`, `kubernetes` or"),
        (format!("{UNUSED_AUTHORITY}\n{SHOP}"), "no listener has `tls: acme`"),
        (with("", "").replace("host: shop.test, ", ""), "no route has a `host`"),
        (format!("{UNUSED_AUTHORITY}\n{listen}\n{many}"), "the routes name 1001 hosts, and the most is 1000"),
    ] {
        let output = checked(&config);
        assert!(output.contains(message), "{message}: {output}");
    }
}
