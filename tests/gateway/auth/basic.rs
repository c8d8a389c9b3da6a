//! Basic auth.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

fn basic(user: &str, password: &str) -> String {
    format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

fn line(user: &str, password: &str, cost: u32) -> String {
    format!("{user}:{}\n", bcrypt::hash(password, cost).unwrap())
}

fn with_passwords(passwords: &str, upstream: &Upstream) -> Gateway {
    Folder::new().write("htpasswd", passwords).start(&format!(
        "auth: {{ops: {{basic: {{file: htpasswd, realm: 'The \"ops\" room'}}}}}}
trusted_proxies: 127.0.0.1
routes: {{all: {{upstream: '{upstream}', auth: ops}}, open: {{path: /open, upstream: '{upstream}'}}}}"
    ))
}

#[test]
#[ignore = "needs htpasswd: run scripts/test"]
fn curl_signs_in_with_every_hash_that_htpasswd_makes() {
    let (folder, upstream) = (Folder::new(), Upstream::named("shop"));
    let mut users = vec![("B", "short"), ("s", "short"), ("2", "short"), ("5", "short")];
    users
        .extend(["x", "pä:ss word", "sixteen-letters!", &"long".repeat(12).leak()[..]].map(|password| ("m", password)));
    let mut file = "\u{feff}# Operators\r\n".to_owned();
    for (number, (scheme, password)) in users.iter().enumerate() {
        let made = output_of(
            &mut folder.command(program("htpasswd"), &[&format!("-nb{scheme}"), &format!("user{number}"), password]),
        );
        file += &format!("{}:a comment\r\n\r\n", made.trim());
    }
    let gateway = with_passwords(&file, &upstream);
    for (number, (scheme, password)) in users.iter().enumerate() {
        // With --anyauth, curl first reads the challenge.
        let arguments = ["-s", "--anyauth", "-u", &format!("user{number}:{password}"), &gateway.url("/")];
        assert_eq!(output_of(&mut folder.command(program("curl"), &arguments)), "shop", "{scheme} {password}");
        assert_eq!(gateway.get_with("/", &[&basic(&format!("user{number}"), "wrong")]).status, 401);
    }
}

#[test]
fn a_refusal_does_not_show_whether_a_user_exists_and_a_changed_password_stops_working() {
    let upstream = Upstream::named("shop");
    let gateway = with_passwords(&line("ann", "first", 4), &upstream);
    assert_eq!(gateway.passes("/", &[&basic("ann", "first")]), 30);
    assert_eq!(["tidegate-consumer", "authorization"].map(|name| upstream.last().all(name).concat()), ["ann", ""]);

    let missing = gateway.get("/");
    assert_eq!(missing.header("www-authenticate"), Some(r#"Basic realm="The \"ops\" room", charset="UTF-8""#));
    // An unknown user's password is checked against Ann's hash.
    let long = "a".repeat(2000);
    for (user, password) in
        [("ann", "wrong"), ("ann", ""), ("bo", "first"), ("bo", "first"), ("", "first"), ("ann", &long)]
    {
        assert_eq!(appearance(&gateway.get_with("/", &[&basic(user, password)])), appearance(&missing));
    }
    assert_eq!(["wrong_password", "unknown_user"].map(|reason| refusals(&gateway, reason)), [2.0, 3.0]);

    gateway.folder.write("htpasswd", line("ann", "second", 4) + "bo:saltlessDESab\n");
    gateway.await_log("htpasswd: line 2: the hash is not bcrypt");
    assert_eq!(
        ["first", "second"].map(|password| gateway.get_with("/", &[&basic("ann", password)]).status),
        [401, 200]
    );
}

#[test]
fn a_flood_of_wrong_passwords_holds_up_neither_other_routes_nor_other_addresses() {
    let upstream = Upstream::named("shop");
    let gateway = with_passwords(&(line("ann", "right", 6) + &line("bo", "right", 4)), &upstream);
    assert_eq!(gateway.get_with("/", &[&basic("bo", "right")]).status, 200);
    let flood: Vec<Wire> = (0..400)
        .map(|number| {
            let mut wire = gateway.connect();
            wire.begin("GET /", &[&basic("ann", &format!("guess {number}"))], b"");
            wire
        })
        .collect();
    eventually("the flood is being hashed", || refusals(&gateway, "wrong_password") > 0.0);

    assert_eq!((gateway.passes("/open", &[]), gateway.passes("/", &[&basic("bo", "right")])), (30, 30));
    assert_eq!(gateway.get_with("/", &[&basic("ann", "right"), "X-Forwarded-For: 192.0.2.1"]).status, 200);
    assert!(refusals(&gateway, "wrong_password") < 200.0, "the others were served only after the flood");

    drop(flood);
    eventually("clients that leave are counted", || gateway.metric("requests_total", &["route=all"]) == 432.0);
}
