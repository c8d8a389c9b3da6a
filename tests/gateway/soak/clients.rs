//! The soak's clients. Each checks that an answer is its own, and notes what it saw.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use http_body_util::{BodyExt, Empty};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use serde_json::json;

use super::callers::{USERS, credential};
use super::rig::{HOST, UPGRADED};
use super::service::echo;
use crate::acme::pebble::Pebble;
use crate::support::*;

/// Stands for a request whose connection broke before its answer's head.
pub const UNANSWERED: u16 = 0;
const MAX_TOKENS: u64 = 30;
/// It is estimated at more tokens than the model reports, so no request costs more than it has reserved.
const PROMPT: &str = "Say one word after another, until you have said enough";
const MOST_RESERVED: u64 = MAX_TOKENS + 20;

#[derive(Default)]
pub struct Seen {
    pub is_over: AtomicBool,
    /// By gateway, route and status.
    pub answers: Mutex<BTreeMap<(usize, &'static str, u16), u64>>,
    pub accepted_orders: Mutex<Vec<String>>,
    /// The version that each user gets from the split.
    pub sides: Mutex<HashMap<String, String>>,
    pub tokens: Mutex<HashMap<String, Tokens>>,
    pub certificates: Mutex<HashSet<Vec<u8>>>,
}

/// What one user has spent.
#[derive(Clone, Copy, Default)]
pub struct Tokens {
    pub certain: u64,
    /// The most that the calls which failed on their way can have cost.
    pub possible: u64,
}

impl Seen {
    pub fn count(&self, gateways: &[usize], route: &str, has_status: impl Fn(u16) -> bool) -> u64 {
        let is_wanted = |(gateway, other, status): &(usize, &str, u16)| {
            gateways.contains(gateway) && *other == route && has_status(*status)
        };
        self.answers.lock().iter().filter(|(kind, _)| is_wanted(kind)).map(|(_, count)| count).sum()
    }
}

struct Asking {
    route: &'static str,
    path: String,
    user: String,
    id: String,
    has_bad_credential: bool,
    output_tokens: u64,
    /// It is the only request on its connection, and says so.
    is_alone: bool,
}

impl Asking {
    /// Few paths, so that cached copies are met again.
    fn new(route: &'static str) -> Self {
        let path = match route {
            "chat" => "/chat/completions".to_owned(),
            "account" => format!("/account/{}", "x".repeat(fastrand::usize(1..3))),
            _ => format!("/{route}/{}", "x".repeat(fastrand::usize(1..30))),
        };
        Self {
            route,
            path,
            user: fastrand::u8(..USERS).to_string(),
            id: fastrand::u64(..).to_string(),
            has_bad_credential: route == "account" && fastrand::u8(..8) == 0,
            output_tokens: fastrand::u64(1..=MAX_TOKENS),
            is_alone: fastrand::u8(..20) == 0,
        }
    }

    fn send(&self, wire: &mut Wire) {
        let mut headers = vec![format!("X-Request-Id: {}", self.id), "Prefer: respond-async".to_owned()];
        if matches!(self.route, "account" | "chat") {
            // Only the credential may tell these users apart.
            headers.extend([credential(&self.user, !self.has_bad_credential), "Tidegate-Consumer: forged".to_owned()]);
        } else {
            headers.push(format!("X-User: {}", self.user));
        }
        headers.extend(self.is_alone.then(|| "Connection: close".to_owned()));
        let (method, body) = match self.route {
            "orders" => ("POST", self.id.clone()),
            "chat" => {
                let (tokens, stream) = (self.output_tokens, fastrand::bool());
                (
                    "POST",
                    json!({"prompt": PROMPT, "max_tokens": MAX_TOKENS, "tokens": tokens, "stream": stream}).to_string(),
                )
            }
            _ => ("GET", String::new()),
        };
        let headers: Vec<&str> = headers.iter().map(String::as_str).collect();
        wire.begin(&format!("{method} {}", self.path), &headers, body.as_bytes());
    }
}

#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub seen: &'a Seen,
    pub gateway: usize,
    pub address: SocketAddr,
}

/// `None` if the connection broke.
fn unless_broken<T>(result: std::io::Result<T>) -> Option<T> {
    result.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::WouldBlock, "a request hangs")).ok()
}

