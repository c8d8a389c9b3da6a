//! TLS from clients, with curl, and to upstreams.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

use crate::support::*;

/// The body, the status and the HTTP version; the status is 000 if there was no answer.
fn curl(gateway: &Gateway, host: &str, options: &[&str]) -> String {
    let port = gateway.address.port();
    let (resolve, url) = (format!("{host}:{port}:127.0.0.1"), format!("https://{host}:{port}/"));
    output_of(
        gateway
            .folder
            .command(
                program("curl"),
                &["-s", "--noproxy", "*", "-w", " %{http_code} %{http_version}", "--resolve", &resolve, &url],
            )
            .args(options),
    )
}

const LISTENER: &str = "listen: {address: 127.0.0.1:0, tls: {cert: a.pem, key: a.key}";

#[test]
#[ignore = "needs curl: run scripts/test"]
fn each_name_gets_its_certificate_and_alpn_picks_the_protocol() {
    let (folder, upstream) = (Folder::new(), Upstream::named("ok"));
    let authority = Authority::new(&folder, "ca");
    authority.issue("a", &["a.test"]);
    authority.issue("b", &["*.b.test"]);
    let gateway = folder.start(&format!(
        "
        listen: [{{address: 127.0.0.1:0, tls: [{{cert: a.pem, key: a.key}}, {{cert: b.pem, key: b.key}}]}}, 127.0.0.1:0]
        clients: {{header_timeout: 2s}}
        routes: {{all: {{upstream: '{upstream}'}}}}"
    ));
    assert_eq!(curl(&gateway, "a.test", &["--cacert", "ca.pem"]), "ok 200 2");
    assert_eq!(curl(&gateway, "x.b.test", &["--cacert", "ca.pem", "--http1.1", "--tls-max", "1.2"]), "ok 200 1.1");
    assert_eq!(upstream.last().header("x-forwarded-proto"), Some("https"));
    assert_eq!(curl(&gateway, "c.test", &["--cacert", "ca.pem"]), " 000 0");
    assert_eq!(Wire::to(gateway.listeners[1]).get("/").status, 200);
    assert_eq!(gateway.connect().write([0x16, 3, 1]).until_closed(), "");
}

#[test]
#[ignore = "needs curl: run scripts/test"]
fn a_renewed_certificate_is_picked_up_even_while_the_config_is_bad() {
    let folder = Folder::new();
    Authority::new(&folder, "old").issue("a", &["a.test"]);
    let gateway = folder.start(&format!("{LISTENER}}}\nroutes: {{all: {{respond: {{body: ok}}}}}}"));
    for name in ["new", "newer"] {
        Authority::new(&folder, name).issue("a", &["a.test"]);
        eventually("the certificate changes", || {
            curl(&gateway, "a.test", &["--cacert", &format!("{name}.pem")]) == "ok 200 2"
        });
        gateway.rewrite("routes: [");
        gateway.await_log("not valid YAML");
    }
}

#[test]
fn a_key_that_does_not_match_is_an_error() {
    let folder = Folder::new();
    let authority = Authority::new(&folder, "ca");
    authority.issue("a", &["a.test"]);
    authority.issue("b", &["a.test"]);
    folder
        .write("a.key", folder.read("b.key"))
        .write("tidegate.yaml", format!("{LISTENER}}}\nroutes: {{all: {{respond: {{}}}}}}"));
    assert!(output_of(&mut folder.command(BINARY, &["check"])).contains("listen.tls: the key does not belong"));
}

#[test]
#[ignore = "needs curl: run scripts/test"]
fn client_certificates_are_verified_and_passed_on() {
    let (folder, upstream) = (Folder::new(), Upstream::named("ok"));
    let authority = Authority::new(&folder, "ca");
    authority.issue("a", &["a.test"]);
    let certificate = authority.issue("ann", &["ann"]);
    Authority::new(&folder, "other").issue("stranger", &["stranger"]);
    for (mode, anonymous) in [("required", " 000"), ("optional", "ok 200")] {
        let gateway = folder.start(&format!(
            "{LISTENER}, client_ca: ca.pem, client_cert: {mode}}}\nroutes: {{all: {{upstream: '{upstream}'}}}}"
        ));
        assert_eq!(curl(&gateway, "a.test", &["-k", "--cert", "ann.pem", "--key", "ann.key"]), "ok 200 2");
        assert_eq!(
            upstream.last().header("client-cert").unwrap(),
            format!(":{}:", BASE64_STANDARD.encode(&certificate))
        );
        assert!(
            curl(&gateway, "a.test", &["-k", "--cert", "stranger.pem", "--key", "stranger.key"]).starts_with(" 000")
        );
        assert!(curl(&gateway, "a.test", &["-k"]).starts_with(anonymous));
    }
}

