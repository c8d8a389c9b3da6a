//! A gateway whose route `/guarded` answers by one way, and the client that asks it.

use std::cell::{Cell, RefCell};

use serde_json::{Value, json};

use super::servers::{OCCUPY, Received, SUCCEED, Servers};
use super::{Outcome, Way};
use crate::support::*;

/// How long a queued request is watched to see that it is not delivered.
const HELD_FOR_MS: u64 = 400;
/// Every request has it. It matters only on a route with `auth`.
pub const PRO_KEY: &str = "X-Api-Key: the-key";

pub struct Fixture {
    pub way: Way,
    pub gateway: Gateway,
    pub servers: Servers,
    requests_sent: Cell<u32>,
    /// Connections stay open, with whatever they hold.
    connections: RefCell<Vec<Wire>>,
}

#[derive(Clone)]
pub struct Request {
    /// The last number of its address, 127.0.0.x.
    pub client: u8,
    pub method: &'static str,
    pub path: &'static str,
    pub headers: Vec<&'static str>,
    pub body: Vec<u8>,
}

pub struct Answer {
    pub id: String,
    pub message: Message,
}

impl Fixture {
    /// `settings` is YAML that is laid over the way's config.
    pub fn start(way: Way, settings: &str) -> Self {
        let servers = Servers::start(way);
        let keys = "key,consumer,tier\nthe-key,ann,pro\n";
        let gateway = Folder::new().write("keys.csv", keys).start(&config(way, &servers, settings));
        Self { way, gateway, servers, requests_sent: Cell::new(0), connections: RefCell::default() }
    }

    /// Closes the connections so far, and waits until the gateway has let go of what they held.
    pub fn hang_up(&self) {
        self.connections.borrow_mut().clear();
        eventually("the clients are gone", || self.gateway.metric("connections", &[]) == 0.0);
    }

    /// One that is served by the way, if nothing stops it.
    pub fn request(&self) -> Request {
        let mut request = Request { client: 1, method: "GET", path: "/guarded/a", headers: vec![], body: vec![] };
        if self.way == Way::Queued {
            (request.method, request.headers) = ("PUT", vec!["Prefer: respond-async"]);
        }
        if self.way == Way::WebSocket {
            request.headers = vec!["Connection: upgrade", "Upgrade: websocket"];
        }
        request.headers.push(PRO_KEY);
        request
    }

    /// Has the gateway keep a copy for this request, if the way needs one.
    pub fn keep_copy(&self, request: &Request) {
        if matches!(self.way, Way::Stale | Way::Cached) {
            let mut request = request.clone();
            request.headers.push(SUCCEED);
            assert_eq!(self.send(&request).message.status, 200);
        }
    }

    pub fn send(&self, request: &Request) -> Answer {
        let id = format!("request-{}", self.requests_sent.replace(self.requests_sent.get() + 1));
        let id_header = format!("X-Request-Id: {id}");
        let headers = [&request.headers[..], &[&id_header]].concat();
        let Request { client, method, path, body, .. } = request;
        let (mut wire, line) = if self.way == Way::LimitService {
            let question = format!("GET /auth-request/limit,per-route/127.0.0.{client}/{method}/localhost{path}");
            (Wire::to(self.gateway.listeners[1]), question)
        } else {
            (wire_from(*client, self.gateway.address), format!("{method} {path}"))
        };
        let message = wire.send(&line, &headers, body);
        self.connections.borrow_mut().push(wire);
        Answer { id, message }
    }

    /// Leaves a request under way. A POST is never hedged.
    pub fn occupy(&self, path: &str) {
        let mut wire = self.gateway.connect();
        assert_eq!(wire.begin(&format!("POST {path}"), &[OCCUPY], b"").head().unwrap().status, 200);
        self.connections.borrow_mut().push(wire);
    }

    pub fn received(&self, answer: &Answer) -> Vec<Received> {
        self.servers.received(&answer.id)
    }

    #[track_caller]
    pub fn expect(&self, answer: &Answer, expected: Outcome) {
        if answer.message.status == 202 {
            if expected == Outcome::Served {
                eventually("it is delivered", || self.ticket(answer).json()["state"] == "delivered");
            } else {
                pause(HELD_FOR_MS);
            }
        }
        assert_eq!(self.outcome(answer), expected, "{} {}", answer.message.first_line, answer.message.text());
    }

