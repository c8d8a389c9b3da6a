//! Logs as servers write them and as people save them.

use std::io::Write;

use serde_json::Value;

use crate::replay::{csv, limited, with_files};
use crate::support::*;

const CONFIG: &str = "
    trusted_proxies: 192.168.0.1
    rate_limits: {main: {rate: 1/min, key: ip}}
    routes: {api: {prefix: /api, respond: {}, rate_limits: main}}";
/// Time of day, client and path.
const REQUESTS: [[&str; 3]; 4] = [
    ["13:00:00", "10.0.0.1", "/api/a"],
    ["13:00:30", "10.0.0.1", "/x/../API?q=1"],
    ["13:00:40", "10.0.0.2", "/other"],
    ["13:01:00", "10.0.0.1", "/api"],
];

fn log(header: &str, line: &str) -> String {
    let lines = REQUESTS.map(|[time, ip, path]| line.replace("TIME", time).replace("IP", ip).replace("PATH", path));
    header.to_owned() + &lines.concat()
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[track_caller]
fn assert_is_the_sample(report: &Value) {
    assert_eq!([&report["requests"], &report["refused"], &report["unrouted"], &report["skipped_lines"]], [4, 1, 1, 0]);
    assert_eq!(
        [&report["from"], &report["limits"]["main"]["top_keys"][0]["key"]],
        ["2024-01-31T13:00:00Z", "10.0.0.1"]
    );
}

#[test]
fn every_form_of_the_same_traffic_gives_the_same_answer() {
    let plain = log("time,ip,path\n", "2024-01-31 TIME,IP,PATH\n");
    let texts = [
        log("", "IP - - [31/Jan/2024:TIME +0000] \"GET PATH HTTP/1.1\" 200 5\n"),
        log("", "IP - ann lee [31/Jan/2024:TIME +0000] \"GET PATH HTTP/2.0\" 200 - \"-\" \"a \\\"b\\\"\"\r\n\r\n"),
        log("", "shop.test:443 IP - - [31/Jan/2024:TIME +0000] \"GET PATH HTTP/1.1\" 200 5 \"-\" \"curl\"\r"),
        log("", "192.168.0.1 - - [31/Jan/2024:TIME +0000] \"GET PATH HTTP/1.1\" 200 5 \"-\" \"curl\" \"IP\" 0.004\n"),
        log(
            "\u{feff}Traffic\nDate;2024-02-01\n;;\nURL;Client IP;Timestamp;\n",
            "\"PATH\"; IP;31.01.2024 TIME;\r\n;;\r\n",
        ),
        log(
            "",
            r#"{"time_local":"31/Jan/2024:TIME +0000","remote_addr":"IP","request":"GET PATH HTTP/1.1","ua":"\x22"}
"#,
        ),
        log(
            "",
            r#"{"@timestamp":"2024-01-31TTIME+00:00","remote_addr":"192.168.0.1","http_x_forwarded_for":"IP","uri":"PATH"}
"#,
        ),
        log(
            "",
            r#"{"start_time":"2024-01-31TTIME.000Z","downstream_remote_address":"IP:5","path":"PATH","duration":900,"response_code":200}
"#,
        ),
        log(
            "",
            "[2024-01-31TTIME.000Z] \"GET PATH HTTP/2\" 200 - 0 5 9 8 \"IP,192.168.0.1\" \"a \"b\"\" \"id\" \"shop\" \"10.9.9.9:80\"\n",
        ),
        log(
            "",
            "[2024-01-31TTIME.000Z] \"GET PATH HTTP/1.1\" 0 DC downstream_remote_disconnect - \"-\" 0 0 9 - \"-\" \"curl\" \"id\" \"shop\" \"10.9.9.9:80\" inbound|80|| 127.0.0.6:1 10.9.9.9:80 IP:5 - default\n",
        ),
        log(
            "",
            "2024-01-31TTIME.000000Z shop IP:5 10.9.9.9:80 0.00002 1.5 0.00002 200 200 0 5 \"GET http://shop.test:80PATH HTTP/1.1\" \"curl\" - -\n",
        ),
        log(
            "",
            "h2 2024-01-31T13:05:00.000000Z app/shop/1 IP:5 - -1 -1 -1 504 - 9 5 \"GET https://shop.test:443PATH HTTP/2.0\" \"a b\" CIPHER TLSv1.3 arn \"Root=1\" \"shop.test\" \"-\" 0 2024-01-31TTIME.000000Z \"forward\" \"-\"\n",
        ),
        log("date\ttime\tc-ip\tcs-uri-stem\n", "1/31/2024\tTIME\tIP\tPATH\n"),
        log("created_at,remote_addr,request\n", "31 Jan 2024 TIME UTC,IP,GET http://shop.testPATH HTTP/1.1\n"),
        log("time,ip,path\n", "2024-01-31TTIME+01:00,IP,PATH\n").replace("T13", "T14"),
        log("time,ip,path\n", "2024/01/31 TIME PM,IP,PATH\n").replace(" 13", " 1"),
        plain
            .lines()
            .take(1)
            .chain(plain.lines().skip(1).collect::<Vec<_>>().into_iter().rev())
            .collect::<Vec<_>>()
            .join("\n"),
    ];
    let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (first, second) = plain.split_at(40);
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16, [gzipped(first), gzipped(second)].concat()]) {
        eprintln!("{}", String::from_utf8_lossy(&bytes));
        assert_is_the_sample(&with_files(CONFIG, bytes).report("replay log"));
    }
}

