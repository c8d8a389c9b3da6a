//! The access logs that `replay` reads.

use super::mutations;
use crate::support::*;

const CONFIG: &str = "
rate_limits: {a: {rate: 1/s, key: [ip, query:b]}, b: {rate: 9000/s, key: header:User-Agent, counts: bytes}}
routes: {a: {respond: {}, rate_limits: [a, b]}}";

fn assert_each_line_is_replayed_or_counted_as_unreadable(title: &str, line: &str, rounds: usize) {
    let folder = Folder::new();
    folder.write("tidegate.yaml", CONFIG);
    // A quote that is never closed is an error in CSV, since it swallows every row after it.
    let lines: Vec<String> =
        mutations(&[line], rounds).filter(|line| title.is_empty() || !line.contains('"')).collect();
    let body = format!("{}{}\n", format!("{line}\n").repeat(2_000), lines.join("\n"));
    folder.write("fuzz.log", format!("{title}{body}"));
    // In CSV, a lone CR ends a row too, and a row of empty cells is blank.
    let line_ends: &[char] = if title.is_empty() { &['\n'] } else { &['\n', '\r'] };
    let is_blank =
        |line: &str| line.trim_ascii().is_empty() || (!title.is_empty() && line.trim_matches(',').is_empty());
    let written = body.split(line_ends).filter(|line| !is_blank(line)).count() as u64;
    let output = folder.tidegate(&["replay", "fuzz.log", "--json"]);
    let (report, errors) = (
        serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap_or_default(),
        String::from_utf8_lossy(&output.stderr),
    );
    let [replayed, skipped] = ["requests", "skipped_lines"].map(|name| report[name].as_u64().expect(&errors));
    assert_eq!(replayed + skipped, written, "{line}");
    assert!(replayed > 2_000 + rounds as u64 / 20 && skipped > rounds as u64 / 20, "{replayed} and {skipped}");
}

#[test]
fn the_common_format_our_own_and_csv() {
    for (title, line) in [
        ("", r#"203.0.113.9 - ann [02/Jan/2027:10:00:00 +0100] "GET /a?b=c HTTP/1.1" 200 5 "-" "agent \"1\"""#),
        (
            "",
            concat!(
                r#"{"time":"2027-01-02T10:00:00.000000Z","time_us":1798884000000000,"client":"::1","method":"GET","host":"a","#,
                r#""path":"/a","protocol":"HTTP/2","route":"a","status":200,"outcome":"proxied","latency_us":5,"#,
                r#""limits":{"a":{"key":"00000000000000ff","tier":null,"decision":"allowed"}},"duration_us":9,"bytes":0}"#
            ),
        ),
        ("time,path,ip,status\n", "2027-01-02T10:00:00.5Z,/a?b=c,203.0.113.9,200"),
    ] {
        assert_each_line_is_replayed_or_counted_as_unreadable(title, line, 20_000);
    }
}

#[test]
fn the_logs_of_envoy_and_of_aws_load_balancers() {
    for line in [
        r#"[2027-01-02T10:00:00.000Z] "GET /a?b=c HTTP/2" 200 - 0 5 9 8 "10.0.0.1,10.0.0.2" "curl" "id" "shop" "10.9.9.9:80""#,
        concat!(
            r#"[2027-01-02T10:00:00.000Z] "GET /a HTTP/1.1" 0 DC left - "-" 0 0 9 - "-" "curl" "id" "shop" "10.9.9.9:80" "#,
            "inbound|80|| 127.0.0.6:1 10.9.9.9:80 10.0.0.1:5 - default"
        ),
        r#"2027-01-02T10:00:00.000000Z shop 10.0.0.1:5 10.9.9.9:80 0.1 1.5 0.1 200 200 0 5 "GET http://a:80/a HTTP/1.1" "curl" - -"#,
        concat!(
            r#"h2 2027-01-02T10:00:01.000000Z app/shop/1 ::1:5 - -1 -1 -1 504 - 9 5 "GET https://a:443/a?b=c HTTP/2.0" "a b" "#,
            r#"CIPHER TLSv1.3 arn "Root=1" "a" "-" 0 2027-01-02T10:00:00.000000Z "forward" "-""#
        ),
    ] {
        assert_each_line_is_replayed_or_counted_as_unreadable("", line, 4_000);
    }
}

#[test]
fn the_json_logs_of_caddy_traefik_and_nginx() {
    for line in [
        concat!(
            r#"{"logger":"http.log.access","ts":1798884000.5,"request":{"remote_ip":"::1","method":"GET","host":"a","uri":"/a?b=c","#,
            r#""headers":{"User-Agent":["curl"]}},"bytes_read":3,"duration":0.002,"size":5,"status":200}"#
        ),
        concat!(
            r#"{"ClientHost":"10.0.0.1","DownstreamContentSize":5,"DownstreamStatus":200,"Duration":2000000,"#,
            r#""RequestMethod":"GET","RequestPath":"/a?b=c","StartUTC":"2027-01-02T10:00:00.5Z"}"#
        ),
        r#"{"msec":"1798884000.500","remote_addr":"10.0.0.1","request":"GET /a HTTP/1.1","request_time":"0.004","bytes_sent":5,"ua":"\x22"}"#,
    ] {
        assert_each_line_is_replayed_or_counted_as_unreadable("", line, 4_000);
    }
}
