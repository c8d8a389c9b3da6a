//! `tidegate import` on files that are partial, odd or broken, and on Sentinel's rules.

use serde_json::json;

use crate::support::*;

/// What it printed on stdout, if it succeeded, and on stderr.
fn import(folder: &Folder, arguments: &[&str]) -> (Option<String>, String) {
    let output = folder.tidegate(&[&["import"], arguments].concat());
    assert!(matches!(output.status.code(), Some(0 | 1)));
    (
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap()),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn nginx(text: impl AsRef<[u8]>) -> (Option<String>, String) {
    import(Folder::new().write("nginx.conf", text), &["nginx", "nginx.conf"])
}

fn serve(yaml: Option<String>) -> Gateway {
    start(&yaml.unwrap().replace("0.0.0.0:80", "127.0.0.1:0"))
}

#[test]
fn a_broken_file_is_refused_with_its_line() {
    for (text, error) in [
        ("server {\n  listen 80\n}", "nginx.conf:2: this directive does not end in ;"),
        ("\nserver {\n", "nginx.conf:2: this block is not closed"),
        ("server {}\n}", "nginx.conf:2: unexpected }"),
        ("server {\nreturn 200 'a;\n}", "nginx.conf:2: this quote is not closed"),
        ("\ninclude *.conf;", "nginx.conf:2: nginx.conf includes itself"),
        ("events {}", "it has no `server`"),
        (&"a {".repeat(100_000), "nested more than 32 deep"),
        (&"a;".repeat(3 << 20), "larger than 4 MiB"),
        (&format!("server {{ {} }}", "location /a {}".repeat(5_001)), "more than 5000 routes"),
    ] {
        let (yaml, said) = nginx(text);
        assert!(yaml.is_none() && said.contains(error), "{error}: {said}");
    }
}

#[test]
fn what_cannot_be_read_may_have_held_a_rule_and_closes_its_block() {
    let (yaml, notes) = nginx(
        "include mime.types; slice 1m;
        server { listen 80;
          location /a { include office-only.conf; return 200; }
          location /b { include none/*.conf; return 200; }
          location /c { access_by_lua_block { if x then t = {'}'} end -- don't
            } proxy_pass http://127.0.0.1:1; }
          location /d { root /srv; }
        }",
    );
    let gateway = serve(yaml);
    assert_eq!(["/a", "/b", "/c", "/d", "/e"].map(|path| gateway.get(path).status), [403, 200, 403, 501, 404]);
    for note in ["1: `slice`: not carried over", "3: `include`: cannot read office-only.conf", "4: `include`: no file"]
    {
        assert!(notes.contains(&format!("nginx.conf:{note}")), "{note}\n{notes}");
    }
}

#[test]
fn a_guarded_server_whose_name_is_a_pattern_is_not_reached_through_the_default_one() {
    let (yaml, _) = nginx("server { server_name localhost; return 200; } server { server_name ~^admin; deny all; }");
    let gateway = serve(yaml);
    assert_eq!((gateway.get("/").status, gateway.get_with("/", &["Host: admin.example.com"]).status), (200, 403));
}

#[test]
fn certificates_are_carried_over_and_a_port_can_be_chosen() {
    let folder = Folder::new();
    Authority::new(&folder, "ca").issue("shop", &["example.com"]);
    let site = "server { listen 80; return 204; }
        server { listen 443 ssl; ssl_certificate @CERT@; ssl_certificate_key shop.key; location / { proxy_pass http://app; } }";
    let imported = |cert, more: &[&str]| {
        import(folder.write("nginx.conf", site.replace("@CERT@", cert)), &[&["nginx", "nginx.conf"], more].concat())
    };
    assert!(imported("shop.pem", &[]).0.unwrap().contains("/shop.key"));
    let (yaml, notes) = imported("gone.pem", &[]);
    assert!(!yaml.unwrap().contains("0.0.0.0:443") && notes.contains("nginx.conf:2: `listen`: "), "{notes}");
    assert_eq!(serve(imported("shop.pem", &["--port", "80"]).0).get("/").status, 204);
}

#[test]
fn mutated_configs_import_or_are_refused_with_their_file() {
    let read = |name| std::fs::read_to_string(format!("{ROOT}/tests/gateway/configs/nginx/{name}.conf")).unwrap();
    let samples = ["api", "site", "hosts", "variables"].map(|name| {
        let text = read(name).replace("@LISTEN@", "80").replace("@INNER@", "81");
        text.replace("@APP@", "app:1").replace("@OTHER@", "other:2")
    });
    let odd =
        ["{", "}", ";", "\"", "'", "\\", "#", "$", "${x}", "é", "\0", "''", "~", "/", "*", "0", "99999999999", "("];
    let (folder, mut random, mut imported) = (Folder::new(), fastrand::Rng::with_seed(7), 0);
    for round in 0..320 {
        let mut words: Vec<&str> = samples[round % samples.len()].split_inclusive([' ', ';', '=', '/', '\n']).collect();
        for _ in 0..random.usize(1..4) {
            let (at, other) = (random.usize(..words.len()), words[random.usize(..words.len())]);
            match random.u8(..4) {
                0 => _ = words.remove(at),
                1 => words[at] = other,
                _ => words.insert(at, odd[random.usize(..odd.len())]),
            }
        }
        let text = words.concat();
        match tidegate::tools::import::nginx::import(&folder.write("nginx.conf", &text).path("nginx.conf"), None) {
            Ok(_) => imported += 1,
            Err(why) => {
                let why = format!("{why:#}");
                assert!(why.contains("nginx.conf") && !why.contains("would not be valid"), "{why}\n{text}");
            }
        }
    }
    assert!(imported > 70, "{imported}");
}

#[test]
fn harmless_directives_are_quiet_and_a_repeated_warning_is_given_once() {
    let (_, notes) = nginx(
        "user www; pid /run/nginx.pid; worker_processes auto; events { worker_connections 512; }
        http { sendfile on; types { text/csv csv; } log_format short $status; keepalive_timeout 65; access_log off;
          proxy_http_version 1.1; proxy_buffering off; proxy_buffers 8 16k; proxy_intercept_errors off;
          server { root /srv; location /a { proxy_pass http://app; proxy_bind 10.0.0.1; }
            location /b { proxy_pass http://app; proxy_bind 10.0.0.2; } location / { return 204; } } }",
    );
    let expected = ["X-Accel-Redirect", "X-Forwarded-For", "nginx.conf:4: `proxy_bind`: the system chooses"];
    assert_eq!(notes.lines().count(), expected.len(), "{notes}");
    assert!(expected.iter().all(|text| notes.contains(text)) && notes.contains("(also at line 5)"), "{notes}");
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn every_directive_of_the_proxy_module_is_known() {
    // A directive's name is a string in nginx's program, and nginx calls any other name unknown.
    let binary = std::fs::read(program("nginx")).unwrap();
    let strings = binary.split(|byte| *byte == 0).filter_map(|bytes| str::from_utf8(bytes).ok());
    let is_name = |text: &&str| text.starts_with("proxy_") && text.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    let (folder, mut known) = (Folder::new(), 0);
    for name in strings.filter(is_name) {
        folder.write(
            "nginx.conf",
            format!("events {{}} http {{ server {{ location / {{ {name} 1; proxy_pass http://127.0.0.1:1; }} }} }}"),
        );
        let mut test = folder.command(program("nginx"), &["-t", "-e", "stderr", "-c", "nginx.conf", "-p"]);
        if !String::from_utf8_lossy(&test.arg(folder.path("")).output().unwrap().stderr).contains("unknown directive") {
            let (_, notes) = import(&folder, &["nginx", "nginx.conf"]);
            assert!(!notes.contains("not carried over"), "{notes}");
            known += 1;
        }
    }
    assert!(known > 55, "{known}");
}

#[test]
fn variables_that_multiply_are_cut_short() {
    let doubling = "set $a $a$a$request_uri; ".repeat(200);
    let splitting: String = (0..40).map(|number| format!("if ($arg_a{number}) {{ set $b 1$b; }} ")).collect();
    let (yaml, notes) = nginx(format!(
        "map $c $c {{ default $c; }} server {{ location /a {{ {doubling} proxy_pass http://app$a; }}
         location /b {{ {splitting} return 200 $b; }} location /c {{ proxy_pass http://$c; }}
         location /d {{ rewrite ^ /d last; }} }}"
    ));
    let gateway = serve(yaml);
    assert_eq!(["/a", "/b", "/c", "/d"].map(|path| gateway.get(path).status), [501; 4]);
    assert!(notes.contains("more than 256 routes") && notes.contains("in a circle"), "{notes}");
}

#[test]
fn a_bom_and_crlf_change_nothing() {
    let text = "server {\n listen 80;\n gzip on;\n return 200 'a\nb';\n}\n";
    assert!(nginx(text).0.is_some());
    assert_eq!(nginx(text), nginx(format!("\u{feff}{}", text.replace('\n', "\r\n"))));
}

#[test]
fn sentinels_rules_become_a_config_that_runs() {
    let (folder, app) = (Folder::new(), Upstream::named("app"));
    let rules = json!([
        {"resource": "GET:/orders/{id}", "count": "2", "interval": 1.0, "intervalUnit": 2},
        {"resource": "/search", "count": 1, "intervalSec": 3600, "paramItem": {"parseStrategy": 2, "fieldName": "K"}},
        {"resource": "/pay", "grade": 1, "count": 0.5, "timeWindow": 60, "minRequestAmount": 2, "statIntervalMs": 60000},
        {"resource": "com.shop.Stock:reserve(int)", "count": 50},
        {"resource": "/search", "count": 1, "paramIdx": 0},
        {"highestCpuUsage": 0.8},
    ]);
    folder.write("rules.json", rules.to_string());
    let (yaml, notes) = import(&folder, &["sentinel", "rules.json", "--upstream", &app.to_string()]);
    let gateway = serve(yaml);
    assert_eq!([gateway.passes("/orders/7", &[]), gateway.passes("/other", &[])], [2, 30]);
    assert_eq!([gateway.passes("/search", &["K: a"]), gateway.passes("/search", &[])], [1, 30]);
    let pay = |status| gateway.get_with("/pay", &[&format!("X-Status: {status}")]).status;
    assert_eq!([200, 500, 500, 200].map(pay), [200, 500, 500, 503], "half is not above half");
    for note in
        ["rule 5 is left out: hot parameter", "rule 6 is left out: system", "`com.shop.Stock-reserve-int` names no"]
    {
        assert!(notes.contains(note), "{note}\n{notes}");
    }
    assert!(import(folder.write("rules.json", "{}"), &["sentinel", "rules.json"]).1.contains("expected a JSON array"));
}

#[test]
fn a_sentinel_rule_with_a_regex_limits_every_path_that_it_matches() {
    let (folder, app) = (Folder::new(), Upstream::named("app"));
    let rules = json!([
        {"resource": "/orders/.*", "regex": true, "count": 5, "intervalSec": 3600},
        {"resource": "/orders/export", "count": 2, "intervalSec": 3600},
    ]);
    folder.write("rules.json", rules.to_string());
    let gateway = serve(import(&folder, &["sentinel", "rules.json", "--upstream", &app.to_string()]).0);
    assert_eq!(
        ["/orders/export", "/orders/7/lines", "/old/orders/7"].map(|path| gateway.passes(path, &[])),
        [2, 3, 30]
    );
}
