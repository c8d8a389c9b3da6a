//! Replacing a running gateway with `tidegate run --take-over`.

mod crossings;
mod failures;
mod under_load;

use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use rustix::process::{Pid, Signal, kill_process};

use crate::limits::{limit_config, limited_by};
use crate::queue::{order, queueing};
use crate::quotas::stop;
use crate::support::*;

const QUOTA: &str = "rate: 20/365d";

pub fn take_over(old: &Gateway) -> Gateway {
    old.folder.launch(old.folder.command(BINARY, &["run", "--take-over"]))
}

#[track_caller]
fn assert_exits_cleanly(mut gateway: Gateway) {
    assert_eq!(gateway.process.wait().code(), Some(0));
}

/// Returns once the gateway has read the head of a request, whose body of four bytes is still to be sent.
fn begin_upload(gateway: &Gateway, line: &str, headers: &[&str]) -> Wire {
    let mut wire = gateway.connect();
    wire.begin(line, &[&["Content-Length: 4", "Expect: 100-continue"], headers].concat(), b"");
    assert_eq!(wire.head().unwrap().status, 100);
    wire
}

/// A connection that the gateway has accepted, and on which it is reading the head of a request.
fn begin_head(gateway: &Gateway, line: &str) -> Wire {
    let mut wire = gateway.connect();
    wire.get("/.tidegate/queue/none");
    wire.write(format!("{line} HTTP/1.1\r\nHost: localhost\r\n"));
    wire
}

