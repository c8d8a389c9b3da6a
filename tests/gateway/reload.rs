//! Changing the rules under traffic.

mod upgrade;

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::Signal;

use crate::limits::{limit_config, limited_by};
use crate::support::*;

fn saying(word: &str) -> String {
    completed(&format!("routes: {{all: {{respond: {{body: {word}}}}}}}"))
}

#[track_caller]
fn await_word(gateway: &Gateway, word: &str) {
    eventually(word, || gateway.get("/").text() == word);
}

#[test]
fn a_hundred_reloads_under_load_fail_no_request_and_reset_no_counter() {
    let upstream = Upstream::named("a");
    let config = |round: usize| {
        format!(
            "
            upstreams: {{service: {{servers: '{upstream}', timeout: {}s}}}}
            rate_limits: {{quota: {{rate: {}/day}}}}
            routes: {{all: {{upstream: service, rate_limits: quota}}, extra-{round}: {{path: /extra, respond: {{}}}}}}",
            30 + round,
            1_000_000 + round
        )
    };
    let (gateway, done) = (start(&config(0)), AtomicBool::new(false));
    let sent = together(5, |index| {
        if index == 0 {
            (1..=100).for_each(|round| gateway.reload(&config(round)));
            done.store(true, SeqCst);
            return 0;
        }
        let mut wire = gateway.connect();
        (0..).take_while(|_| !done.load(SeqCst)).inspect(|_| assert_eq!(wire.get("/").status, 200)).count()
    });
    let sent: usize = sent.iter().sum();
    assert!(sent > 100 && upstream.connections() <= 4);
    assert!(gateway.get("/").header("ratelimit").unwrap().contains(&format!(";r={};", 1_000_100 - sent - 1)));
    assert_eq!(gateway.metric("requests_total", &["route=all"]), sent as f64 + 1.0);
}

#[test]
fn a_changed_rate_applies_to_existing_keys_without_refilling_them() {
    let gateway = limited_by("rate: 5/h, key: ip", "");
    assert_eq!(gateway.passes("/", &[]), 5);
    gateway.reload(&limit_config("rate: 8/h, key: ip", ""));
    assert_eq!(gateway.passes("/", &[]), 3);
    gateway.reload(&limit_config("rate: 10/day, key: ip", ""));
    assert_eq!(gateway.passes("/", &[]), 2);
}

#[test]
fn an_open_breaker_stays_open_and_a_removed_routes_metrics_go() {
    let nobody = Nobody::new();
    let config = |route| {
        format!(
            "upstreams: {{s: '{nobody}'}}\ncircuit_breakers: {{s: {{failure_threshold: 1}}}}\nroutes: {{{route}: {{upstream: s}}}}"
        )
    };
    let gateway = start(&config("old"));
    assert_eq!(gateway.statuses(2, "/", &[]), [502, 503]);
    gateway.reload(&config("new"));
    assert_eq!(gateway.get("/").status, 503);
    assert!(!gateway.admin("GET /metrics", "").text().contains("\"old\""));
}

#[test]
fn a_bad_file_changes_nothing_and_says_why_everywhere() {
    let gateway = start(&saying("good"));
    let taken = Upstream::named("a");
    for (bad, why) in [
        (
            "routes: {all: {respond: {bdy: x}}}".to_owned(),
            "tidegate.yaml:1: routes.all.respond.bdy: unknown key; did you mean `body`?",
        ),
        (format!("listen: {}\nroutes: {{all: {{respond: {{}}}}}}", taken.address), "cannot listen on"),
    ] {
        gateway.rewrite(&bad);
        gateway.await_log(why);
        let answer = gateway.admin("POST /api/reload", "");
        assert!(answer.status == 422 && answer.json()["errors"][0].as_str().unwrap().contains(why));
        assert!(gateway.status()["config"]["last_reload"]["errors"][0].as_str().unwrap().contains(why));
        assert_eq!(
            (gateway.get("/").text(), gateway.metric("config_last_reload_successful", &[])),
            ("good".to_owned(), 0.0)
        );
    }
    assert_eq!(gateway.metric("config_reloads_total", &["result=failure"]), 4.0);
    gateway.rewrite(&saying("mended"));
    await_word(&gateway, "mended");
    gateway.signal(Signal::HUP);
    gateway.await_log("config reloaded (SIGHUP)");
}

