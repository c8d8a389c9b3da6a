//! The upstreams of a crossing, which behave so that an answer has to come by one way.

use std::sync::Arc;
use std::thread::ThreadId;

use parking_lot::Mutex;

use super::Way;
use crate::support::*;

/// A request with this header gets a head but never its body, and so keeps its places.
pub const OCCUPY: &str = "X-Occupy: yes";
/// With this one, a request gets a good answer whatever the way.
pub const SUCCEED: &str = "X-Succeed: yes";
/// Every good answer has it.
pub const INTERNAL_HEADER: &str = "X-Internal: secret-of-the-answer";
/// Twice the time after which a request is hedged.
const PAST_HEDGING_MS: u64 = 2_000;

pub struct Servers {
    /// The servers of `target`, the upstream that the way leads to.
    pub target: Vec<Upstream>,
    /// The route's main target, where `target` is a part's or a fallback's.
    pub primary: Upstream,
    received: Arc<Mutex<Vec<Received>>>,
}

/// A request that `target` got.
#[derive(Clone)]
pub struct Received {
    pub request: Message,
    /// Each connection has a thread of its own.
    pub connection: ThreadId,
}

impl Servers {
    pub fn start(way: Way) -> Self {
        let received = Arc::new(Mutex::new(Vec::<Received>::new()));
        let target_server = |_| {
            let received = received.clone();
            Upstream::answering(move |request| {
                let id = request.header("x-request-id");
                let is_first_try = received.lock().iter().all(|earlier| earlier.request.header("x-request-id") != id);
                received.lock().push(Received { request: request.clone(), connection: std::thread::current().id() });
                answer_of_target(way, request, is_first_try)
            })
        };
        let target = (0..if way == Way::Hedge { 2 } else { 1 }).map(target_server).collect();
        let primary = Upstream::answering(move |request| {
            if way == Way::Part || request.header("x-occupy").is_some() { good_answer(request) } else { failure() }
        });
        Self { target, primary, received }
    }

    pub fn received(&self, id: &str) -> Vec<Received> {
        self.received.lock().iter().filter(|each| each.request.header("x-request-id") == Some(id)).cloned().collect()
    }
}

fn answer_of_target(way: Way, request: &Message, is_first_try: bool) -> Vec<u8> {
    if request.header("x-occupy").or(request.header("x-succeed")).is_some() {
        return good_answer(request);
    }
    let is_signed_in = request.header("authorization").is_some_and(|value| value.starts_with("NTLM"));
    match way {
        Way::Retry if is_first_try => failure(),
        Way::Stale => failure(),
        Way::Hedge if is_first_try && is_signed_in => {
            pause(PAST_HEDGING_MS);
            good_answer(request)
        }
        Way::Hedge if is_first_try => Vec::new(),
        Way::WebSocket => {
            let head = "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket";
            format!("{head}\r\n{INTERNAL_HEADER}\r\n\r\n").into()
        }
        Way::Main
        | Way::Side
        | Way::Retry
        | Way::Hedge
        | Way::Fixed
        | Way::Part
        | Way::FallbackUpstream
        | Way::FallbackFixed
        | Way::Cached
        | Way::Queued
        | Way::LimitService => good_answer(request),
    }
}

fn good_answer(request: &Message) -> Vec<u8> {
    if request.header("x-occupy").is_some() {
        return b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n".into();
    }
    response(200, &["Content-Type: application/json", INTERNAL_HEADER], "{}")
}

fn failure() -> Vec<u8> {
    response(500, &[], "")
}