#[test]
fn files_of_different_formats_are_merged_by_time() {
    let common = log("", "IP - - [31/Jan/2024:TIME +0000] \"GET PATH HTTP/1.1\" 200 5\n");
    let folder = with_files(CONFIG, common.lines().skip(1).step_by(2).collect::<Vec<_>>().join("\n"));
    folder.write("other.gz", gzipped("ts,ip,path\n1706706000,10.0.0.1,/api\n1706706040.0,10.0.0.2,/\n"));
    assert_is_the_sample(&folder.report("replay log other.gz"));
}

#[test]
fn a_long_log_is_put_in_order_unless_it_is_far_out_of_it() {
    let shuffled = (0..160_000).map(|index| ((index ^ 63) * 10, ""));
    let report = with_files(&limited("rate: 100/s, burst: 1"), csv("ip", shuffled)).report("replay log");
    assert_eq!([&report["admitted"], &report["late_lines"]], [160_000, 0]);
    let reversed = csv("ip", (0..160_000).rev().map(|time| (time, "")));
    assert!(with_files(CONFIG, reversed).complaint("replay log").contains("sort them by time"));
}

#[test]
fn unreadable_lines_are_counted_and_the_first_is_shown() {
    let good = log("", "IP - - [31/Jan/2024:TIME +0000] \"GET PATH HTTP/1.1\" 200 5\n");
    let malformed = "10.0.0.3 - - [31/Jan/2024:13:00:50 +0000] \"\\x16\\x03\" 400 0 \"-\" \"-\"\n";
    let report = with_files(CONFIG, format!("{good}cut /a?token=secret short\n{}\n{malformed}", "x".repeat(300_000)))
        .report("replay log");
    assert_eq!([&report["requests"], &report["unrouted"], &report["skipped_lines"]], [5, 2, 2]);
    assert_eq!(report["notes"][0], "Skipped 2 unreadable lines; the first is log:5: cut /a?token=… short");
}

#[test]
fn a_file_that_cannot_be_read_rightly_is_an_error_that_says_why() {
    let long = gzipped(&csv("ip", (0..50_000).map(|time| (time, "10.0.0.1"))));
    for (bytes, why) in [
        (&b""[..], "log is empty"),
        (b"hello\nworld\n", "no readable line"),
        (b"{\"level\":\"info\",\"ts\":1706706000}\n", "a path such as `request_uri`"),
        (b"time,ip\n", "no readable line"),
        (b"PK\x03\x04\0\0", "not text"),
        (b"2024-01-31 13:00:00,10.0.0.1\n", "no header"),
        (b"time\n01/02/2024 13:00\n", "log:2: the date in `01/02/2024 13:00` can be read in two ways"),
        (b"time\n45322.54\n", "a spreadsheet's count of days"),
        (b"time,path\n1,/\n2,\"/a\n3,/\n4,/\n", "a quote on line 3 is never closed"),
        (&long[..long.len() - 100], "cannot read log"),
    ] {
        let complaint = with_files(CONFIG, bytes).complaint("replay log");
        assert!(complaint.contains(why), "{complaint}");
    }
    let folder = with_files(CONFIG, "time\n01/02/2024 13:00\n");
    assert_eq!(folder.report("replay log --dates month-first")["from"], "2024-01-02T13:00:00Z");
    assert!(folder.complaint("replay missing.log").contains("cannot read missing.log"));
}

