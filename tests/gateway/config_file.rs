//! `tidegate check`: files as people save them, and mistakes as people make them.

use std::process::Stdio;

use serde_json::json;
use tidegate::config::provider::{Template, TemplateKeys};
use tidegate::config::{Config, Layer, Provenance, Source};

use crate::project::{files_under, read};
use crate::support::*;

/// The errors, or `None` for a valid file.
pub fn errors(config: impl AsRef<[u8]>) -> Option<String> {
    let output = Folder::new()
        .write("g.yaml", config)
        .command(BINARY, &["check", "-c", "g.yaml"])
        .env("SECRET", "hunter2: {x}")
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{stderr}");
    (!output.status.success()).then_some(stderr)
}

#[test]
fn every_way_of_saving_a_file_gives_the_same_gateway() {
    let text = completed(
        "
        x-common: &common {rate: 3 / Hour, algorithm: Sliding-Window}
        rate_limits:
          a: {<<: *common, rate: '${UNSET:-2}/h'}
        upstreams:
        routes:
          all: {respond: {body: 'größe $${HOME}'}, rate_limits: a, methods: get} # é",
    );
    let utf16 = |bom: [u8; 2], order: fn(u16) -> [u8; 2]| {
        bom.into_iter().chain(text.encode_utf16().flat_map(order)).collect::<Vec<u8>>()
    };
    let windows = format!("\u{feff}---\r\n{}", text.replace('\n', "\r\n")).into_bytes();
    for bytes in [
        text.clone().into_bytes(),
        windows,
        utf16([0xff, 0xfe], u16::to_le_bytes),
        utf16([0xfe, 0xff], u16::to_be_bytes),
    ] {
        let folder = Folder::new();
        let gateway = folder.launch(folder.write("tidegate.yaml", bytes).command(BINARY, &["run"]));
        assert_eq!((gateway.get("/").text(), gateway.passes("/", &[])), ("größe ${HOME}".to_owned(), 1));
    }
}

#[test]
fn every_mistake_is_reported_with_its_line_its_key_and_a_way_out() {
    let reported = errors(
        "upstreams:
  users: {servers: ['http://a:1?v1'], timeout: 5}
rate_limits:
  per-user: {rate: 10/sek, algoritm: x, key: [heder:A]}
  daily: {rate: 9/day, burst: 3}
  one: {rate: 1/s, algorithm: tokn_bucket}
circuit_breakers:
  users: {error_rate_threshold: 50}
routes:
  a: {prefix: /a, upstream: user, rate_limits: [per-usr]}
  b: {path: /b/:id, upstream: users, respond: {}}
  c: {prefix: /c, respond: {}, rate_limits: one, cost: 2}
  d: {prefix: /C/, respond: {}}
  a: {}
",
    );
    let expected = [
        "2: upstreams.users.servers[0]: a server's URL has no query",
        "2: upstreams.users.timeout: `5`: expected a duration with a unit",
        "4: rate_limits.per-user.algoritm: unknown key; did you mean `algorithm`?",
        "4: rate_limits.per-user.key[0]: `heder:A`: unknown kind of key; did you mean `header`?",
        "4: rate_limits.per-user.rate: `10/sek`: write a rate like",
        "5: rate_limits.daily.burst: a fixed_window has no burst",
        "6: rate_limits.one.algorithm: `tokn_bucket`: unknown choice; did you mean `token_bucket`?",
        "8: circuit_breakers.users.error_rate_threshold: `50`: expected a share",
        "10: routes.a.rate_limits[0]: `per-usr`: no rate limit has this name; did you mean `per-user`?",
        "10: routes.a.upstream: `user`: no upstream has this name; did you mean `users`?",
        "11: routes.b.path: `/b/:id`: write a parameter as {id}",
        "11: routes.b.respond: `respond` cannot be combined with `upstream`",
        "12: routes.c: a `cost` of 2 could never pass `one`",
        "13: routes.d: matches the same requests as `routes.c`",
        "14: a: duplicate key; it is first written on line 10",
    ];
    let reported = reported.unwrap();
    assert_eq!(reported.lines().count(), expected.len(), "{reported}");
    for (line, start) in reported.lines().zip(expected) {
        assert!(line.starts_with(&format!("error: g.yaml:{start}")), "{line}");
    }
}

