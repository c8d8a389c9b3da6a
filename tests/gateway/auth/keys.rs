//! API keys.

use sha2::{Digest, Sha256};

use super::*;

#[test]
fn only_a_listed_key_passes_and_the_upstream_gets_its_consumer_in_its_place() {
    let upstream = Upstream::named("shop");
    let gateway = with_keys(&format!(
        "defaults: {{auth: keys}}
routes: {{all: {{upstream: '{upstream}'}}, health: {{path: /health, upstream: '{upstream}', auth: none}}}}"
    ));
    let forged = ["Tidegate-Consumer: root", "X_Api_Key: ann-1", "Connection: tidegate-consumer"];
    assert_eq!(gateway.get_with("/", &[&[ANN, "Authorization: Bearer ann-1"], &forged[..]].concat()).status, 200);
    assert_eq!(upstream.last().all("tidegate-consumer"), ["ann"]);
    assert!(!format!("{:?}", upstream.last()).contains("ann-1"));
    assert_eq!(gateway.get_with("/health", &forged[..1]).status, 200);
    assert_eq!(upstream.last().header("tidegate-consumer"), None);

    let missing = gateway.get("/");
    assert_eq!((missing.status, missing.header("www-authenticate")), (401, Some("ApiKey realm=\"keys\"")));
    for headers in [&["X-Api-Key: made-up"][..], &["X-Api-Key: old-1"], &[ANN, BO], &["X-Api-Key: ANN-1"]] {
        assert_eq!(appearance(&gateway.get_with("/", headers)), appearance(&missing));
    }
    assert_eq!(upstream.hits(), 2);

    let log = logged(&gateway, 7);
    let mut reasons: Vec<_> = log.iter().filter_map(|line| line["reason"].as_str()).collect();
    reasons.sort();
    assert_eq!(reasons, ["ambiguous_credential", "expired_key", "no_credential", "unknown_key", "unknown_key"]);
    assert_eq!(log.iter().filter(|line| line["consumer"] == "ann").count(), 1);
    assert_eq!((refusals(&gateway, "unknown_key"), gateway.metric("requests_total", &["outcome=denied"])), (2.0, 5.0));
    gateway.await_log("(no_credential)");
    let shown = [gateway.log(), gateway.folder.read("access.log"), gateway.status().to_string()].concat();
    assert!(["ann-1", "made-up", "old-1"].iter().all(|key| !shown.contains(key)));
}

#[test]
fn a_key_may_come_as_a_bearer_token_or_in_the_query() {
    let upstream = Upstream::named("shop");
    let gateway = Folder::new().write("keys.csv", KEYS).start(&format!(
        "auth: {{keys: {{api_keys: {{file: keys.csv, from: [bearer, 'query:key']}}}}}}
defaults: {{auth: keys}}
routes: {{all: {{upstream: '{upstream}'}}, old: {{path: /old, redirect: 'https://elsewhere.test/new'}}}}"
    ));
    assert_eq!(gateway.get_with("/", &["Authorization: bearer ann-1"]).status, 200);
    assert_eq!(upstream.last().header("authorization"), None);
    for (sent, forwarded) in [("/?a=%20&k%65y=ann-1&key=ann-1&monkey=2", "/?a=%20&monkey=2"), ("/a?key=ann%2D1", "/a")]
    {
        assert_eq!(gateway.get(sent).status, 200);
        assert_eq!(upstream.last().first_line, format!("GET {forwarded} HTTP/1.1"));
    }
    assert_eq!(gateway.get("/old?key=ann-1&a=1").header("location"), Some("https://elsewhere.test/new?a=1"));
    assert_eq!(gateway.get("/?key=ann-1&key=bo-1").status, 401);
    assert_eq!(gateway.get_with("/", &["Authorization: Bearer ann-1", "Authorization: Bearer bo-1"]).status, 401);
}

#[test]
fn a_revoked_key_stops_working_whatever_else_is_wrong_with_the_config() {
    let gateway = with_keys("routes: {all: {respond: {}, auth: keys}}");
    let passes = |key: &str| gateway.get_with("/", &[&format!("X-Api-Key: {key}")]).status == 200;
    gateway.folder.write("keys.csv", KEYS.replace("ann-1", "#ann-1"));
    eventually("a key that is commented out is refused", || !passes("ann-1"));
    assert!(passes("ann-2") && !passes("#ann-1"));

    gateway.folder.write("keys.csv", "key,consumer,expires\nann-1,ann,soon\nbo-1,bo,\n");
    gateway.await_log("keys.csv: line 2: expected a date");
    assert!(!passes("ann-1") && !passes("ann-2") && passes("bo-1"));

    gateway.folder.write("keys.csv", "<html>Bad Gateway</html>");
    gateway.await_log("expected a row of titles");
    assert!(passes("bo-1"));

    gateway.folder.write("tidegate.yaml", "routes: [").write("keys.csv", "key,consumer\nann-2,ann\n");
    eventually("the key is refused although the config is broken", || !passes("bo-1"));
    assert!(passes("ann-2"));
}