#[test]
fn the_file_is_followed_through_renames_removals_and_a_config_maps_links() {
    let folder = Folder::new();
    let publish = |word: &str| {
        std::fs::create_dir(folder.path(word)).unwrap();
        folder.write(&format!("{word}/tidegate.yaml"), saying(word));
        std::os::unix::fs::symlink(word, folder.path("..next")).unwrap();
        std::fs::rename(folder.path("..next"), folder.path("..data")).unwrap();
    };
    publish("first");
    std::os::unix::fs::symlink("..data/tidegate.yaml", folder.path("tidegate.yaml")).unwrap();
    let gateway = folder.launch(folder.command(BINARY, &["run"]));
    for (old, new) in [("first", "second"), ("second", "third")] {
        publish(new);
        std::fs::remove_dir_all(folder.path(old)).unwrap();
        await_word(&gateway, new);
    }
    std::fs::remove_file(folder.path("tidegate.yaml")).unwrap();
    gateway.await_log("cannot read the file");
    for word in ["renamed", "again"] {
        folder.write("tidegate.yaml", saying(word));
        await_word(&gateway, word);
    }
}

#[test]
fn a_half_written_file_is_not_loaded_even_if_it_is_valid() {
    let gateway = start(&saying("old"));
    gateway.rewrite(&saying("settled"));
    await_word(&gateway, "settled");
    let mut file = std::fs::File::create(gateway.folder.path("tidegate.yaml")).unwrap();
    write!(
        file,
        "listen: 127.0.0.1:0\nadmin: {{listen: 127.0.0.1:0}}\nroutes:\n  all:\n    respond:\n      body: half"
    )
    .unwrap();
    pause(1_000);
    assert_eq!(gateway.get("/").text(), "settled");
    writeln!(file, "-and-half").unwrap();
    drop(file);
    await_word(&gateway, "half-and-half");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn listeners_come_and_go_without_cutting_a_request() {
    let upstream = Upstream::named("a");
    let config = |listen: &str| format!("listen: [{listen}]\nroutes: {{all: {{upstream: '{upstream}'}}}}");
    let gateway = start(&config("127.0.0.1:0"));
    let (mut busy, mut idle) = (gateway.connect(), gateway.connect());
    idle.get("/");
    busy.begin("GET /", &["X-Delay: 500"], b"");
    upstream.await_hits(2);
    gateway.reload(&config("127.0.0.2:0"));
    let new = gateway.status()["listeners"][0].as_str().unwrap().parse().unwrap();
    assert_eq!([Wire::to(new).get("/").status, busy.message().unwrap().status], [200, 200]);
    assert_eq!(idle.until_closed(), "");
    eventually("the old port is closed", || TcpStream::connect(gateway.address).is_err());
}

#[test]
fn a_listener_moves_between_one_address_and_all_on_its_port() {
    let (port, admin_port) = (free_port(), free_port());
    let config = |hosts: &[&str], admin_host: &str| {
        let listen: Vec<String> = hosts.iter().map(|host| format!("{host}:{port}")).collect();
        format!(
            "listen: {listen:?}\nadmin: {{listen: '{admin_host}:{admin_port}'}}\nroutes: {{all: {{respond: {{}}}}}}"
        )
    };
    let gateway = start(&config(&["127.0.0.1"], "127.0.0.1"));
    let serves_second_address = || {
        let answer =
            TcpStream::connect(("127.0.0.2", port)).and_then(|to| Wire::on(to).begin("GET /", &[], b"").head());
        answer.is_ok_and(|answer| answer.status == 200)
    };
    for (hosts, is_on_all) in [
        (&["0.0.0.0"][..], true),
        (&["127.0.0.1"], false),
        (&["[::]"], true),
        (&["[::]", "127.0.0.1"], false),
        (&["[::]"], true),
    ] {
        gateway.reload(&config(hosts, "127.0.0.1"));
        eventually("the listener has moved", || serves_second_address() == is_on_all);
        eventually("the first address is served", || gateway.connect().begin("GET /", &[], b"").head().is_ok());
    }
    gateway.reload(&config(&["0.0.0.0"], "0.0.0.0"));
    assert_eq!(Wire::to(([127, 0, 0, 2], admin_port).into()).get("/healthz").status, 200);

    let second = Folder::new();
    second.write("tidegate.yaml", completed(&format!("listen: 0.0.0.0:{port}\nroutes: {{all: {{respond: {{}}}}}}")));
    assert_eq!(Process::quiet(&mut second.command(BINARY, &["run"])).wait().code(), Some(1));
}