#[test]
fn the_new_process_has_the_ports_the_counters_and_the_overrides() {
    let old = limited_by("rate: 20/59min, algorithm: sliding_window", "flags: {closed: {}}");
    old.statuses(7, "/", &[]);
    assert_eq!(old.admin("PUT /api/flags/closed", r#"{"enabled": true}"#).status, 200);
    let new = take_over(&old);
    assert_eq!((new.address, new.admin), (old.address, old.admin));
    assert_exits_cleanly(old);
    assert_eq!((new.passes("/", &[]), &new.status()["flags"]["closed"]["enabled"]), (13, &true.into()));
    assert!(new.admin("GET /api/events", "").text().contains("took over from process"));
}

#[test]
fn a_request_that_the_old_process_still_serves_is_counted_by_the_new_one() {
    let old = limited_by(QUOTA, "");
    let (mut early, mut late) = (old.connect(), old.connect());
    assert_eq!([early.get("/").status, late.get("/").status], [200; 2]);
    let new = take_over(&old);
    old.await_log("finishing the requests in flight");
    let answer = early.get("/");
    assert_eq!((answer.status, answer.header("connection")), (200, Some("close")));
    assert_eq!(new.passes("/", &[]), 17);
    assert_eq!(late.get("/").status, 429);
    assert_exits_cleanly(old);
}

#[test]
fn a_write_that_began_two_take_overs_ago_is_queued_and_delivered_once() {
    let upstream = Upstream::named("done");
    let first = start(&queueing(&upstream, false, "", ""));
    let mut upload = begin_upload(&first, "POST /orders", &["Prefer: respond-async"]);
    let second = take_over(&first);
    let third = take_over(&second);
    second.await_log("finishing the requests in flight");
    let answer = upload.write("late").message().unwrap();
    assert_eq!(answer.status, 202);
    assert_exits_cleanly(first);
    assert_exits_cleanly(second);
    eventually("it is delivered", || third.get(answer.header("location").unwrap()).json()["state"] == "delivered");
    assert_eq!((upstream.hits(), upstream.last().text()), (1, "late".to_owned()));
}

#[test]
fn a_write_through_the_old_process_waits_for_those_that_the_new_one_has_queued() {
    let upstream = Upstream::answering(|request| response(if request.text() == "old" { 429 } else { 200 }, &[], ""));
    let old = start(&queueing(&upstream, false, "", ""));
    let (mut writer, mut reader) = (begin_head(&old, "PUT /orders/1"), old.connect());
    reader.get("/");
    let new = take_over(&old);
    old.await_log("finishing the requests in flight");
    let queued = new.send("PUT /orders/1", &["Prefer: respond-async"], b"old");
    assert_eq!(reader.get(queued.header("location").unwrap()).json()["state"], "queued");
    assert_eq!(writer.write("Content-Length: 3\r\n\r\nnew").message().unwrap().status, 202);
    assert!(upstream.requests().iter().all(|request| request.text() != "new"));
}

#[test]
fn a_delivery_that_is_under_way_finishes_first() {
    let upstream = Upstream::named("done");
    let old = start(&queueing(&upstream, false, "", ""));
    upstream.hold(true);
    let locations = [order(&old, &[], "first"), order(&old, &[], "second")];
    upstream.await_hits(1);
    let new = std::thread::scope(|scope| {
        let new = scope.spawn(|| take_over(&old));
        old.await_log("the take-over waits for the queued requests");
        order(&old, &[], "third");
        upstream.hold(false);
        new.join().unwrap()
    });
    upstream.await_hits(3);
    assert!(locations.iter().all(|location| new.get(location).json()["state"] == "delivered"));
    assert_eq!(upstream.requests().iter().map(Message::text).collect::<Vec<_>>(), ["first", "second", "third"]);
}

#[test]
fn an_admin_connection_to_the_old_process_is_ready_and_its_override_reaches_the_new_one() {
    let old = start("flags: {closed: {}}\nroutes: {all: {respond: {}}}");
    let (mut probe, mut operator) = (Wire::to(old.admin), Wire::to(old.admin));
    assert_eq!([probe.get("/readyz").status, operator.get("/readyz").status], [200; 2]);
    let new = take_over(&old);
    old.await_log("finishing the requests in flight");
    let answer = probe.get("/readyz");
    assert_eq!((answer.status, answer.header("connection")), (200, Some("close")));
    assert_eq!(operator.send("PUT /api/flags/closed", &[], br#"{"enabled": true}"#).status, 200);
    eventually("the override arrives", || new.status()["flags"]["closed"]["enabled"] == true);
    assert_exits_cleanly(old);
}

#[test]
fn a_warm_limit_stays_warm() {
    let old = limited_by("rate: 27/365d, warm_up: 3s, key: header:User", "");
    let left = |gateway: &Gateway| {
        let answer = gateway.get_with("/", &[&format!("User: {}", fastrand::u64(..))]);
        answer.header("ratelimit").unwrap().to_owned()
    };
    eventually("it has warmed up", || left(&old).contains("r=26;"));
    let new = std::thread::scope(|scope| {
        let new = scope.spawn(|| take_over(&old));
        eventually("the take-over ends", || left(&old).contains("r=26;") && new.is_finished());
        new.join().unwrap()
    });
    assert_exits_cleanly(old);
    assert!(left(&new).contains("r=26;"));
}

#[test]
fn a_server_that_fails_its_health_check_gets_no_request_from_the_new_process() {
    let (well, sick) = (Upstream::named("well"), Upstream::named("sick"));
    sick.set_status(500);
    let checked =
        |check| format!("upstreams: {{app: {{servers: ['{well}', '{sick}'], health_check: {{path: /up, {check}}}}}}}");
    let old = in_front_of("app", &checked("interval: 1h, unhealthy_after: 1"));
    old.await_log("fails its health check");
    // The new process would need an hour to find this out for itself.
    old.rewrite(&format!("routes: {{all: {{upstream: app}}}}\n{}", checked("interval: 1h, unhealthy_after: 2")));
    let new = take_over(&old);
    assert_exits_cleanly(old);
    assert_eq!(new.passes("/", &[]), 30);
}

#[test]
fn the_new_config_can_add_and_drop_listeners() {
    let (kept, dropped, added) = (free_port(), free_port(), free_port());
    let listening =
        |other| format!("listen: [127.0.0.1:{kept}, 127.0.0.1:{other}]\nroutes: {{all: {{respond: {{}}}}}}");
    let old = start(&listening(dropped));
    old.folder.write("next.yaml", completed(&listening(added)));
    let new = old.folder.launch(old.folder.command(BINARY, &["run", "--take-over", "--config", "next.yaml"]));
    assert_exits_cleanly(old);
    assert!(new.listeners.iter().all(|address| Wire::to(*address).get("/").status == 200));
    assert!(new.listeners[1].port() == added && TcpStream::connect(("127.0.0.1", dropped)).is_err());
}

#[test]
fn a_gateway_that_starts_while_the_last_one_drains_serves_at_once() {
    let ports = format!("listen: 127.0.0.1:{}\nadmin: {{listen: 127.0.0.1:{}}}", free_port(), free_port());
    for drain_delay in ["0s", "1m"] {
        let upstream = Upstream::named("done");
        let more = format!(
            "{ports}\ndrain_delay: {drain_delay}\ndefaults: {{rate_limits: main}}\nrate_limits: {{main: {{{QUOTA}, key: ip}}}}"
        );
        let old = start(&queueing(&upstream, false, "", &more));
        let mut upload = begin_upload(&old, "POST /orders", &["Prefer: respond-async"]);
        old.signal(Signal::TERM);
        let new = old.folder.launch(old.folder.command(BINARY, &["run"]));
        old.await_log("has taken over");
        assert_eq!((new.passes("/", &[]), new.admin("GET /readyz", "").status), (19, 200));
        assert_eq!(upload.write("late").message().unwrap().status, 202);
        assert_exits_cleanly(old);
    }
}

#[test]
fn a_gateway_that_starts_as_an_idle_one_exits_finds_its_ports_and_counters() {
    let ports = format!("listen: 127.0.0.1:{}\nadmin: {{listen: 127.0.0.1:{}}}", free_port(), free_port());
    let mut gateway = limited_by(QUOTA, &ports);
    for _ in 0..10 {
        assert_eq!(gateway.get("/").status, 200);
        gateway.signal(Signal::TERM);
        let next = gateway.folder.launch(gateway.folder.command(BINARY, &["run"]));
        assert_exits_cleanly(std::mem::replace(&mut gateway, next));
    }
    assert_eq!(gateway.passes("/", &[]), 10);
}

#[test]
fn with_no_gateway_to_take_over_it_starts_as_usual_even_in_a_deep_folder() {
    let state_dir = "deep/".repeat(40);
    let mut killed = limited_by(QUOTA, &format!("state_dir: {state_dir}"));
    killed.process.kill();
    let first = take_over(&killed);
    first.await_log("there is no gateway to take over");
    let socket = first.folder.path(&state_dir).join("take-over.sock");
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    first.statuses(7, "/", &[]);
    let second = take_over(&first);
    assert_exits_cleanly(first);
    let folder = stop(second);
    assert!(!socket.exists());
    assert_eq!(folder.launch(folder.command(BINARY, &["run"])).passes("/", &[]), 13);
}

/// A process that the gateway has started. It is stopped when this is dropped.
pub struct Successor(pub Pid);

impl Drop for Successor {
    fn drop(&mut self) {
        _ = kill_process(self.0, Signal::KILL);
    }
}

#[test]
fn sigusr2_starts_the_new_process_and_systemd_is_told_of_it() {
    let folder = Folder::new();
    let systemd = UnixDatagram::bind(folder.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let notification = || {
        let mut bytes = [0; 100];
        let length = systemd.recv(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes[..length]).into_owned()
    };
    let (config, program) = (limit_config(QUOTA, ""), folder.path("tidegate"));
    let install = |release: &str| {
        _ = std::fs::remove_file(&program);
        std::os::unix::fs::symlink(release, &program).unwrap();
    };
    install(BINARY);
    let mut command = folder.write("tidegate.yaml", completed(&config)).command(&program, &["run"]);
    command.env("NOTIFY_SOCKET", folder.path("notify"));
    let mut old = folder.launch(command);
    assert_eq!(notification(), format!("MAINPID={}\nREADY=1\n", old.process.0.id()));
    old.statuses(7, "/", &[]);

    install("/usr/bin/false");
    old.signal(Signal::USR2);
    old.await_log("the upgrade has failed (SIGUSR2): the new process has ended with exit status: 1");
    install(BINARY);
    old.signal(Signal::USR2);
    let mut heard = [notification(), notification()];
    heard.sort();
    let pid: i32 = heard[0].trim().strip_prefix("MAINPID=").unwrap().parse().unwrap();
    let _new = Successor(Pid::from_raw(pid).unwrap());
    assert_eq!(heard[1], format!("MAINPID={pid}\nREADY=1\n"));
    assert!(old.process.wait().success());
    assert_eq!((old.passes("/", &[]), &old.status()["pid"]), (13, &pid.into()));
}

#[test]
fn a_response_that_never_ends_keeps_the_old_process_only_until_drain_timeout() {
    let upstream = Upstream::named("late");
    let old = in_front_of(&upstream, "drain_timeout: 200ms");
    upstream.hold(true);
    let mut waiting = old.connect();
    waiting.begin("GET /", &[], b"");
    upstream.await_hits(1);
    let _new = take_over(&old);
    assert_exits_cleanly(old);
    assert_eq!(waiting.until_closed(), "");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn many_listeners_keep_their_own_ports_and_no_open_file_is_leaked() {
    let listeners: Vec<_> = (1..=300).map(|host| format!("'127.0.{}.{}:0'", host / 200, host % 200 + 1)).collect();
    let first = start(&queueing(Nobody::new(), false, "", &format!("workers: 1\nlisten: [{}]", listeners.join(", "))));
    let open_files =
        |gateway: &Gateway| std::fs::read_dir(format!("/proc/{}/fd", gateway.process.0.id())).unwrap().count();
    order(&first, &[], "kept");
    let (addresses, most, mut gateway) = (first.listeners.clone(), open_files(&first), first);
    for _ in 0..5 {
        let next = take_over(&gateway);
        assert_exits_cleanly(std::mem::replace(&mut gateway, next));
    }
    assert_eq!(gateway.listeners, addresses);
    eventually("it has no more files open than the first", || open_files(&gateway) <= most);
}
