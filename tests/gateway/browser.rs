//! A page in Chromium, and the CORS rules that it depends on.

use crate::streams::echo_frames;
use crate::support::*;

const PAGE: &str = r#"<script type="module">
const first = (source) => new Promise((done) => (source.onmessage = (event) => done(event.data)));
const socket = new WebSocket("ws://GATEWAY/socket");
socket.onopen = () => socket.send("echo");
const seen = [await first(socket), await first(new EventSource("http://GATEWAY/events"))];
for (let round = 0; round < 2; round++) {
  const answer = await fetch("http://GATEWAY/api/" + round, { method: "PUT", headers: { "X-Api-Key": "k" } });
  seen.push(answer.status, answer.headers.has("retry-after"));
}
seen.push(await fetch("http://GATEWAY/closed").then(() => "read", () => "blocked"));
fetch("/report", { method: "POST", body: seen.join(" ") });
</script>"#;

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn a_page_uses_a_websocket_an_event_source_and_reads_a_429_from_another_origin() {
    let sockets = Upstream::scripted(|wire, _| echo_frames(wire));
    let events =
        Upstream::answering(|_| b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: event\n\n".to_vec());
    let site = Upstream::answering(|request| {
        let gateway = request.first_line.split([' ', '?']).nth(2).unwrap();
        response(200, &["Content-Type: text/html"], PAGE.replace("GATEWAY", gateway))
    });
    let gateway = start(&format!(
        "
        rate_limits: {{once: {{rate: 1/day}}}}
        routes:
          socket: {{path: /socket, upstream: '{sockets}'}}
          events: {{path: /events, upstream: '{events}', cors: {{origins: '*'}}}}
          api: {{prefix: /api, methods: PUT, respond: {{}}, rate_limits: once, cors: {{origins: '{site}'}}}}
          closed: {{path: /closed, respond: {{}}, cors: {{origins: 'https://*.shop.test'}}}}"
    ));
    let _browser = Browser::open(&format!("{site}/?{}", gateway.address));
    let report = || site.requests().into_iter().find(|request| request.first_line.starts_with("POST /report"));
    eventually("the page reports", || report().is_some());
    assert_eq!(report().unwrap().text(), "echo event 200 false 429 true blocked");
}

#[test]
fn only_the_listed_origins_are_allowed_whatever_the_upstream_says() {
    let upstream = Upstream::answering(|_| response(200, &["Access-Control-Allow-Origin: *"], ""));
    let gateway = start(&format!(
        "routes: {{all: {{upstream: '{upstream}', cors: {{origins: 'https://*.shop.test', credentials: true}}}}}}"
    ));
    for (origin, allowed) in [
        ("https://a.shop.test", true),
        ("https://evilshop.test", false),
        ("http://a.shop.test", false),
        ("null", false),
    ] {
        let header = format!("Origin: {origin}");
        for answer in [
            gateway.get_with("/", &[&header]),
            gateway.send("OPTIONS /", &[&header, "Access-Control-Request-Method: PUT"], b""),
        ] {
            assert_eq!(answer.all("access-control-allow-origin"), allowed.then_some(origin).as_slice());
            assert!(answer.all("vary").contains(&"origin"));
        }
    }
    assert_eq!(upstream.hits(), 4);
}