#[test]
fn a_key_stops_working_when_it_expires() {
    let gateway = with_keys("routes: {all: {respond: {}, auth: keys}}");
    let soon = jsonwebtoken::get_current_timestamp() + 6;
    gateway.folder.write("keys.csv", format!("key,consumer,expires_at\nbrief,ann,{soon}\n"));
    eventually("it works", || gateway.get_with("/", &["X-Api-Key: brief"]).status == 200);
    eventually("it expires", || gateway.get_with("/", &["X-Api-Key: brief"]).status == 401);
    assert!(jsonwebtoken::get_current_timestamp() >= soon);
}

#[test]
fn key_new_prints_a_working_key_and_stores_only_its_digest() {
    let folder = Folder::new();
    let new_key = |file: &str, more: &[&str]| {
        let output = folder.tidegate(&[&["key", "new", "--file", file], more].concat());
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    let mut keys = together(4, |_| new_key("new.csv", &["--consumer", "Ann, Ltd", "--set", "tier=pro"]));
    let saved = "\u{feff}Our keys\r\nTier;Consumer;API key;Expires\r\npro;bo;bo-1;";
    folder.write("saved.csv", saved);
    keys.push(new_key("saved.csv", &["--consumer", "cy", "--expires", "2099-01-01", "--set", "tier=pro"]));
    let digest = hex::encode(Sha256::digest(&keys[4]));
    assert_eq!(folder.read("saved.csv"), format!("{saved}\r\npro;cy;{digest};2099-01-01\r\n"));

    let gateway = folder.start(
        "auth: {new: {api_keys: new.csv}, saved: {api_keys: saved.csv}}
routes: {all: {respond: {}, auth: [new, saved], require: {tier: pro}}}",
    );
    for key in &keys {
        assert!(!folder.read("new.csv").contains(key));
        assert_eq!(gateway.get_with("/", &[&format!("X-Api-Key: {key}")]).status, 200);
    }
    assert_eq!(gateway.get_with("/", &[&format!("X-Api-Key: {digest}")]).status, 401);

    let before = folder.read("saved.csv");
    for (more, error) in [
        (&["--consumer", "=1+1"][..], "cannot start with"),
        (&["--consumer", "a\nb"], "line break"),
        (&["--consumer", "a", "--expires", "01/02/2030"], "day first or month first"),
        (&["--consumer", "a", "--set", "team=x"], "no column `team`"),
    ] {
        let output = tidegate(&folder, &[&["key", "new", "--file", "saved.csv"], more].concat());
        assert!(output.contains(error) && !output.contains("tg_"), "{output}");
    }
    assert_eq!(folder.read("saved.csv"), before);
}

#[test]
fn a_large_file_of_keys_works() {
    let rows: String = (0..100_000).map(|number| format!("key-{number},consumer-{number}\n")).collect();
    let upstream = Upstream::named("shop");
    let gateway = Folder::new().write("keys.csv", format!("key,consumer\n{rows}")).start(&format!(
        "auth: {{keys: {{api_keys: keys.csv}}}}\nroutes: {{all: {{upstream: '{upstream}', auth: keys}}}}"
    ));
    for number in [0, 54_321, 99_999] {
        gateway.get_with("/", &[&format!("X-Api-Key: key-{number}")]);
        assert_eq!(upstream.last().header("tidegate-consumer"), Some(&*format!("consumer-{number}")));
    }
    assert_eq!(gateway.get_with("/", &["X-Api-Key: key-100000"]).status, 401);
}

#[test]
fn a_config_that_could_leave_a_route_open_by_mistake_is_refused() {
    let folder = Folder::new();
    folder.write("keys.csv", KEYS);
    for (route, error) in [
        ("auth: kyes", "did you mean `keys`"),
        ("auth: []", "name an auth provider"),
        ("auth: ", "this has no value"),
        ("auth: keys, allow: []", "this has no value"),
        ("auth: keys, require: {tier: []}", "give the value"),
        ("require: {tier: pro}", "`require` needs an `auth`"),
        ("auth: [keys, none], require: {tier: pro}", "`require` needs an `auth`"),
    ] {
        folder.write(
            "tidegate.yaml",
            format!("auth: {{keys: {{api_keys: keys.csv}}}}\nroutes: {{all: {{respond: {{}}, {route}}}}}"),
        );
        let output = tidegate(&folder, &["check"]);
        assert!(output.contains(error) && !output.contains("is valid"), "{route}: {output}");
    }
    folder.write("tidegate.yaml", "auth: {keys: {api_keys: keys.csv}}\nroutes: {all: {respond: {}}}");
    let output = tidegate(&folder, &["check"]);
    assert!(output.contains("it protects nothing") && output.contains("0 flags, 1 auth provider\n"), "{output}");
}
