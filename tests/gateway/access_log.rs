//! The access log.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use crate::limits::{limit_config, limited_by};
use crate::support::*;

pub fn lines(gateway: &Gateway, count: usize) -> Vec<Value> {
    eventually("the lines are written", || gateway.folder.read("access.log").matches('\n').count() >= count);
    gateway.folder.read("access.log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_line_has_what_replay_needs_and_no_secret() {
    let gateway = limited_by(
        "rate: 1/h, key: header:Api-Key, tiers: {by: header:Api-Key, rates: {secret-gold: 2/h}}",
        "access_log: access.log",
    );
    let mut wire = gateway.connect();
    for key in ["secret-a", "secret-a", "secret-gold"] {
        wire.send(
            "GET /a\"b?token=secret",
            &[&format!("Api-Key: {key}"), "Authorization: secret", "Cookie: secret"],
            b"",
        );
    }
    let lines = lines(&gateway, 3);
    assert!(!gateway.folder.read("access.log").contains("secret"));
    assert_eq!(
        [&lines[1]["path"], &lines[1]["route"], &lines[1]["outcome"], &lines[1]["client"]],
        ["/a\"b", "all", "rate_limited", "127.0.0.1"]
    );
    let limit = |index: usize| &lines[index]["limits"]["main"];
    assert!(limit(0)["key"] == limit(1)["key"] && limit(0)["key"] != limit(2)["key"]);
    assert_eq!([&limit(0)["decision"], &limit(1)["decision"], &limit(2)["tier"]], ["allowed", "refused", "#1"]);
    let time: jiff::Timestamp = lines[0]["time"].as_str().unwrap().parse().unwrap();
    assert!(
        lines[0]["time_us"] == time.as_microsecond()
            && jiff::Timestamp::now().duration_since(time).as_secs().abs() < 60
    );
}

#[test]
fn sighup_reopens_the_file_and_a_stop_writes_the_last_lines() {
    let mut gateway = limited_by("rate: 9/h", "access_log: access.log");
    gateway.get("/before");
    lines(&gateway, 1);
    std::fs::rename(gateway.folder.path("access.log"), gateway.folder.path("rotated.log")).unwrap();
    gateway.signal(Signal::HUP);
    gateway.await_log("config reloaded");
    gateway.get("/after");
    gateway.signal(Signal::TERM);
    gateway.process.wait();
    assert_eq!(lines(&gateway, 1)[0]["path"], "/after");
}

#[test]
fn a_reader_that_stops_reading_costs_lines_and_no_request() {
    let folder = Folder::new();
    let mut command = folder
        .write("tidegate.yaml", completed(&limit_config("rate: 100000/s", "access_log: stdout")))
        .command(BINARY, &["run"]);
    command.stdout(Stdio::piped());
    let gateway = folder.launch(command);
    let path = format!("/{}", "x".repeat(50_000));
    eventually("lines are dropped", || {
        assert_eq!(gateway.passes(&path, &[]), 30);
        gateway.metric("log_lines_dropped_total", &["log=access"]) > 0.0
    });
}

#[test]
#[ignore = "needs faketime: run scripts/test"]
fn times_follow_the_wall_clock_and_a_request_in_flight_is_unharmed() {
    let (folder, upstream) = (Folder::new(), Upstream::named("a"));
    let config = format!(
        "access_log: access.log\nupstreams: {{a: {{servers: '{upstream}', timeout: 5m}}}}\nroutes: {{a: {{upstream: a}}}}"
    );
    folder.write("tidegate.yaml", completed(&config)).write("clock", "+0");
    let gateway = folder.launch(with_clock_file(&folder, BINARY));
    for (done, day) in ["2041-05-01", "2021-05-01"].into_iter().enumerate() {
        upstream.hold(true);
        let mut wire = gateway.connect();
        wire.begin("GET /", &[], b"");
        upstream.await_hits(done + 1);
        set_clock(&gateway, day);
        upstream.hold(false);
        assert_eq!(wire.message().unwrap().status, 200);

        let line = &lines(&gateway, done + 1)[done];
        let time = jiff::Timestamp::from_microsecond(line["time_us"].as_i64().unwrap()).unwrap();
        assert!(line["time"] == format!("{time:.6}") && time.to_string().starts_with(day), "{line}");
        assert!(line["duration_us"].as_u64().unwrap() < 300_000_000, "{line}");
    }
}
