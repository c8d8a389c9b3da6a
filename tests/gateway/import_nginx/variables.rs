//! `set`, `map`, `if`, `rewrite` and `return`, and the ways from one location to another.

use super::{Pair, server};
use crate::support::*;

fn statuses(pair: &Pair, paths: &str, headers: &[&str]) -> Vec<u16> {
    paths.split_whitespace().map(|path| pair.same(&format!("GET {path}"), headers).status).collect()
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn variables_in_proxy_pass_give_the_same_urls() {
    let pair = server(
        r#"set $app @APP@; set $scheme_of_app http;
        location /plain { proxy_pass $scheme_of_app://$app; }
        location /fixed { proxy_pass http://$app/only/this; }
        location /whole { proxy_pass http://$app$request_uri; }
        location /below { proxy_pass http://$app/base$request_uri; }
        location /parts { proxy_pass http://$app/base$uri$is_args$args; }
        location /changed { set $app @OTHER@; set $key k; proxy_pass http://${app}/ws?key=$key&$args; }
        location ~ ^/tail(/.*)$ { proxy_pass http://$app$1; }
        location ~ ^/nested/(?<kind>\w+)/ { location ~ \.json$ { proxy_pass http://@OTHER@; }
            set $version v2; proxy_pass http://$app/$version/$kind; }"#,
    );
    for query in ["", "?a=1&b=%20"] {
        let paths = "/plain/a%20b /fixed/a /whole/a%2Bb /below/a /parts/a /tail/a/b /nested/x/y /nested/x/y.json";
        assert_eq!(statuses(&pair, &format!("{paths} ").replace(' ', &format!("{query} ")), &[]), [200; 8]);
    }
    assert_eq!(statuses(&pair, "/changed?a=1 /other.json", &[]), [200, 404]);
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn rewrites_and_returns_lead_to_the_same_places() {
    let pair = server(
        r#"server_name shop.test;
        rewrite ^/legacy/(.*)$ /api/old/$1 last;
        rewrite ^/blog/(\d+)$ https://blog.test/posts/$1 permanent;
        location / { rewrite ^(.+)/+$ $1 permanent; proxy_pass http://@APP@; }
        location /api/ { proxy_pass http://@OTHER@/v2/; }
        location /secure { return 301 https://$host$request_uri; }
        location /named { return 308 $scheme://$server_name/new$uri$is_args$args; }
        location /lose { return 302 /found$uri; }
        location /item/ { rewrite ^/item/(\d+)$ /show?id=$1 break; rewrite ^/item/(\w+)$ /find?name=$1? break;
            proxy_pass http://@APP@/items/; }
        location /short/ { rewrite ^/short/(.*) /api/long/$1 last; }
        location = /ping { rewrite ^ /hidden; }
        location = /hidden { internal; return 200 pong; }
        location /stop { break; return 403; proxy_pass http://@APP@; }
        location ~ ^/shop/ { rewrite ^/shop/(\w+)/cart$ /carts/$1 break; proxy_pass http://@APP@; }"#,
    );
    let paths = "/legacy/a%20b /blog/7 /blog/x /a/b/ /a/b /secure/a%2Fb /named/a /lose/a /item/7 /item/pen /item/a/b \
                 /short/a/b /ping /hidden /stop /shop/ann/cart /shop/ann /api ";
    for query in ["", "?a=b%20c"] {
        assert_eq!(
            statuses(&pair, &paths.replace(' ', &format!("{query} ")), &["Host: localhost"]),
            [200, 301, 200, 301, 200, 301, 308, 302, 200, 200, 200, 200, 200, 404, 200, 200, 200, 301]
        );
    }
    assert!(!pair.notes.contains("closed"), "{}", pair.notes);
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn conditions_and_maps_sort_requests_alike() {
    let pair = Pair::on(
        r#"upstream app { server @APP@; } upstream other { server @OTHER@; }
        map $http_accept $by_type { default app; application/activity+json other; ~^image/ other; }
        map $request_method $target { default $by_type; POST other; }
        map $http_origin $allowed { ~^https://\w+\.shop\.test$ $http_origin; }
        map $host $site { hostnames; default none; .shop.test shop; *.eu.shop.test europe; }
        server { listen @LISTEN@;
            if ($http_user_agent ~* (crawler|spider)) { return 403; }
            if ($host = old.test) { return 301 https://new.test$request_uri; }
            location /mapped { add_header Access-Control-Allow-Origin $allowed; proxy_pass http://$target; }
            location /site { return 200 $site; }
            location /methods { if ($request_method = OPTIONS) { add_header Allow "GET, DELETE"; return 204; }
                if ($request_method !~ ^(GET|DELETE)$ ) { return 405; } proxy_pass http://app; }
            location /token { if ($http_x_token != "s3cret") { return 401; } proxy_pass http://app; }
            location /both { set $score ""; if ($arg_debug) { set $score d; } if ($http_x_token = "") { set $score "${score}t"; }
                if ($score = dt) { return 403; } if ($arg_to = other) { proxy_pass http://other; } proxy_pass http://app; }
        }"#,
    );
    let headers = [
        "Accept: text/html",
        "Accept: Application/Activity+JSON",
        "Accept: image/png",
        "Origin: https://a.shop.test",
        "Origin: https://evil.test",
        "User-Agent: a Spider",
        "Host: Old.test:80",
        "Host: shop.test",
        "Host: a.eu.shop.test",
        "X-Token: s3cret",
        "X-Token: S3CRET",
    ];
    let mut seen = Vec::new();
    for path in ["/mapped", "/site", "/methods", "/token", "/both?debug=1", "/both?debug=0&to=other", "/both"] {
        for method in ["GET", "HEAD", "POST", "OPTIONS"] {
            seen.extend(headers.map(|header| pair.same(&format!("{method} {path}"), &[header]).status));
        }
    }
    assert!([200, 204, 301, 401, 403, 405].iter().all(|status| seen.contains(status)));
    assert!(!pair.notes.contains("closed") && !pair.notes.contains("s3cret"), "{}", pair.notes);
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn a_request_that_is_handed_on_meets_the_rules_of_each_location() {
    let pair = server(
        "client_max_body_size 10;
        location / { try_files $uri @app; }
        location /upload { client_max_body_size 20; limit_except POST { deny all; } try_files /dev/null @app; }
        location /git { error_page 418 = @office; return 418; }
        location /via { try_files $uri @office; }
        location @app { proxy_pass http://@APP@; }
        location @office { allow 127.0.0.2; deny all; proxy_pass http://@OTHER@; }",
    );
    let lines = ["GET /a", "GET /upload", "POST /upload", "GET /git", "GET /via"];
    assert_eq!(lines.map(|line| pair.agree(1, line, &[], b"")), [200, 403, 200, 403, 403]);
    assert_eq!(lines.map(|line| pair.agree(2, line, &[], b"")), [200, 403, 200, 200, 200]);
    assert_eq!(["POST /a", "POST /upload"].map(|line| pair.agree(1, line, &[], &[b'x'; 15])), [413, 200]);
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn each_port_keeps_its_own_servers() {
    let pair = Pair::on(
        "server { listen @LISTEN@; server_name shop.test; return 301 https://$host$request_uri; }
         server { listen @LISTEN@ default_server; listen @INNER@; server_name both.test; return 200 $server_port; }
         server { listen @INNER@ default_server; server_name shop.test; location / { proxy_pass http://@APP@; } }",
    );
    let mut seen = Vec::new();
    for (theirs, ours) in &pair.listeners {
        for host in ["Host: shop.test", "Host: both.test", "Host: unknown.test"] {
            let [theirs, ours] = [theirs, ours].map(|address| Wire::to(*address).send("GET /a", &[host], b""));
            assert!(theirs.status == ours.status && (ours.status != 200 || theirs.body == ours.body), "{host}");
            seen.push(ours.status);
        }
    }
    assert_eq!((count(&seen, 301), count(&seen, 200)), (1, 5));
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn captures_quotes_and_queries_mean_the_same() {
    let pair = server(
        r#"location /away/ { rewrite ^/away/(.*) https://new.test/site/$1; }
        location /uncaptured { rewrite ^ https://new.test/$1 permanent; }
        location ~ ^/(shop)(/|$)(.*) { return 308 https://new.test/$1$2$3; }
        location /bucket { rewrite /\w+$ "${uri}/index.html?" break; rewrite ^ "${uri}?" break; proxy_pass http://@APP@; }
        location /stats/ { rewrite ^/stats(/.*) $1 break; proxy_pass http://@APP@; }
        location ~ "^/stats/admin" { return 403; }"#,
    );
    let paths = "/away/a/b?x=1&y=%2F /uncaptured/a?x /shop/a/b?x /shop /bucket/docs?x /bucket/a.css?x /stats/a%3Fb?x \
                 /stats/admin";
    assert_eq!(statuses(&pair, paths, &[]), [302, 301, 308, 308, 200, 200, 200, 403]);
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn a_rewritten_path_meets_the_rules_of_its_new_location() {
    let pair = server(
        r"rewrite ^/team/([^/]+)/(.*)$ /$2 last;
        rewrite ^/any/(.*)/(.*)$ /$2 last;
        location / { proxy_pass http://@APP@; }
        location /admin { deny all; }
        location /api/ { proxy_pass http://@OTHER@/v2/; }
        location = /socket { proxy_pass http://@OTHER@/ws; }",
    );
    let paths = "/team/a/page?x /team/a/admin/x /team/a/%61dmin /team/a/b/admin /team/a/api/b%20c?x /team/a/socket?x \
                 /team/a/sockets /team/admin/";
    assert_eq!(statuses(&pair, paths, &[]), [200, 403, 403, 200, 200, 200, 200, 200]);
    assert_eq!(pair.gateway.get("/any/a/b/admin").status, 501, "it is unclear where the second group starts");
}
