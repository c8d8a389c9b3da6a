//! WebSockets, event streams and large bodies.

use std::io::Read;

use tungstenite::Message as Frame;

use crate::retries::with_upstream;
use crate::support::*;

pub fn echo_frames(wire: &mut Wire) {
    let Ok(mut socket) = tungstenite::accept(wire.0.get_ref()) else { return };
    while let Ok(frame) = socket.read() {
        if frame.is_text() || frame.is_binary() {
            socket.send(frame).unwrap();
        }
    }
}

#[test]
fn a_websocket_outlives_the_timeout_and_ends_when_it_falls_silent() {
    let upstream = Upstream::scripted(|wire, _| echo_frames(wire));
    let gateway = with_upstream(
        &format!("servers: '{upstream}', timeout: 1s, idle_timeout: 2s"),
        "clients: {idle_timeout: 200ms}",
    );
    let mut wire = gateway.connect();
    let upgrade = [
        "Connection: keep-alive, Upgrade",
        "Upgrade: WebSocket",
        "Sec-WebSocket-Version: 13",
        "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
    ];
    assert_eq!(wire.send("GET /", &upgrade, b"").status, 101);
    let mut socket =
        tungstenite::WebSocket::from_raw_socket(wire.0.into_inner(), tungstenite::protocol::Role::Client, None);
    for frame in [Frame::text("hello"), Frame::binary(vec![7; 2_000_000]), Frame::text("still"), Frame::text("here")] {
        socket.send(frame.clone()).unwrap();
        assert!(socket.read().unwrap() == frame);
        pause(600);
    }
    assert_eq!(gateway.status()["upstreams"]["service"]["servers"][0]["in_flight"], 1);
    assert_eq!(Wire::on(socket.into_inner()).until_closed(), "");
}

#[test]
fn events_pass_at_once_and_outlive_the_timeout_but_not_a_silence() {
    let (next, awaited) = std::sync::mpsc::channel::<()>();
    let awaited = parking_lot::Mutex::new(awaited);
    let upstream = Upstream::scripted(move |wire, _| {
        wire.message().unwrap();
        wire.write("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
        awaited.lock().iter().for_each(|()| _ = wire.write("9\r\ndata: x\n\n\r\n"));
    });
    let gateway = with_upstream(
        &format!("servers: '{upstream}', timeout: 1s, idle_timeout: 2s"),
        "clients: {idle_timeout: 200ms, send_timeout: 200ms}",
    );
    let mut wire = gateway.connect();
    assert_eq!(wire.begin("GET /", &[], b"").head().unwrap().status, 200);
    for _ in 0..4 {
        pause(600);
        next.send(()).unwrap();
        assert_eq!(wire.chunk().unwrap().unwrap(), b"data: x\n\n");
    }
    assert_eq!(wire.until_closed(), "");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn large_bodies_pass_both_ways_without_being_held() {
    const MEGABYTES: u64 = 200;
    let send = |wire: &mut Wire| (0..MEGABYTES).for_each(|_| _ = wire.write(vec![1; 1 << 20]));
    let take_late = |wire: &mut Wire| {
        pause(500);
        assert_eq!(
            std::io::copy(&mut wire.0.by_ref().take(MEGABYTES << 20), &mut std::io::sink()).unwrap(),
            MEGABYTES << 20
        );
    };
    let length = format!("Content-Length: {}", MEGABYTES << 20);
    let answer = format!("HTTP/1.1 200 OK\r\n{length}\r\n\r\n");
    let upstream = Upstream::scripted(move |wire, _| {
        wire.head().unwrap();
        take_late(wire);
        send(wire.write(&answer));
    });
    let gateway = with_upstream(&format!("servers: '{upstream}', retries: 1"), "");
    let (before, mut wire) = (gateway.process.kilobytes("VmHWM"), gateway.connect());
    send(wire.begin("PUT /", &[&length], b""));
    assert_eq!(wire.head().unwrap().status, 200);
    take_late(&mut wire);
    assert!(gateway.process.kilobytes("VmHWM") - before < 15_000);
}

#[test]
fn a_route_upgrades_to_the_protocols_that_it_lists_and_to_no_other() {
    let upstream = Upstream::scripted(|wire, _| {
        let request = wire.message().unwrap();
        let Some(protocol) = request.header("x-switch-to").or(request.header("upgrade")) else {
            wire.write(response(426, &["Connection: close"], ""));
            return;
        };
        wire.write(format!("HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: {protocol}\r\n\r\n"));
        _ = wire.bytes(4).and_then(|bytes| wire.try_write([request.body, bytes].concat()));
    });
    let gateway = start(&format!(
        "routes: {{all: {{upstream: '{upstream}', upgrades: [tcp, spdy]}}, plain: {{prefix: /plain, upstream: '{upstream}'}}}}"
    ));
    for (offered, agreed) in [("TCP", "TCP"), ("h2c, SPDY/3.1", "SPDY/3.1")] {
        let mut wire = gateway.connect();
        let answer = wire.send("POST /", &["Connection: Upgrade", &format!("Upgrade: {offered}")], b"body ");
        assert_eq!((answer.status, answer.header("upgrade")), (101, Some(agreed)));
        assert_eq!(wire.write("ping").bytes(9).unwrap(), b"body ping");
    }
    let status = |path, more: &[&str]| gateway.get_with(path, &[&["Connection: Upgrade"], more].concat()).status;
    assert_eq!([status("/plain", &["Upgrade: tcp"]), status("/", &["Upgrade: h2c"])], [426, 426]);
    assert_eq!(status("/", &["Upgrade: tcp", "X-Switch-To: h2c"]), 502);

    for (name, error) in
        [("H2C", "past the gateway's routes"), ("HTTP/2.0", "past the gateway's routes"), ("a b", "a protocol's name")]
    {
        let folder = Folder::new();
        folder.write("tidegate.yaml", format!("routes: {{all: {{upstream: '{upstream}', upgrades: {name}}}}}"));
        assert!(output_of(&mut folder.command(BINARY, &["check"])).contains(error), "{name}");
    }
}
