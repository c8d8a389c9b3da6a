//! The consumer in limits, flags, stale copies and the queue, and what a refused request is charged.

use super::*;

#[test]
fn a_consumer_has_one_allowance_for_all_its_keys_in_its_own_tier() {
    let gateway = with_keys(
        "rate_limits:
  plan: {rate: 2/day, key: consumer, tiers: {by: 'consumer:Tier', rates: {pro: 5/day}}}
  each-key: {rate: 4/day, key: 'header:X-Api-Key'}
routes: {all: {respond: {}, auth: keys, rate_limits: [plan, each-key]}}",
    );
    assert_eq!([ANN, "X-Api-Key: ann-2", BO].map(|key| gateway.passes("/", &[key])), [4, 1, 2]);
    assert_eq!(gateway.admin("DELETE /api/rate_limits/plan/counter?key=bo", "").status, 200);
    assert_eq!(gateway.passes("/", &[BO]), 2);
}

#[test]
fn a_flag_covers_a_share_of_consumers() {
    let rows: String = (0..40).map(|number| format!("a-{number},{number}\nb-{number},{number}\n")).collect();
    let gateway = Folder::new().write("keys.csv", format!("key,consumer\n{rows}")).start(
        "auth: {keys: {api_keys: keys.csv}}
flags: {lite: {enabled: true, percent: 50, key: consumer}}
routes: {all: {respond: {}, auth: keys, degrade_on: lite}}",
    );
    let statuses = |set: &str| -> Vec<u16> {
        (0..40).map(|number| gateway.get_with("/", &[&format!("X-Api-Key: {set}-{number}")]).status).collect()
    };
    assert_eq!(statuses("a"), statuses("b"));
    assert!((8..=32).contains(&count(&statuses("a"), 503)));
}

#[test]
fn a_refused_request_spends_only_its_addresses_allowance() {
    let gateway = with_keys(
        "trusted_proxies: 127.0.0.1
rate_limits: {address: {rate: 5/day, key: ip}, everyone: {rate: 3/day}, plan: {rate: 2/day, key: consumer}}
routes: {all: {respond: {}, auth: keys, require: {tier: pro}, rate_limits: [address, everyone, plan]}}",
    );
    let guesser = "X-Forwarded-For: 192.0.2.1";
    assert_eq!(gateway.statuses(3, "/", &[guesser, "X-Api-Key: guess"]), [401; 3]);
    assert_eq!(gateway.statuses(3, "/", &[guesser, BO]), [403, 403, 429]);

    // Past the limit, nothing shows whether a guess is right.
    let [wrong, right] = ["X-Api-Key: guess", ANN].map(|key| gateway.get_with("/", &[guesser, key]));
    assert_eq!((wrong.status, right.status), (429, 429));
    assert_eq!(wrong.all("ratelimit-policy"), right.all("ratelimit-policy"));
    assert_eq!(refusals(&gateway, "too_many_attempts"), 3.0);
    assert_eq!(gateway.passes("/", &["X-Forwarded-For: 192.0.2.2", ANN]), 2);
}

#[test]
#[ignore = "needs redis-server: run scripts/test"]
fn a_limit_in_redis_that_counts_only_401s_bounds_guessing_across_gateways() {
    let redis = Redis::start();
    let config = format!(
        "stores: {{main: {{redis: '{}', timeout: 5s}}}}
rate_limits: {{failures: {{rate: 4/day, key: ip, count_statuses: 401, store: main}}}}
routes: {{all: {{respond: {{}}, auth: keys, rate_limits: failures}}}}",
        redis.url()
    );
    let gateways = [with_keys(&config), with_keys(&config)];
    for gateway in &gateways {
        eventually("the store is up", || gateway.metric("store_up", &[]) == 1.0);
        assert_eq!(gateway.statuses(2, "/", &["X-Api-Key: guess"]), [401; 2]);
    }
    for gateway in &gateways {
        assert_eq!(["X-Api-Key: guess", ANN].map(|key| gateway.get_with("/", &[key]).status), [429; 2]);
    }
}

#[test]
fn a_stale_copy_goes_only_to_its_consumer_and_only_while_its_key_works() {
    let upstream = Upstream::answering(|request| response(200, &[], request.header("tidegate-consumer").unwrap()));
    let gateway = with_keys(&format!("routes: {{all: {{upstream: '{upstream}', auth: keys, fallback: [stale: 1h]}}}}"));
    assert_eq!(gateway.get_with("/me", &[ANN]).text(), "ann");
    upstream.set_status(500);
    assert_eq!(gateway.get_with("/me", &["X-Api-Key: ann-2"]).text(), "ann");
    assert_eq!((gateway.get_with("/me", &[BO]).status, gateway.get("/me").status), (500, 401));
    gateway.folder.write("keys.csv", "key,consumer\n");
    eventually("the copy is withheld", || gateway.get_with("/me", &[ANN]).status == 401);
}

