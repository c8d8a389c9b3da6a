//! The last good answer, and who may have it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::*;

/// Numbers its answers, and sends back as headers whatever the query holds, with `_` for a space.
fn numbering() -> Upstream {
    let answers = AtomicUsize::new(0);
    Upstream::answering(move |request| {
        let query = request.first_line.split([' ', '?']).nth(2).unwrap().replace('_', " ");
        let headers: Vec<&str> = query.split('&').filter(|header| header.contains(':')).collect();
        let status = request.header("x-forwarded-server").map_or(200, |status| status.parse().unwrap());
        response(
            status,
            &headers,
            if status == 304 { String::new() } else { (answers.fetch_add(1, SeqCst) + 1).to_string() },
        )
    })
}

fn keeping(upstream: &Upstream, stale: &str, more: &str) -> Gateway {
    start(&format!(
        "trusted_proxies: 127.0.0.1\nroutes:\n  writes: {{methods: [PUT], upstream: '{upstream}'}}\n  \
         reads: {{upstream: '{upstream}', fallback: [{{stale: {stale}}}, respond: {{body: default}}]}}\n{more}"
    ))
}

#[test]
fn a_profile_comes_from_the_service_then_stale_then_as_a_default() {
    let upstream = numbering();
    let gateway = keeping(&upstream, "2s", "");
    assert_eq!(["1", "2"], ["/me?Age:100&X-Kept:yes"; 2].map(|path| gateway.get(path).text()));
    upstream.set_status(500);
    let stale = gateway.get("/me?Age:100&X-Kept:yes");
    assert_eq!((stale.status, &*stale.text(), stale.header("x-kept")), (200, "2", Some("yes")));
    assert_eq!((stale.header("tidegate-fallback"), stale.header("cache-control")), (Some("stale"), Some("no-store")));
    assert!(stale.header("age").unwrap().parse::<u64>().unwrap() >= 100);
    assert_eq!(gateway.send("HEAD /me?Age:100&X-Kept:yes", &[], b"").header("tidegate-fallback"), Some("stale"));
    assert_eq!(gateway.get("/me?other").text(), "default");
    eventually("it grows too old", || gateway.get("/me?Age:100&X-Kept:yes").text() == "default");
}

#[test]
fn no_copy_crosses_users_whatever_tells_them_apart() {
    let upstream = numbering();
    let gateway = keeping(&upstream, "10m, ignore_headers: X-Screen", "");
    let callers =
        ["Authorization: a", "Authorization: b", "Cookie: s=a", "X-Anything: a", "X-Forwarded-User: a", "Host: other"];
    let own = callers.map(|caller| gateway.get_with("/me", &[caller]).text());
    let public = gateway.get_with("/me?Cache-Control:public", &["Authorization: a"]).text();
    upstream.set_status(503);
    let harmless = [
        "User-Agent: x",
        "Accept-Language: de",
        "Traceparent: 1",
        "X-Amzn-Trace-Id: 2",
        "X-Forwarded-For: 1.2.3.4",
        "X-Screen: 9",
    ];
    assert_eq!(callers.map(|caller| gateway.get_with("/me", &[&[caller], &harmless[..]].concat()).text()), own);
    for stranger in [&[][..], &["Authorization: c"], &["Authorization: a", "Cookie: s=a"], &["X-Forwarded-User: b"]] {
        assert_eq!(gateway.get_with("/me", stranger).text(), "default");
        assert_eq!(gateway.get_with("/me?Cache-Control:public", stranger).text(), public);
    }
}

