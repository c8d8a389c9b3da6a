//! Limits that reserve an estimate and settle the real cost.

mod budgets;
mod clients;
mod models;
mod reported;
mod usage;

use serde_json::{Value, json};

use crate::support::*;

const CHAT: &str = "POST /v1/chat/completions";

/// One route to `upstream` under the limit `cost`, which has the keys in `limit`.
fn config(upstream: &impl std::fmt::Display, limit: &str, route: &str) -> String {
    format!(
        "rate_limits: {{cost: {{{limit}}}}}\nroutes: {{all: {{upstream: '{upstream}', rate_limits: cost, {route}}}}}\n"
    )
}

fn chat(gateway: &Gateway, mut call: Value, headers: &[&str]) -> Message {
    call["messages"] = json!([{"role": "user", "content": "Say one word after another"}]);
    gateway.send(CHAT, headers, call.to_string().as_bytes())
}

/// What the limit's one counter has left.
fn left(gateway: &Gateway) -> u64 {
    gateway.admin("GET /api/rate_limits/cost/counter", "").json()["remaining"].as_u64().unwrap()
}

#[track_caller]
fn assert_left(gateway: &Gateway, expected: u64) {
    let start = std::time::Instant::now();
    while left(gateway) != expected && start.elapsed() < PATIENCE / 3 {
        pause(10);
    }
    assert_eq!(left(gateway), expected);
}

fn settled(gateway: &Gateway) -> u64 {
    gateway.metric("rate_limit_cost_total", &[]) as u64
}