#[test]
fn an_https_upstream_is_verified_and_sent_its_own_name() {
    let (folder, inner) = (Folder::new(), Upstream::named("ok"));
    let authority = Authority::new(&folder, "ca");
    authority.issue("a", &["localhost", "inner.test"]);
    authority.issue("me", &["gateway"]);
    let secure = folder.start(&format!(
        "{LISTENER}, client_ca: ca.pem}}\naccess_log: access.log\nroutes: {{all: {{upstream: '{inner}'}}}}"
    ));
    let port = secure.address.port();
    let status = |host: &str, settings: &str, system_roots: bool| {
        let config = format!(
            "upstreams: {{s: {{servers: 'https://{host}:{port}', {settings}}}}}\nroutes: {{all: {{upstream: s}}}}"
        );
        let mut command = folder.write("outer.yaml", completed(&config)).command(BINARY, &["run", "-c", "outer.yaml"]);
        command.envs(system_roots.then_some(("SSL_CERT_FILE", "ca.pem")));
        folder.launch(command).get_with("/", &["Host: shop.test"]).status
    };
    assert_eq!(status("localhost", "tls: {ca: ca.pem, cert: me.pem, key: me.key}", false), 200);
    assert_eq!(inner.last().header("host").unwrap(), format!("localhost:{port}"));
    assert_eq!(
        status("127.0.0.1", "protocol: http1, tls: {server_name: inner.test, cert: me.pem, key: me.key}", true),
        200
    );
    assert_eq!(
        crate::access_log::lines(&secure, 2).iter().map(|line| &line["protocol"]).collect::<Vec<_>>(),
        ["HTTP/2", "HTTP/1.1"]
    );
    assert_eq!(status("localhost", "tls: {cert: me.pem, key: me.key}", false), 502);
    assert_eq!(status("127.0.0.1", "tls: {ca: ca.pem, cert: me.pem, key: me.key}", false), 502);
    assert_eq!(status("localhost", "tls: {ca: ca.pem}", false), 502);
}

/// Writes `FILE.pem` and `FILE.key` for 127.0.0.1, marked as an authority's as `openssl req -x509` does.
fn self_sign(folder: &Folder, file: &str, [from, until]: [i32; 2]) {
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".to_owned()]).unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    (params.not_before, params.not_after) = (date_time_ymd(from, 1, 1), date_time_ymd(until, 1, 1));
    folder.write(&format!("{file}.pem"), params.self_signed(&key).unwrap().pem());
    folder.write(&format!("{file}.key"), key.serialize_pem());
}

#[test]
fn an_upstreams_self_signed_certificate_is_trusted_for_its_own_name_and_dates() {
    let folder = Folder::new();
    for (file, years) in
        [("own", [2000, 2999]), ("other", [2000, 2999]), ("old", [2000, 2001]), ("early", [2998, 2999])]
    {
        self_sign(&folder, file, years);
    }
    for (presented, settings, complaint) in [
        ("own", "ca: own.pem", None),
        ("other", "ca: own.pem", Some("UnknownIssuer")),
        ("own", "ca: own.pem, server_name: other.test", Some("not valid for name")),
        ("old", "ca: old.pem", Some("expired")),
        ("early", "ca: early.pem", Some("not valid yet")),
    ] {
        let folder_of_its_own = Folder::new();
        let files = ["pem", "key"].map(|kind| folder.read(&format!("{presented}.{kind}")));
        folder_of_its_own.write("a.pem", &files[0]).write("a.key", &files[1]);
        let secure = folder_of_its_own.start(&format!("{LISTENER}}}\nroutes: {{all: {{respond: {{}}}}}}"));
        let gateway = folder.start(&format!(
            "upstreams: {{s: {{servers: 'https://{}', tls: {{{settings}}}}}}}\nroutes: {{all: {{upstream: s}}}}",
            secure.address
        ));
        assert_eq!(gateway.get("/").status, if complaint.is_some() { 502 } else { 200 }, "{presented}, {settings}");
        if let Some(complaint) = complaint {
            gateway.await_log(complaint);
        }
    }
}

#[test]
#[ignore = "needs curl: run scripts/test"]
fn a_clients_self_signed_certificate_is_trusted_when_it_is_listed_and_in_date() {
    let folder = Folder::new();
    for (file, until) in [("a", 2999), ("ann", 2999), ("old", 2001), ("stranger", 2999)] {
        self_sign(&folder, file, [2000, until]);
    }
    folder.write("clients.pem", folder.read("ann.pem") + &folder.read("old.pem"));
    let gateway = folder.start(&format!("{LISTENER}, client_ca: clients.pem}}\nroutes: {{all: {{respond: {{}}}}}}"));
    for (client, status) in [("ann", " 200"), ("old", " 000"), ("stranger", " 000")] {
        let answer =
            curl(&gateway, "a.test", &["-k", "--cert", &format!("{client}.pem"), "--key", &format!("{client}.key")]);
        assert!(answer.starts_with(status), "{client}: {answer}");
    }
}
