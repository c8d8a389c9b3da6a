//! When the new process fails, the old one carries on with all that it had.

use std::os::unix::net::UnixStream;

use serde_json::{Value, json};
use tidegate::net::rpc::{Frame, Replies, Service, receive_descriptor};

use super::{QUOTA, assert_exits_cleanly, begin_upload, take_over};
use crate::limits::{limit_config, limited_by};
use crate::queue::{order, queueing};
use crate::quotas::stop;
use crate::support::*;

/// Plays a new process up to its first message, and returns the answer.
fn greet(old: &Gateway, state_dir: &str, protocol: u32) -> (UnixStream, Value) {
    let stream = UnixStream::connect(old.folder.path(state_dir).join("take-over.sock")).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let hello = json!({"protocol": protocol, "pid": 7, "is_forced": true});
    Frame::of(Service::Gateway, &hello).write_to(&stream).unwrap();
    let answer = Frame::read_from(&stream).unwrap().message().unwrap();
    (stream, answer)
}

/// Plays a new process that dies when it gets the call `last`.
fn die_at(old: &Gateway, last: &str) {
    let (stream, _) = greet(old, "state", 1);
    for _ in ["lock", "take-over socket", "listener", "admin port"] {
        receive_descriptor(&stream).unwrap();
    }
    Frame::of(Service::Gateway, &()).write_to(&stream).unwrap();
    let replies = Replies::on(&stream).unwrap();
    loop {
        let frame = Frame::read_from(&stream).unwrap();
        match frame.message::<Value>().unwrap().to_string() {
            call if call.contains(last) => return,
            call if call.contains("OpenQueue") => replies.send(frame.id, &json!({"Ok": null})),
            _ => replies.send(frame.id, &()),
        }
    }
}

#[test]
fn a_bad_config_or_a_busy_port_fails_only_the_new_process() {
    let (old, taken) = (limited_by(QUOTA, ""), Upstream::named("taken"));
    old.statuses(7, "/", &[]);
    let on_busy_port = limit_config(QUOTA, &format!("listen: [127.0.0.1:0, {}]", taken.address));
    for (config, complaint) in [("routes: 7", "next.yaml:1"), (&*on_busy_port, "cannot listen on")] {
        let output =
            old.folder.write("next.yaml", completed(config)).tidegate(&["run", "--take-over", "-c", "next.yaml"]);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(complaint), "{said}");
    }
    old.await_log("has failed to take over, so this one carries on: it has exited");
    assert_eq!((old.statuses(3, "/", &[]), old.admin("GET /readyz", "").status), (vec![200; 3], 200));
    let new = take_over(&old);
    assert_exits_cleanly(old);
    assert_eq!(new.passes("/", &[]), 10);
}

#[test]
fn a_new_process_that_has_too_few_open_files_for_its_listeners_does_not_take_over() {
    let listeners: Vec<_> = (0..40).map(|_| format!("127.0.0.1:{}", free_port())).collect();
    let old = limited_by(QUOTA, &format!("listen: {listeners:?}"));
    // The first limit is too low to receive the sockets, and the second for each worker to have a copy of them.
    for limit in ["30", "100"] {
        let script = ["-c", "ulimit -n $1; exec \"$0\" run --take-over", BINARY, limit];
        assert_eq!(Process::quiet(&mut old.folder.command("sh", &script)).wait().code(), Some(1));
    }
    assert_eq!(Wire::to(old.listeners[39]).get("/").status, 200);
}

#[test]
fn a_new_process_that_dies_at_any_step_costs_no_count_and_no_write() {
    let upstream = Upstream::named("done");
    let limit = "defaults: {rate_limits: main}\nrate_limits: {main: {rate: 20/365d, key: ip}}";
    let config = queueing(&upstream, false, "", limit);
    let old = start(&config);
    order(&old, &[], "before");
    for (failures, step) in (1..).zip(["Counters", "Learned", "OpenQueue", "Serve"]) {
        die_at(&old, step);
        eventually("it carries on", || old.log().matches("so this one carries on").count() == failures);
        order(&old, &[], step);
    }
    upstream.await_hits(5);
    let restarted = stop(old).start(&config);
    let delivered: Vec<String> = upstream.requests().iter().map(Message::text).collect();
    assert_eq!(delivered, ["before", "Counters", "Learned", "OpenQueue", "Serve"]);
    assert_eq!(restarted.passes("/", &[]), 15);
}

#[test]
fn a_release_with_another_protocol_is_refused_and_so_is_nonsense() {
    let old = limited_by(QUOTA, "");
    let (_, answer) = greet(&old, "tidegate-state", 999);
    assert!(answer["Err"].as_str().unwrap().contains("cannot hand over to this one; stop it first"), "{answer}");
    let mut stream = UnixStream::connect(old.folder.path("tidegate-state/take-over.sock")).unwrap();
    std::io::Write::write_all(&mut stream, b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    old.await_log("a take-over was refused");
    assert_eq!(old.get("/").status, 200);
}

#[test]
fn without_the_flag_a_second_gateway_fails_and_says_what_to_add() {
    let old = limited_by(QUOTA, &format!("listen: 127.0.0.1:{}", free_port()));
    let said = output_of(&mut old.folder.command(BINARY, &["run"]));
    assert!(said.contains("cannot listen on") && said.contains("add --take-over"), "{said}");
    assert_eq!(old.get("/").status, 200);
}

#[test]
fn if_the_new_process_is_killed_the_old_one_refuses_a_write_that_it_cannot_store() {
    let old = start(&queueing(Nobody::new(), false, "", ""));
    let mut upload = begin_upload(&old, "POST /orders", &["Prefer: respond-async"]);
    let mut new = take_over(&old);
    old.await_log("finishing the requests in flight");
    new.process.kill();
    // The old process has let go of the folder, so the next one need not wait for it.
    let next = take_over(&old);
    assert_eq!(upload.write("late").message().unwrap().status, 503);
    assert_eq!(next.status()["queue"]["orders"]["waiting"], 0);
    assert_exits_cleanly(old);
}