#[test]
fn a_queued_request_is_delivered_as_its_consumer_after_a_restart_and_a_revocation() {
    let upstream = Upstream::named("shop");
    upstream.set_status(503);
    let gateway = with_keys(&format!(
        "state_dir: state
routes:
  all:
    upstream: '{upstream}'
    auth: keys
    fallback: [queue: {{}}]
    request_headers: {{set: {{X-Tier: {{from: 'consumer:tier'}}}}}}"
    ));
    assert_eq!(gateway.send("PUT /a", &[], b"1").status, 401);
    assert_eq!(gateway.send("PUT /a", &[ANN], b"2").status, 202);
    let folder = gateway.folder.clone();
    drop(gateway);
    folder.write("keys.csv", "key,consumer\n");
    let before = upstream.hits();
    upstream.set_status(200);
    let _gateway = folder.start(&folder.read("tidegate.yaml"));
    upstream.await_hits(before + 1);
    let delivered = upstream.last();
    assert_eq!(
        ["tidegate-consumer", "x-tier", "x-api-key"].map(|name| delivered.header(name)),
        [Some("ann"), Some("pro"), None]
    );
    assert!(upstream.requests().iter().all(|request| request.body == b"2"));
}

#[test]
fn no_spelling_of_a_path_reaches_a_protected_route_through_an_open_one() {
    let upstream = Upstream::named("shop");
    let gateway = with_keys(&format!(
        "routes:
  admin: {{prefix: /admin, upstream: '{upstream}', auth: keys}}
  pages: {{match: {{regex: '\\.php$'}}, upstream: '{upstream}', auth: keys}}
  rest: {{upstream: '{upstream}'}}"
    ));
    for path in [
        "/ADMIN",
        "//admin",
        "/%61dmin",
        "/admin;a",
        "/a/../admin",
        "/a/%2e%2e/admin",
        "/a/..;/admin",
        "/a%2F..%2Fadmin",
        "/admin%2Fusers",
        "/a%5C..%5Cadmin",
        "/index.php;a",
    ] {
        assert!(matches!(gateway.get(path).status, 400 | 401), "{path}");
    }
    assert_eq!(upstream.hits(), 0);
}

#[test]
fn a_preflight_needs_no_credential_and_a_page_can_read_the_refusal() {
    let gateway = with_keys("routes: {all: {respond: {}, auth: keys, cors: {origins: 'https://app.test'}}}");
    let origin = "Origin: https://app.test";
    let preflight = ["Access-Control-Request-Method: PUT", "Access-Control-Request-Headers: x-api-key", origin];
    assert_eq!(gateway.send("OPTIONS /", &preflight, b"").status, 204);
    assert_eq!(gateway.send("OPTIONS /", &[origin], b"").status, 401);
    let refusal = gateway.send("PUT /", &preflight, b"");
    assert_eq!((refusal.status, refusal.header("access-control-allow-origin")), (401, Some("https://app.test")));
}

#[test]
fn with_none_among_its_providers_a_route_refuses_only_bad_credentials() {
    let upstream = Upstream::named("shop");
    let gateway = with_keys(&format!("routes: {{all: {{upstream: '{upstream}', auth: [keys, none]}}}}"));
    assert_eq!([&[][..], &[ANN], &["X-Api-Key: guess"]].map(|key| gateway.get_with("/", key).status), [200, 200, 401]);
    let requests = upstream.requests();
    assert_eq!([0, 1].map(|index| requests[index].header("tidegate-consumer")), [None, Some("ann")]);
}

#[test]
fn explain_shows_how_a_request_is_authenticated() {
    let folder = Folder::new();
    folder.write("keys.csv", KEYS).write(
        "tidegate.yaml",
        "auth: {keys: {api_keys: keys.csv}, sso: {forward: 'http://127.0.0.1:1/auth'}}
rate_limits: {plan: {rate: 2/day, key: consumer}}
routes:
  all: {respond: {}, auth: keys, require: {tier: pro}, deny: 10.0.0.0/8, rate_limits: plan}
  app: {prefix: /app, respond: {}, auth: sso}",
    );
    for (arguments, expected) in [
        (
            &["/", "-H", ANN][..],
            &["address      allowed", "consumer ann\n", "tier has pro: met", "key: consumer ann"][..],
        ),
        (&["/", "-H", BO], &["tier has pro: not met", "answer       403"]),
        (&["/"], &["an API key from header:x-api-key; no_credential", "answer       401"]),
        (&["/", "--ip", "10.1.1.1"], &["address_denied", "answer       403"]),
        (&["/app"], &["would ask http://127.0.0.1:1/auth", "respond with 200"]),
    ] {
        let output = tidegate(&folder, &[&["explain", "GET"], arguments].concat());
        assert!(expected.iter().all(|text| output.contains(text)) && !output.contains("ann-1"), "{output}");
    }
}
