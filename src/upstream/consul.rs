//! Calls to a Consul agent, for stores, rule sources and discovery.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response};

use super::Upstream;
use crate::base::clock;
use crate::config::stores as config;
use crate::policy::{MILLISECOND, Micros, SECOND};

pub struct Client {
    server: Arc<Upstream>,
    token: Option<HeaderValue>,
}

impl Client {
    /// Call this on a local runtime.
    pub fn new(name: &str, config: &config::Consul, dns_servers: &[SocketAddr]) -> Self {
        let server = Upstream::own(&format!("{name} (Consul)"), &config.agent, dns_servers);
        Self { server, token: config.token.clone() }
    }

    pub async fn call(
        &self,
        method: Method,
        target: &str,
        body: Vec<u8>,
        timeout: Micros,
    ) -> Result<Response<Bytes>, String> {
        let mut request = Request::builder().method(method).uri(target).body(body).map_err(|why| why.to_string())?;
        request
            .headers_mut()
            .extend(self.token.clone().map(|token| (http::HeaderName::from_static("x-consul-token"), token)));
        self.server.fetch(request, timeout).await.map_err(|cause| cause.to_string())
    }
}

/// Reads one resource again each time that it changes.
pub struct BlockingQuery {
    client: Client,
    target: String,
    index: u64,
}

impl BlockingQuery {
    /// `target` is a path with a query.
    pub fn new(client: Client, target: String) -> Self {
        Self { client, target, index: 0 }
    }

    /// Returns when the resource changes, or after about `seconds`. The first call returns at once.
    pub async fn next(&mut self, seconds: u64) -> Result<Response<Bytes>, String> {
        // Consul asks its clients to bound their rate, since a query can come back at once with nothing new.
        clock::sleep(if self.index == 0 { 0 } else { 100 * MILLISECOND }).await;
        let before = std::mem::take(&mut self.index);
        let target = format!("{}&index={before}&wait={seconds}s", self.target);
        let response = self.client.call(Method::GET, &target, Vec::new(), (seconds + 5) * SECOND).await?;
        let index =
            response.headers().get("x-consul-index").and_then(|index| index.to_str().ok()?.parse().ok()).unwrap_or(1);
        // An index that goes back means that Consul has lost its state: start again.
        self.index = if index < before { 0 } else { index.max(1) };
        Ok(response)
    }
}

pub fn describe(response: &Response<Bytes>) -> String {
    let text = String::from_utf8_lossy(response.body());
    let words: Vec<&str> = text.split_whitespace().take(30).collect();
    format!("Consul answered {}: {}", response.status(), words.join(" ").chars().take(200).collect::<String>())
}
