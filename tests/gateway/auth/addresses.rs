//! `allow` and `deny`.

use super::*;

const ROUTES: &str = "defaults: {deny: 203.0.113.0/24}
routes:
  open: {respond: {}}
  inside: {prefix: /inside, respond: {}, allow: [10.0.0.0/8, 10.1.0.0/16, 127.0.0.1, '2001:db8::/32'], deny: 10.9.0.0/16}";

#[test]
fn behind_a_trusted_proxy_the_address_that_it_names_is_judged() {
    let gateway = start(&format!("trusted_proxies: 127.0.0.1\n{ROUTES}"));
    for (chain, open, inside) in [
        ("10.200.0.1", 200, 200),
        ("[2001:db8::1]:4000", 200, 200),
        ("::ffff:10.0.0.1", 200, 200),
        ("203.0.113.9, 10.0.0.1", 200, 200),
        ("10.9.0.1", 200, 403),
        ("::ffff:10.9.0.1", 200, 403),
        ("11.0.0.0", 200, 403),
        ("10.0.0.1, 192.0.2.1", 200, 403),
        ("10.0.0.1, 203.0.113.9", 403, 403),
        ("10.0.0.1, unknown", 403, 403),
    ] {
        let status = |path| gateway.get_with(path, &[&format!("X-Forwarded-For: {chain}")]).status;
        assert_eq!((status("/"), status("/inside")), (open, inside), "{chain}");
    }
    assert_eq!(gateway.get_with("/inside", &["X-Real-IP: 10.0.0.1"]).status, 403);
    assert_eq!((refusals(&gateway, "address_denied"), refusals(&gateway, "address_not_allowed")), (4.0, 2.0));
}

#[test]
fn an_untrusted_proxy_neither_lends_its_address_nor_borrows_one() {
    let gateway = start(ROUTES);
    assert_eq!(gateway.get("/inside").status, 200);
    for header in
        ["X-Forwarded-For: 10.0.0.1, 192.0.2.1", "X-Real-IP: 192.0.2.1", "Forwarded: proto=http;For=\"192.0.2.1:80\""]
    {
        assert_eq!(["/", "/inside"].map(|path| gateway.get_with(path, &[header]).status), [200, 403], "{header}");
    }
    assert_eq!(gateway.get_with("/", &["X-Forwarded-For: 203.0.113.9"]).status, 403);

    gateway.reload(&ROUTES.replace(" 127.0.0.1,", ""));
    assert_eq!(gateway.get_with("/inside", &["X-Forwarded-For: 10.0.0.1"]).status, 403);
}