impl Client<'_> {
    fn goes_on_after(self, milliseconds: u64) -> bool {
        pause(milliseconds);
        !self.seen.is_over.load(SeqCst)
    }

    fn note(self, route: &'static str, status: u16) {
        *self.seen.answers.lock().entry((self.gateway, route, status)).or_default() += 1;
    }

    fn check(self, asking: &Asking, status: u16, id: Option<&str>, whole_body: Option<&[u8]>) {
        self.note(asking.route, status);
        assert_eq!(id, Some(&*asking.id));
        assert_eq!(status == 401, asking.has_bad_credential, "{} got {status}", asking.path);
        let Some(body) = whole_body.filter(|_| status == 200).map(String::from_utf8_lossy) else { return };
        let is_own = match asking.route {
            "chat" => body.contains(&format!("for {};", asking.user)),
            _ => body == echo(&asking.path, &asking.user),
        };
        assert!(is_own, "user {} asked for {}, and got {body:.100}", asking.user, asking.path);
    }

    pub fn http1(self, route: &'static str, every: u64) {
        let mut kept = None;
        while self.goes_on_after(every) {
            let asking = Asking::new(route);
            let mut wire = kept.take().filter(|_| !asking.is_alone).unwrap_or_else(|| Wire::to(self.address));
            asking.send(&mut wire);
            let head = unless_broken(wire.head());
            let whole = head.clone().and_then(|head| unless_broken(wire.with_body(head)));
            let status = head.as_ref().map_or(UNANSWERED, |head| head.status);
            if route == "chat" && status != 429 {
                let mut tokens = self.seen.tokens.lock();
                let tokens = tokens.entry(asking.user.clone()).or_default();
                if status == 200 && whole.is_some() {
                    tokens.certain += INPUT_TOKENS + asking.output_tokens;
                } else {
                    tokens.possible += MOST_RESERVED;
                }
            }
            let Some(head) = head else {
                self.note(route, UNANSWERED);
                continue;
            };
            self.check(&asking, status, head.header("x-request-id"), whole.as_ref().map(|whole| &*whole.body));
            if let Some(version) = head.header("x-version").filter(|_| route == "split") {
                let mut sides = self.seen.sides.lock();
                assert_eq!(sides.entry(asking.user).or_insert(version.to_owned()), version, "a user changed sides");
            }
            self.seen.accepted_orders.lock().extend((status == 202).then_some(asking.id));
            let is_open = whole.is_some() && !asking.is_alone && head.header("connection") != Some("close");
            kept = Some(wire).filter(|_| is_open);
        }
    }

    pub fn http2(self) {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let connect = || {
            let stream = TokioIo::new(runtime.block_on(tokio::net::TcpStream::connect(self.address)).unwrap());
            let (sender, connection) =
                runtime.block_on(hyper::client::conn::http2::handshake(TokioExecutor::new(), stream)).unwrap();
            runtime.spawn(connection);
            sender
        };
        let mut sender = connect();
        while self.goes_on_after(250) {
            if sender.is_closed() {
                assert_eq!(self.gateway, UPGRADED, "only a take-over may close the connection");
                sender = connect();
            }
            let one = async |asking: Asking| {
                let request =
                    http::Request::get(format!("http://localhost{}", asking.path)).header("x-user", &asking.user);
                let request = request.header("x-request-id", &asking.id).body(Empty::<bytes::Bytes>::new()).unwrap();
                let Ok(response) = sender.clone().send_request(request).await else {
                    return self.note(asking.route, UNANSWERED);
                };
                let (head, body) = response.into_parts();
                let body = body.collect().await.ok().map(|body| body.to_bytes());
                self.check(&asking, head.status.as_u16(), head.headers["x-request-id"].to_str().ok(), body.as_deref());
            };
            let route = || if fastrand::u8(..15) == 0 { "downloads" } else { "pages" };
            let streams = futures_util::future::join_all((0..5).map(|_| one(Asking::new(route()))));
            runtime.block_on(async { tokio::time::timeout(PATIENCE, streams).await }).expect("a stream hangs");
        }
    }

    pub fn tls(self, pebble: &Pebble, address: SocketAddr) {
        while self.goes_on_after(500) {
            match pebble.certificate_at(address, HOST) {
                Some(certificate) => _ = self.seen.certificates.lock().insert(certificate),
                None => self.note("tls", UNANSWERED),
            }
        }
    }

    pub fn websocket(self) {
        while self.goes_on_after(100) {
            let Ok((mut socket, _)) =
                tungstenite::client("ws://localhost/socket", Wire::to(self.address).0.into_inner())
            else {
                continue;
            };
            for frame in (0..20).map(|_| tungstenite::Message::text(fastrand::u64(..).to_string())) {
                match socket.send(frame.clone()).and_then(|()| socket.read()) {
                    Ok(echoed) => assert_eq!(echoed, frame),
                    Err(tungstenite::Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => {
                        panic!("a socket hangs")
                    }
                    Err(_) => break,
                }
                self.note("socket", 101);
                pause(50);
            }
        }
    }

    /// Leaves in the middle of a head, of a body, or of the wait for an answer.
    pub fn vanishing(self) {
        const REQUEST: &str =
            "PUT /gone HTTP/1.1\r\nHost: a\r\nX-User: a\r\nContent-Length: 30\r\n\r\nthirty bytes of a request body";
        while self.goes_on_after(100) {
            let mut wire = Wire::to(self.address);
            wire.write(&REQUEST[..fastrand::usize(..REQUEST.len() + 40).min(REQUEST.len())]);
            pause(fastrand::u64(..3));
        }
    }
}
