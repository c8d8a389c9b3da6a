//! `${file:PATH}`.

use crate::support::*;

const SECRET: &str = "s3cret-value";

fn sending_token(upstream: &Upstream) -> String {
    format!(
        "routes: {{all: {{upstream: '{upstream}', request_headers: {{set: {{X-Token: 'Bearer ${{file:token}}'}}}}}}}}"
    )
}

#[test]
fn a_rotated_secret_is_used_even_while_the_config_is_bad_and_a_lost_one_is_kept() {
    let (folder, upstream) = (Folder::new(), Upstream::named("app"));
    let gateway = folder.write("token", "first\n").start(&sending_token(&upstream));
    let sent = || {
        gateway.get("/");
        upstream.last().header("x-token").unwrap().to_owned()
    };
    assert_eq!(sent(), "Bearer first");
    folder.write("token", "\u{feff}${HOME}: #'\r\n");
    eventually("the secret changes", || sent() == "Bearer ${HOME}: #'");

    folder.write("token", "\n");
    gateway.await_log("the file `token` is missing or empty");
    assert_eq!(sent(), "Bearer ${HOME}: #'");

    gateway.rewrite("routes: [");
    gateway.await_log("not valid YAML");
    folder.write("token", "third");
    eventually("the secret changes", || sent() == "Bearer third");
}

#[test]
fn a_default_stands_in_until_the_file_is_there() {
    let gateway = start("routes: {all: {respond: {body: '${file:notice:-none} $${file:notice}'}}}");
    assert_eq!(gateway.get("/").text(), "none ${file:notice}");
    gateway.folder.write("notice", "two\nlines\n");
    eventually("the file is read", || gateway.get("/").text() == "two\nlines ${file:notice}");
}

#[test]
fn a_secret_in_use_shows_nowhere() {
    let (folder, upstream, nobody) = (Folder::new(), Upstream::named("app"), Nobody::new());
    let gateway = folder.write("token", SECRET).start(&format!(
        "
        access_log: access.log
        alerts: [webhook: '{nobody}/${{file:token}}']
        stores: {{main: {{redis: 'redis://:${{file:token}}@{}'}}}}
        upstreams:
          app: {{servers: '{upstream}/${{file:token}}', request_headers: {{set: {{X-Token: '${{file:token}}'}}}}}}
        routes:
          app: {{upstream: app, headers: {{X-Key: '${{file:token}}'}}}}
          hook: {{prefix: /hook, upstream: '{upstream}/bot${{file:token}}'}}
          other: {{prefix: /other, upstream: '{upstream}/other${{file:token}}'}}
          moved: {{path: /moved, upstream: app, rewrite: '/${{file:token}}'}}",
        nobody.address()
    ));
    assert_eq!(gateway.get_with("/", &[&format!("X-Key: {SECRET}")]).text(), "app");
    assert_eq!(upstream.last().header("x-token"), Some(SECRET));
    for (path, base_path) in [("/other", "/other"), ("/hook", "/bot")] {
        gateway.get(path);
        assert_eq!(upstream.last().first_line, format!("GET {base_path}{SECRET}{path} HTTP/1.1"));
    }
    gateway.await_log("cannot send alerts");
    eventually("the access log is written", || folder.read("access.log").contains("/hook"));

    let mut shown = vec![gateway.log(), folder.read("access.log")];
    shown.extend(["metrics", "api/status", "api/events"].map(|path| gateway.admin(&format!("GET /{path}"), "").text()));
    let key = format!("X-Key: {SECRET}");
    for path in ["/", "/hook", "/moved"] {
        shown.push(output_of(&mut folder.command(BINARY, &["explain", "GET", path, "-H", &key])));
    }
    for text in shown {
        assert!(!text.contains(SECRET), "{text}");
    }
}

#[test]
fn errors_name_the_file_and_never_its_content() {
    let folder = Folder::new();
    folder.write("token", SECRET).write("binary", b"a\xff").write("lines", "s3cret\nvalue");
    folder.write("large", vec![b'a'; (1 << 20) + 1]);
    for (route, message) in [
        ("timeout: '${file:token}'", "`${file:token}`: expected a duration"),
        ("rate_limits: '${file:token}'", "no rate limit has this name"),
        ("path: /a, rewrite: '/{${file:token}}'", "{…}"),
        ("request_headers: {set: {A: '${file:lines}'}}", "cannot hold line breaks"),
        ("host: '${file:missing}'", "the file `missing` is missing or empty"),
        ("host: '${file:binary}'", "cannot read `binary`: it is not UTF-8 text"),
        ("host: '${file:large}'", "larger than 1 MiB"),
        ("host: '${file:.}'", "not a regular file"),
    ] {
        folder.write("tidegate.yaml", format!("routes: {{a: {{upstream: 'http://a', {route}}}}}"));
        let output = output_of(&mut folder.command(BINARY, &["check"]));
        assert!(output.contains(message) && !output.contains("s3cret"), "{message}: {output}");
    }
}

#[test]
#[ignore = "needs Consul: run scripts/test"]
fn a_rule_source_cannot_read_a_file() {
    let (folder, consul) = (Folder::new(), Consul::start());
    consul.call("PUT /v1/kv/rules", "routes: {all: {respond: {body: '${file:token}'}}}");
    let source = format!("rules_from: [consul: {{url: 'http://{}', key: rules}}]", consul.address);
    let gateway = folder.write("token", SECRET).start(&source);
    eventually("the rules are read", || gateway.get("/").status == 200);
    assert_eq!(gateway.get("/").text(), "${file:token}");
}
