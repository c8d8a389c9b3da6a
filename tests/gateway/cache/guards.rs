//! The cache beside a route's other features.

use super::numbering;
use crate::support::*;

#[test]
fn a_hit_counts_against_the_routes_limits_but_not_the_upstreams() {
    let upstream = numbering();
    let gateway = start(&format!(
        "rate_limits: {{callers: {{rate: 10/h}}, service: {{rate: 2/h}}}}
upstreams: {{app: {{servers: '{upstream}', rate_limits: service}}}}
routes: {{all: {{upstream: app, cache: 1h, rate_limits: callers}}}}"
    ));
    assert_eq!(["/a", "/a", "/a", "/b", "/c"].map(|path| gateway.get(path).status), [200, 200, 200, 200, 429]);
    assert_eq!(gateway.send("PUT /c", &[], b"").status, 429);
    assert_eq!(gateway.passes("/a", &[]), 4);
}

#[test]
fn the_stale_step_serves_what_the_cache_has_kept() {
    let upstream = numbering();
    let gateway = start(&format!("routes: {{all: {{upstream: '{upstream}', cache: 1ms, fallback: [stale: 1h]}}}}"));
    let paths = ["/a", "/b?Cache-Control:max-age=0", "/c?Status:301"];
    assert_eq!(paths.map(|path| gateway.get(path).text()), ["1", "2", "3"]);
    upstream.set_status(500);
    pause(2);
    assert_eq!(paths.map(|path| gateway.get(path).text()), ["1", "2", ""]);
    let stale = gateway.get("/a");
    assert_eq!((stale.header("tidegate-fallback"), stale.header("cache-status")), (Some("stale"), None));
}

#[test]
fn an_answer_from_a_fallback_or_with_a_missing_part_is_not_kept() {
    let json = || Upstream::answering(|_| response(200, &["Content-Type: application/json"], "{}"));
    let (main, part) = (json(), json());
    let gateway = start(&format!(
        "routes: {{all: {{upstream: '{main}', cache: 1h, parts: {{extra: {{upstream: '{part}', timeout: 20s}}}}, \
         fallback: [respond: {{body: default}}]}}}}"
    ));
    let with_statuses = |(of_main, of_part)| {
        main.set_status(of_main);
        part.set_status(of_part);
        gateway.get("/a").text()
    };
    let whole = r#"{"extra":{}}"#;
    assert_eq!([(500, 200), (200, 500), (200, 200), (500, 500)].map(with_statuses), ["default", "{}", whole, whole]);
}

#[test]
fn authenticated_callers_never_share_a_private_copy() {
    let (folder, upstream) = (Folder::new(), numbering());
    let [ann, bo] = ["a", "b"].map(|letter| letter.repeat(32));
    folder.write("keys.csv", format!("key,consumer\n{ann},ann\n{bo},bo\n"));
    // With these settings, no header is left to tell the callers apart.
    let ignored = "ignore_headers: [X-Api-Key, Tidegate-Consumer]";
    let gateway = folder.start(&format!(
        "auth: {{keys: {{api_keys: {{file: keys.csv}}}}}}
defaults: {{auth: keys}}
routes:
  fresh: {{prefix: /fresh, upstream: '{upstream}', cache: {{ttl: 1h, {ignored}}}}}
  stale: {{prefix: /stale, upstream: '{upstream}', fallback: [stale: {{max_age: 1h, {ignored}}}]}}"
    ));
    let get = |path, key: &String| gateway.get_with(path, &[&format!("X-Api-Key: {key}")]).text();
    assert_eq!([&ann, &bo, &ann, &bo].map(|key| get("/fresh", key)), ["1", "2", "1", "2"]);
    assert_eq!([&ann, &bo].map(|key| get("/fresh?Cache-Control:public", key)), ["3", "3"]);
    assert_eq!(gateway.get("/fresh?Cache-Control:public").status, 401);
    assert_eq!(get("/stale", &ann), "4");
    upstream.set_status(500);
    assert_eq!([&ann, &bo].map(|key| get("/stale", key)), ["4", ""]);
}

#[test]
fn what_the_gateway_adds_for_one_client_is_not_kept() {
    let upstream = numbering();
    let gateway = start(&format!(
        "request_id: true
routes:
  all:
    upstream: '{upstream}'
    cache: 1h
    cors: {{origins: ['https://a.test', 'https://b.test']}}
    response_headers: {{add: {{X-Seen: {{from: 'header:Origin'}}}}}}"
    ));
    for (origin, id) in [("https://a.test", "one"), ("https://b.test", "two")] {
        let answer = gateway
            .get_with("/a?Cache-Control:public", &[&format!("Origin: {origin}"), &format!("X-Request-Id: {id}")]);
        assert_eq!((answer.all("access-control-allow-origin"), answer.all("x-seen")), (vec![origin], vec![origin]));
        assert_eq!((&*answer.text(), answer.all("x-request-id")), ("1", vec![id]));
    }
}

#[test]
fn each_side_of_a_split_has_its_own_copies() {
    let side = |name: &'static str| Upstream::answering(move |_| response(200, &["Cache-Control: public"], name));
    let (old, new) = (side("old"), side("new"));
    let split = format!(
        "split: [{{upstream: '{old}', weight: 1}}, {{upstream: '{new}', weight: 1}}], split_by: 'header:X-User'"
    );
    let gateway = start(&format!(
        "routes: {{plain: {{{split}}}, cached: {{prefix: /cached, {split}, cache: 1h}}, stale: {{prefix: /stale, {split}, fallback: [stale: 1h]}}}}"
    ));
    let sides_at = |path| -> Vec<String> {
        (0..40).map(|user| gateway.get_with(path, &[&format!("X-User: {user}")]).text()).collect()
    };
    let sides = sides_at("/plain");
    assert!((1..40).contains(&count(&sides, "old".to_owned())));
    assert_eq!((sides_at("/cached"), old.hits() + new.hits()), (sides.clone(), 42));
    sides_at("/stale");
    old.set_status(500);
    new.set_status(500);
    assert_eq!(sides_at("/stale"), sides);
}

#[test]
fn a_cached_redirect_names_the_gateway_and_not_the_upstream() {
    let upstream = Upstream::scripted(|wire, _| {
        let location = format!("Location: http://{}/new", wire.0.get_ref().local_addr().unwrap());
        wire.message().unwrap();
        wire.write(response(301, &[&location], ""));
    });
    let gateway =
        start(&format!("routes: {{all: {{prefix: /shop, strip_prefix: true, upstream: '{upstream}', cache: 1h}}}}"));
    let [miss, hit] = [(); 2].map(|()| gateway.get("/shop/old").header("location").unwrap().to_owned());
    assert!(miss.ends_with("/shop/new") && miss == hit, "{miss} {hit}");
    assert_eq!(upstream.connections(), 1);
}

#[test]
fn tracing_does_not_keep_equal_requests_from_sharing_a_copy() {
    let (upstream, collector) = (numbering(), Upstream::named(""));
    let gateway = super::caching(&upstream, "1h", &format!("tracing: {{otlp: '{collector}', sample: 100%}}"));
    assert!(super::is_cached(&gateway, "/a"));
    assert!(upstream.last().header("traceparent").is_some());
}
