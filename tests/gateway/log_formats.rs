//! Logs as servers write them and as people save them.

use std::io::Write;

use serde_json::Value;

use crate::replay::{csv, limited, with_files};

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
        log("", r#"{"time_local":"31/Jan/2024:TIME +0000","remote_addr":"IP","request":"GET PATH HTTP/1.1","ua":"\x22"}
"#),
        log("", r#"{"@timestamp":"2024-01-31TTIME+00:00","remote_addr":"192.168.0.1","http_x_forwarded_for":"IP","uri":"PATH"}
"#),
        log("", r#"{"start_time":"2024-01-31TTIME.000Z","downstream_remote_address":"IP:5","path":"PATH","duration":900,"response_code":200}
"#),
        log("", "[2024-01-31TTIME.000Z] \"GET PATH HTTP/2\" 200 - 0 5 9 8 \"IP,192.168.0.1\" \"a \"b\"\" \"id\" \"shop\" \"10.9.9.9:80\"\n"),
        log("", "[2024-01-31TTIME.000Z] \"GET PATH HTTP/1.1\" 0 DC downstream_remote_disconnect - \"-\" 0 0 9 - \"-\" \"curl\" \"id\" \"shop\" \"10.9.9.9:80\" inbound|80|| 127.0.0.6:1 10.9.9.9:80 IP:5 - default\n"),
        log("", "2024-01-31TTIME.000000Z shop IP:5 10.9.9.9:80 0.00002 1.5 0.00002 200 200 0 5 \"GET http://shop.test:80PATH HTTP/1.1\" \"curl\" - -\n"),
        log("", "h2 2024-01-31T13:05:00.000000Z app/shop/1 IP:5 - -1 -1 -1 504 - 9 5 \"GET https://shop.test:443PATH HTTP/2.0\" \"a b\" CIPHER TLSv1.3 arn \"Root=1\" \"shop.test\" \"-\" 0 2024-01-31TTIME.000000Z \"forward\" \"-\"\n"),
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