    pub fn ticket(&self, answer: &Answer) -> Message {
        self.gateway.get(answer.message.header("location").unwrap())
    }

    fn outcome(&self, answer: &Answer) -> Outcome {
        let (message, tries) = (&answer.message, self.received(answer).len());
        if (400..600).contains(&message.status) && message.status != 500 {
            return Outcome::Refused(message.status);
        }
        let (is_good, fallback) = (message.status == 200, message.header("tidegate-fallback"));
        let is_served = match self.way {
            Way::Main | Way::Side => is_good && tries == 1,
            Way::Retry | Way::Hedge => is_good && tries == 2,
            Way::WebSocket => message.status == 101,
            Way::Fixed => message.text() == "fixed",
            Way::Part => is_good && message.json()["extra"].is_object(),
            Way::FallbackUpstream => is_good && fallback == Some("upstream"),
            Way::FallbackFixed => message.text() == "fixed" && fallback == Some("respond"),
            Way::Stale => is_good && fallback == Some("stale"),
            Way::Cached => is_good && message.header("cache-status") == Some("tidegate; hit"),
            Way::Queued if fallback == Some("queue") && tries == 0 => return Outcome::Held,
            Way::Queued => fallback == Some("queue"),
            Way::LimitService => is_good,
        };
        if is_served { Outcome::Served } else { Outcome::Skipped }
    }
}

/// Beside `/guarded` there is `/direct`, which leads straight to `target`, and `/fixed`, which needs no upstream.
/// Through them a row uses up what they share with it.
fn config(way: Way, servers: &Servers, settings: &str) -> String {
    let target: Vec<String> = servers.target.iter().map(Upstream::to_string).collect();
    let mut config = json!({
        "state_dir": "state",
        "rate_limit_service": {"listen": "127.0.0.1:0"},
        "upstreams": {"target": {"servers": target}, "primary": {"servers": servers.primary.to_string()}},
        "rate_limits": {"limit": {"rate": "1000/s"}, "per-route": {"rate": "1000/s", "key": "route"}},
        "routes": {
            "guarded": {"prefix": "/guarded"},
            "direct": {"prefix": "/direct", "upstream": "target"},
            "fixed": {"prefix": "/fixed", "respond": {}},
            "rest": {"respond": {"status": 410}},
        },
    });
    let (route, upstream) = settings_of(way);
    merge(&mut config["routes"]["guarded"], route);
    merge(&mut config["upstreams"]["target"], upstream);
    merge(&mut config, settings);
    serde_yaml::to_string(&config).unwrap()
}

/// For the route, and for `target`.
fn settings_of(way: Way) -> (&'static str, &'static str) {
    match way {
        Way::Main | Way::WebSocket | Way::LimitService => ("upstream: target", "{}"),
        Way::Side => ("split: [{upstream: primary, weight: 0}, {upstream: target}]", "{}"),
        Way::Retry => ("upstream: target", "retries: 1"),
        // A request is overdue after one try's share of the timeout.
        Way::Hedge => ("upstream: target", "{retries: 10, timeout: 11s, outlier_detection: false}"),
        Way::Fixed => ("respond: {body: fixed}", "{}"),
        Way::Part => ("{upstream: primary, parts: {extra: {upstream: target, timeout: 20s}}}", "{}"),
        Way::FallbackUpstream => ("{upstream: primary, fallback: [upstream: target]}", "{}"),
        Way::FallbackFixed => ("{upstream: primary, fallback: [respond: {body: fixed}]}", "{}"),
        Way::Stale => ("{upstream: target, fallback: [stale: {max_age: 1h, ignore_headers: X-Succeed}]}", "{}"),
        Way::Cached => ("{upstream: target, cache: {ttl: 1h, ignore_headers: X-Succeed}}", "{}"),
        Way::Queued => ("{upstream: target, fallback: [queue: {prefer_async: true}]}", "{}"),
    }
}

fn merge(config: &mut Value, yaml: &str) {
    overlay(config, serde_yaml::from_str(yaml).unwrap());
}

/// A null takes its key away.
fn overlay(base: &mut Value, top: Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            for (key, value) in top {
                if value.is_null() {
                    base.remove(&key);
                } else {
                    overlay(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (base, top) => *base = top,
    }
}
