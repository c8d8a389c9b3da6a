//! What the client and the upstream see of each other: headers, redirects, cookies, bodies and retries.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;

use super::{Pair, server};
use crate::support::*;

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn added_headers_join_the_upstreams_own_and_spare_errors() {
    let pair = server(
        r#"add_header Content-Security-Policy "frame-ancestors 'none'"; add_header Set-Cookie edge=a;
        add_header Set-Cookie edge=b; add_header X-Always $host always; add_header X-Empty "";
        location / { proxy_pass http://@APP@; }
        location /own { add_header X-Origin $http_origin; proxy_hide_header Set-Cookie; proxy_pass http://@APP@; }
        location /year { expires 1y; add_header Cache-Control public; proxy_pass http://@APP@; }
        location /month { expires 1M; proxy_pass http://@APP@; }
        location /fixed { return 204; }
        location /denied { deny all; }
        location /gone { return 410; }
        location /folder/ { proxy_pass http://@APP@; }"#,
    );
    let replies = ["Content-Security-Policy: script-src 'self'", "Set-Cookie: s=1", "Cache-Control: no-store"];
    let replies = replies.map(|reply| format!("X-Reply: {reply}"));
    for path in ["/", "/own", "/year", "/month", "/fixed", "/gone", "/denied", "/folder?a=1"] {
        for status in ["X-Status: 200", "X-Status: 302", "X-Status: 404", "X-Status: 500"] {
            pair.same(
                &format!("GET {path}"),
                &[status, "Origin: https://a.test", &replies[0], &replies[1], &replies[2]],
            );
        }
    }
    assert_eq!(pair.same("GET /", &[&replies[1]]).all("set-cookie"), ["s=1", "edge=a", "edge=b"]);
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn upstreams_get_the_same_headers() {
    let pair = server(
        r#"server_name shop.test; set $tier gold;
        location /default { proxy_pass http://@APP@; }
        location /usual { proxy_pass http://@APP@/base; proxy_set_header Host $host; proxy_set_header Proxy "";
            proxy_set_header X-Real-IP $remote_addr; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            proxy_set_header X-Forwarded-Proto $scheme; proxy_set_header X-Forwarded-Host $server_name; }
        location /copied { proxy_pass http://@APP@; proxy_set_header Host $http_host; proxy_set_header X-Tier $tier;
            proxy_set_header X-Url $scheme://$host:$server_port$request_uri; proxy_set_header X-Page $arg_page;
            proxy_set_header X-Session $cookie_session; proxy_set_header X-Agent $http_user_agent;
            proxy_set_header X-Method $request_method; proxy_set_header X-Target $proxy_host; }
        location ~ ^/user/(?<id>\d+) { proxy_pass http://@APP@; proxy_set_header X-User user-$id; }
        location /stranger { proxy_pass http://@APP@; proxy_pass_request_headers off; proxy_set_header X-Key k; }"#,
    );
    let full = ["Host: Shop.test:81", "Cookie: a=1; session=s", "User-Agent: test", "Proxy: p", "X-Page: forged"];
    for path in ["/default", "/usual/a", "/copied?page=2", "/copied", "/user/7", "/stranger"] {
        for headers in [&full[..], &[]] {
            assert_eq!(pair.same(&format!("GET {path}"), headers).status, 200);
        }
    }
    assert_eq!(pair.upstreams[0].last().headers.len(), 2, "a stranger gets Host and X-Key alone");
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn redirects_and_cookies_are_rewritten_alike() {
    let pair = Pair::on(
        r#"upstream app { server @APP@; } server { listen @LISTEN@;
        location / { proxy_pass http://app; }
        location /tool/ { proxy_pass http://app/; proxy_cookie_path / /tool/; proxy_cookie_domain app.test shop.test; }
        location /deep/ { proxy_pass http://app/v2/; proxy_cookie_flags ~ secure samesite=lax; }
        location /off/ { proxy_pass http://app/; proxy_redirect off; proxy_cookie_path / "/; HttpOnly; Secure"; }
        location /own/ { proxy_pass http://app/; proxy_redirect /v2/ /own/; proxy_redirect http://app/ https://$host/; }
        location /variable/ { set $to app; proxy_pass http://$to; } }"#,
    );
    for path in ["/a", "/tool/a", "/deep/a", "/off/a", "/own/a", "/variable/a"] {
        for url in ["http://app/login?a=1", "http://app/v2/login", "/v2/login", "http://elsewhere.test/v2/"] {
            pair.same(&format!("GET {path}"), &["X-Status: 302", &format!("X-Reply: Location: {url}")]);
            pair.same(&format!("GET {path}"), &[&format!("X-Reply: Refresh: 5; url={url}")]);
        }
        pair.same(&format!("GET {path}"), &["X-Reply: Set-Cookie: s=1; Domain=App.test; Path=/"]);
    }
    let answer = pair.same("GET /tool/a", &["X-Status: 302", "X-Reply: Location: http://app/login"]);
    assert_eq!(answer.header("location"), Some("/tool/login"));
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn only_what_proxy_next_upstream_lists_is_tried_again() {
    for (line, status, tries) in [
        ("", 500, 1),
        ("", 503, 1),
        ("proxy_next_upstream error http_503 http_404;", 503, 2),
        ("proxy_next_upstream error http_503 http_404;", 404, 2),
        ("proxy_next_upstream error http_503;", 500, 1),
        ("proxy_next_upstream http_503; proxy_next_upstream_tries 1;", 503, 1),
    ] {
        let pair = Pair::on(&format!(
            "upstream both {{ server @APP@ max_fails=0; server @OTHER@ max_fails=0; }}
             server {{ listen @LISTEN@; location / {{ {line} proxy_pass http://both; }} }}"
        ));
        let hits = || pair.upstreams.iter().map(Upstream::hits).sum::<usize>();
        for (address, (method, tries)) in
            pair.addresses().into_iter().flat_map(|to| [(to, ("GET", tries)), (to, ("POST", 1))])
        {
            let before = hits();
            let answer = Wire::to(address).send(&format!("{method} /"), &[&format!("X-Status: {status}")], b"");
            assert_eq!((answer.status, hits() - before), (status, tries), "{method} with `{line}` at {address}");
        }
    }
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn a_chunked_upload_arrives_with_its_length() {
    let pair = server("location / { proxy_pass http://@APP@; }");
    for address in pair.addresses() {
        Wire::to(address).send("POST /", &["Transfer-Encoding: chunked"], b"2\r\nab\r\n1\r\nc\r\n0\r\n\r\n");
        let sent = pair.upstreams[0].last();
        assert_eq!((sent.header("content-length"), &*sent.text()), (Some("3"), "abc"));
    }
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn a_method_or_a_body_that_nginx_would_not_pass_on_is_refused() {
    let pair = server("location / { proxy_method GET; proxy_pass_request_body off; proxy_pass http://@APP@; }");
    assert_eq!(pair.same("GET /a", &[]).status, 200);
    assert_eq!(
        [("DELETE /a", ""), ("GET /a", "secret")]
            .map(|(line, body)| pair.gateway.send(line, &[], body.as_bytes()).status),
        [405, 413]
    );
    assert!(
        pair.notes.contains("`proxy_method`") && pair.notes.contains("`proxy_pass_request_body`"),
        "{}",
        pair.notes
    );
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn unix_sockets_get_the_same_requests() {
    let folder = Folder::new();
    let socket = UnixListener::bind(folder.path("app.sock")).unwrap();
    std::thread::spawn(move || {
        for mut stream in socket.incoming().map_while(Result::ok) {
            let (mut head, mut byte) = (String::new(), [0]);
            while !head.ends_with("\r\n\r\n") && stream.read_exact(&mut byte).is_ok() {
                head.push(byte[0].to_ascii_lowercase().into());
            }
            let seen = [head.split(' ').nth(1), head.lines().find(|line| line.starts_with("host:"))];
            _ = stream.write_all(&response(200, &["Connection: close"], format!("{seen:?}")));
        }
    });
    let pair = Pair::on(&format!(
        "upstream app {{ server unix:{0} fail_timeout=0; }} server {{ listen @LISTEN@;
         location /a {{ proxy_pass http://app; }} location /b/ {{ proxy_pass http://unix:{0}:/v2/; }}
         location /c {{ proxy_pass http://unix:{0}; }} }}",
        folder.path("app.sock").display()
    ));
    assert_eq!(["GET /a?x", "GET /b/7", "GET /c"].map(|line| pair.same(line, &[]).status), [200; 3]);
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn the_same_responses_are_cached_and_compressed() {
    let pair = Pair::on(
        "proxy_cache_path cache keys_zone=pages:1m; gzip on; gzip_types application/json;
         server { listen @LISTEN@; proxy_cache pages;
             location / { proxy_cache_valid 200 404 1h; proxy_pass http://@APP@; }
             location /own { proxy_pass http://@APP@; }
             location /off { proxy_cache off; gzip off; proxy_pass http://@APP@; } }",
    );
    let fresh = "X-Reply: Cache-Control: max-age=600";
    for address in pair.addresses() {
        let calls = |path, header| {
            let before = pair.upstreams[0].hits();
            let mut wire = Wire::to(address);
            assert_eq!(
                wire.send(&format!("GET {path}"), &[header], b"").status,
                wire.send(&format!("GET {path}"), &[header], b"").status
            );
            pair.upstreams[0].hits() - before
        };
        let stored = [("/a", "X-Status: 200"), ("/b", "X-Status: 404"), ("/own/a", fresh)];
        assert_eq!(stored.map(|(path, header)| calls(path, header)), [1; 3], "{address}");
        let passed =
            [("/c", "X-Status: 302"), ("/d", "X-Reply: Set-Cookie: s=1"), ("/own/b", "X-Status: 200"), ("/off", fresh)];
        assert_eq!(passed.map(|(path, header)| calls(path, header)), [2; 4], "{address}");

        let encodings = [("/e", "text/html"), ("/f", "application/json"), ("/g", "text/css"), ("/off", "text/html")]
            .map(|(path, media)| {
                let headers = ["Accept-Encoding: br, gzip", &format!("X-Reply: Content-Type: {media}")];
                Wire::to(address).send(&format!("GET {path}"), &headers, b"").header("content-encoding") == Some("gzip")
            });
        assert_eq!(encodings, [true, true, false, false], "{address}");
    }
}
