//! Fresh copies: what is kept, for how long, and who may have it.

mod collapsing;
mod guards;
mod validation;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::*;

/// Numbers its answers, and sends back as headers whatever the query holds, with `_` for a space. The header `Status`
/// sets the status.
fn numbering() -> Upstream {
    let answers = AtomicUsize::new(0);
    Upstream::answering(move |request| numbered(request, answers.fetch_add(1, SeqCst) + 1))
}

fn numbered(request: &Message, number: usize) -> Vec<u8> {
    let query = request.first_line.split([' ', '?']).nth(2).unwrap().replace('_', " ");
    let headers: Vec<&str> = query.split('&').filter(|header| header.contains(':')).collect();
    let status = headers.iter().find_map(|header| header.strip_prefix("Status:"));
    let mut answer = response(status.map_or(200, |status| status.parse().unwrap()), &headers, number.to_string());
    if request.first_line.starts_with("HEAD") {
        answer.truncate(answer.len() - number.to_string().len());
    }
    answer
}

fn caching(upstream: &Upstream, cache: &str, more: &str) -> Gateway {
    start(&format!("routes: {{all: {{upstream: '{upstream}', cache: {cache}}}}}\n{more}"))
}

/// Whether a second request gets the first one's answer.
fn is_cached(gateway: &Gateway, path: &str) -> bool {
    gateway.get(path).text() == gateway.get(path).text()
}

