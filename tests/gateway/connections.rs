//! Clients' connections: slow ones, malformed ones, too many, and their end at a shutdown.

mod memory;

use std::net::TcpStream;

use rustix::process::Signal;

use crate::support::*;

const QUICK: &str = "clients: {header_timeout: 400ms, body_timeout: 400ms, idle_timeout: 600ms, send_timeout: 400ms}";

/// Sends `piece` again and again until the gateway closes or answers.
fn drip(mut wire: Wire, piece: &'static str) -> String {
    let mut dripping = Wire::on(wire.0.get_ref().try_clone().unwrap());
    std::thread::spawn(move || (0..1_000).take_while(|_| dripping.try_write(piece).is_ok()).for_each(|_| pause(50)));
    wire.until_closed()
}

#[test]
fn silent_and_dripping_clients_are_timed_out() {
    let upstream = Upstream::named("a");
    let gateway = in_front_of(&upstream, QUICK);
    let opened = |start: &str| {
        let mut wire = gateway.connect();
        wire.write(start);
        wire
    };
    assert_eq!(opened("").until_closed(), "");
    assert_eq!(opened("PRI * HTTP/2").until_closed(), "");
    opened("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").until_closed();
    assert!(opened("GET / HT").until_closed().starts_with("HTTP/1.1 408"));
    assert!(!drip(opened("GET / HTTP/1.1\r\nX: "), "x").contains(" 200 "));
    assert!(!drip(opened(""), "\r\n").contains(" 200 "));
    assert!(
        drip(opened("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9999\r\n\r\n"), "x").starts_with("HTTP/1.1 408")
    );
    assert_eq!(opened("GET / HTTP/1.1\r\nHost: a\r\n\r\n").until_closed().matches("HTTP/1.1").count(), 1);
    assert_eq!(opened("GET / HTTP/1.1\r\nHost: a\r\n\r\nGET /se").until_closed().matches("HTTP/1.1 408").count(), 1);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn idle_connections_give_their_memory_back() {
    const COUNT: u64 = 600;
    let upstream = Upstream::named("a");
    let gateway = in_front_of(&upstream, "workers: 1");
    let used = || {
        let mut wire = gateway.connect();
        assert_eq!(wire.get("/").status, 200);
        wire
    };
    let _warm = used();
    let before = gateway.process.kilobytes("RssAnon");
    let _idle: Vec<Wire> = (0..COUNT).map(|_| used()).collect();
    eventually("each holds under 4 kB", || gateway.process.kilobytes("RssAnon") < before + 4 * COUNT);
}

#[test]
fn a_connection_that_rests_picks_up_where_it_was() {
    let upstream = Upstream::named("a");
    let gateway = in_front_of(&upstream, "clients: {send_timeout: 400ms}");
    let mut wire = gateway.connect();
    assert_eq!(wire.write("GET /1 HTTP/1.1\r\nHost: a\r\n\r\nGET /2 HT").message().unwrap().status, 200);
    pause(700);
    assert_eq!(wire.write("TP/1.1\r\nHost: a\r\n\r\n").message().unwrap().status, 200);
    pause(700);
    assert_eq!(wire.get("/3").status, 200);
    assert_eq!(
        upstream.requests().iter().map(|request| &request.first_line[4..6]).collect::<Vec<_>>(),
        ["/1", "/2", "/3"]
    );
}

#[test]
fn the_last_answer_arrives_though_more_was_sent_behind_its_request() {
    let upstream = Upstream::named("a");
    let gateway = in_front_of(&upstream, "");
    let unread = "x".repeat(30_000);
    let mut wire = gateway.connect();
    wire.write(format!("GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n{unread}"));
    assert_eq!(wire.message().unwrap().status, 200);
}

#[test]
fn a_client_that_stops_reading_is_cut_off() {
    let upstream = Upstream::answering(|_| response(200, &[], vec![0; 50_000_000]));
    let gateway = in_front_of(&upstream, QUICK);
    let mut wire = gateway.connect();
    wire.begin("GET /", &[], b"").head().unwrap();
    eventually("the connection is gone", || gateway.metric("connections", &[]) == 0.0);
}

#[test]
fn malformed_and_oversized_heads_harm_no_other_request() {
    let upstream = Upstream::named("a");
    let gateway = in_front_of(&upstream, "");
    let mut bystander = gateway.connect();
    for (request, status) in [
        ("\u{16}\u{3}\u{1} not HTTP\r\n\r\n".to_owned(), 400),
        ("GET / HTTP/1.1\r\nHost: a\r\nBad Name: x\r\n\r\n".to_owned(), 400),
        ("GET / HTTP/1.1\r\nHost: a\r\nContent-Length: -1\r\n\r\n".to_owned(), 400),
        (format!("GET / HTTP/1.1\r\nHost: a\r\nX: {}\r\n\r\n", "x".repeat(70_000)), 431),
        (format!("GET / HTTP/1.1\r\nHost: a\r\n{}\r\n", "X: x\r\n".repeat(2_000)), 431),
    ] {
        assert_eq!(gateway.connect().write(&request).message().unwrap().status, status);
        assert_eq!(bystander.send("GET /", &[&format!("Cookie: {}", "c".repeat(60_000))], b"").status, 200);
    }
}

#[test]
fn ten_thousand_idle_and_dripping_connections_leave_room_for_others() {
    assert!(*tidegate::base::system::FILE_LIMIT > 15_000, "this test needs a hard limit of over 15,000 open files");
    let upstream = Upstream::named("a");
    let gateway = in_front_of(&upstream, "clients: {header_timeout: 5m}");
    let mut crowd: Vec<Wire> = (0..10_000).map(|_| gateway.connect()).collect();
    crowd.iter_mut().step_by(2).for_each(|wire| _ = wire.write("GET / HTTP/1.1\r\nHost: a"));
    eventually("all are accepted", || gateway.metric("connections", &[]) == 10_000.0);
    assert_eq!(gateway.passes("/", &[]), 30);
    assert_eq!([crowd[0].write("\r\n\r\n").message().unwrap().status, crowd[1].get("/").status], [200, 200]);
}

#[test]
fn connections_past_the_limit_are_turned_away_at_once() {
    let gateway = start("clients: {max_connections: 2}\nroutes: {all: {respond: {}}}");
    let mut held = vec![gateway.connect(), gateway.connect()];
    for wire in &mut held {
        wire.get("/");
    }
    assert_eq!(gateway.connect().message().unwrap().status, 503);
    held.pop();
    eventually("there is room again", || {
        gateway.connect().begin("GET /", &[], b"").message().is_ok_and(|answer| answer.status == 200)
    });
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn running_out_of_files_neither_spins_nor_ends_the_accept_loop() {
    let folder = Folder::new();
    folder.write("tidegate.yaml", completed("clients: {max_connections: 1000}\nroutes: {all: {respond: {}}}"));
    let gateway = folder.launch(folder.command("sh", &["-c", "ulimit -n 64 && exec \"$0\" run", BINARY]));
    let crowd: Vec<Wire> = (0..100).map(|_| gateway.connect()).collect();
    gateway.await_log("cannot accept a connection");
    let states = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", gateway.process.0.id())).unwrap();
        threads
            .map(|thread| std::fs::read_to_string(thread.unwrap().path().join("stat")).unwrap_or_default())
            .collect::<Vec<_>>()
    };
    eventually("every thread sleeps", || states().iter().all(|stat| !stat.contains(") R ")));
    drop(crowd);
    assert_eq!(gateway.get("/").status, 200);
}

#[test]
fn a_second_gateway_on_the_same_port_fails() {
    let gateway = start("routes: {all: {respond: {}}}");
    let second = Folder::new()
        .write("tidegate.yaml", completed(&format!("listen: {}\nroutes: {{all: {{respond: {{}}}}}}", gateway.address)))
        .tidegate(&["run"]);
    assert!(
        second.status.code() == Some(1) && String::from_utf8_lossy(&second.stderr).contains("Address already in use")
    );
}

#[test]
fn a_drain_fails_readiness_first_and_then_finishes_what_is_in_flight() {
    let upstream = Upstream::named("a");
    let mut gateway = in_front_of(&upstream, "drain_delay: 2s");
    let (mut idle, mut busy) = (gateway.connect(), gateway.connect());
    idle.get("/");
    busy.begin("POST /", &["Content-Length: 2"], b"a");
    gateway.signal(Signal::TERM);
    eventually("readiness fails", || gateway.admin("GET /readyz", "").status == 503);
    assert_eq!([gateway.get("/").status, gateway.admin("GET /healthz", "").status], [200, 200]);

    assert_eq!(idle.until_closed(), "");
    eventually("the port is closed", || TcpStream::connect(gateway.address).is_err());
    let answer = busy.write("b").message().unwrap();
    assert_eq!((answer.status, answer.header("connection")), (200, Some("close")));
    assert!(gateway.process.wait().success());
}

#[test]
fn during_the_drain_delay_each_answer_tells_its_client_to_close() {
    let gateway = start("drain_delay: 1m\nroutes: {all: {respond: {}}}");
    let mut wire = gateway.connect();
    assert_eq!(wire.get("/").header("connection"), None);
    gateway.signal(Signal::TERM);
    eventually("an answer says so", || wire.send("POST /", &[], b"x").header("connection") == Some("close"));
    assert_eq!(wire.until_closed(), "");
    assert_eq!(gateway.get("/").status, 200);
}

#[test]
fn a_drain_ends_at_its_timeout() {
    let upstream = Upstream::named("a");
    let mut gateway = in_front_of(&upstream, "drain_timeout: 200ms");
    upstream.hold(true);
    let mut stuck = gateway.connect();
    stuck.begin("GET /", &[], b"");
    upstream.await_hits(1);
    gateway.signal(Signal::TERM);
    assert!(gateway.process.wait().success());
}

#[test]
fn a_trusted_load_balancer_names_the_client_with_the_proxy_protocol() {
    let upstream = Upstream::named("a");
    let config =
        |trusted| format!("listen: {{address: 127.0.0.1:0, proxy_protocol: true}}\ntrusted_proxies: {trusted}");
    let gateway = in_front_of(&upstream, &config("127.0.0.1"));
    let text = b"PROXY TCP6 2001:db8::7 2001:db8::1 4711 80\r\n".to_vec();
    let binary = [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c"[..], &[192, 0, 2, 7, 192, 0, 2, 1, 18, 103, 0, 80]].concat();
    for (header, client) in [(&text, "2001:db8::7"), (&binary, "192.0.2.7")] {
        let mut wire = gateway.connect();
        for byte in header {
            wire.write([*byte]);
            pause(2);
        }
        assert_eq!(wire.send("GET /", &["X-Forwarded-For: 198.51.100.1"], b"").status, 200);
        assert_eq!(upstream.last().header("x-forwarded-for"), Some(client));
    }
    assert_eq!(gateway.connect().begin("GET /", &[], b"").until_closed(), "");

    let wary = in_front_of(&upstream, &config("10.0.0.0/8"));
    assert_eq!([wary.connect().write(&text).get("/").status, wary.get("/").status], [400, 200]);
}
