//! Watches one key in Consul with blocking queries.

use std::net::SocketAddr;

use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::Fetched;
use crate::config::stores::Consul;
use crate::upstream::consul::{BlockingQuery, Client, describe};

pub struct Watch(BlockingQuery);

impl Watch {
    pub fn new(name: &str, agent: &Consul, key: &str, dns_servers: &[SocketAddr]) -> Self {
        let segments: Vec<String> =
            key.split('/').map(|segment| utf8_percent_encode(segment, NON_ALPHANUMERIC).to_string()).collect();
        Self(BlockingQuery::new(Client::new(name, agent, dns_servers), format!("/v1/kv/{}?raw", segments.join("/"))))
    }

    /// Returns the value when it changes, or after a timeout. `is_impatient` shortens the timeout.
    pub async fn next(&mut self, is_impatient: bool) -> Fetched {
        let response = self.0.next(if is_impatient { 1 } else { 20 }).await?;
        match response.status() {
            StatusCode::OK => Ok(Some(response.into_body())),
            StatusCode::NOT_FOUND => Ok(None),
            _ => Err(describe(&response)),
        }
    }
}
