//! Watches one key in Consul with blocking queries.

use std::net::SocketAddr;

use http::{Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::Fetched;
use crate::base::clock;
use crate::config::stores::Consul;
use crate::features::store::consul::{Agent, describe};
use crate::policy::{MILLISECOND, SECOND};

pub struct Watch {
    agent: Agent,
    path: String,
    index: u64,
}

impl Watch {
    pub fn new(name: &str, agent: &Consul, key: &str, dns_servers: &[SocketAddr]) -> Self {
        let segments: Vec<String> =
            key.split('/').map(|segment| utf8_percent_encode(segment, NON_ALPHANUMERIC).to_string()).collect();
        Self { agent: Agent::new(name, agent, dns_servers), path: format!("/v1/kv/{}", segments.join("/")), index: 0 }
    }

    /// Returns the value when it changes, or after a timeout. `is_impatient` shortens the timeout.
    pub async fn next(&mut self, is_impatient: bool) -> Fetched {
        // Consul asks its clients to bound their rate, since a query can come back at once with nothing new.
        clock::sleep(if self.index == 0 { 0 } else { 100 * MILLISECOND }).await;
        let (before, seconds) = (std::mem::take(&mut self.index), if is_impatient { 1 } else { 20 });
        let target = format!("{}?raw&index={before}&wait={seconds}s", self.path);
        let response = self.agent.call(Method::GET, &target, Vec::new(), (seconds + 5) * SECOND).await?;
        let index =
            response.headers().get("x-consul-index").and_then(|index| index.to_str().ok()?.parse().ok()).unwrap_or(1);
        // An index that goes back means that Consul has lost its state: start again.
        self.index = if index < before { 0 } else { index.max(1) };
        match response.status() {
            StatusCode::OK => Ok(Some(response.into_body())),
            StatusCode::NOT_FOUND => Ok(None),
            _ => Err(describe(&response)),
        }
    }
}