/// Sends the same traffic through `proxy`, which logs to the file `log`, and checks what `replay` and `tune` make of it.
fn assert_reads_the_log_of(proxy: &FrontProxy, folder: &Folder) {
    let config = "
        upstreams: {api: {servers: 'http://127.0.0.1:1'}}
        circuit_breakers: {api: {failure_threshold: 1, timeout: 1h, response_time_threshold: 1h}}
        rate_limits:
          by-key: {rate: 2/h, key: header:X-Api-Key, shadow: true}
          by-query: {rate: 3/h, key: [ip, query:user], shadow: true}
        routes: {api: {host: shop.test, prefix: /api, methods: POST, upstream: api, rate_limits: [by-key, by-query]}}";
    let send = |key: &str, more: &str| {
        let headers = ["Host: shop.test", "Path: /elsewhere", "User-Agent: \"é\\", &format!("X-Api-Key: {key}"), more];
        Wire::to(proxy.address).send("POST /api/a?x=1&user=ann", &headers, b"")
    };
    for key in ["a", "a", "a", "a", "b"] {
        assert_eq!(send(key, "X-Status: 200").status, 200);
    }
    send("c", "X-Delay: 300");
    eventually("the lines are written", || folder.read("log").matches("user=ann").count() >= 6);

    folder.write("tidegate.yaml", completed(config));
    let report = folder.report("replay log");
    let refused = |limit: &str| &report["limits"][limit]["shadow_refused"];
    assert_eq!([&report["admitted"], refused("by-key"), refused("by-query")], [6, 2, 3], "{report}");
    assert!(!report["notes"].to_string().contains("has no"), "{report}");
    assert_eq!(report["circuit_breakers"]["api"]["opened"], 0);
    assert!(folder.printed("tune log --refuse-at-most 1%").contains("by-key"));

    folder.write("tidegate.yaml", completed(&config.replace("threshold: 1h", "threshold: 250ms")));
    assert_eq!(folder.report("replay log")["circuit_breakers"]["api"]["opened"], 1);
}

#[test]
#[ignore = "needs nginx: run scripts/test"]
fn the_json_log_that_the_manual_suggests_for_nginx_is_read() {
    let (folder, port, upstream) = (Folder::new(), free_port(), Upstream::named("a"));
    let manual = std::fs::read_to_string(format!("{ROOT}/docs/analysis.md")).unwrap();
    let format = manual.split("```nginx").nth(1).unwrap().split("```").next().unwrap();
    let server = format!("listen 127.0.0.1:{port}; access_log log replay; location / {{ proxy_pass {upstream}; }}");
    assert_reads_the_log_of(&FrontProxy::nginx(&folder, port, &format!("{format} server {{ {server} }}")), &folder);
}

#[test]
#[ignore = "needs caddy: run scripts/test"]
fn caddys_log_is_read() {
    let (folder, upstream) = (Folder::new(), Upstream::named("a"));
    let site = format!("log {{\noutput file log\n}}\nreverse_proxy {upstream}");
    assert_reads_the_log_of(&FrontProxy::caddy(&folder, free_port(), &site), &folder);
}

#[test]
#[ignore = "needs traefik: run scripts/test"]
fn traefiks_json_log_is_read() {
    let (folder, upstream) = (Folder::new(), Upstream::named("a"));
    let routes = format!(
        "http:\n  routers:\n    api: {{rule: PathPrefix(`/api`), service: api}}\n  \
         services:\n    api: {{loadBalancer: {{servers: [{{url: '{upstream}'}}]}}}}\n"
    );
    let options =
        ["--accesslog.filepath=log", "--accesslog.format=json", "--accesslog.fields.headers.defaultmode=keep"];
    assert_reads_the_log_of(&FrontProxy::traefik_with(&folder, free_port(), &routes, &options), &folder);
}

