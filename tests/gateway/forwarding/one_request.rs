//! Connections that carry one request. Their sockets are not registered at first, and in a surge the kernel defers them.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_client_that_leaves_is_still_noticed() {
    let upstream = Upstream::named("app");
    let gateway = in_front_of(&upstream, "");
    upstream.hold(true);
    let mut wires = [gateway.connect(), gateway.connect()];
    wires[0].begin("GET /", &["Connection: close"], b"");
    wires[1].write("GET / HTTP/1.0\r\nHost: a\r\n\r\n");
    upstream.await_hits(2);
    drop(wires);
    eventually("both are counted", || gateway.metric("requests_total", &["status=499"]) == 2.0);
}

#[test]
fn a_late_head_a_late_body_and_an_answer_that_fills_the_socket_all_pass() {
    let upstream = Upstream::answering(|request| response(200, &[], [&request.body[..], &vec![7; 8 << 20]].concat()));
    let gateway = in_front_of(&upstream, "");
    for pieces in [
        &["GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"][..],
        &["", "GET / HTTP/1.1\r\nHost: a\r\n", "Connection: close\r\n\r\n"],
        &["PUT / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: 2\r\n\r\n", "a", "b"],
    ] {
        let mut wire = gateway.connect();
        for piece in pieces {
            wire.write(piece);
            pause(20);
        }
        assert_eq!(wire.message().unwrap().body.len(), upstream.last().body.len() + (8 << 20));
        assert_eq!(wire.until_closed(), "");
    }
    assert_eq!(upstream.last().text(), "ab");
}

#[test]
fn a_silent_connection_from_a_surge_is_served_during_a_drain() {
    let gateway = start("workers: 1\nroutes: {all: {respond: {}}}");
    let surge_ends = Instant::now() + Duration::from_millis(600);
    together(4, |_| {
        while Instant::now() < surge_ends {
            assert_eq!(gateway.get_with("/", &["Connection: close"]).status, 200);
        }
    });
    let mut silent = gateway.connect();
    gateway.signal(Signal::TERM);
    pause(300);
    assert_eq!(silent.get("/").status, 200);
}

#[test]
fn a_request_whose_client_left_during_a_stall_is_not_forwarded() {
    let upstream = Upstream::named("app");
    let gateway = in_front_of(&upstream, "");
    let mut kept = gateway.connect();
    kept.get("/");
    gateway.signal(Signal::STOP);
    pause(100);
    for mut wire in [kept, gateway.connect(), gateway.connect()] {
        wire.begin("GET /", &[], b"");
    }
    gateway.signal(Signal::CONT);
    assert_eq!(gateway.get("/").status, 200);
    eventually("all are counted", || gateway.metric("requests_total", &["status=499"]) == 3.0);
    assert_eq!(upstream.hits(), 2);
}

#[test]
fn a_line_break_after_the_body_does_not_cut_the_answer_short() {
    let upstream = Upstream::answering(|_| response(200, &[], [7; 40_000]));
    let gateway = in_front_of(&upstream, "");
    for round in 1..=5 {
        // With a small window, most of the answer is still unsent when the gateway closes.
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        gateway.signal(Signal::STOP);
        socket.connect(&gateway.address.into()).unwrap();
        let mut wire = Wire::on(socket.into());
        upstream.hold(true);
        wire.begin("POST /", &["Connection: close"], b"body");
        gateway.signal(Signal::CONT);
        upstream.await_hits(round);
        wire.write("\r\n");
        upstream.hold(false);
        pause(100);
        assert_eq!(wire.message().unwrap().body.len(), 40_000);
    }
}