#[test]
fn a_copy_is_served_until_it_expires() {
    let upstream = numbering();
    let gateway = caching(&upstream, "2s", "access_log: access.log");
    let [miss, hit] = [(); 2].map(|()| gateway.get("/a?X-Kept:yes&Age:100"));
    assert_eq!((miss.header("cache-status"), &*miss.text()), (Some("tidegate; fwd=miss"), "1"));
    assert_eq!((hit.header("cache-status"), &*hit.text()), (Some("tidegate; hit"), "1"));
    assert_eq!((hit.header("x-kept"), hit.header("date")), (Some("yes"), miss.header("date")));
    assert!(hit.header("age").unwrap().parse::<u64>().unwrap() >= 100);
    eventually("it expires", || gateway.get("/a?X-Kept:yes&Age:100").text() == "2");

    assert_eq!(gateway.metric("cache_requests_total", &["route=all", "result=miss"]), 2.0);
    assert_eq!(gateway.status()["routes"]["all"]["cache"]["miss"], 2);
    eventually("the hit is logged", || gateway.folder.read("access.log").contains(r#""cache":"hit""#));
}

#[test]
fn the_responses_own_terms_come_before_the_routes() {
    let upstream = numbering();
    let (by_default, if_told) = (caching(&upstream, "1h", ""), caching(&upstream, "0s", ""));
    let date = "Date:Sun,_06_Nov_1994_08:49:37_GMT";
    for (headers, expected) in [
        ("", [true, false]),
        ("Cache-Control:max-age=600", [true, true]),
        ("Cache-Control:MAX-AGE=99999999999999999999999", [true, true]),
        ("Cache-Control:max-age=0", [false, false]),
        ("Cache-Control:max-age=-1", [false, false]),
        ("Cache-Control:max-age=600&Cache-Control:max-age=0", [false, false]),
        ("Cache-Control:max-age=600&Age:600", [false, false]),
        ("Cache-Control:max-age=600,s-maxage=0", [false, false]),
        ("Cache-Control:max-age=0,s-maxage=600", [true, true]),
        ("Cache-Control:max-age=600,must-revalidate", [true, true]),
        ("Cache-Control:max-age=600&Expires:0", [true, true]),
        ("Expires:0", [false, false]),
        ("Expires:Sun,_06_Nov_1994_09:49:37_GMT", [false, false]),
        (&format!("Expires:Sun,_06_Nov_1994_09:49:37_GMT&{date}"), [true, true]),
        ("Cache-Control:max-age=600,private", [false, false]),
        ("Cache-Control:max-age=600,no-store", [false, false]),
        ("Cache-Control:max-age=600,no-cache", [false, false]),
        ("Cache-Control:max-age=600,public&Set-Cookie:a=b", [false, false]),
        ("Cache-Control:max-age=600&Vary:*", [false, false]),
        ("Content-Type:text/event-stream", [false, false]),
        ("Status:301", [true, false]),
        ("Status:302", [false, false]),
        ("Status:404", [false, false]),
        ("Status:404&Cache-Control:max-age=600", [true, true]),
        ("Status:206&Cache-Control:max-age=600", [false, false]),
        ("Status:403&Cache-Control:max-age=600", [false, false]),
        ("Status:500&Cache-Control:max-age=600", [false, false]),
    ] {
        let path = format!("/a?{headers}");
        assert_eq!([&by_default, &if_told].map(|gateway| is_cached(gateway, &path)), expected, "{headers}");
    }
    let listed = caching(&upstream, "{ttl: 1h, statuses: 404}", "");
    assert_eq!(["/a?Status:404", "/a"].map(|path| is_cached(&listed, path)), [true, false]);
}

#[test]
fn only_a_public_copy_crosses_callers() {
    let upstream = numbering();
    let gateway = caching(&upstream, "{ttl: 1h, ignore_headers: X-Screen}", "");
    let callers =
        ["Authorization: a", "Authorization: b", "Cookie: s=a", "X-Anything: a", "Host: other", "Accept: */*"];
    for harmless in ["User-Agent: x", "X-Screen: 9"] {
        let get = |caller| gateway.get_with("/me?Cache-Control:max-age=600", &[caller, harmless]).text();
        assert_eq!(callers.map(get), ["1", "2", "3", "4", "5", "6"]);
    }
    let public = callers.map(|caller| gateway.get_with("/news?Cache-Control:public", &[caller]).text());
    assert_eq!(public, ["7", "7", "7", "7", "8", "7"]);
}

#[test]
fn the_word_public_in_quotes_shares_nothing() {
    let upstream = Upstream::answering(|request| {
        response(200, &[r#"Cache-Control: groups="staff, public, press""#], request.header("cookie").unwrap())
    });
    let gateway = caching(&upstream, "1h", "");
    assert_eq!(["Cookie: a", "Cookie: b"].map(|caller| gateway.get_with("/", &[caller]).text()), ["a", "b"]);
}

#[test]
fn a_header_that_overrides_the_method_or_the_url_cannot_poison_a_public_copy() {
    let upstream = numbering();
    let gateway = caching(&upstream, "1h", "trusted_proxies: 127.0.0.1");
    let headers = [
        "X-HTTP-Method-Override: DELETE",
        "X-Original-URL: /other",
        "X_Rewrite_URL: /other",
        "X-Forwarded-Scheme: http",
        "X-Forwarded-Port: 1",
        "X-Forwarded-Host: other",
        "X-Anything: a",
        "X-Anything: b",
    ];
    let answers = headers.map(|header| gateway.get_with("/?Cache-Control:public", &[header]).text());
    assert_eq!(answers, ["1", "2", "3", "4", "5", "6", "7", "7"]);
}

#[test]
fn each_variant_has_its_own_copy() {
    let upstream = numbering();
    let gateway = caching(&upstream, "1h", "");
    let in_language = |language| {
        gateway
            .get_with("/a?Cache-Control:public&Vary:Accept-Language", &[&format!("Accept-Language: {language}")])
            .text()
    };
    assert_eq!(["de", "fr", "de", "fr"].map(in_language), ["1", "2", "1", "2"]);
    // This upstream forgets to send `Vary: Accept-Encoding`.
    let accepting =
        |codings| gateway.get_with("/b?Content-Encoding:gzip", &[&format!("Accept-Encoding: {codings}")]).text();
    assert_eq!(["gzip", "br, GZIP", "br", "gzip;q=0"].map(accepting), ["3", "3", "4", "5"]);
}

#[test]
fn a_head_is_served_from_a_copy_and_never_makes_one() {
    let upstream = numbering();
    let gateway = caching(&upstream, "1h", "");
    let mut wire = gateway.connect();
    assert_eq!(wire.send("HEAD /a", &[], b"").header("cache-status"), Some("tidegate; fwd=bypass"));
    assert_eq!(wire.get("/a").text(), "2");
    let head = wire.send("HEAD /a", &[], b"");
    assert_eq!((head.header("cache-status"), head.header("content-length")), (Some("tidegate; hit"), Some("1")));
    assert_eq!(wire.get("/a").text(), "2");
}

#[test]
fn other_kinds_of_request_reach_the_upstream() {
    let upstream = numbering();
    let gateway = caching(&upstream, "1h", "");
    gateway.get("/a");
    assert_eq!(gateway.get_with("/a", &["If-Unmodified-Since: now"]).text(), "2");
    assert_eq!(gateway.get_with("/a", &["If-Match: \"x\""]).text(), "3");
    assert_eq!(gateway.send("GET /a", &[], b"a query").text(), "4");
    assert_eq!(gateway.send("OPTIONS /a", &[], b"").text(), "5");
    assert_eq!(gateway.get("/a").text(), "1");
    assert_eq!(gateway.get_with("/b", &["Cache-Control: no-store"]).text(), "6");
    assert_eq!(gateway.get("/b").text(), "7");
}

#[test]
fn a_client_can_force_a_refresh_only_if_the_route_allows_it() {
    let asks = [
        "Accept: */*",
        "Cache-Control: no-cache",
        "Pragma: no-cache",
        "Cache-Control: max-age=0",
        "Cache-Control: max-age=600",
    ];
    for (is_allowed, expected) in [(false, ["1"; 5]), (true, ["1", "2", "3", "4", "4"])] {
        let upstream = numbering();
        let gateway = caching(&upstream, &format!("{{ttl: 1h, allow_refresh: {is_allowed}}}"), "");
        assert_eq!(asks.map(|header| gateway.get_with("/a", &[header]).text()), expected);
    }
}

#[test]
fn a_write_or_a_purge_drops_copies() {
    let upstream = numbering();
    let gateway = caching(&upstream, "1h", "");
    let read = || ["/a?page", "/b"].map(|path| gateway.get(path).text());
    assert_eq!(read(), ["1", "2"]);
    gateway.send("PUT /a?Status:400", &[], b"new");
    assert_eq!(read(), ["1", "2"]);
    gateway.send("PUT /a", &[], b"new");
    assert_eq!(read(), ["5", "2"]);
    for mistake in ["url=/b", "uri=http://localhost/b"] {
        assert_eq!(gateway.admin(&format!("DELETE /api/cache?{mistake}"), "").status, 400);
    }
    assert_eq!(gateway.admin("DELETE /api/cache?url=https://LocalHost:8443/b", "").json()["dropped"], "localhost/b");
    assert_eq!(read(), ["5", "6"]);
    assert_eq!(gateway.admin("DELETE /api/cache", "").status, 200);
    assert_eq!(read(), ["7", "8"]);
}

#[test]
fn a_write_drops_the_copies_that_its_response_points_to_on_the_same_host() {
    let upstream = numbering();
    let gateway = caching(&upstream, "1h", "");
    for (header, is_dropped) in [
        ("Location:/items/7", true),
        ("Content-Location:http://localhost/items/7", true),
        ("Location:http://other.test/items/7", false),
        ("Location:/items/7&Status:302", false),
    ] {
        let before = gateway.get("/items/7").text();
        gateway.send(&format!("POST /items?{header}"), &[], b"new");
        assert_eq!(gateway.get("/items/7").text() != before, is_dropped, "{header}");
    }
}

#[test]
fn one_range_is_served_from_a_whole_copy() {
    let upstream = Upstream::answering(|request| {
        if request.header("range").is_some() {
            response(206, &[], "upstream's")
        } else {
            response(200, &["ETag: \"v1\""], "0123456789")
        }
    });
    let gateway = caching(&upstream, "1h", "");
    assert_eq!(gateway.get_with("/a", &["Range: bytes=0-1"]).text(), "upstream's");
    assert_eq!(gateway.get("/a").text(), "0123456789");
    for (headers, body, range) in [
        (&["Range: bytes=2-4"][..], "234", Some("bytes 2-4/10")),
        (&["Range: bytes=8-"], "89", Some("bytes 8-9/10")),
        (&["Range: bytes=8-99", "If-Range: \"v1\""], "89", Some("bytes 8-9/10")),
        (&["Range: bytes=-99"], "0123456789", Some("bytes 0-9/10")),
        (&["Range: bytes=2-4", "If-Range: \"v0\""], "upstream's", None),
        (&["Range: bytes=10-"], "upstream's", None),
        (&["Range: bytes=4-2"], "upstream's", None),
        (&["Range: bytes=0-1,4-5"], "upstream's", None),
    ] {
        let answer = gateway.get_with("/a", headers);
        assert_eq!((answer.status, &*answer.text(), answer.header("content-range")), (206, body, range), "{headers:?}");
    }
}

#[test]
fn a_response_that_a_write_overtook_is_not_kept() {
    let (upstream, writes) = (numbering(), Upstream::named("written"));
    let gateway = start(&format!(
        "routes: {{reads: {{upstream: '{upstream}', cache: 1h}}, writes: {{methods: PUT, upstream: '{writes}'}}}}"
    ));
    upstream.hold(true);
    let mut early = gateway.connect();
    early.begin("GET /a", &[], b"");
    upstream.await_hits(1);
    gateway.send("PUT /a", &[], b"new");
    upstream.hold(false);
    assert_eq!([early.message().unwrap().text(), gateway.get("/a").text()], ["1", "2"]);
}

#[test]
fn copies_outlast_a_reload_unless_it_changes_what_the_upstream_is_asked() {
    let upstream = numbering();
    let config = |route: &str| format!("routes: {{all: {{prefix: /a, upstream: '{upstream}', {route}}}}}");
    let gateway = start(&config("cache: 1h"));
    let after = |route| {
        gateway.reload(&config(route));
        gateway.get("/a").text()
    };
    assert_eq!(
        ["cache: 1h", "cache: 2h", "cache: 0s", "cache: 1h, replace_prefix: /v2"].map(after),
        ["1", "1", "2", "3"]
    );
}

#[test]
fn only_whole_bodies_within_the_size_limit_are_kept() {
    let upstream = Upstream::scripted(|wire, _| {
        while let Ok(request) = wire.message() {
            let start = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
            match request.first_line.split(['/', ' ']).nth(2).unwrap() {
                "broken" => return wire.write(format!("{start}2\r\nab\r\n")).finish(),
                "unframed" => return wire.write("HTTP/1.1 200 OK\r\n\r\nab").finish(),
                count => {
                    let chunks = format!("3e8\r\n{}\r\n", "x".repeat(1000)).repeat(count.parse().unwrap());
                    wire.write(format!("{start}{chunks}0\r\n\r\n"))
                }
            };
        }
    });
    let gateway = caching(&upstream, "1h", "stale_cache: {max_entry_size: 10kB}");
    for _ in 0..2 {
        assert!(gateway.connect().begin("GET /broken", &[], b"").message().is_err());
        let lengths = ["/unframed", "/0", "/10", "/11", "/900"].map(|path| gateway.get(path).body.len());
        assert_eq!(lengths, [2, 0, 10_000, 11_000, 900_000]);
    }
    assert_eq!(gateway.metric("cache_requests_total", &["result=hit"]), 2.0);
}

#[test]
fn check_and_explain_know_the_cache() {
    let folder = Folder::new();
    folder.write("tidegate.yaml", "routes: {all: {upstream: 'http://127.0.0.1:1', cache: {ttl: 5s, statuses: [500]}}}");
    let error = String::from_utf8(folder.tidegate(&["check"]).stderr).unwrap();
    assert!(error.contains("this status is never cached"), "{error}");
    if cfg!(feature = "analysis") {
        folder.write("tidegate.yaml", "routes: {all: {upstream: 'http://127.0.0.1:1', cache: 5s, compress: true}}");
        let text = String::from_utf8(folder.tidegate(&["explain", "GET", "/", "-H", "Cookie: a=b"]).stdout).unwrap();
        assert!(text.contains("or else for 5s; unless it is public, only for the same caller, cookie"), "{text}");
        assert!(text.contains("zstd at level 3, br at level 4, gzip at level 4"), "{text}");
    }
}