#[test]
fn a_request_that_was_logged_when_it_ended_counts_from_when_it_arrived() {
    let caddy = |logger: &str| {
        let request = r#"{"client_ip":"10.0.0.1","uri":"/api","headers":{"Authorization":["REDACTED"]}}"#;
        format!(r#"{{"ts":1706706002.5,"logger":"{logger}","request":{request},"duration":2.5,"status":502}}"#) + "\n"
    };
    let alb = "http 2024-01-31T13:00:02.500000Z app/a/1 2001:db8::1:443 10.9.9.9:80 0.000 2.500 0.000 200 200 9 5 \
               \"GET http://shop.test:80/api HTTP/1.1\" \"curl\" - - arn \"Root=1\"";
    let nginx = r#"{"msec":"1706706002.500","request_time":"2.500","remote_addr":"10.0.0.1","request_uri":"/api"}"#;
    for log in [&*(caddy("http.log.error") + &caddy("http.log.access")), alb, nginx] {
        let report = with_files(&limited("rate: 1/h, key: header:Authorization"), log).report("replay log");
        assert!(
            report["from"] == "2024-01-31T13:00:00Z" && report["admitted"] == 1 && report["refused"] == 0,
            "{report}"
        );
        assert!(report["notes"].to_string().contains("has no `header:authorization`"), "{report}");
    }
}

#[test]
fn forecast_counts_the_lines_of_a_json_log() {
    let line = |second: u64| format!("{{\"time\":{},\"uri\":\"/\",\"count\":7}}\n", crate::replay::START + second);
    let log: String = (0..1200).step_by(2).map(line).collect();
    let printed = with_files(CONFIG, log).printed("forecast log --step 1m --horizon 1");
    assert!(printed.contains("Requests per") && printed.contains(" 30"), "{printed}");
}

#[test]
fn a_limit_with_counts_takes_each_requests_cost_from_the_log() {
    let table = |titles: &str, cells: &str| csv(titles, (0..10).map(|second| (second * 1000, cells)));
    let weighted = "{llm_tokens: {input: 1, cached: 0.5, output: 4}}";
    // Each request costs 300, so the fourth takes the last of the 1,000.
    for (counts, log) in [
        ("llm_tokens", table("ContextTokens,GeneratedTokens", "200,100")),
        ("llm_tokens", table("tokens", "300")),
        (weighted, table("prompt_tokens,cached_tokens,completion_tokens", "150,100,50")),
        ("{header: X-Cost, reserve: 10}", table("cost", "299.5")),
        ("{bytes: 10}", "10.0.0.1 - - [31/Jan/2024:13:00:00 +0000] \"GET / HTTP/1.1\" 200 2995\n".repeat(10)),
        ("bytes", "{\"ts\":1706706000,\"uri\":\"/\",\"size\":250,\"bytes_read\":50}\n".repeat(10)),
    ] {
        let folder = with_files(&limited(&format!("rate: 1000/day, algorithm: fixed_window, counts: {counts}")), log);
        let report = folder.report("replay log");
        assert!(report["admitted"] == 4 && report["notes"].as_array().unwrap().is_empty(), "{counts}: {report}");
        // The ninth must find something left after eight: one unit, or the whole `reserve`.
        let tightest = if counts.contains("reserve") { "rate: 2410/d" } else { "rate: 2401/d" };
        let tuned = folder.printed("tune log --refuse-at-most 10%");
        assert!(tuned.contains(tightest), "{counts}: {tuned}");
    }
    let notes = &with_files(&limited("rate: 9/h, counts: llm_tokens"), table("ip", "")).report("replay log")["notes"];
    assert!(notes.to_string().contains("does not say what its requests cost"), "{notes}");
}

#[test]
fn the_costs_in_the_gateways_own_log_replay_to_the_same_decisions() {
    let upstream = Upstream::answering(|_| response(200, &["X-Cost: 300"], ""));
    let gateway = start(&format!(
        "access_log: access.log\nrate_limits: {{main: {{rate: 1000/day, counts: {{header: X-Cost, reserve: 10}}}}}}\n\
         routes: {{all: {{upstream: '{upstream}', rate_limits: main}}}}"
    ));
    for sent in 1..=6 {
        gateway.get("/");
        crate::access_log::lines(&gateway, sent);
    }
    let report = gateway.folder.report("replay access.log");
    assert!(upstream.hits() == 4 && report["admitted"] == 4 && report["refused"] == 2, "{report}");
    assert!(gateway.folder.printed("explain GET /").contains("counts the answer's x-cost header; reserves 10,"));
}
