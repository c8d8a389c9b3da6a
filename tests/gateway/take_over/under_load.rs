//! Fifty take-overs in a row, under HTTP/1, HTTP/2 and queued writes.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use h2::client::SendRequest;

use super::{assert_exits_cleanly, take_over};
use crate::quotas::stop;
use crate::support::*;

const UPGRADES: usize = 50;
const PLENTY: usize = 1_000_000;
/// Each of these quotas runs out within a moment, so many of them do so while two processes serve.
const SCARCE: usize = 5;

#[derive(Default)]
struct Load {
    is_over: AtomicBool,
    /// Answers to HTTP/1 reads, HTTP/2 reads and writes.
    answers: [AtomicUsize; 3],
    scarce_requests: AtomicUsize,
    scarce_admitted: AtomicUsize,
}

/// Reconnects only when it is told to, and never repeats a request.
struct Http1Client {
    address: SocketAddr,
    wire: Option<Wire>,
}

impl Http1Client {
    fn send(&mut self, line: &str, headers: &[&str], body: &str) -> Message {
        let answer = self.wire.get_or_insert_with(|| Wire::to(self.address)).send(line, headers, body.as_bytes());
        self.wire.take_if(|_| answer.header("connection") == Some("close"));
        pause(2);
        answer
    }
}

impl Load {
    fn is_on(&self) -> bool {
        !self.is_over.load(SeqCst)
    }

    fn read_over_http1(&self, address: SocketAddr, headers: &[&str]) {
        let mut client = Http1Client { address, wire: None };
        while self.is_on() {
            assert_eq!(client.send("GET /read", headers, "").status, 200);
            self.answers[0].fetch_add(1, SeqCst);
            // Every caller asks for twice its quota.
            let caller = self.scarce_requests.fetch_add(1, SeqCst) / (2 * SCARCE);
            let status = client.send("GET /scarce", &[&format!("User: {caller}")], "").status;
            assert!(matches!(status, 200 | 429), "{status}");
            self.scarce_admitted.fetch_add(usize::from(status == 200), SeqCst);
        }
    }

    async fn read_over_http2(&self, address: SocketAddr) {
        while self.is_on() {
            let stream = tokio::net::TcpStream::connect(address).await.unwrap();
            stream.set_nodelay(true).unwrap();
            let (sender, connection) = h2::client::handshake(stream).await.unwrap();
            tokio::spawn(connection);
            tokio::join!(self.read_until_goaway(sender.clone()), self.read_until_goaway(sender));
        }
    }

    async fn read_until_goaway(&self, sender: SendRequest<Bytes>) {
        while self.is_on() {
            let read = async {
                let request = http::Request::get("http://localhost/read").body(()).unwrap();
                let mut response = sender.clone().ready().await?.send_request(request, true)?.0.await?;
                assert_eq!(response.status(), 200);
                response.body_mut().data().await.unwrap()
            };
            match read.await {
                Ok(body) => assert_eq!(body, "read"),
                // The request was not processed, which the exact count at the end confirms.
                Err(error) if error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR) => return,
                Err(error) => panic!("{error}"),
            }
            self.answers[1].fetch_add(1, SeqCst);
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
    }

    /// Returns the bodies that were accepted.
    fn write(&self, address: SocketAddr, writer: &str) -> Vec<String> {
        let (mut client, mut accepted) = (Http1Client { address, wire: None }, Vec::new());
        while self.is_on() {
            let body = format!("{writer}{}", accepted.len());
            let answer = client.send("POST /orders", &["Prefer: respond-async"], &body);
            assert_eq!(answer.status, 202);
            assert_eq!(client.send(&format!("GET {}", answer.header("location").unwrap()), &[], "").status, 200);
            accepted.push(body);
            self.answers[2].fetch_add(1, SeqCst);
            pause(20);
        }
        accepted
    }
}

/// Ends the load also if the test fails.
struct Ending<'a>(&'a Load);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

#[test]
fn fifty_upgrades_fail_no_request_repeat_no_write_and_refill_no_quota() {
    let (reads, orders) = (Upstream::named("read"), Upstream::named("done"));
    let config = format!(
        "
        state_dir: state
        rate_limits: {{plenty: {{rate: {PLENTY}/365d}}, scarce: {{rate: {SCARCE}/365d, key: 'header:User'}}}}
        routes:
          read: {{path: /read, upstream: '{reads}', rate_limits: plenty}}
          scarce: {{path: /scarce, respond: {{}}, rate_limits: scarce}}
          orders: {{path: /orders, upstream: '{orders}', fallback: [queue: {{prefer_async: true}}]}}"
    );
    let (mut gateway, load) = (start(&config), &Load::default());
    let address = gateway.address;
    let accepted = std::thread::scope(|scope| {
        let _ending = Ending(load);
        for headers in [&[][..], &[], &["Connection: close"]] {
            scope.spawn(move || load.read_over_http1(address, headers));
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        scope.spawn(move || runtime.block_on(load.read_over_http2(address)));
        let writers = ["a", "b"].map(|writer| scope.spawn(move || load.write(address, writer)));
        for _ in 0..UPGRADES {
            let next = take_over(&gateway);
            assert_exits_cleanly(std::mem::replace(&mut gateway, next));
            for answers in &load.answers {
                let before = answers.load(SeqCst);
                eventually("every kind of client is served", || answers.load(SeqCst) > before);
            }
        }
        load.is_over.store(true, SeqCst);
        writers.map(|writer| writer.join().unwrap())
    });

    eventually("the queue empties", || gateway.status()["queue"]["orders"]["waiting"] == 0);
    let delivered: Vec<String> = orders.requests().iter().map(Message::text).collect();
    for (writer, accepted) in ["a", "b"].into_iter().zip(accepted) {
        assert!(delivered.iter().filter(|body| body.starts_with(writer)).eq(&accepted), "{delivered:?}");
    }
    let [over_http1, over_http2, writes] = load.answers.each_ref().map(|answers| answers.load(SeqCst));
    let scarce = load.scarce_requests.load(SeqCst);
    println!("{} requests over HTTP/1, {over_http2} over HTTP/2, {writes} queued writes", over_http1 + scarce);
    assert_eq!(load.scarce_admitted.load(SeqCst), scarce / (2 * SCARCE) * SCARCE + SCARCE.min(scarce % (2 * SCARCE)));
    assert_eq!(reads.hits(), over_http1 + over_http2);
    let counter = stop(gateway).start(&config).admin("GET /api/rate_limits/plenty/counter", "").json();
    assert_eq!(counter["remaining"], PLENTY - reads.hits());
}