#[test]
fn an_answers_own_terms_are_honoured() {
    let upstream = numbering();
    let gateway = keeping(&upstream, "10m", "");
    let cases = [
        ("Cache-Control:private", false),
        ("Cache-Control:public,_No-Store", false),
        ("Set-Cookie:a=b", false),
        ("Vary:*", false),
        ("Cache-Control:must-revalidate", false),
        ("Cache-Control:max-age=1,_must-revalidate", false),
        ("Cache-Control:max-age=600,_must-revalidate", true),
        ("Cache-Control:stale-if-error=1", false),
        ("Cache-Control:max-age=0,_stale-if-error=600", true),
        ("Cache-Control:max-age=1", true),
    ];
    for (header, _) in &cases {
        gateway.get(&format!("/a?{header}"));
    }
    let varied = ["Accept-Language: de", "Accept-Language: fr"]
        .map(|language| gateway.get_with("/b?Vary:Accept-Language", &[language]).text());
    let zipped = gateway.get_with("/c?Content-Encoding:gzip", &["Accept-Encoding: gzip"]).text();
    upstream.set_status(500);
    pause(1_100);
    for (header, is_served) in cases {
        assert_eq!(gateway.get(&format!("/a?{header}")).text() != "default", is_served, "{header}");
    }
    let in_language =
        |language| gateway.get_with("/b?Vary:Accept-Language", &[&format!("Accept-Language: {language}")]).text();
    assert_eq!(["de", "fr", "en"].map(in_language), [&*varied[0], &varied[1], "default"]);
    let accepting =
        |codings| gateway.get_with("/c?Content-Encoding:gzip", &[&format!("Accept-Encoding: {codings}")]).text();
    assert_eq!(["br, GZIP;q=0.5", "br", "gzip;q=0"].map(accepting), [&*zipped, "default", "default"]);
}

#[test]
fn a_write_a_deletion_or_a_withdrawn_permission_drops_the_copy() {
    let upstream = numbering();
    let gateway = keeping(&upstream, "10m", "");
    let paths = ["/written?fields", "/rejected", "/deleted", "/forbidden"];
    let before = paths.map(|path| gateway.get(path).text());
    gateway.send("PUT /Written/", &[], b"new");
    gateway.send("PUT /rejected", &["X-Forwarded-Server: 400"], b"new");
    gateway.get_with("/deleted", &["X-Forwarded-Server: 404"]);
    gateway.get_with("/forbidden", &["X-Forwarded-Server: 403"]);
    upstream.set_status(500);
    assert_eq!(paths.map(|path| gateway.get(path).text()), ["default", &before[1], "default", "default"]);
}

#[test]
fn only_whole_bodies_are_kept_and_only_up_to_their_bounds() {
    let upstream = Upstream::scripted(|wire, _| {
        while let Ok(request) = wire.message() {
            match request.first_line.split(['/', ' ']).nth(2).unwrap() {
                _ if request.header("pragma").is_some() => return,
                "broken" => {
                    return wire.write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n").finish();
                }
                "unframed" => return wire.write("HTTP/1.1 200 OK\r\n\r\nab").finish(),
                "chunked" => {
                    wire.write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n")
                }
                length => wire.write(response(200, &[], "x".repeat(length.parse().unwrap()))),
            };
        }
    });
    let gateway = keeping(&upstream, "10m", "stale_cache: {max_size: 200kB, max_entry_size: 10kB}");
    let copy = |path| {
        _ = gateway.connect().begin(&format!("GET {path}"), &[], b"").message();
        gateway.get_with(path, &["Pragma: fail"]).text()
    };
    assert_eq!(["/broken", "/unframed", "/10001", "/chunked"].map(copy), ["default", "default", "default", "ab"]);
    assert_eq!(copy("/10000").len(), 10_000);
    (0..100).for_each(|number| _ = gateway.get(&format!("/9000/{number}")));
    assert!((100_000.0..=200_000.0).contains(&gateway.metric("stale_cache_bytes", &[])));
}

#[test]
fn a_304_renews_the_copy_that_it_confirms() {
    let upstream = numbering();
    let gateway = keeping(&upstream, "2s", "");
    gateway.get("/a?ETag:1");
    for _ in 0..5 {
        pause(500);
        gateway.get_with("/a?ETag:1", &["X-Forwarded-Server: 304"]);
    }
    upstream.set_status(500);
    assert_eq!(gateway.get("/a?ETag:1").text(), "1");
}

