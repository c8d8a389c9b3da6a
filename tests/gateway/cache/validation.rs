//! Conditional requests, from clients and from the cache.

use super::caching;
use crate::support::*;

const MODIFIED: &str = "Sun, 06 Nov 1994 08:49:37 GMT";

/// Answers 304 with `if_confirmed` to a request that names its tag, and otherwise 200 with `cache_control`.
fn tagged(cache_control: &'static str, if_confirmed: &'static str) -> Upstream {
    Upstream::answering(move |request| {
        if request.header("if-none-match") == Some("\"v1\"") {
            return format!("HTTP/1.1 304 X\r\nContent-Length: 0\r\nX-Made: later\r\n{if_confirmed}\r\n\r\n").into();
        }
        let headers = ["ETag: \"v1\"", &format!("Last-Modified: {MODIFIED}"), "X-Made: first", cache_control];
        response(200, &headers, "body")
    })
}

#[test]
fn the_cache_answers_a_clients_conditions_even_on_a_miss() {
    let upstream = tagged("Cache-Control: max-age=600", "X-Unused: 1");
    let gateway = caching(&upstream, "0s", "");
    let since = format!("If-Modified-Since: {MODIFIED}");
    let mut wire = gateway.connect();
    for (conditions, status) in [
        (&["If-None-Match: \"v1\""][..], 304),
        (&[], 200),
        (&["If-None-Match: \"v0\", W/\"v1\""], 304),
        (&["If-None-Match: *"], 304),
        (&["If-None-Match: \"v0\"", &since], 200),
        (&[&since], 304),
        (&["If-Modified-Since: Sun, 06 Nov 1994 08:49:36 GMT"], 200),
        (&["If-Modified-Since: yesterday"], 200),
    ] {
        let answer = wire.send("GET /a", conditions, b"");
        assert_eq!((answer.status, answer.header("etag")), (status, Some("\"v1\"")), "{conditions:?}");
        assert_eq!(answer.text(), if status == 200 { "body" } else { "" });
    }
    assert_eq!((upstream.hits(), upstream.last().header("if-none-match")), (1, None));
}

#[test]
fn a_304_renews_an_expired_copy_and_updates_its_headers() {
    let upstream = tagged("Cache-Control: max-age=0", "Cache-Control: max-age=600");
    let gateway = caching(&upstream, "0s", "");
    gateway.get("/a");
    for status in ["tidegate; fwd=stale; fwd-status=304", "tidegate; hit"] {
        let answer = gateway.get_with("/a", &["If-None-Match: \"v0\""]);
        assert_eq!((answer.status, &*answer.text(), answer.all("x-made")), (200, "body", vec!["later"]));
        assert_eq!(answer.all("cache-status"), [status]);
    }
    assert_eq!((upstream.hits(), upstream.last().header("if-modified-since")), (2, Some(MODIFIED)));
}

#[test]
fn a_cookie_on_a_304_goes_to_one_client() {
    let upstream = tagged("Cache-Control: public, max-age=0", "Cache-Control: public, max-age=600\r\nSet-Cookie: s=1");
    let gateway = caching(&upstream, "0s", "");
    let answers = [(); 3].map(|()| gateway.get("/a"));
    assert_eq!(answers.each_ref().map(|answer| answer.header("set-cookie")), [None, Some("s=1"), None]);
}

#[test]
fn a_fallback_upstream_does_not_get_the_caches_conditions() {
    let (upstream, spare) = (tagged("Cache-Control: max-age=0", "X-Unused: 1"), Upstream::named("spare"));
    let gateway =
        start(&format!("routes: {{all: {{upstream: '{upstream}', cache: 0s, fallback: [upstream: '{spare}']}}}}"));
    gateway.get("/a");
    upstream.set_status(500);
    assert_eq!(gateway.get("/a").text(), "spare");
    assert_eq!([&upstream, &spare].map(|each| each.last().header("if-none-match").is_some()), [true, false]);
}