#[test]
fn a_file_that_cannot_work_says_why() {
    const ROUTE: &str = "routes: {a: {upstream: 'http://a'}}\n";
    for (config, why) in [
        (String::new(), "nothing would be served"),
        ("routes:".to_owned(), "nothing would be served"),
        ("routes:\n\ta: 1".to_owned(), "g.yaml:2: not valid YAML"),
        ("routes: [a]".to_owned(), "found a list"),
        (format!("{ROUTE}---\n{ROUTE}"), "a second YAML document"),
        (format!("{ROUTE}admin: {{token: '${{UNSET}}'}}"), "the environment variable UNSET is not set"),
        (format!("{ROUTE}admin: {{token: ''}}"), "must not be empty"),
        (format!("{ROUTE}rate_limits: {{a: {{rate: 1/s, key: jwt:sub}}}}"), "needs a top-level `jwt`"),
        (format!("{ROUTE}upstreams: {{users: 'http://a'}}\ncircuit_breakers: {{user: {{}}}}"), "did you mean `users`?"),
    ] {
        assert!(errors(&config).is_some_and(|errors| errors.contains(why)), "{config}: {:?}", errors(&config));
    }
}

#[test]
fn the_environment_is_never_structure_and_never_shown() {
    assert_eq!(errors("routes:\n  a:\n    respond:\n      body: ${SECRET}"), None);
    let reported =
        errors("workers: ${SECRET}\nadmin: hunter2\nroutes: {a: {upstream: 'http://me:hunter2@a'}}").unwrap();
    assert!(reported.lines().count() == 3 && !reported.contains("hunter2"), "{reported}");
}

