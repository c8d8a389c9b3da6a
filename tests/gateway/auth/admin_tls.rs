//! TLS on the admin port.

use super::*;

#[test]
#[ignore = "needs curl: run scripts/test"]
fn the_admin_port_takes_its_token_only_over_tls_and_follows_a_new_certificate() {
    let folder = Folder::new();
    Authority::new(&folder, "ca").issue("admin", &["127.0.0.1"]);
    let gateway = folder.start(
        "admin: {listen: 127.0.0.1:0, token: the-token, tls: {cert: admin.pem, key: admin.key}}
routes: {all: {respond: {}}}",
    );
    gateway.await_log("admin port on https://");
    let token = "Authorization: Bearer the-token";
    let status = |ca: &str, header: &str| {
        let url = format!("https://{}/api/status", gateway.admin);
        output_of(
            &mut folder
                .command(program("curl"), &["-so/dev/null", "-w%{http_code}", "--cacert", ca, "-H", header, &url]),
        )
    };
    assert_eq!([status("ca.pem", token), status("ca.pem", "A: b")], ["200", "401"]);
    for line in ["GET /api/status", "GET /metrics", "GET /"] {
        let plain = Wire::to(gateway.admin).send(line, &[token], b"");
        assert!(plain.status == 400 && plain.text().contains("https://"), "{line}");
    }
    assert_eq!(tidegate(&folder, &["ready", "--admin", &gateway.admin.to_string()]), "ready\n");

    Authority::new(&folder, "next").issue("admin", &["127.0.0.1"]);
    eventually("the new certificate is served", || status("next.pem", token) == "200");
}