#[test]
#[ignore = "needs curl: run scripts/test"]
fn a_public_copy_that_varies_by_certificate_goes_only_to_its_holder() {
    let (folder, upstream) = (Folder::new(), numbering());
    let authority = Authority::new(&folder, "ca");
    for name in ["localhost", "ann", "bo"] {
        authority.issue(name, &[name]);
    }
    let gateway = folder.start(&format!(
        "listen: {{address: 127.0.0.1:0, tls: {{cert: localhost.pem, key: localhost.key}}, client_ca: ca.pem, client_cert: optional}}\n\
         routes: {{all: {{upstream: '{upstream}', fallback: [stale: 10m, respond: {{body: default}}]}}}}"
    ));
    let url = format!("https://{}/me?Cache-Control:public&Vary:Client-Cert", gateway.address);
    let get = |options: &str| {
        output_of(folder.command(program("curl"), &["-sk", "--noproxy", "*", &url]).args(options.split_whitespace()))
    };
    let callers = ["--cert ann.pem --key ann.key", "--cert bo.pem --key bo.key", ""];
    assert_eq!(get(callers[0]), "1");
    upstream.set_status(500);
    assert_eq!(callers.map(get), ["1", "default", "default"]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn vary_is_compared_with_what_the_upstream_was_sent() {
    let upstream = numbering();
    let config = |tenant: &str, region: &str| {
        format!(
            "flags: {{lite: {{}}}}\nupstreams: {{app: {{servers: '{upstream}', request_headers: {{set: {{X-Region: {region}}}}}}}}}\n\
             routes: {{all: {{upstream: app, request_headers: {{set: {{X-Tenant: {tenant}}}}}, fallback: [stale: 10m, respond: {{body: default}}]}}}}"
        )
    };
    let gateway = start(&config("a", "eu"));
    let varied = ["X-Forwarded-For", "Tidegate-Flags", "X-Tenant", "X-Region", "Cookie;Accept"];
    let get =
        |from, name| wire_from(from, gateway.address).get(&format!("/{name}?Cache-Control:public&Vary:{name}")).text();
    assert_eq!(varied.map(|name| get(2, name)), ["1", "2", "3", "4", "5"]);
    upstream.set_status(500);
    assert_eq!(varied.map(|name| get(2, name)), ["1", "2", "3", "4", "default"]);
    assert_eq!(varied.map(|name| get(3, name)), ["default", "2", "3", "4", "default"]);
    gateway.admin("PUT /api/flags/lite", r#"{"enabled": true}"#);
    gateway.reload(&config("b", "eu"));
    assert_eq!(varied.map(|name| get(2, name)), ["1", "default", "default", "4", "default"]);
    gateway.reload(&config("a", "us"));
    assert_eq!(varied.map(|name| get(2, name)), ["1", "default", "3", "default", "default"]);
}

#[test]
fn no_copy_crosses_sites_or_leaves_a_connection_that_signed_in() {
    let upstream = numbering();
    let gateway = keeping(&upstream, "10m", "flags: {lite: {}}");
    let callers = ["Sec-Username: ann", "Forwarded: for=1.1.1.1;host=a.test", "X-Forwarded-Proto: https"];
    let own = callers.map(|caller| gateway.get_with("/me", &[caller]).text());
    let mut signed_in = gateway.connect();
    signed_in.send("GET /login", &["Authorization: NTLM TlRMTVNTUAADAAAA"], b"");
    assert_eq!(signed_in.get("/me").status, 200);
    upstream.set_status(500);
    gateway.admin("PUT /api/flags/lite", r#"{"enabled": true}"#);
    assert_eq!(callers.map(|caller| gateway.get_with("/me", &[caller]).text()), own);
    assert_eq!(gateway.get_with("/me", &["Forwarded: for=2.2.2.2;host=a.test"]).text(), own[1]);
    for stranger in [&[][..], &["Sec-Username: bo"], &["Forwarded: for=1.1.1.1;host=b.test"]] {
        assert_eq!(gateway.get_with("/me", stranger).text(), "default");
    }
}