#[test]
fn files_past_the_limits_are_refused() {
    let bomb: String =
        (1..40).map(|level| format!("x-{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9))).collect();
    let chain: String = (1..200).map(|level| format!("x-{level}: &a{level} [*a{}]\n", level - 1)).collect();
    for (config, why) in [
        (format!("x-0: &a0 boom\n{bomb}"), "with its aliases expanded"),
        (format!("x-0: &a0 deep\n{chain}"), "nested more than 64"),
        (format!("routes: {}", "[".repeat(100_000)), "g.yaml:1"),
        (format!("routes:\n {}x", "- ".repeat(100_000)), "nested more than 64"),
        ("#".repeat(17 << 20), "larger than 16 MiB"),
    ] {
        assert!(errors(&config).is_some_and(|errors| errors.contains(why)), "{why}");
    }
}

#[test]
fn a_slip_gets_a_suggestion_and_another_word_gets_the_choices() {
    for (written, hint) in [
        ("paht", "did you mean `path`?"),
        ("Prefix", "did you mean `prefix`?"),
        ("ratelimit", "did you mean `rate_limits`?"),
        ("max_size", "did you mean `max_body_size`?"),
        ("auht", "did you mean `auth`?"),
        ("ghostly", "expected one of"),
        ("cache_path", "expected one of"),
    ] {
        let reported = errors(format!("routes: {{a: {{respond: {{}}, {written}: x}}}}")).unwrap();
        assert!(reported.contains(&format!("{written}: unknown key; {hint}")), "{reported}");
    }
    assert_eq!(tidegate::config::hint("auth", &["path"]), "expected one of path");
}

#[test]
fn a_named_pipe_or_a_device_is_refused_wherever_a_file_is_named() {
    const ROUTE: &str = "routes: {a: {respond: {}}}\n";
    let folder = Folder::new();
    assert!(folder.command("mkfifo", &["pipe"]).status().unwrap().success());
    let refusal = |arguments: &[&str]| {
        let mut process = Process::spawn(folder.command(BINARY, arguments).stderr(Stdio::piped()));
        assert_eq!(process.wait().code(), Some(1));
        std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap()
    };
    for config in [
        "routes: {a: {respond: {file: pipe}}}".to_owned(),
        "routes: {a: {respond: {file: /dev/zero}}}".to_owned(),
        format!("{ROUTE}listen: {{address: 1, tls: {{cert: pipe, key: pipe}}}}"),
        format!("{ROUTE}upstreams: {{a: {{servers: 'https://a', tls: {{ca: pipe}}}}}}"),
        format!("{ROUTE}stores: {{a: {{redis: 'rediss://a', tls: {{ca: pipe}}}}}}"),
        format!("{ROUTE}jwt: {{public_key: pipe}}"),
        format!("{ROUTE}rate_limits: {{a: {{rate: 1/s, tiers: {{by: header:K, file: pipe, rates: {{b: 2/s}}}}}}}}"),
    ] {
        folder.write("tidegate.yaml", &config);
        let reported = refusal(&["check"]);
        assert!(reported.contains("it is not a regular file"), "{config}: {reported}");
    }
    assert!(refusal(&["check", "-c", "pipe"]).contains("nothing would be served"));
    folder.write("tidegate.yaml", completed(&format!("{ROUTE}access_log: pipe")));
    assert!(refusal(&["run"]).contains("nothing reads from this pipe"));

    let piped = format!("(sleep 0.2; echo '{ROUTE}') | \"$0\" check -c /dev/stdin");
    assert!(output_of(&mut folder.command("sh", &["-c", &piped, BINARY])).contains("is valid"));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn a_tier_file_past_its_limit_is_refused_unread() {
    let folder = Folder::new();
    let gateway = folder.write("keys.csv", "a,pro").start(
        "rate_limits: {a: {rate: 1/s, tiers: {by: header:K, file: keys.csv, rates: {pro: 2/s}}}}\nroutes: {a: {respond: {}}}",
    );
    std::fs::File::options().write(true).open(folder.path("keys.csv")).unwrap().set_len((1 << 30) + 1).unwrap();
    gateway.await_log("larger than 1024 MiB");
    assert!(gateway.process.kilobytes("VmHWM") < 200_000);
}

#[test]
fn a_missing_or_unusable_key_hides_no_other_mistake() {
    let reported = errors(
        "rate_limits: {a: {rate: 1/s, auto_tune: {min: x, shadow: maybe}}}
routes: {a: {path: b, upstream: c, cost: d, fallback: {stale: {}}}}",
    );
    let reported = reported.unwrap();
    let keys =
        ["`max` is", "`latency_target` is", ".min:", ".shadow:", ".path:", ".upstream:", ".cost:", "`max_age` is"];
    assert!(keys.iter().all(|key| reported.contains(key)) && reported.lines().count() == keys.len(), "{reported}");
}

/// The fixtures are the configs in the docs and examples of that release. They must never be edited.
#[test]
fn every_config_of_the_first_release_still_loads() {
    let folder = Folder::new();
    let authority = Authority::new(&folder, "ca");
    for name in ["shop", "api", "gateway"] {
        authority.issue(name, &["example.com"]);
    }
    folder.write("api-keys.csv", "key,tier\n").write("closed.html", "");
    let fixtures = files_under("tests/fixtures/configs-0.1.0", "yaml");
    assert!(fixtures.len() > 30);
    for path in fixtures {
        let mut config = read(&path);
        // Some of the docs' examples show only one section.
        if !config.lines().any(|line| line.starts_with("routes:")) {
            config += "routes: {all: {respond: {}}}\n";
        }
        let mut check = folder.write("tidegate.yaml", config).command(BINARY, &["check"]);
        let output = check.env("ADMIN_TOKEN", "x").output().unwrap();
        assert!(output.status.success(), "{}: {}", path.display(), String::from_utf8_lossy(&output.stderr));
    }
}

fn loaded(layers: &[Layer]) -> Config {
    let text = "rate_limits: {all: {rate: 5/s}}\ndefaults: {rate_limits: all}\nroutes: {own: {upstream: 'http://a'}}";
    let source = Source::generated("g.yaml", "".into(), text.to_owned());
    source.load_under(layers, &mut Default::default()).unwrap().0
}

#[test]
fn a_providers_settings_read_no_file_and_no_variable() {
    let read_step = |step| {
        let mut keys = TemplateKeys::default();
        keys.route.insert("fallback".to_owned(), step);
        Template::read(keys, Provenance::Provider { name: "shop/web".to_owned() }, &[], &loaded(&[]))
    };
    assert!(read_step(json!({"respond": {"body": "${UNSET}"}})).is_ok());
    let problems = read_step(json!({"respond": {"file": "Cargo.toml"}})).err().unwrap();
    assert_eq!(problems[0].message, "rules from a source cannot name files");
}
