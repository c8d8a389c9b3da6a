//! Whose counter a request is charged to.

use sha2::{Digest, Sha256};

use crate::limits::{limit_config, limited_by};
use crate::support::*;

#[test]
fn each_kind_of_key_tells_callers_apart_and_knows_one_again() {
    type Request = (&'static str, &'static [&'static str], &'static str);
    let cases: [(&str, [Request; 3]); 9] = [
        (
            "header:X-Key",
            [("GET /u/1", &["X-Key: a"], ""), ("GET /u/2", &["x-key: a"], ""), ("GET /u/1", &["X-Key: b"], "")],
        ),
        ("query:k", [("GET /u/1?k=a+b", &[], ""), ("GET /u/1?x=1&%6b=a%20b", &[], ""), ("GET /u/1?k=c", &[], "")]),
        (
            "cookie:id",
            [
                ("GET /u/1", &["Cookie: id=a"], ""),
                ("GET /u/1", &["Cookie: xid=b; id=\"a\""], ""),
                ("GET /u/1", &["Cookie: id=b"], ""),
            ],
        ),
        ("param:id", [("GET /u/a", &[], ""), ("GET /U/%61;x/", &[], ""), ("GET /u/b", &[], "")]),
        ("route", [("GET /u/1", &[], ""), ("GET /u/2", &[], ""), ("GET /other", &[], "")]),
        ("method", [("GET /u/1", &[], ""), ("GET /other", &[], ""), ("PUT /u/1", &[], "")]),
        (
            "host",
            [
                ("GET /u/1", &["Host: a.test"], ""),
                ("GET /u/1", &["Host: A.test.:80"], ""),
                ("GET /u/1", &["Host: b.test"], ""),
            ],
        ),
        (
            "json:user.name",
            [
                ("POST /u/1", &[], r#"{"user":{"name":"ann"}}"#),
                ("POST /u/1", &[], r#"{"user": {"name": "\u0041nn "}}"#),
                ("POST /u/1", &[], r#"{"user":{"name":"bo"}}"#),
            ],
        ),
        (
            "form:user",
            [("POST /u/1", &[], "user=ann&p=1"), ("POST /u/1", &[], "p=2&user=%41nn"), ("POST /u/1", &[], "user=bo")],
        ),
    ];
    for (key, requests) in cases {
        let gateway = start(&format!(
            "
            rate_limits: {{once: {{rate: 1/day, key: '{key}'}}}}
            defaults: {{rate_limits: once}}
            routes: {{user: {{path: '/u/{{id}}', respond: {{}}}}, other: {{respond: {{}}}}}}"
        ));
        assert_eq!(
            requests.map(|(line, headers, body)| gateway.send(line, headers, body.as_bytes()).status),
            [200, 429, 200],
            "{key}"
        );
    }
}

#[test]
fn composite_keys_do_not_run_together_and_a_missing_value_is_the_address() {
    let gateway = limited_by("rate: 1/day, key: [query:a, query:b]", "trusted_proxies: 127.0.0.1");
    let status = |path, client: &str| gateway.get_with(path, &[&format!("X-Forwarded-For: {client}")]).status;
    assert_eq!(
        [status("/?a=a&b=bc", "192.0.2.1"), status("/?a=ab&b=c", "192.0.2.1"), status("/?a=ab&b=c", "192.0.2.2")],
        [200, 200, 429]
    );
    assert_eq!(
        [status("/?a=192.0.2.1&b=192.0.2.1", "192.0.2.9"), status("/", "192.0.2.1"), status("/", "192.0.2.2")],
        [200; 3]
    );
    assert_eq!([status("/?a=&b=", "192.0.2.1"), status("/?a=1&a=2&b=3&b=4", "192.0.2.1")], [429; 2]);
}

#[test]
fn the_client_is_the_rightmost_address_that_is_not_a_trusted_proxy() {
    let gateway = limited_by("rate: 1/day, key: ip", "trusted_proxies: [127.0.0.0/8, 10.0.0.0/8]");
    let status = |lines: &[&str]| {
        let headers: Vec<String> = lines.iter().map(|line| format!("X-Forwarded-For: {line}")).collect();
        gateway.get_with("/", &headers.iter().map(String::as_str).collect::<Vec<_>>()).status
    };
    assert_eq!(
        [status(&["192.0.2.1"]), status(&["192.0.2.2"]), status(&["2001:db8:0:1::1"]), status(&["2001:db8:0:2::1"])],
        [200; 4]
    );
    for same in [
        &["198.51.100.7, 192.0.2.1"][..],
        &["forged", "192.0.2.1:4711, 10.1.1.1", "10.2.2.2"],
        &["::ffff:192.0.2.1"],
        &["[2001:db8:0:1:ffff::9]:443"],
    ] {
        assert_eq!(status(same), 429, "{same:?}");
    }
}

#[test]
fn an_untrusted_proxy_is_one_client_and_never_exempt() {
    let gateway = limited_by("rate: 2/day, key: ip, exempt: 127.0.0.0/8", "");
    assert_eq!(gateway.passes("/", &[]), 30);
    assert_eq!(
        [gateway.passes("/", &["X-Forwarded-For: 127.0.0.2"]), gateway.passes("/", &["X-Forwarded-For: 192.0.2.1"])],
        [2, 0]
    );
    gateway.await_log("trusted_proxies: [127.0.0.1]");
    assert_eq!(gateway.log().matches("trusted_proxies").count(), 1);

    gateway.reload(&limit_config("rate: 2/day, key: ip, exempt: 127.0.0.0/8", "trusted_proxies: 127.0.0.1"));
    let passes = ["127.0.0.2", "192.0.2.1", "unknown"]
        .map(|client| gateway.passes("/", &[&format!("X-Forwarded-For: {client}")]));
    assert_eq!(passes, [30, 2, 0]);
}

#[test]
fn a_body_that_is_read_for_its_key_still_arrives_whole() {
    let upstream = Upstream::named("a");
    let gateway = start(&format!(
        "rate_limits: {{logins: {{rate: 2/day, key: 'json:user'}}}}\nroutes: {{all: {{upstream: '{upstream}', rate_limits: logins}}}}"
    ));
    let body = |user: &str, padding: usize| format!(r#"{{"user": "{user}", "pad": "{}"}}"#, "x".repeat(padding));
    let chunked = |body: &str| format!("{:x}\r\n{body}\r\n0\r\n\r\n", body.len());
    for sent in [body("ann", 500_000), body("too-large", 3_000_000)] {
        assert_eq!(gateway.send("POST /", &[], sent.as_bytes()).status, 200);
        assert!(upstream.last().text() == sent);
        assert_eq!(gateway.send("POST /", &["Transfer-Encoding: chunked"], chunked(&sent).as_bytes()).status, 200);
        assert!(upstream.last().text() == sent);
    }
    // The large ones were charged to the address.
    assert_eq!(
        [body("ann", 0), "{".to_owned(), body("bo", 0)].map(|body| gateway.send("POST /", &[], body.as_bytes()).status),
        [429, 429, 200]
    );
}

const BY_FILE: &str =
    "rate: 1/day, key: header:Key, tiers: {by: header:Key, file: keys.csv, rates: {pro: 3/day, staff: unlimited}}";

#[test]
fn a_file_of_keys_gives_the_same_tiers_however_it_was_saved() {
    let digest = hex::encode_upper(Sha256::digest("k2"));
    let utf16 = |text: &str| {
        [0xff, 0xfe].into_iter().chain(text.encode_utf16().flat_map(u16::to_le_bytes)).collect::<Vec<u8>>()
    };
    for contents in [
        b"k1,pro\nk2,staff\nk3,free\n".to_vec(),
        format!("\u{feff}Keys, March\r\n\r\nAPI Key;Plan\r\n\"k1\"; Pro \r\n;\r\n{digest};STAFF\r\n").into_bytes(),
        utf16("# exported\r\ncustomer\ttier\tkey\r\nAnn, Ltd\tpro\tk1\r\nBo\tstaff\tk2"),
        b"pro|k1\nstaff|k2\n".to_vec(),
    ] {
        let gateway = Folder::new().write("keys.csv", &contents).start(&limit_config(BY_FILE, ""));
        let passes = ["k1", "k2", "k3", "pro"].map(|key| gateway.passes("/", &[&format!("Key: {key}")]));
        assert_eq!(passes, [3, 30, 1, 1], "{}", String::from_utf8_lossy(&contents));
    }
}

#[test]
fn a_large_file_of_keys_is_followed_and_a_bad_one_changes_nothing() {
    let rows: String = (0..100_000).map(|key| format!("key-{key},pro\n")).collect();
    let gateway = Folder::new().write("keys.csv", &rows).start(&limit_config(BY_FILE, ""));
    assert_eq!(gateway.passes("/", &["Key: key-99999"]), 3);
    gateway.folder.write("keys.csv", rows + "new,staff\n");
    eventually("the new key is known", || gateway.passes("/", &["Key: new"]) == 30);

    gateway.folder.write("keys.csv", "sk-secret,pro\nsk-secret,staff\n");
    gateway.await_log("line 2: an earlier line gives the same value another tier");
    assert!(gateway.passes("/", &["Key: new"]) == 30 && !gateway.log().contains("sk-secret"));
}

#[test]
fn the_first_row_of_a_tier_file_counts_whatever_ends_its_lines() {
    for ending in ["\r\n", "\r"] {
        let config = "
            rate_limits: {api: {rate: 1/h, tiers: {by: header:K, file: keys.csv, rates: {pro: 5/h}}}}
            routes: {all: {respond: {}, rate_limits: api}}
        ";
        let gateway =
            Folder::new().write("keys.csv", ["key,tier", "first,pro", "second,pro", ""].join(ending)).start(config);
        assert_eq!(gateway.passes("/", &["K: first"]), 5);
    }
}

#[test]
fn a_decoy_field_earns_no_new_counter() {
    let gateway =
        start("rate_limits: {login: {rate: 2/h, key: json:email}}\nroutes: {all: {respond: {}, rate_limits: login}}");
    let bodies =
        [r#"{"email":"a","Email":"victim"}"#, r#"{"email":"victim","email":"b"}"#, r#"{"EMAIL":"victim","email":"c"}"#];
    assert_eq!(bodies.map(|body| gateway.send("POST /", &[], body.as_bytes()).status), [200, 200, 429]);
}

/// The statuses of `requests` under a limit of one a day that skips requests without `key`.
fn under_a_skipping_limit(key: &str, requests: &[(&str, &[&str], &str)]) -> Vec<u16> {
    let gateway = limited_by(&format!("rate: 1/day, key: '{key}', skip_missing_key: true"), "");
    requests.iter().map(|(line, headers, body)| gateway.send(line, headers, body.as_bytes()).status).collect()
}

#[test]
fn a_key_that_a_backend_may_find_is_neither_missing_nor_new() {
    let padding = "x".repeat(1 << 20);
    let (large_form, large_json) = (format!("user=ann&p={padding}"), format!(r#"{{"user":"ann","p":"{padding}"}}"#));
    let multipart = "--b\r\nContent-Disposition: form-data; name=\"user\"\r\n\r\nann\r\n--b--\r\n";
    type Requests<'a> = &'a [(&'a str, &'a [&'a str], &'a str)];
    let cases: [(&str, Requests); 5] = [
        (
            "form:user",
            &[
                ("POST /", &[], "user=x&user=ann"),
                ("POST /", &[], &large_form),
                ("POST /", &[], "User=ann"),
                ("POST /", &[], "user[]=ann"),
                ("POST /", &[], "user=decoy&+user=ann"),
                ("POST /?user=ann", &[], ""),
                ("POST /?user=ann", &[], "user=decoy"),
                ("POST /", &[], r#"{"user":"ann"}"#),
                ("POST /", &["Content-Encoding: gzip"], "compressed"),
                ("POST /", &["Content-Type: multipart/form-data; boundary=b"], multipart),
            ],
        ),
        (
            "json:user",
            &[
                ("POST /", &[], r#"{"user":"x","user":"ann"}"#),
                ("POST /", &[], &large_json),
                ("POST /", &[], r#"{"user":["ann"]}"#),
                ("POST /", &[], r#"[{"user":"ann"}]"#),
                ("POST /", &[], r#"{"user":"ann"} trailing"#),
                ("POST /", &[], "\u{feff}{\"user\":\"ann\"}"),
                ("POST /", &[], r#"{"user":"decoy","p":"&user=ann&"}"#),
                ("POST /", &[], "user=ann"),
            ],
        ),
        (
            "query:api_key",
            &[
                ("GET /?api_key=a&api_key=b", &[], ""),
                ("GET /?api.key=a", &[], ""),
                ("GET /?x=1;api_key=a", &[], ""),
                ("GET /?api_key=decoy&API_KEY=a", &[], ""),
            ],
        ),
        (
            "header:X-Key",
            &[
                ("GET /", &["X-Key: a", "X-Key: b"], ""),
                ("GET /", &["X_Key: a"], ""),
                ("GET /", &["X-Key: decoy", "X_Key: a"], ""),
            ],
        ),
        (
            "cookie:id",
            &[
                ("GET /", &["Cookie: id=a; id=b"], ""),
                ("GET /", &["Cookie: ID=a"], ""),
                ("GET /", &["Cookie: id=decoy; i%64=a"], ""),
            ],
        ),
    ];
    for (key, requests) in cases {
        let statuses = under_a_skipping_limit(key, requests);
        assert!(statuses[0] == 200 && statuses[1..].iter().all(|status| *status == 429), "{key}: {statuses:?}");
    }
}

#[test]
fn a_request_that_surely_has_no_key_is_skipped() {
    for (key, body) in [("json:user", ""), ("json:user.name", r#"{"user":null,"a":1}"#), ("form:user", "users=a&user=")]
    {
        assert_eq!(under_a_skipping_limit(key, &[("POST /?other=1", &[][..], body); 3]), [200; 3], "{key}");
    }
}

#[test]
fn another_spelling_of_a_credential_earns_no_new_counter() {
    for (key, spellings) in [
        ("header:Authorization", ["Authorization: Bearer t", "Authorization: bEARER t", "Authorization: Bearer   t"]),
        ("cookie:id", ["Cookie: id=ab%3A", "Cookie: id=%61b%3A", "Cookie: id = a%62%3A"]),
    ] {
        let requests = spellings.each_ref().map(|header| ("GET /", std::slice::from_ref(header), ""));
        assert_eq!(under_a_skipping_limit(key, &requests), [200, 429, 429], "{key}");
    }
}

#[test]
fn a_token_that_does_not_verify_is_not_a_missing_key() {
    let jwt = format!("jwt: {{secret: {}, cookie: session}}", "s".repeat(32));
    let gateway = limited_by("rate: 2/day, key: jwt:sub, skip_missing_key: true", &jwt);
    let sent = ["Cookie: other=1", "Authorization: Bearer a.b.c", "Cookie: session=a; session=b"];
    assert_eq!(sent.map(|header| gateway.passes("/", &[header])), [30, 2, 0]);
}
